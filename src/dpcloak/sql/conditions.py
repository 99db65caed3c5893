"""A SQL condition on the rows of one table, outside any query."""

from collections.abc import Mapping

from dpcloak.catalog.model import Type
from dpcloak.engines.public import rehearse
from dpcloak.errors import Error
from dpcloak.plan.expression import Expr, column
from dpcloak.sql.binding.scope import Named, Scope
from dpcloak.sql.binding.sources import plain_binder
from dpcloak.sql.parse import allow_only, parse, placed, require_short


def bind_condition(text: str, columns: Mapping[str, Type]) -> Expr:
    """Its columns have the names of the table's."""
    if not isinstance(text, str) or not text.strip():
        raise Error("Give a condition as SQL text, such as \"age < 15 AND status = 'married'\".")
    require_short(sql := f"SELECT 1 WHERE\n{text}")
    scope = Scope(tuple(Named("", name, column(name, kind)) for name, kind in columns.items()))
    with placed(sql):
        tree = parse(sql)
        allow_only(tree, "expressions", "where")
        condition = plain_binder(scope).condition(tree.args["where"].this)
    if not condition.columns():
        raise Error(f"The condition {text[:60]} names no column. Put text in 'quotes', and names without.")
    rehearse([condition])
    return condition
