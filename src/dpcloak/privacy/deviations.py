"""How far the counts of many intervals lie from their own means, exactly."""

import numpy as np
from numpy.typing import NDArray

Whole = NDArray[np.int64]


class Deviations:
    """For an interval: the sum of |count - mean|, rounded down.

    Changing one count by w moves the sum by at most 2w(1 - 1/length), and so its floor by at most 2w.
    A wavelet matrix over the counts' ranks gives the sum above a mean in as many steps as a rank has bits.
    """

    def __init__(self, counts: Whole) -> None:
        self._distinct, ranks = np.unique(counts, return_inverse=True)
        self._sums, self._layers = _running(counts), []
        for bit in reversed(range(len(self._distinct).bit_length())):
            high = (ranks >> bit) & 1
            self._layers.append((bit, _running(high), _running(counts * high)))
            order = np.argsort(high, kind="stable")
            ranks, counts = ranks[order], counts[order]

    def __call__(self, starts: Whole, ends: Whole) -> Whole:
        lengths = ends - starts
        mean, rest = np.divmod(self._sums[ends] - self._sums[starts], lengths)
        highest_below = np.searchsorted(self._distinct, mean, side="right") - 1
        above, excess = np.zeros_like(lengths), np.zeros_like(lengths)
        for bit, highs, sums in self._layers:
            low = (highest_below >> bit) & 1 == 0
            above += low * (highs[ends] - highs[starts])
            excess += low * (sums[ends] - sums[starts])
            lows = len(highs) - 1 - highs[-1]
            starts, ends = (np.where(low, at - highs[at], lows + highs[at]) for at in (starts, ends))
        return np.asarray(2 * (excess - above * mean) + (-2 * above * rest) // lengths)


def _running(values: Whole) -> Whole:
    return np.concatenate([[0], np.cumsum(values)])
