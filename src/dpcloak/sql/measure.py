"""The measuring half of a query: choose the caps, then take the noisy sums. It sees only paid results."""

import math
from dataclasses import dataclass
from fractions import Fraction

from dpcloak.curator.choices import CAP_PRIOR_POWER
from dpcloak.curator.curator import Session
from dpcloak.curator.private_cells import PrivateCells
from dpcloak.plan.cells import (
    Bound,
    Norm,
    Part,
    Peak,
    Statistic,
    Tally,
    Total,
    Typical,
    WeightedNorm,
    power_of_two_below,
)
from dpcloak.sql.measured import Measured
from dpcloak.sql.planner import ALL_ROWS, CountMeasure, Plan, SumMeasure

_HEADCOUNT_SHARE = Fraction(3, 100)
_LOCATING_EVIDENCE = 50
"""ε × people for finding a scale or a centre: enough to outweigh every wrong candidate together."""
_EVERYDAY_SIZE = 32.0
"""Where the prior for a scale or a centre peaks when no range is declared."""


@dataclass
class _Purse:
    """One measure's share. Choices take parts of it, and the measurement takes the rest."""

    whole: Fraction
    taken: Fraction = Fraction(0)

    def take(self, part: float | Fraction) -> Fraction:
        share = self.whole * Fraction(round(part * 1000), 1000)
        self.taken += share
        return share

    @property
    def left(self) -> Fraction:
        return self.whole - self.taken


@dataclass(frozen=True)
class _Capped:
    bound: Bound
    share: Fraction
    people_above: float = 0.0
    """About how many people a chosen cap is meant to leave above it."""


def measure(plan: Plan, session: Session) -> Measured:
    with session.cells(plan.spec) as cells:
        return _Measuring(plan, cells).run()


