"""Expressions evaluated on public or already noisy values, with the meaning that they have on private rows."""

import os
from collections.abc import Sequence
from functools import cache

import duckdb
import pyarrow as pa

from dpcloak.engines.connection import ARROW_TYPES, Connection, connect
from dpcloak.engines.render import render
from dpcloak.errors import Error
from dpcloak.plan.expression import Expr


@cache
def _database(process: int) -> Connection:
    """One for each process: opening it takes longer than most requests to it."""
    return connect()


def evaluate(expressions: Sequence[Expr], table: pa.Table) -> list[pa.Array]:
    """Each expression's value in each row of `table`."""
    if not expressions:
        return []
    if all(expr.op == "column" for expr in expressions):
        return [table[expr.value].combine_chunks() for expr in expressions]
    selected = ", ".join(f"{render(expr)} AS e{index}" for index, expr in enumerate(expressions))
    with _database(os.getpid()).cursor() as cursor:
        cursor.register("given", table)
        try:
            result = cursor.sql(f"SELECT {selected} FROM given").to_arrow_table()
        except duckdb.Error as failure:
            raise Error(f"The query cannot be run: {str(failure).splitlines()[0]}") from None
    return [
        values.combine_chunks().cast(ARROW_TYPES[expr.type])
        for values, expr in zip(result.columns, expressions, strict=True)
    ]


def rehearse(expressions: Sequence[Expr]) -> None:
    """Raise now, before any charge, what the engine has against these expressions' constant parts."""
    columns = {found.value: ARROW_TYPES[found.type] for expr in expressions for found in expr.columns()}
    evaluate(expressions, pa.table({name: pa.nulls(1, kind) for name, kind in columns.items()} | {" ": [0]}))
