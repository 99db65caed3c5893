"""What a method may ask about private cells. Every result has passed through the meter."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa

from dpcloak.curator import choices
from dpcloak.curator.meter import Meter, Overdraft
from dpcloak.engines.cells import Cells
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.plan.cells import MAX_GROUPS, Bound, CellSpec, Norm, Peak, Statistic, Typical, WeightedNorm
from dpcloak.plan.noisy import Noisy


class PrivateCells:
    """Each `share` is a fraction of the request's whole allotment."""

    def __init__(self, cells: Cells, spec: CellSpec, meter: Meter) -> None:
        self._cells = cells
        self._spec = spec
        self._meter = meter
        self._keys_are_public = not spec.open_keys

    def select_keys(self, share: Fraction, max_keys: int) -> tuple[pa.Table, Noisy]:
        """The open keys that enough people share, and their noisy weights. Other keys' cells are dropped."""
        selection = self._meter.allotment.key_selection(share, max_keys)
        schema = pa.schema((f"u{i}", ARROW_TYPES[key.type]) for i, key in enumerate(self._spec.open_keys))
        keys, weights = self._meter.select_keys(selection, self._cells.key_weights(selection.weights), schema)
        heaviest = np.sort(np.argsort(-weights, kind="stable")[: MAX_GROUPS // self._spec.declared_groups])
        keys = keys.take(heaviest)
        self._cells.keep_keys(keys)
        self._keys_are_public = True
        return keys, Noisy.measured(weights[heaviest], selection.noise, 1 / selection.weights[0])

    def prepare(self, norms: Sequence[Norm]) -> None:
        """A hint that these will be needed, so that the engine can share one pass among them."""
        self._cells.summarise(norms)

    def count_people(self, statistic: Peak | Typical, share: Fraction, purpose: str) -> int:
        """About how many people have a typical value, or a peak that is not zero."""
        histogram = self._histogram(statistic)
        counted = histogram.people[histogram.signs != 0] if isinstance(statistic, Peak) else histogram.people
        noise = self._meter.allotment.noise(share)
        return int(self._meter.add_noise(noise, counted.sum(keepdims=True), purpose, cap=1)[0])

    def choose_cap(
        self, norm: Norm | WeightedNorm, share: Fraction, purpose: str, search: choices.CapSearch
    ) -> float:
        return self._choose(choices.cap(self._histogram(norm), search), share, purpose)

    def choose_scale(self, peak: Peak, share: Fraction, purpose: str, *, expected: float) -> float:
        return self._choose(choices.scale(self._histogram(peak), expected), share, purpose)

    def choose_centre(self, typical: Typical, share: Fraction, purpose: str, *, expected: float) -> float:
        """The median of people's typical values, counted from `typical.origin`."""
        low, high = typical.total.low - typical.origin, typical.total.high - typical.origin
        return self._choose(choices.centre(self._histogram(typical), low, high, expected), share, purpose)

    def measure(self, requests: Sequence[tuple[Bound, Fraction, str]]) -> list[list[Noisy]]:
        """For each (bound, share, purpose), the noisy sum of the bounded vectors, one `Noisy` for each part.

        The same `Bound` tells the engine how to clip and the noise how large to be.
        """
        allotment = self._meter.allotment
        if not self._keys_are_public or any(b.norm.order != allotment.norm_order for b, _, _ in requests):
            raise Overdraft("A measurement does not match the noise or the keys that were paid for.")
        totals = self._cells.clipped_totals([bound for bound, _, _ in requests]) if requests else []
        measured = []
        for (bound, share, purpose), exact in zip(requests, totals, strict=True):
            noise = allotment.noise(share, bound.sensitivity)
            noisy = self._meter.add_noise(noise, exact, purpose, bound.cap)
            measured.append([Noisy.measured(part, noise, bound.step) for part in noisy])
        return measured

    def _histogram(self, statistic: Statistic) -> choices.Histogram:
        return choices.Histogram.of(self._cells.histogram(statistic))

    def _choose(self, choice: choices.Choice, share: Fraction, purpose: str) -> float:
        mechanism = self._meter.allotment.choice(share, monotone=True)
        return self._meter.choose(mechanism, choice.candidates, choice.scores, choice.log_prior, purpose)
