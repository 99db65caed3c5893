"""No allowed expression may fail on any row, or let one row change another's value."""

import contextlib
import itertools
import math
from datetime import date, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dpcloak.catalog.model import Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.engines.public import evaluate
from dpcloak.plan.expression import column, literal
from dpcloak.sql.binding import functions
from dpcloak.sql.binding.coercion import Mismatch, cast
from dpcloak.sql.ranges import range_of

AWKWARD = {
    Type.INT: [None, 0, 1, -1, 13, 2**31, 2**63 - 1, -(2**63)],
    Type.FLOAT: [None, 0.0, -0.0, -1.5, 5e-324, 1.7e308, -1.7e308, 9.3e18],
    Type.TEXT: [
        None,
        "",
        "a\0b",
        "é😀İ" * 900,
        "inf",
        "1e999",
        "5877641-06-25",
        "2025-01-01 00:00:00 Mars/Olympus",
    ],
    Type.BOOL: [None, True, False, True] * 2,
    Type.DATE: [None, date.min, date.max, date(2024, 2, 29)] * 2,
    Type.TIMESTAMP: [None, datetime.min, datetime.max, datetime(2024, 2, 29, 12)] * 2,
}
PICKS = np.array(list(itertools.product(range(8), repeat=2)))
ROWS = pa.table(
    {
        f"{kind}{place}": pa.array(values, ARROW_TYPES[kind]).take(
            PICKS[:, place] if place < 2 else PICKS.sum(axis=1) % 8
        )
        for kind, values in AWKWARD.items()
        for place in range(3)
    }
)
CONSTANTS = [
    *(literal(text, Type.TEXT) for text in ("week", "%Y %j", "a.*")),
    literal(-18, Type.INT),
    literal(18, Type.INT),
]
ARITHMETIC = ["add", "subtract", "multiply", "divide", "quotient", "modulo"]
BUILDERS = {
    **functions.FUNCTIONS,
    **{op: partial(functions.arithmetic, op) for op in ARITHMETIC},
    **{f"cast to {kind}": partial(cast, kind=kind) for kind in Type},
    **{
        f"shift by {unit}": partial(functions.shift, unit=unit)
        for unit in ("year", "quarter", "week", "hour")
    },
    "negate": functions.negate,
    "<": lambda a, b: functions.compare("<", a, b),
    "like": lambda a, b: functions.like(a, b, None, ignore_case=True),
}


def applications(build):
    """Each way in which the builder accepts up to three columns or constants."""
    for count in (1, 2, 3):
        options = [[*(column(f"{kind}{place}", kind) for kind in Type), *CONSTANTS] for place in range(count)]
        for args in itertools.product(*options):
            with contextlib.suppress(Mismatch, TypeError):
                if (expr := build(*args)).columns():
                    yield expr


def assert_clean(values):
    assert all(not isinstance(value, float) or math.isfinite(value) for value in values.to_pylist())


@pytest.mark.parametrize("name", BUILDERS)
def test_every_function_is_total_on_awkward_rows(name):
    expressions = list(dict.fromkeys(applications(BUILDERS[name])))
    assert expressions
    for values in evaluate(expressions[:: 1 + len(expressions) // 40], ROWS):
        assert_clean(values)


def grown(leaves, names):
    def apply(name, args):
        with contextlib.suppress(Mismatch, TypeError):
            return BUILDERS[name](*args)
        return args[0]

    extend = lambda inner: st.builds(apply, st.sampled_from(names), st.lists(inner, min_size=1, max_size=2))  # noqa: E731
    return st.recursive(st.sampled_from(leaves), extend, max_leaves=6)


@settings(max_examples=100)
@given(grown([column(f"{kind}{p}", kind) for kind in Type for p in range(2)], [*ARITHMETIC * 8, *BUILDERS]))
def test_a_rows_value_does_not_depend_on_the_other_rows(expr):
    together = evaluate([expr], ROWS)[0]
    assert_clean(together)
    assert evaluate([expr], ROWS.slice(17, 4))[0].equals(together.slice(17, 4))


X, Y = column("x", Type.FLOAT), column("y", Type.INT)
NUMERIC = [
    *ARITHMETIC,
    "negate",
    "abs",
    "floor",
    "ceil",
    "round",
    "sign",
    "sqrt",
    "ln",
    "pow",
    "least",
    "greatest",
    "coalesce",
]


@settings(max_examples=150)
@given(grown([X, Y, literal(2, Type.INT), literal(-0.5, Type.FLOAT)], [*NUMERIC, "cast to int"]))
def test_ranges_hold_every_value(expr):
    assume(expr.columns())
    grid = list(itertools.product([None, -2.5, -1.0, 0.0, 0.5, 4.5], [None, 1, 2, 7]))
    table = pa.table({"x": [x for x, _ in grid], "y": [y for _, y in grid]})
    low, high = range_of(expr, {X: (-2.5, 4.5), Y: (1.0, 7.0)})
    for value in evaluate([expr], table)[0].drop_null().to_pylist():
        assert low - 1e-9 * (1 + abs(value)) <= value <= high + 1e-9 * (1 + abs(value))
