"""Measurements after the noise: public, and safe to combine in any way."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpcloak.privacy.noise import Integers, Noise

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Noisy:
    """One estimate for each group. Its error is a sum of independent noises, each times a factor."""

    values: Floats
    errors: tuple[tuple[Noise, float], ...]

    @classmethod
    def measured(cls, steps: Integers, noise: Noise, step: float) -> "Noisy":
        return cls(steps.astype(np.float64) * step, ((noise, step),))

    def plus(self, other: "Noisy", times: float = 1.0) -> "Noisy":
        """`self + times * other`, for an `other` measured independently."""
        scaled = tuple((noise, abs(times) * factor) for noise, factor in other.errors if times)
        return Noisy(self.values + times * other.values, self.errors + scaled)

    def margin(self, miss: float) -> float:
        """The error exceeds this with probability at most `miss`."""
        if len(self.errors) > 1:
            return self.smooth_margin(miss)
        noise, factor = self.errors[0]
        return noise.margin(miss) * factor

    def smooth_margin(self, miss: float) -> float:
        """A margin that may be combined with others in quadrature.

        That is exact for Gaussians, and errs on the wide side for Laplace noises when `miss` is 5% or less.
        """
        margins = (max(noise.margin(miss), noise.smooth_margin(miss)) * f for noise, f in self.errors)
        return math.hypot(*margins)
