"""Refusing plans that would let a few rows of one person cost seconds, and so show in an overrun.

The estimate is rough and uses public facts alone. It makes aiming an overrun harder, not impossible.
"""

import math
from collections.abc import Callable, Iterable

from dpcloak.catalog.model import Type
from dpcloak.errors import Error
from dpcloak.plan.expression import Expr, columns_in
from dpcloak.plan.relation import (
    Exists,
    Join,
    Limited,
    Relation,
    Scan,
    columns_of,
    expressions_in,
    inputs,
    is_private,
    own_expressions,
    walk,
)
from dpcloak.plan.uniqueness import equalities

ROWS = 20
"""What the person for whom work is estimated has in each table."""
_STEPS_A_SECOND = 400_000
_STEPS_OF_TEXT, _STEPS_OF_A_GRADIENT = 200, 5000
_PUBLIC_STEPS_A_STEP = 100
"""Public rows are handled in bulk. They count at all because an engine skips them if no private row is left."""
Count = Callable[[Relation], int]


def require_light(
    asked: Iterable[tuple[Relation, Iterable[Expr]]],
    count: Count,
    gradient_steps: int,
    response_seconds: float,
) -> None:
    steps, most = gradient_steps * _STEPS_OF_A_GRADIENT, int(_STEPS_A_SECOND * max(response_seconds, 1))
    if steps > most:
        raise Error(
            f"This server allows up to {most // _STEPS_OF_A_GRADIENT:,} gradient steps. Nothing was charged. "
            "Give fewer with steps."
        )
    for relation, values in asked:
        rows, own = _work(relation)
        steps += own + rows * _steps(values)
        steps += sum(_public_work(part, relation, count) for part in walk(relation)) // _PUBLIC_STEPS_A_STEP
    if steps > most:
        raise Error(
            f"This request could take {steps:,} steps for one person with {ROWS} rows, and this server allows "
            f"{most:,}. Nothing was charged. Join with = on columns that have few repeats, aggregate before "
            "joining, or use fewer text functions."
        )


def _public_work(relation: Relation, whole: Relation, count: Count) -> int:
    if is_private(relation) and isinstance(relation, Join | Exists) and not is_private(relation.other):
        # An engine may work out whatever needs public columns alone for all public rows.
        public, parts = (
            {*columns_of(relation.other)},
            (part for own in expressions_in(whole) for part in own.walk()),
        )
        return count(relation.other) * sum(
            _cost(part) for part in parts if set() < columns_in([part]) <= public
        )
    if is_private(relation) or not (sources := inputs(relation)):
        return 0
    handled = sum(map(count, sources))
    if isinstance(relation, Join | Exists):
        keys = tuple(own for own in relation.conditions if [*equalities(relation.other, [own])])
        handled += (
            count(Join(relation.source, relation.other, keys)) if keys else math.prod(map(count, sources))
        )
    return handled * (1 + _steps(own_expressions(relation)))


def _work(relation: Relation) -> tuple[int, int]:
    """The person's rows after this relation, and the steps up to there."""
    if not is_private(relation):
        return 0, 0
    if isinstance(relation, Scan):
        return ROWS, ROWS
    sizes, before = zip(*map(_work, inputs(relation)), strict=True)
    rows = handled = sum(sizes)
    match relation:
        case Limited():
            rows = min(rows, relation.rows)
        case Join(other=other, multiplies=multiplies) if is_private(other):
            rows = handled = sizes[0] * sizes[1] if multiplies else max(sizes)
        case Exists(other=other, conditions=conditions) if is_private(other):
            by_equality = len(list(equalities(other, conditions))) == len(conditions)
            rows, handled = sizes[0], handled if by_equality else sizes[0] * sizes[1]
        case Join(matches=matches):
            rows = handled = rows * max(matches, 1)
        case Exists(matches=matches):
            handled = rows * max(matches, 1)
    return rows, sum(before) + handled * (1 + _steps(own_expressions(relation)))


def _steps(expressions: Iterable[Expr]) -> int:
    return sum(_cost(part) for value in expressions for part in value.walk())


def _cost(part: Expr) -> int:
    return _STEPS_OF_TEXT if _works_on_text(part) else 1


def _works_on_text(part: Expr) -> bool:
    plain = part.op in ("=", "<>", "<", "<=", ">", ">=", "same", "in", "is_null", "case", "coalesce")
    return not plain and bool(part.args) and any(side.type is Type.TEXT for side in (part, *part.args))
