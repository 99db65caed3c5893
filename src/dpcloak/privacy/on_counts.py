"""Mechanisms that take a whole histogram, and give something other than its noisy sums."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, Generic, TypeVar

import numpy as np

from dpcloak.privacy import entropy, samplers
from dpcloak.privacy.deviations import Deviations, Whole
from dpcloak.privacy.noise import Integers, Laplace

Output = TypeVar("Output")
_LOG_UNIT = 2**100
_LOG_SLACK = 2.0**-40
"""Far above the float error in the logarithm of a sum of a few dozen terms."""
_PRIOR_GRID = 2**20


@dataclass(frozen=True)
class OnCounts(ABC, Generic[Output]):
    """All assume whole counts, none negative, to which one person adds at most `sensitivity` in all."""

    name: ClassVar[str]
    epsilon: Fraction
    sensitivity: int

    @property
    def rho(self) -> Fraction:
        return self.epsilon**2 / 2

    @abstractmethod
    def release(self, cells: Whole, counts: Whole) -> Output:
        """`cells` rise, and those that are left out have no count."""


@dataclass(frozen=True)
class Filter(OnCounts[tuple[Whole, Integers]]):
    """The cells whose count plus Laplace noise reaches a threshold, without a visit to each empty one.

    Guarantees ε-DP: the output is distributed exactly as if every cell had got noise. That noise is a difference
    of two geometric variates. The first reaches the threshold with probability exp(-threshold / scale), and
    then, having no memory, exceeds it by a fresh one. So those cells get the threshold plus fresh noise.
    Cormode, Procopiuc, Srivastava and Tran 2012, Differentially Private Summaries for Sparse Data.
    """

    name: ClassVar[str] = "filtered discrete Laplace"
    size: int
    threshold: int

    @property
    def noise(self) -> Laplace:
        return Laplace.calibrated(self.sensitivity, self.epsilon)

    def release(self, cells: Whole, counts: Whole) -> tuple[Whole, Integers]:
        exponent = self.threshold / self.noise.scale
        first = min(exponent, Fraction(entropy.RAREST))
        lucky = itertools.takewhile(
            self.size.__ge__, itertools.accumulate(entropy.gaps_between_successes(first))
        )
        empty = np.setdiff1d(np.fromiter(lucky, np.int64) - 1, cells, assume_unique=True)
        if rest := exponent - first:
            empty = empty[entropy.exponential_exceeds(np.full(len(empty), float(rest)), lambda _: rest)]
        places = np.concatenate([cells, empty])
        noisy = self.noise.add_to(np.concatenate([counts, np.array([self.threshold] * len(empty), np.int64)]))
        passed = np.flatnonzero(noisy >= self.threshold)
        passed = passed[np.argsort(places[passed])]
        return places[passed], noisy[passed].astype(np.float64)


@dataclass(frozen=True)
class PrivTree(OnCounts[list[list[bool]]]):
    """Which nodes of a tree to split. `cells` are the deepest nodes, numbered so that each node holds a run.

    A node splits if max(count - depth d, -d) plus Laplace noise of scale λ is positive. Guarantees ε-DP, at any
    height. Let a = exp(-1/λ). One more unit of count raises a split's log-probability by nothing below the
    floor, by 1/λ from there to zero, and by at most a^b / λ at b above zero. Down a path, b falls by at least
    d a level, and a^d is at most 1/β for a fan-out β. So these add up to at most (2β - 1) / (β - 1) / λ.
    The other way round, only the path's leaf matters, by at most 1/λ.
    Zhang, Xiao and Xie 2016, PrivTree: A Differentially Private Algorithm for Hierarchical Decompositions.
    """

    name: ClassVar[str] = "PrivTree"
    fan_out: int
    height: int

    @property
    def scale(self) -> Fraction:
        return Fraction(2 * self.fan_out - 1, self.fan_out - 1) * self.sensitivity / self.epsilon

    @property
    def decay(self) -> int:
        return math.ceil(self.scale * math.log(self.fan_out) * (1 + 1e-9))

    def release(self, cells: Whole, counts: Whole) -> list[list[bool]]:
        """For each depth, whether each node at that depth splits."""
        reached, starts, splits = np.concatenate([[0], np.cumsum(counts)]), np.zeros(1, np.int64), []
        for depth in range(self.height):
            span = self.fan_out ** (self.height - depth)
            held = reached[np.searchsorted(cells, starts + span)] - reached[np.searchsorted(cells, starts)]
            biased = np.maximum(held.astype(object) - depth * self.decay, -self.decay)
            split = np.asarray(biased + samplers.discrete_laplace(self.scale, len(held)) > 0, dtype=bool)
            splits.append(split.tolist())
            starts = (starts[split, None] + np.arange(self.fan_out) * (span // self.fan_out)).ravel()
        return splits


@dataclass(frozen=True)
class Segmentation(OnCounts[list[int]]):
    """The ends of intervals that tile `size` cells, each with a power of two as its length.

    The exponential mechanism over all tilings. A tiling costs its intervals' `Deviations`, which one person
    moves by at most twice the sensitivity, and a public `penalty` in log-weight for each. So it guarantees ε-DP
    and ε²/8-zCDP. It is sampled exactly: a walk back from the end picks each interval by its weight times an
    upper bound on the weight of all tilings before it, over the bound at its end, and starts again if it picks
    none. Along a whole walk the bounds cancel.
    After Li, Hay, Miklau and Wang 2014, A Data- and Workload-Aware Algorithm for Range Queries Under
    Differential Privacy, whose own noisy minimum needs more noise for a proof.
    """

    name: ClassVar[str] = "exponential"
    size: int
    penalty: float

    @property
    def rho(self) -> Fraction:
        return self.epsilon**2 / 8

    def release(self, cells: Whole, counts: Whole) -> list[int]:
        dense = np.zeros(self.size, dtype=np.int64)
        dense[cells] = counts
        deviations, lengths = Deviations(dense), [2**power for power in range(self.size.bit_length())]
        costs = [deviations(np.arange(self.size + 1 - n), np.arange(n, self.size + 1)) for n in lengths]
        rate = math.floor(self.epsilon / (4 * self.sensitivity) * _LOG_UNIT)
        penalty, bounds = round(self.penalty * _LOG_UNIT), [0]

        def log_weights(end: int) -> list[int]:
            fitting = zip(lengths[: end.bit_length()], costs, strict=False)
            return [bounds[end - n] - rate * cost.item(end - n) - penalty for n, cost in fitting]

        for end in range(1, self.size + 1):
            top = max(terms := log_weights(end))
            spread = math.log(sum(math.exp((term - top) / _LOG_UNIT) for term in terms))
            bounds.append(top + math.ceil((spread + _LOG_SLACK) * _LOG_UNIT))
        ends = [self.size]
        while end := ends[-1]:
            picked = samplers.index_or_none([Fraction(w - bounds[end], _LOG_UNIT) for w in log_weights(end)])
            ends = [self.size] if picked is None else [*ends, end - lengths[picked]]
        return ends[-2::-1]


@dataclass(frozen=True)
class Urns(OnCounts[list[int]]):
    """`draws[g]` cells from the Dirichlet-multinomial of each group of `width` cells, by Pólya's urn.

    `unit` is what a draw adds to its cell. Guarantees ε-DP: with a prior α in each cell, adding w draws' worth
    to a cell changes the probability of m draws by a factor of at most the product, over j < m, of
    1 + w / (α + j). That is (α + m) / α for w = 1, and at most ((α + m - ½) / (α - ½))^w for any w.
    Machanavajjhala, Kifer, Abowd, Gehrke and Vilhuber 2008, Privacy: Theory meets Practice on the Map.
    """

    name: ClassVar[str] = "Dirichlet-multinomial"
    unit: int
    width: int
    draws: tuple[int, ...]

    def prior(self, draws: int) -> int:
        """α, in counts times `_PRIOR_GRID`."""
        each = min(float(self.epsilon) * self.unit / self.sensitivity, 100)
        alpha = draws / math.expm1(each) + (self.unit > 1) / 2
        return math.ceil(alpha * (1 + 1e-9) * self.unit * _PRIOR_GRID)

    def release(self, cells: Whole, counts: Whole) -> list[int]:
        drawn: list[int] = []
        starts = np.searchsorted(cells, np.arange(len(self.draws) + 1) * self.width)
        for group, draws in enumerate(self.draws):
            own = slice(starts[group], starts[group + 1])
            reached, prior, first = np.cumsum(counts[own]), self.prior(draws), len(drawn)
            flat, real = prior * self.width, int(counts[own].sum()) * _PRIOR_GRID
            for earlier in range(draws):
                ball = entropy.below(flat + real + earlier * self.unit * _PRIOR_GRID)
                if ball < flat:
                    drawn.append(group * self.width + ball // prior)
                elif ball < flat + real:
                    drawn.append(int(cells[own][reached.searchsorted((ball - flat) // _PRIOR_GRID, "right")]))
                else:
                    drawn.append(drawn[first + (ball - flat - real) // (self.unit * _PRIOR_GRID)])
        return sorted(drawn)
