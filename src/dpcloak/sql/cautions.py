"""An answer's warnings, from public facts and noisy figures only."""

import numpy as np
from numpy.typing import NDArray

from dpcloak.catalog.model import Type
from dpcloak.plan.cells import MAX_GROUPS
from dpcloak.plan.expression import Expr
from dpcloak.privacy.costs import WEAK_EPSILON
from dpcloak.sql.estimate import Estimate
from dpcloak.sql.measured import Measured
from dpcloak.sql.planner import Plan

_NOISY_FRACTION = 0.5
_CLIPPED_FRACTION = 0.05


def cautions(
    plan: Plan,
    measured: Measured,
    estimates: dict[Expr, Estimate],
    groups: NDArray[np.intp],
    has_null_group: bool,
) -> list[str]:
    labels, found = plan.query.labels, []
    if plan.terms.cost.epsilon > WEAK_EPSILON:
        found.append(f"At ε = {float(plan.terms.cost.epsilon):g} this answer gives people little protection.")
    if measured.open_keys is not None:
        found.append(_about_selection(plan, measured.open_keys.num_rows))
    if has_null_group:
        found.append(
            "The NULL group holds rows whose key is missing or outside its declared values or range."
        )
    for result, estimate in estimates.items():
        if result.type is Type.INT and (np.abs(estimate.values[groups]) >= 2.0**63).any():
            found.append(
                f"{labels[result]} is NULL where it is too large for an integer. Cast to DOUBLE first."
            )
        margins = (estimate.high - estimate.low)[groups] / 2
        if swamped := int(
            (margins > np.maximum(np.abs(estimate.values[groups]) * _NOISY_FRACTION, 1e-6)).sum()
        ):
            where = f" in {swamped:,} of {len(groups):,} rows" if len(groups) > 1 else ""
            found.append(
                f"The noise in {labels[result]} may exceed half its value{where}. "
                "Ask about larger groups, or spend a larger ε."
            )
    for aggregate, result in plan.query.aggregates.items():
        if aggregate.kind == "avg" and aggregate.total in measured.unclipped_distance:
            centre, limit = measured.centres[aggregate.total][0], measured.unclipped_distance[aggregate.total]
            low, high = estimates[result].low[groups], estimates[result].high[groups]
            if dragged := int((np.maximum(low - centre, centre - high) > limit / 2).sum()):
                found.append(
                    f"In {dragged:,} of {len(groups):,} rows, {labels[result]} is so far from the typical {centre:.3g} "
                    "that the cap on each person may have pulled it closer. Ask about such a group alone, with WHERE."
                )
    clipped = [label for label, share in measured.clipped_share.items() if share > _CLIPPED_FRACTION]
    if clipped and len(groups):
        found.append(
            f"There are few people for this many groups at this ε, so the cap on each person may have changed "
            f"{', '.join(clipped)} by more than {_CLIPPED_FRACTION:.0%}. Counts and sums tend to come out too "
            "low; the intervals do not show that."
        )
    return found


def _about_selection(plan: Plan, selected: int) -> str:
    names = ", ".join(plan.query.labels[plan.query.keys[key]] for key in plan.spec.open_keys)
    if selected == MAX_GROUPS // plan.spec.declared_groups:
        return f"Only the {selected:,} commonest values of {names} fit the limit of {MAX_GROUPS:,} groups."
    more = "" if plan.one_row else " (more, if those people have many values each)"
    return (
        f"Values of {names} that fewer than about {plan.threshold:,.0f} people share{more} are left out. "
        "Declaring `values` or a range in dpcloak.toml shows them all."
    )
