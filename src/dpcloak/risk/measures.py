"""k-anonymity, l-diversity and t-closeness of groups of rows. Each person weighs one, however many rows they have.

Machanavajjhala, Gehrke, Kifer and Venkitasubramaniam 2006, l-Diversity; Li, Li and Venkatasubramanian 2007,
t-Closeness.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dpcloak.plan.coding import Codes
from dpcloak.plan.noisy import Floats
from dpcloak.risk.coding import Coded, People, distinct, starts_of


class Sensitive:
    """A column whose values must not be learned. NULL counts as one more value, after the others."""

    def __init__(self, column: Coded, people: People) -> None:
        self.codes, self.is_ordered, self.weights = (
            distinct(column.codes)[1],
            column.is_ordered,
            people.weights,
        )
        self._people = people
        self.overall = np.bincount(self.codes, self.weights) / people.count

    def within(self, groups: Codes, rows: Codes | slice = slice(None)) -> "Shares":
        """`groups` are those of these rows, numbered with no gap."""
        pairs, places = distinct(groups * len(self.overall) + self.codes[rows])
        owners, values = np.divmod(pairs, len(self.overall))
        different = np.bincount(owners)
        if not self._people.have_one_row:
            # One person's rows are no diversity, and a value that everybody has is known of each.
            people = self._people.take(rows)
            sizes = people.in_groups(groups)
            different = np.minimum(different, sizes)
            different[owners[people.in_groups(places) == sizes[owners]]] = 1
        return Shares(self, owners, values, np.bincount(places, self.weights[rows]).astype(float), different)


class Shares:
    """Of the values that occur in each group. Every measure has a figure for each group."""

    def __init__(
        self, column: Sensitive, groups: Codes, values: Codes, weights: Floats, distinct: Codes
    ) -> None:
        self._column, self._groups, self._values, self.distinct = column, groups, values, distinct
        self._starts, self._shares = starts_of(groups), weights / np.bincount(groups, weights)[groups]

    @property
    def entropy(self) -> Floats:
        """As the l whose logarithm it is."""
        return np.exp(-np.bincount(self._groups, self._shares * np.log(self._shares)))

    def recursive(self, l: int) -> Floats:
        """The commonest value's share over that of all from the l-th commonest on. c must be above it."""
        falling = self._shares[np.lexsort((-self._shares, self._groups))]
        ranks = np.arange(len(falling)) - self._starts[self._groups]
        with np.errstate(divide="ignore"):
            return np.asarray(falling[self._starts] / np.bincount(self._groups, falling * (ranks >= l - 1)))

    @property
    def distance(self) -> Floats:
        """From the whole table's shares: the earth mover's for ordered values, and otherwise total variation."""
        overall = self._column.overall
        if not self._column.is_ordered:
            return np.bincount(self._groups, np.maximum(self._shares - overall[self._values], 0)).astype(
                float
            )
        # A group's running share is level from each of its values to the next, while the table's rises.
        running = np.cumsum(self._shares)
        level = running - (running - self._shares)[self._starts][self._groups]
        first, end = self._values, np.roll(self._values, -1)
        end[self._starts - 1] = len(overall)
        rising = np.cumsum(overall)
        area = np.concatenate([[0], np.cumsum(rising)])
        crossing = np.clip(np.searchsorted(rising, level), first, end)
        gaps = level * (2 * crossing - first - end) + area[first] + area[end] - 2 * area[crossing]
        total = np.bincount(self._groups, gaps) + area[first[self._starts]]
        return np.asarray(np.maximum(total, 0) / max(len(overall) - 1, 1))


def measured(groups: Codes, people: People, sensitive: Mapping[str, Coded]) -> dict[str, Any]:
    """What the worst group reaches."""
    sizes = people.in_groups(groups)
    return {
        "k": int(sizes.min()),
        "groups": len(sizes),
        "median_group": float(np.median(sizes)),
        "sensitive": [
            {"column": name} | _diversity(Sensitive(column, people).within(groups), groups, people)
            for name, column in sensitive.items()
        ],
    }


def _diversity(shares: Shares, groups: Codes, people: People) -> dict[str, Any]:
    fewest = int(shares.distinct.min())
    return {
        "distinct_l": fewest,
        "entropy_l": float(shares.entropy.min()),
        "recursive_c": float(shares.recursive(fewest).max()) if fewest > 1 else None,
        "t": float(shares.distance.max()),
        "given_away": float(people.greatest(1.0 * (shares.distinct == 1)[groups]).mean()),
    }
