"""The columns that a clause can see, and the public facts about them."""

from dataclasses import dataclass, field

from sqlglot import exp

from dpcloak.catalog.model import NUMBERS, Column, Type, name_key
from dpcloak.errors import choices_hint
from dpcloak.plan.cells import MAX_VALUE
from dpcloak.plan.expression import Expr, literal
from dpcloak.sql.parse import Refusal, allow_only
from dpcloak.sql.ranges import Range

_KEEP_MAGNITUDE = {"add", "subtract", "multiply", "divide", "quotient", "modulo", "negate", "abs", "power"}
_KEEP_MAGNITUDE |= {"floor", "ceil", "trunc", "round", "sqrt", "exp", "ln", "log10", "log2", "cast"}
_KEEP_MAGNITUDE |= {"coalesce", "least", "greatest"}


@dataclass(frozen=True)
class Named:
    table: str
    name: str
    expr: Expr


@dataclass(frozen=True)
class Scope:
    columns: tuple[Named, ...]

    def find(self, node: exp.Column) -> Expr | None:
        allow_only(node, "this", "table")
        found = {c.expr for c in self._of(node.table) if name_key(c.name) == name_key(node.name)}
        if len(found) > 1:
            raise Refusal(node, f"More than one table has a column {node.name}. Write TABLE.{node.name}.")
        return found.pop() if found else None

    def unknown(self, node: exp.Column) -> Refusal:
        if not self._of(node.table):
            hint = choices_hint(node.table, (column.table for column in self.columns))
            return Refusal(node, f"The query has no table called {node.table}. {hint}")
        names = [c.name if c.name.isidentifier() else f'"{c.name}"' for c in self._of(node.table)]
        as_text = f" For text, use single quotes: '{node.name}'." if node.this.args.get("quoted") else ""
        hint = choices_hint(node.name, names)
        return Refusal(node, f"There is no column {node.name} in dpcloak.toml. {hint}{as_text}")

    def _of(self, table: str) -> list[Named]:
        return [column for column in self.columns if not table or name_key(column.table) == name_key(table)]


@dataclass
class Facts:
    """What the catalog says about the columns of one query."""

    declared: dict[Expr, Column] = field(default_factory=dict)
    persons: set[Expr] = field(default_factory=set)

    def ranges(self) -> dict[Expr, Range]:
        return {
            column: declared_range(facts) for column, facts in self.declared.items() if column.type in NUMBERS
        }

    def clamped(self, expr: Expr) -> Expr:
        """`expr` with the numbers that it computes with held to their ranges. Conditions see them as they are."""
        if expr.op == "case":
            last = len(expr.args) - 1
            return expr.with_args(
                *(self.clamped(a) if i % 2 or i == last else a for i, a in enumerate(expr.args))
            )
        if expr.op in _KEEP_MAGNITUDE:
            return expr.with_args(*map(self.clamped, expr.args))
        facts = self.declared.get(expr)
        if facts is None or expr.type not in NUMBERS or (facts.min is None and facts.max is None):
            return expr
        open_end = int(MAX_VALUE) if expr.type is Type.INT else MAX_VALUE
        low, high = (
            -open_end if facts.min is None else facts.min,
            open_end if facts.max is None else facts.max,
        )
        return Expr("clamp", expr.type, (expr, literal(low, expr.type), literal(high, expr.type)))


def declared_range(facts: Column) -> Range:
    low, high = (min(facts.values), max(facts.values)) if facts.values else (-float("inf"), float("inf"))
    return float(low if facts.min is None else facts.min), float(high if facts.max is None else facts.max)
