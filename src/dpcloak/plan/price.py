"""From the price that an analyst offers to the terms on which a plan runs."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from dpcloak.errors import BudgetExceeded, Error, invalid_values_refused
from dpcloak.privacy.allotment import Allotment
from dpcloak.privacy.costs import Cost, Number, checked_delta, checked_epsilon


@dataclass(frozen=True)
class Terms:
    """What is charged, and how it is used. The allotment follows from the charge, so it cannot exceed it."""

    cost: Cost
    concentrated: bool
    selects_keys: bool

    @cached_property
    def allotment(self) -> Allotment:
        return Allotment.within(self.cost, concentrated=self.concentrated, selects_keys=self.selects_keys)


@dataclass(frozen=True)
class Offer:
    epsilon: Fraction
    stated_delta: Fraction | None
    total: Cost
    left: Cost

    @classmethod
    def checked(cls, epsilon: Number, delta: Number | None, total: Cost, left: Cost) -> "Offer":
        with invalid_values_refused():
            return cls(checked_epsilon(epsilon), None if delta is None else checked_delta(delta), total, left)

    @property
    def delta(self) -> Fraction:
        """The δ that a plan may use: as stated, or in proportion to its share of the budget's ε."""
        if self.stated_delta is not None:
            return self.stated_delta
        return min(self.total.delta * self.epsilon / self.total.epsilon, self.left.delta)

    @property
    def may_be_concentrated(self) -> bool:
        return 0 < self.delta <= self.left.delta

    def require_delta(self, reason: str, alternative: str) -> None:
        if not self.total.delta:
            raise Error(
                f"{reason} That needs a δ above zero, and this budget has δ = 0. {alternative}, or have the "
                "owner run `dpcloak budget raise --total-delta 1e-6`."
            )
        if self.stated_delta == 0:
            raise Error(f"{reason} That needs a δ above zero. {alternative}, or leave out --delta.")
        if not self.delta:
            raise BudgetExceeded(
                f"Not enough budget. {reason} That needs δ, and none is left. {alternative}."
            )

    def terms(self, *, concentrated: bool, selects_keys: bool) -> Terms:
        delta = self.delta if concentrated or selects_keys else Fraction(0)
        return Terms(Cost(self.epsilon, delta), concentrated, selects_keys)
