"""The values of one expression, by person and group: for aggregates that are not sums. All of it is exact."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.engines.cells import Buckets, histogram_of
from dpcloak.engines.grouped import grouped_rows, numbered
from dpcloak.engines.render import double, render
from dpcloak.engines.shards import Shards
from dpcloak.plan.cells import ROW_WEIGHT, CellSpec
from dpcloak.plan.expression import Expr
from dpcloak.plan.grid import Grid

Triples = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]


class Values:
    """The relation of person, group number `g` and value `y`, without NULLs."""

    def __init__(self, shards: Shards, spec: CellSpec, value: Expr, order: int) -> None:
        self._shards, self._order = shards, order
        rows = f"SELECT person, g, {render(value)} AS y FROM ({grouped_rows(shards, spec, [value])})"
        self._query = f"FROM ({rows}) WHERE y IS NOT NULL"

    @cached_property
    def _rows(self) -> str:
        return self._shards.keep(self._query)

    @cached_property
    def _people(self) -> str:
        """Each person's norm `s` of their numbers of rows in the groups, rounded up to a whole number."""
        if self._order == 1:
            return self._shards.keep(f"SELECT person, count(*) AS s FROM {self._rows} GROUP BY person")
        cells = f"SELECT person, CAST(count(*) AS HUGEINT) AS n FROM {self._rows} GROUP BY person, g"
        roots = (
            f"SELECT person, sum(n * n) AS square, CAST(floor(sqrt(square)) AS BIGINT) AS root FROM ({cells})"
        )
        return self._shards.keep(
            "SELECT person, root + CAST(CAST(root AS HUGEINT) * root < square AS BIGINT) AS s "
            f"FROM ({roots} GROUP BY person)"
        )

    def norms(self) -> Buckets:
        return histogram_of(self._shards, f"FROM {self._people}")

    def peaks(self, origin: float) -> Buckets:
        query = f"SELECT max(abs(y - {double(origin)})) AS s FROM {self._rows} GROUP BY person"
        return histogram_of(self._shards, query)

    def weights(self, candidates: Grid | pa.Array, cap: int) -> Triples:
        """(group, candidate, weight), sorted. A row weighs ROW_WEIGHT, or less if its person is above the cap.

        Weights are rounded down, so the norm of a person's weights by group is at most cap * ROW_WEIGHT.
        """
        if isinstance(candidates, Grid):
            placed = _on_grid(self._rows, candidates)
        else:
            listed = numbered(self._shards, pa.table({"y": candidates}))
            placed = f"SELECT person, g, CAST(i AS BIGINT) AS i FROM {self._rows} JOIN {listed} ON y = x0"
        lighter = f"SELECT person, {cap * ROW_WEIGHT} // s AS w FROM {self._people} WHERE s > {cap}"
        weighted = f"SELECT g, i, coalesce(w, {ROW_WEIGHT}) AS w FROM ({placed}) LEFT JOIN ({lighter}) USING (person)"
        query = "SELECT g, i, CAST(sum(w) AS BIGINT) AS w FROM {} GROUP BY g, i"
        return self._triples(query.format(self._shards.gather(query.format(f"({weighted})"))))

    def first_ranks(self) -> Triples:
        """(group, rank, values): how many distinct values of the group first appear at that rank.

        Each person ranks their own distinct (group, value) pairs, in an order that nobody else affects.
        """
        salt = "person, " if self._shards.snapshot.catalog.names_people else ""
        pairs = f"SELECT DISTINCT person, g, hash(y) AS y FROM ({self._query})"
        rank = f"row_number() OVER (PARTITION BY person ORDER BY hash({salt}g, y), g, y)"
        first = "SELECT g, y, min(r) AS r FROM {} GROUP BY g, y"
        by_shard = self._shards.gather(first.format(f"(SELECT g, y, {rank} AS r FROM ({pairs}))"))
        return self._triples(f"SELECT g, r, count(*) FROM ({first.format(by_shard)}) GROUP BY g, r")

    def _triples(self, query: str) -> Triples:
        table = self._shards.connection.sql(f"{query} ORDER BY 1, 2").to_arrow_table()
        groups, places, amounts = (column.to_numpy().astype(np.int64) for column in table.columns)
        return groups, places, amounts


def _on_grid(rows: str, grid: Grid) -> str:
    """`Grid.index_of`, as `i`."""
    first, last = grid.ends
    held = f"greatest(least(y, {double(grid.high)}), {double(grid.low)})"
    steps = (
        f"SELECT person, g, ({held} - {double(grid.origin)}) * {double(10.0**-grid.finest)} AS y FROM {rows}"
    )
    decades = f"greatest(floor(log10(greatest(abs(y), 1))) - {grid.digits - 1}, 0)"
    index = f"CAST(sign(y) * decades * {grid.per_decade} + y / pow(10, decades) AS BIGINT)"
    return (
        f"SELECT person, g, greatest(least({index}, {last}), {first}) AS i "
        f"FROM (SELECT *, {decades} AS decades FROM ({steps}))"
    )