class _Measuring:
    def __init__(self, plan: Plan, cells: PrivateCells) -> None:
        self.plan, self.cells = plan, cells
        self.allotment = plan.terms.allotment
        self.order = self.allotment.norm_order
        self.groups = math.prod(max(1, block.size - 1) for block in plan.spec.blocks)
        self.result = Measured()

    def run(self) -> Measured:
        plan, result = self.plan, self.result
        if plan.keys:
            result.open_keys, weights = self.cells.select_keys(plan.keys.share, plan.keys.max_keys)
            selection = self.allotment.key_selection(plan.keys.share, plan.keys.max_keys)
            result.key_threshold = selection.threshold / selection.weights[0]
            self.groups *= max(1, result.open_keys.num_rows)
            if plan.keys.counts_rows:
                result.counts[ALL_ROWS] = weights
        first_pass: list[Statistic] = [Norm(count.parts, self.order) for count in plan.counts]
        first_pass += [_locator(total) for total in plan.sums if total.rows_per_person is None]
        self.cells.prepare(first_pass)

        counts = [self._cap_count(count) for count in plan.counts]
        weights_of = {m.tally: capped.bound for m, capped in zip(plan.counts, counts, strict=True)}
        if split := next((m.tally for m in plan.counts if m.with_rest), None):
            weights_of[ALL_ROWS] = weights_of[split]
        sums = [self._cap_sum(total, {} if plan.one_row else weights_of) for total in plan.sums]
        labels = [m.label for m in plan.counts] + [m.label for m in plan.sums]
        noisy = self.cells.measure(
            [(c.bound, c.share, label) for c, label in zip(counts + sums, labels, strict=True)]
        )

        for count, capped, parts in zip(plan.counts, counts, noisy, strict=False):
            result.counts[count.tally] = parts[0]
            if count.with_rest:
                result.rest = (count.tally, parts[1])
            # People above a cap are taken to exceed it by half, as under a tail that falls like its prior.
            lost = capped.people_above * capped.bound.cap / 2
            result.clipped_share[count.label] = lost / (
                lost + max(1.0, sum(part.values.sum() for part in parts))
            )
        result.sums = {m.total: parts[0] for m, parts in zip(plan.sums, noisy[len(counts) :], strict=True)}
        return result

    def _cap_count(self, count: CountMeasure) -> _Capped:
        norm = Norm(count.parts, self.order)
        if count.cap is not None:
            exact = self.plan.one_row or (count.tally.once and not self.plan.query.keys)
            return _Capped(Bound(norm, count.cap, whole_numbers=exact), count.share)
        purse = _Purse(count.share)
        cap, above = self._choose_cap(
            norm, purse, count.label, floor=1, ceiling=math.inf, whole=self.order == 1
        )
        # A person is in each group once, which bounds their norm whatever the data.
        most = (self.plan.spec.declared_groups * self._open_groups()) ** (1 / self.order)
        if count.tally.once and cap >= most:
            cap, above = most, 0.0
        return _Capped(Bound(norm, cap), purse.left, above)

    def _open_groups(self) -> int:
        return max(1, self.result.open_keys.num_rows) if self.result.open_keys is not None else 1

    def _cap_sum(self, measure: SumMeasure, weights_of: dict[Tally, Bound]) -> _Capped:
        total, tally, purse = measure.total, measure.tally, _Purse(measure.share)
        weighted_by = weights_of.get(tally) if tally else None
        if measure.rows_per_person is not None:
            centre = (total.low + total.high) / 2 if tally else 0.0
            cap = measure.rows_per_person * _reach(total, centre)
            norm = self._norm(measure, centre, cap / 2**22)
            return _Capped(Bound(norm, cap, weighted_by), purse.left)

        people = self.cells.count_people(
            _locator(measure), purse.take(_HEADCOUNT_SHARE), f"people in {measure.label}"
        )
        centre, floor = self._locate(measure, purse, people)
        norm = self._norm(measure, centre, floor)
        rows = 1 if self.plan.one_row else weighted_by.cap if weighted_by else math.inf
        ceiling = rows * _reach(total, centre)
        statistic = WeightedNorm(norm, weighted_by) if weighted_by else norm
        cap, above = self._choose_cap(
            statistic, purse, measure.label, floor=min(floor, ceiling), ceiling=ceiling
        )
        self.result.clipped_share[measure.label] = above / 2 / max(people, above)
        return _Capped(Bound(norm, cap, weighted_by), purse.left, above)

    def _norm(self, measure: SumMeasure, centre: float, floor: float) -> Norm:
        if measure.tally:
            self.result.centres[measure.total] = (centre, measure.tally)
        part = Part(measure.total, measure.tally if centre else None, centre)
        return Norm((part,), self.order, power_of_two_below(floor) / 2**8)

    def _locate(self, measure: SumMeasure, purse: _Purse, people: int) -> tuple[float, float]:
        """The centre, and a size that the cap should not go below. Few people need a larger share for it."""
        total, locator = measure.total, _locator(measure)
        wanted = self.allotment.share_for_choice(_LOCATING_EVIDENCE / max(people, 1)) / purse.whole
        part = min(max(wanted, 0.005), 0.25)
        origin = locator.origin if isinstance(locator, Typical) else 0.0
        expected = _reach(total, origin) / 4 if total.ranged else _EVERYDAY_SIZE
        if isinstance(locator, Typical):
            offset = self.cells.choose_centre(
                locator, purse.take(part), f"centre of {measure.label}", expected=expected
            )
            if offset:
                return origin + offset, abs(offset) / 4
        peak = Peak(Part(total, measure.tally if origin else None, origin))
        return origin, self.cells.choose_scale(
            peak, purse.take(part), f"scale of {measure.label}", expected=expected
        )

    def _choose_cap(
        self,
        norm: Norm | WeightedNorm,
        purse: _Purse,
        label: str,
        *,
        floor: float,
        ceiling: float,
        whole: bool = False,
    ) -> tuple[float, float]:
        """The cap, and about how many people it leaves above it.

        Raising a cap by one removes one unit of bias for each person above it, and adds one unit of noise
        to every group. The two balance when about (groups × noise per unit) people are above. The more that
        is, the less precisely it has to be hit, and the smaller the share that the choice needs.
        """
        concentrated = self.allotment.concentrated
        share = purse.take(max(0.02, 0.16 * self.groups**-0.2 / (3 if concentrated else 1)))
        above = round((1 if concentrated else 2.5) * self.groups * self.allotment.noise(purse.left).spread)
        cap = self.cells.choose_cap(
            norm, share, f"cap for {label}", floor=floor, ceiling=ceiling, above=above, whole=whole
        )
        return cap, max(above, CAP_PRIOR_POWER / 2 / float(self.allotment.choice_epsilon(share)))


def _locator(measure: SumMeasure) -> Peak | Typical:
    total = measure.total
    if measure.tally:
        return Typical(total, measure.tally, origin=min(max(0.0, total.low), total.high))
    return Peak(Part(total))


def _reach(total: Total, centre: float) -> float:
    """The farthest that a value can be from the centre. Never zero, so that it can serve as a cap."""
    return max(total.high - centre, centre - total.low, 2.0**-100)
