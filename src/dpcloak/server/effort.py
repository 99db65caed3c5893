"""Refusing plans that would let a few rows of one person cost seconds, and so show in an overrun.

The estimate is rough and uses public facts alone. It makes aiming an overrun harder, not impossible.
"""

from collections.abc import Iterable

from dpcloak.catalog.model import Type
from dpcloak.errors import Error
from dpcloak.plan.expression import Expr
from dpcloak.plan.relation import (
    Exists,
    Join,
    Limited,
    Relation,
    Scan,
    inputs,
    is_private,
    own_expressions,
)
from dpcloak.plan.uniqueness import equalities

ROWS = 20
"""What the person for whom work is estimated has in each table."""
_STEPS_A_SECOND = 400_000
_STEPS_OF_TEXT = 200


def require_light(asked: Iterable[tuple[Relation, Iterable[Expr]]], response_seconds: float) -> None:
    steps, most = 0, int(_STEPS_A_SECOND * max(response_seconds, 1))
    for relation, values in asked:
        rows, own = _work(relation)
        steps += own + rows * _steps(values)
    if steps > most:
        raise Error(
            f"This request could take {steps:,} steps for one person with {ROWS} rows, and this server allows "
            f"{most:,}. Nothing was charged. Join with = on columns that have few repeats, aggregate before "
            "joining, or use fewer text functions."
        )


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
    return sum(
        _STEPS_OF_TEXT if _works_on_text(part) else 1 for value in expressions for part in value.walk()
    )


def _works_on_text(part: Expr) -> bool:
    plain = part.op in ("=", "<>", "<", "<=", ">", ">=", "same", "in", "is_null", "case", "coalesce")
    return not plain and bool(part.args) and any(side.type is Type.TEXT for side in (part, *part.args))
