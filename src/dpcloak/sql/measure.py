"""The measuring half of a query: choose the caps, then take the noisy sums. It sees only paid results."""

import math
from dataclasses import dataclass, replace

from dpcloak.curator.choices import CapSearch
from dpcloak.curator.curator import Session
from dpcloak.curator.private_cells import PrivateCells
from dpcloak.plan.cells import MAX_VALUE, Bound, Norm, Part, Tally, WeightedNorm, power_of_two_below
from dpcloak.sql.locate import Location, Purse, locate, reach
from dpcloak.sql.measured import Measured
from dpcloak.sql.planner import ALL_ROWS, CountMeasure, Plan, SumMeasure


@dataclass(frozen=True)
class _Caution:
    """How a cap is chosen for a single group: see `_choose_cap`."""

    share: float
    above: float
    steepness: float


_FOR_COUNTS = _Caution(share=0.16, above=2.5, steepness=3)
# Values have heavier tails than counts.
_FOR_SUMS = _Caution(share=0.18, above=2, steepness=2.5)
# Those far from the centre are often one whole group, whose mean clipping would drag toward the others'.
_FOR_MEANS = _Caution(share=0.3, above=1, steepness=2.5)
_FAR_ABOVE = 2.0**34


@dataclass(frozen=True)
class _Capped:
    bound: Bound
    purse: Purse
    people_above: float = 0.0
    """About how many people a chosen cap is meant to leave above it."""


def measure(plan: Plan, session: Session) -> Measured:
    return session.with_cells(plan.spec, lambda cells: _Measuring(plan, cells).run())


