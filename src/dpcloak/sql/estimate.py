"""Estimates and intervals for each aggregate, from noisy measurements alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpcloak.catalog.model import Type
from dpcloak.plan.cells import MAX_VALUE, Tally, Total
from dpcloak.plan.noisy import Floats, Noisy
from dpcloak.sql.aggregates import Aggregate
from dpcloak.sql.measured import Measured

_FALSE_ALARM = 1e-4
"""The chance that, in one answer, noise alone makes some empty group look occupied."""


@dataclass(frozen=True)
class Estimate:
    """For each group. The interval may be infinite, and always holds the value."""

    values: Floats
    low: Floats
    high: Floats


def estimate(aggregate: Aggregate, measured: Measured, miss: float) -> Estimate:
    """An estimate whose interval misses the clipped truth with probability at most `miss`."""
    tally, total = aggregate.tally, aggregate.total
    if tally and total:
        return _mean(_count(tally, measured), measured.sums[total], measured.centres[total][0], total, miss)
    if total:
        noisy = measured.sums[total]
        if total in measured.centres:
            centre, summed = measured.centres[total]
            noisy = noisy.plus(_count(summed, measured), times=centre)
        values = noisy.values
    else:
        assert tally
        noisy = _count(tally, measured)
        values = noisy.values if tally in measured.counts else _all_rows(measured)
    margin = noisy.margin(miss)
    low, high = np.minimum(values, noisy.values - margin), np.maximum(values, noisy.values + margin)
    if tally in measured.thresholds:
        # A count that barely passed may be a far smaller one that was lucky.
        low = np.where(low < measured.thresholds[tally], np.minimum(values, 1), low)
    if aggregate.type is Type.INT:
        return Estimate(np.rint(values), np.floor(low + 1e-6), np.ceil(high - 1e-6))
    return Estimate(values, low, high)


def _count(tally: Tally, measured: Measured) -> Noisy:
    if tally in measured.counts:
        return measured.counts[tally]
    assert measured.rest
    some, rest = measured.rest
    return measured.counts[some].plus(rest)


def _all_rows(measured: Measured) -> Floats:
    """COUNT(*) from the rows with and without a value. Most columns have no NULLs, and then the second count
    is pure noise, so it is added only where there is evidence for it. The interval allows for it always."""
    assert measured.rest
    some, rest = measured.rest
    anywhere = rest.values.sum() > rest.smooth_margin(0.01) * np.sqrt(len(rest.values))
    here = rest.values > rest.margin(0.01)
    return measured.counts[some].values + np.where(anywhere | here, rest.values, 0.0)


def _mean(count: Noisy, distances: Noisy, centre: float, total: Total, miss: float) -> Estimate:
    """Fieller's interval: the offsets m from the centre for which `distances - m * count` could be noise.

    It is unbounded unless the count is clearly above zero; the declared range then takes its place.
    """
    n, d = count.values, distances.values
    count_margin, distance_margin = count.smooth_margin(miss), distances.smooth_margin(miss)
    clear = n > count_margin
    spare = np.where(clear, n**2 - count_margin**2, 1.0)
    half_width = np.sqrt((d * count_margin) ** 2 + distance_margin**2 * spare) / spare
    low = np.where(clear, centre + d * n / spare - half_width, -np.inf)
    high = np.where(clear, centre + d * n / spare + half_width, np.inf)
    values = centre + d / np.maximum(n, max(count_margin, 1e-3))
    ends = [end if abs(end) < MAX_VALUE else np.sign(end) * np.inf for end in (total.low, total.high)]
    return Estimate(*(np.clip(series, ends[0], ends[1]) for series in (values, low, high)))


def clearly_occupied(measured: Measured, candidates: int) -> NDArray[np.bool_]:
    """The groups in which some measurement is too far from zero to be noise."""
    counts = [*measured.counts.values(), *([measured.rest[1]] if measured.rest else [])]
    miss = _FALSE_ALARM / max(1, candidates) / (len(counts) + len(measured.sums))
    signs = [noisy.values > noisy.margin(2 * miss) for noisy in counts]
    signs += [np.abs(noisy.values) > noisy.margin(miss) for noisy in measured.sums.values()]
    occupied: NDArray[np.bool_] = np.any(signs, axis=0)
    return occupied
