"""Sharing one allotment among steps that are not all known beforehand."""

import math
from fractions import Fraction

_GRAIN = 2**30


class Wallet:
    """A plan for spending. The meter, not this, is what refuses an overdraft."""

    def __init__(self) -> None:
        self.left = Fraction(1)

    def take(self, share: float | Fraction) -> Fraction:
        # A common denominator keeps hundreds of exact sums short.
        taken = Fraction(math.floor(share * _GRAIN), _GRAIN)
        self.left -= taken
        return taken
