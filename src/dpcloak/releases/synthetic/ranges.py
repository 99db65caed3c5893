"""Where a column's numbers lie: the edges to measure next, from the noisy counts between the last ones."""

import itertools
import math

import numpy as np
import pyarrow as pa

from dpcloak.catalog.model import MOMENTS, NUMBERS, Column, Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.plan.coding import on_axis
from dpcloak.plan.noisy import Floats

_ROUND = np.array([1.0, 2.0, 5.0])
_YEARS = ["0001", "1000", "1800", *map(str, range(1900, 2101, 5)), "3000", "10000"]
_LIKELY = 2
"""Deviations of the noise by which a cell stands out."""
_MOST_PARTS = 20
_FINEST_SHARE = 1 / 40
_LEAST_SIGNAL = 5
"""A cell is split into parts that should each hold this many deviations of the noise."""


def places_of(values: object, kind: Type) -> Floats:
    return on_axis(pa.array(values, ARROW_TYPES[kind]))


@np.errstate(over="ignore")
def first_edges(facts: Column, step: float) -> Floats:
    """Wide cells over all that the column may hold: a dozen or so of a declared range, and round sizes."""
    if facts.type in MOMENTS:
        days = np.array(_YEARS, dtype="datetime64[D]").astype(np.float64)
        edges = days if facts.type is Type.DATE else days * 86_400
    else:
        sizes = np.outer(10.0 ** np.arange(math.log10(step) if step else -12, 19), _ROUND).ravel()
        edges = np.concatenate([-sizes[::-1], [0], sizes])
    low, high = places_of([facts.min, facts.max], facts.type)
    if not np.isnan(high - low):
        # Sizes far below the range's are found by splitting, if they matter.
        edges = edges[(edges == 0) | (np.abs(edges) >= (high - low) / 1e4)]
        edges = np.append(edges, _cuts(low, high, 8, step))
    if np.isnan(low):
        low = (
            edges.min() if not high <= edges.min() else high - max(abs(high) / 2, 1) * (facts.type in NUMBERS)
        )
    high = np.fmax(edges.max(), low * 1.5) if np.isnan(high) else max(high + step, np.nextafter(high, np.inf))
    return np.unique([low, *edges[(low < edges) & (edges < high)], high])


def first_sizes(edges: Floats, counts: Floats, spikes: Floats, sure: float, deviation: float) -> Floats:
    """Zero but for the cells above `sure`, and fainter ones among or beside those and the spikes."""
    likely = counts > _LIKELY * deviation
    clear = np.union1d(np.flatnonzero(counts > sure), np.searchsorted(edges[1:-1], spikes, side="right"))
    if not len(clear):
        return np.zeros(len(counts))
    first, last = clear[0], clear[-1]
    while first and likely[first - 1]:
        first -= 1
    while last + 1 < len(counts) and likely[last + 1]:
        last += 1
    return np.where(likely & (first <= np.arange(len(counts))) & (np.arange(len(counts)) <= last), counts, 0)


def later_sizes(edges: Floats, counts: Floats, deviation: float, earlier: Floats, sizes: Floats) -> Floats:
    """Within the cells between the `earlier` edges that had a size. A thin tail counts by its sum."""
    parents = np.searchsorted(earlier, edges[:-1], side="right") - 1
    found = np.zeros(len(counts))
    for parent in np.flatnonzero(sizes):
        cells = np.flatnonzero(parents == parent)
        if len(cells) == 1:
            found[cells] = np.maximum((counts[cells] + sizes[parent]) / 2, 0)
            continue
        for clear, run in itertools.groupby(cells, lambda cell: counts[cell] > 1.5 * _LIKELY * deviation):
            own = list(run)
            if clear or counts[own].sum() > _LIKELY * deviation * math.sqrt(len(own)):
                found[own] = counts[own] if clear else counts[own].mean()
        if not found[cells].any():
            found[cells] = sizes[parent] / len(cells)
    return found


def refined(edges: Floats, counts: Floats, deviation: float, step: float) -> Floats | None:
    """With the full cells split, and those whose count is zero merged or cut off. None if that gains little."""
    total = counts.sum()
    parts = np.minimum(counts // max(_LEAST_SIGNAL * deviation, total * _FINEST_SHARE), _MOST_PARTS)
    cuts = {
        cell: _cuts(edges[cell], edges[cell + 1], parts[cell], step) for cell in np.flatnonzero(parts >= 2)
    }
    if sum(counts[cell] for cell, inner in cuts.items() if len(inner)) <= total / 4:
        return None
    return np.unique(np.concatenate([edges[:-1][counts > 0], edges[1:][counts > 0], *cuts.values()]))


def _cuts(low: float, high: float, parts: float, step: float) -> Floats:
    """Multiples of a round number, and of `step`, that cut the span into about so many parts."""
    unit = step or 1
    wanted = max((high / parts - low / parts) / 1.5, step, abs(low) * 1e-14, 1e-300) / unit
    power = 10.0 ** math.floor(math.log10(wanted))
    width = unit * next(size for size in np.append(_ROUND, 10) * power if size >= wanted * (1 - 1e-9))
    cuts = np.arange(math.floor(low / width), math.ceil(high / width) + 1, dtype=np.float64) * width
    return np.asarray(cuts[(low + width / 1e6 < cuts) & (cuts < high - width / 1e6)])
