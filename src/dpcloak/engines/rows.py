"""Relations as DuckDB SQL. Each has the column `person` beside its own; in a public one it is constant."""

import itertools
from collections.abc import Callable, Iterable

import pyarrow as pa

from dpcloak.engines.connection import identifier
from dpcloak.engines.folds import render_fold, render_window, sees_order
from dpcloak.engines.render import render
from dpcloak.plan.expression import Expr, columns_in
from dpcloak.plan.relation import (
    Definitions,
    Derive,
    Exists,
    Filter,
    Given,
    Group,
    Join,
    Limited,
    Relation,
    Scan,
    Union,
    Window,
    columns_of,
    is_private,
)

Stored = Callable[[Scan, list[str]], str]
"""A query for `person` and these columns of a table, in that order."""


class RowsSql:
    def __init__(self, stored: Stored, given: Callable[[pa.Table], str]) -> None:
        self._stored, self._given = stored, given
        self._numbers = itertools.count()

    def __call__(self, relation: Relation, wanted: Iterable[Expr]) -> str:
        """A query with `person` and just those of the `wanted` columns that the relation has."""
        needed = set(wanted)
        kept = [column for column in columns_of(relation) if column in needed]
        names = ["person", *map(render, kept)]
        selected = ", ".join(names)
        match relation:
            case Scan(_, columns):
                stored = self._stored(relation, [name for column, name in columns if column in needed])
                return f"SELECT {selected} FROM ({stored}) AS stored({selected})"
            case Given(rows):
                return f"SELECT 0 AS {selected} FROM {self._given(rows)}"
            case Filter(source, conditions):
                rows = self(source, needed | columns_in(conditions))
                return f"SELECT {selected} FROM ({rows}) WHERE {' AND '.join(map(render, conditions))}"
            case Derive(source, added):
                return self._select(source, kept, added)
            case Union(branches):
                return " UNION ALL ".join(
                    f"({self._select(part, kept, values)})" for part, values in branches
                )
            case Limited(source, most):
                return self._limited(self(source, needed), names, most)
            case Join() | Exists():
                return self._join(relation, kept)
            case Group():
                return self._group(relation, kept)
            case Window():
                return self._window(relation, kept)
        raise ValueError("A noisy table must be measured before it is read.")

    def _select(self, source: Relation, kept: list[Expr], added: Definitions) -> str:
        values = [dict(added).get(column, column) for column in kept]
        selected = [
            f"{render(value)} AS {render(column)}" for column, value in zip(kept, values, strict=True)
        ]
        return f"SELECT {', '.join(['person', *selected])} FROM ({self(source, columns_in(values))})"

    def _limited(self, rows: str, names: list[str], most: int) -> str:
        # Sorting is slow, so only the few people above the limit are sorted.
        whole, above = (f"{name}{next(self._numbers)}" for name in ("whole", "above"))
        content = ", ".join(names[1:])
        order = f"ORDER BY hash({content}), {content}" if content else ""
        return f"""
            WITH {whole} AS MATERIALIZED ({rows}),
            {above} AS MATERIALIZED (SELECT person FROM {whole} GROUP BY person HAVING count(*) > {most})
            SELECT * FROM {whole} ANTI JOIN {above} USING (person)
            UNION ALL
            SELECT * FROM {whole} SEMI JOIN {above} USING (person)
            QUALIFY row_number() OVER (PARTITION BY person {order}) <= {most}"""

    def _join(self, join: Join | Exists, kept: list[Expr]) -> str:
        conditions = [*map(render, join.conditions)]
        if is_private(join.other):
            if not is_private(join.source):
                raise ValueError("Public rows cannot be kept or dropped by private ones.")
            conditions.append("source.person = other.person")
        matched, needed = " AND ".join(conditions) or "true", {*kept, *columns_in(join.conditions)}
        source, other = f"({self(join.source, needed)}) AS source", f"({self(join.other, needed)}) AS other"
        if isinstance(join, Join):
            selected = ", ".join(["source.person", *map(render, kept)])
            return (
                f"SELECT {selected} FROM {source} {'LEFT ' * join.keeps_unmatched}JOIN {other} ON {matched}"
            )
        found = f"EXISTS (FROM {other} WHERE {matched}) AS "
        selected = ", ".join(
            ["person", *(found * (column == join.found) + render(column) for column in kept)]
        )
        return f"SELECT {selected} FROM {source}"

    def _group(self, group: Group, kept: list[Expr]) -> str:
        folds = [(column, fold) for column, fold in group.folds if column in kept]
        rows = self(group.source, columns_in(value for _, value in (*group.keys, *folds)))
        private = is_private(group.source)
        selected = ["person" if private else "0 AS person"]
        selected += [f"{render(key)} AS {render(column)}" for column, key in group.keys]
        positions = [str(n) for n in range(1 if private else 2, len(selected) + 1)]
        selected += [*(f"{render_fold(fold)} AS {render(column)}" for column, fold in folds), "count(*)"]
        grouped = f"SELECT {', '.join(selected)} FROM ({rows}) GROUP BY {', '.join(positions) or '()'}"
        return f"SELECT {', '.join(['person', *map(render, kept)])} FROM ({grouped})"

    def _window(self, window: Window, kept: list[Expr]) -> str:
        """Ties are broken by the rows' whole content, so rows that are still tied cannot be told apart."""
        calls = {column: call for column, call in window.calls if column in kept}
        needed = {*kept, *columns_in(expr for call in calls.values() for expr in call.expressions())}
        if not is_private(window.source):
            # Public rows are read while planning too, for other columns, and must be the same rows then.
            needed |= set(columns_of(window.source))
        rows = self(window.source, needed)
        ties = [render(column) for column in columns_of(window.source) if column in needed] or ["person"]
        if sum(map(sees_order, calls.values())) > 1:
            # Two sorts may order equal rows differently, and pair their results differently.
            place = identifier(f"place{next(self._numbers)}")
            numbered = f"row_number() OVER (PARTITION BY person ORDER BY {', '.join(ties)}) AS {place}"
            rows, ties = f"SELECT *, {numbered} FROM ({rows})", [place]
        selected = [
            f"{render_window(calls[c], ties)} AS {render(c)}" if c in calls else render(c) for c in kept
        ]
        return f"SELECT {', '.join(['person', *selected])} FROM ({rows})"