class _Measuring:
    def __init__(self, plan: Plan, cells: PrivateCells) -> None:
        self.plan, self.cells = plan, cells
        self.allotment = plan.terms.allotment
        self.order = self.allotment.norm_order
        self.open_groups = 1
        self.result = Measured()

    def run(self) -> Measured:
        plan, result = self.plan, self.result
        self._select_keys()
        located = [locate(m, self.cells, self.allotment, may_sample=not plan.one_row) for m in plan.sums]
        norms = [self._norm(m, location) for m, location in zip(plan.sums, located, strict=True)]
        self.cells.prepare([*(Norm(count.parts, self.order) for count in plan.counts), *norms])

        counts = [self._cap_count(count) for count in plan.counts]
        weights_of: dict[Tally | None, Bound] = {}
        for count, capped in zip(plan.counts, counts, strict=True):
            weights_of |= dict.fromkeys(
                [count.tally, ALL_ROWS] if count.with_rest else [count.tally], capped.bound
            )
        sums = [
            self._cap_sum(m, location, None if plan.one_row else weights_of.get(m.tally))
            for m, location in zip(plan.sums, located, strict=True)
        ]
        labels = [m.label for m in plan.counts] + [m.label for m in plan.sums]
        requests = [(c.bound, c.purse.left, label) for c, label in zip(counts + sums, labels, strict=True)]
        noisy = self.cells.measure(requests)

        for count, capped, parts in zip(plan.counts, counts, noisy, strict=False):
            result.counts[count.tally] = parts[0]
            if count.with_rest:
                result.rest = (count.tally, parts[1])
            # People above a cap are taken to exceed it by half.
            lost = capped.people_above * capped.bound.cap / 2
            result.clipped_share[count.label] = lost / (lost + max(1.0, sum(p.values.sum() for p in parts)))
        for total, location, capped, parts in zip(
            plan.sums, located, sums, noisy[len(counts) :], strict=True
        ):
            result.sums[total.total] = parts[0]
            if total.tally:
                result.centres[total.total] = (location.centre, total.tally)
            if capped.people_above and total.tally:
                rows = capped.bound.weighted_by.cap if capped.bound.weighted_by else 1
                result.unclipped_distance[total.total] = capped.bound.cap / rows
            result.clipped_share[total.label] = capped.people_above / 2 / max(location.people, 1)
        return result

    def _select_keys(self) -> None:
        if keys := self.plan.keys:
            selected, weights = self.cells.select_keys(keys.share, keys.max_keys)
            self.result.open_keys, self.open_groups = selected, max(1, selected.num_rows)
            if keys.counts_rows:
                self.result.counts[ALL_ROWS] = weights
                self.result.thresholds[ALL_ROWS] = self.plan.threshold

    def _norm(self, measure: SumMeasure, location: Location) -> Norm:
        part = Part(measure.total, measure.tally if location.centre else None, location.centre)
        return Norm((part,), self.order, power_of_two_below(location.floor) / 2**8)

    def _cap_count(self, count: CountMeasure) -> _Capped:
        norm, purse = Norm(count.parts, self.order), Purse(count.share)
        if count.cap is not None:
            exact = self.plan.one_row or (count.tally.once and not self.plan.query.keys)
            return _Capped(Bound(norm, count.cap, whole_numbers=exact), purse)
        # A person counts once in each group, which bounds their norm whatever the data.
        groups = self.open_groups * self.plan.spec.declared_groups
        ceiling = groups ** (1 / self.order) if count.tally.once else math.inf
        cap, above = self._choose_cap(norm, purse, count.label, 1, ceiling, _FOR_COUNTS)
        return _Capped(Bound(norm, cap), purse, above)

    def _cap_sum(self, measure: SumMeasure, location: Location, weights: Bound | None) -> _Capped:
        farthest, purse, norm = (
            reach(measure.total, location.centre),
            location.purse,
            self._norm(measure, location),
        )
        if measure.rows_per_person is not None:
            return _Capped(Bound(norm, measure.rows_per_person * farthest, weights), purse)
        ceiling = farthest * (1 if self.plan.one_row else weights.cap if weights else math.inf)
        statistic = WeightedNorm(norm, weights) if weights else norm
        caution = _FOR_MEANS if measure.tally else _FOR_SUMS
        cap, above = self._choose_cap(
            statistic, purse, measure.label, min(location.floor, ceiling), ceiling, caution
        )
        if location.floor * _FAR_ABOVE < cap < min(ceiling, MAX_VALUE):
            # Most values were tiny, as rounding residue is, and the rest may lie beyond the search's end.
            return self._cap_sum(measure, replace(location, floor=cap / 4, purse=Purse(purse.left)), weights)
        return _Capped(Bound(norm, cap, weights), purse, above)

    def _choose_cap(
        self,
        norm: Norm | WeightedNorm,
        purse: Purse,
        label: str,
        floor: float,
        ceiling: float,
        caution: _Caution,
    ) -> tuple[float, float]:
        """The cap, and about how many people it leaves above it.

        Raising a cap by one removes one unit of bias for each person above it, and adds one unit of noise
        to every group. The two balance when about (groups × noise per unit) people are above. The more that
        is, the less precisely it has to be hit, and the smaller the share that the choice needs.
        """
        groups = self.open_groups * math.prod(max(1, block.size - 1) for block in self.plan.spec.blocks)
        concentrated = self.allotment.concentrated
        share = purse.take(max(0.02, caution.share * groups**-0.2 / (3 if concentrated else 1)))
        # An L2 cap removes more from the totals than the norm by which people exceed it.
        above = round(
            caution.above * (0.4 if concentrated else 1) * groups * self.allotment.noise(purse.left).spread
        )
        epsilon = float(self.allotment.choice_epsilon(share))
        # The prior acts like steepness / ε more people above. It may be steep where that is few beside them.
        steepness = min(caution.steepness + epsilon * above / 4, 12)
        search = CapSearch(
            floor, ceiling, above, steepness, whole=caution is _FOR_COUNTS and not concentrated
        )
        cap = self.cells.choose_cap(norm, share, f"cap for {label}", search)
        return cap, 0.0 if cap >= ceiling else max(above, steepness / 2 / epsilon)
