"""Noise for numbers that you computed yourself.

**No ledger stands behind these functions.** They charge nothing and remember nothing: every call spends
privacy that you must count, and the guarantee holds only if the sensitivity that you state is true for
one person with all their rows. To have that done for you, use a `Workspace`.
"""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dpcloak.errors import Error, invalid_values_refused
from dpcloak.privacy.costs import Cost, Number, checked_delta, checked_epsilon, exact, for_group, rho_within
from dpcloak.privacy.noise import Gaussian, Integers, Laplace, Noise
from dpcloak.privacy.selection import Exponential, KeySelection

__all__ = ["exponential", "gaussian", "group_privacy", "laplace", "select_keys"]

_Key = TypeVar("_Key", str, int)
_MAX_SENSITIVITY = 10**100
_MAX_KEYS_PER_PERSON = 10_000


def laplace(values: ArrayLike, *, sensitivity: int, epsilon: Number) -> Any:
    """Integers plus exact discrete Laplace noise: ε-DP.

    `sensitivity` is the most that one person can change all the values together, in L1 norm.
    One integer gives an integer; a list or an array gives an array of the same shape.
    """
    bound = _whole(sensitivity, "sensitivity", _MAX_SENSITIVITY)
    return _noisy(values, Laplace.calibrated(bound, _cost(epsilon, 0).epsilon))


def gaussian(values: ArrayLike, *, sensitivity: Number, epsilon: Number, delta: Number) -> Any:
    """Integers plus exact discrete Gaussian noise: (ε, δ)-DP. `sensitivity` is in L2 norm."""
    with invalid_values_refused():
        bound = exact(sensitivity, "sensitivity")
    if not 0 < bound <= _MAX_SENSITIVITY:
        raise Error(f"sensitivity must be above 0 and at most 1e100, not {sensitivity}.")
    rho = rho_within(_approximate_cost(epsilon, delta))
    return _noisy(values, Gaussian.calibrated(math.ceil(bound**2), rho))


def exponential(scores: Sequence[float], *, sensitivity: Number, epsilon: Number) -> int:
    """The index of one candidate, likelier for a higher score: ε-DP.

    The candidates must not come from the data. `sensitivity` is the most that one person can move a score.
    """
    with invalid_values_refused():
        bound = exact(sensitivity, "sensitivity")
        rationals = [exact(score, "each score") for score in scores]
    if bound <= 0 or not rationals:
        raise Error("Give at least one score, and a sensitivity above 0.")
    unit = math.lcm(bound.denominator, *(score.denominator for score in rationals))
    mechanism = Exponential(_cost(epsilon, 0).epsilon, int(bound * unit))
    return mechanism.choose([int(score * unit) for score in rationals])


def select_keys(
    people: Mapping[_Key, int], *, max_keys_per_person: int, epsilon: Number, delta: Number
) -> dict[_Key, int]:
    """The keys that enough people share, sorted, with their noisy counts: (ε, δ)-DP.

    `people` counts distinct people for each key, with nobody counted under more than `max_keys_per_person`.
    """
    cost = _approximate_cost(epsilon, delta)
    limit = _whole(max_keys_per_person, "max_keys_per_person", _MAX_KEYS_PER_PERSON)
    keys = sorted(people, key=repr)  # defined for any mix of keys, so no error depends on which are present
    passed, noisy = KeySelection.laplace(limit, cost.epsilon, cost.delta).select(
        _integers([people[key] for key in keys])
    )
    return {keys[position]: int(count) for position, count in zip(passed, noisy, strict=True)}


def group_privacy(*, epsilon: Number, delta: Number = 0, people: int) -> tuple[float, float]:
    """The (ε, δ) that a guarantee for one person gives to a group, such as a household."""
    return for_group(_cost(epsilon, delta), _whole(people, "people", 10**9))


def _cost(epsilon: Number, delta: Number) -> Cost:
    with invalid_values_refused():
        return Cost(checked_epsilon(epsilon), checked_delta(delta))


def _approximate_cost(epsilon: Number, delta: Number) -> Cost:
    cost = _cost(epsilon, delta)
    if not cost.delta:
        raise Error("This mechanism needs a delta above 0, such as 1e-6.")
    return cost


def _whole(number: int, name: str, most: int) -> int:
    if not isinstance(number, Integral) or not 1 <= number <= most:
        raise Error(f"{name} must be a whole number from 1 to {most:g}, not {number!r}.")
    return int(number)


def _integers(values: ArrayLike) -> Integers:
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        return values.astype(np.int64, copy=False)
    boxed = np.asarray(values, dtype=object)
    if not all(isinstance(value, Integral) for value in boxed.flat):
        raise Error(
            "Noise is exact only on integers. Round each person's contribution to a fixed unit, such as "
            "cents, add those up, and state the sensitivity in that unit."
        )
    return np.array([int(value) for value in boxed.flat], dtype=object).reshape(boxed.shape)


def _noisy(values: ArrayLike, noise: Noise) -> Any:
    integers = _integers(values)
    noisy = noise.add_to(np.atleast_1d(integers))
    return noisy if integers.ndim else int(noisy[0])
