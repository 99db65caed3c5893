"""Exact, vectorised samplers. No floating-point rounding reaches their distributions."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from dpcloak.privacy import entropy
from dpcloak.privacy.entropy import Integers

_BATCH = 1 << 15  # keeps the working arrays in cache
_HOPELESS_GAP = 10**6  # the float screen treats larger gaps as this one; the exact step does not


def discrete_laplace(scale: Fraction, size: int) -> Integers:
    """P(x) proportional to exp(-|x| / scale): the difference of two geometric variates."""
    batches = [np.zeros(0, dtype=np.int64)]
    for start in range(0, size, _BATCH):
        count = min(_BATCH, size - start)
        geometric = entropy.floor_of_exponential(scale, 2 * count)
        batches.append(geometric[:count] - geometric[count:])
    return np.concatenate(batches)


def discrete_gaussian(variance: Fraction, size: int) -> Integers:
    """P(x) proportional to exp(-x² / (2 variance)), by rejection from a discrete Laplace.

    Canonne, Kamath and Steinke 2020, The Discrete Gaussian for Differential Privacy, algorithm 3.
    """
    scale = Fraction(math.isqrt(math.floor(variance)) + 1)
    batches, missing = [np.zeros(0, dtype=np.int64)], size
    while missing:
        proposals = discrete_laplace(scale, min(_BATCH, missing * 3 // 2 + 4))
        batches.append(_accepted(proposals, variance / scale, variance)[:missing])
        missing -= len(batches[-1])
    return np.concatenate(batches)


def _accepted(proposals: Integers, peak: Fraction, variance: Fraction) -> Integers:
    gaps = (np.abs(proposals).astype(np.float64) - float(peak)) ** 2 / float(2 * variance)
    accepted: Integers = proposals[
        entropy.exponential_exceeds(gaps, lambda i: (abs(int(proposals[i])) - peak) ** 2 / (2 * variance))
    ]
    return accepted


def weighted_index(log_weights: Sequence[int], denominator: int) -> int:
    """Index i with probability proportional to exp(log_weights[i] / denominator).

    A uniform proposal is accepted with its weight relative to the largest, so nothing can underflow.
    """
    top = max(log_weights)
    gaps = np.array([min(top - weight, _HOPELESS_GAP * denominator) / denominator for weight in log_weights])
    bits = max(1, (len(gaps) - 1).bit_length())

    def accepted() -> Integers:
        proposals = entropy.random_bits(bits, 2 * len(gaps))
        proposals = proposals[proposals < len(gaps)]
        coins = entropy.exponential_exceeds(
            gaps[proposals], lambda i: Fraction(top - log_weights[proposals[i]], denominator)
        )
        return proposals[coins]

    while not len(winners := accepted()):
        pass
    return int(winners[0])
