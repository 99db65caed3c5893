"""Aggregate calls, as the cell columns that they need."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sqlglot import exp

from dpcloak.catalog.model import Type
from dpcloak.plan.cells import MAX_VALUE, Tally, Total
from dpcloak.plan.expression import TRUE, Expr, test
from dpcloak.sql import functions
from dpcloak.sql.binder import Binder
from dpcloak.sql.coercion import NULL, numeric
from dpcloak.sql.parse import Node, Refusal
from dpcloak.sql.ranges import range_of
from dpcloak.sql.scope import Facts

_SUPPORTED = {"count", "count_if", "countif", "sum", "avg", "mean"}
_UNSUPPORTED = {
    "min",
    "max",
    "median",
    "mode",
    "quantile",
    "quantile_cont",
    "quantile_disc",
    "corr",
    "covar_pop",
}
_UNSUPPORTED |= {"stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "covar_samp"}
_UNSUPPORTED |= {"list", "array_agg", "string_agg", "first", "last", "any_value", "arg_max", "arg_min"}


@dataclass(frozen=True)
class Aggregate:
    kind: Literal["count", "sum", "avg"]
    tally: Tally | None = None
    total: Total | None = None

    @property
    def type(self) -> Type:
        if self.kind == "avg":
            return Type.FLOAT
        return self.total.value.type if self.total else Type.INT


def is_aggregate(node: Node) -> bool:
    call = node.this if isinstance(node, exp.Filter) else node
    return isinstance(call, exp.Anonymous) and call.name in _SUPPORTED | _UNSUPPORTED


def bind_aggregate(node: Node, rows: Binder, facts: Facts) -> Aggregate:
    call, wanted = node, TRUE
    if isinstance(node, exp.Filter):
        call, wanted = node.this, rows.condition(node.expression.this)
    if call.name not in _SUPPORTED:
        raise Refusal(call, f"{call.name.upper()} is not supported. The aggregates are COUNT, SUM and AVG.")
    arguments = call.expressions or [exp.Star()]
    if len(arguments) > 1 or (call.name != "count" and isinstance(arguments[0], exp.Star)):
        raise Refusal(call, f"{call.name.upper()} takes one value, as in {call.name.upper()}(amount).")
    argument = arguments[0]
    if isinstance(argument, exp.Distinct):
        return Aggregate(
            "count", Tally(_both(wanted, _distinct_people(call, argument, rows, facts)), once=True)
        )
    if call.name == "count":
        present = TRUE if isinstance(argument, exp.Star) else _present(rows(argument), facts)
        return Aggregate("count", Tally(_both(wanted, present)))
    if call.name in ("count_if", "countif"):
        return Aggregate("count", Tally(_both(wanted, rows.condition(argument))))
    value = numeric(rows(argument))
    total = _total(value if wanted == TRUE else functions.case([wanted], [value, NULL]), facts)
    if call.name == "sum":
        return Aggregate("sum", total=total)
    return Aggregate("avg", Tally(_present(total.value, facts)), total)


def _total(value: Expr, facts: Facts) -> Total:
    # A bare column is clamped by the total itself.
    value = value if value.op == "column" else facts.clamped(value)
    low, high = np.clip(np.nan_to_num(range_of(value, facts.ranges())), -MAX_VALUE, MAX_VALUE)
    return Total(value, float(min(low, high)), float(max(low, high)))


def _distinct_people(call: Node, distinct: Node, rows: Binder, facts: Facts) -> Expr:
    """The condition under which a row's person is counted."""
    if call.name == "count" and len(distinct.expressions) == 1:
        value = rows(distinct.expressions[0])
        results = {*value.args[1::2], value.args[-1]} if value.op == "case" else {value}
        if all(r in facts.persons or (r.op == "literal" and r.value is None) for r in results):
            return _present(value, facts)
    raise Refusal(call, "DISTINCT works only in COUNT(DISTINCT person), with the table's person column.")


def _present(value: Expr, facts: Facts) -> Expr:
    return TRUE if _never_null(value, facts) else test("not", test("is_null", value))


def _never_null(value: Expr, facts: Facts) -> bool:
    match value.op:
        case "literal":
            return value.value is not None
        case "case":
            return all(_never_null(result, facts) for result in (*value.args[1::2], value.args[-1]))
        case "coalesce":
            return any(_never_null(arg, facts) for arg in value.args)
        case "cast":
            return value.args[0].type is Type.BOOL and _never_null(value.args[0], facts)
        case "not":
            return _never_null(value.args[0], facts)
    return value in facts.persons or value.op in ("is_null", "same")


def _both(first: Expr, second: Expr) -> Expr:
    return second if first == TRUE else first if second == TRUE else test("and", first, second)
