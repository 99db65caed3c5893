"""One request's cells, held in DuckDB. Everything that leaves here is exact, so only the curator may ask."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.catalog.model import Type
from dpcloak.engines import bounding
from dpcloak.engines.connection import Connection, connect
from dpcloak.engines.render import double, render
from dpcloak.engines.rows import render_rows
from dpcloak.engines.snapshot import Snapshot
from dpcloak.errors import Error
from dpcloak.plan.cells import STEPS_PER_OCTAVE, Bound, CellSpec, Norm, Peak, Statistic, Typical, WeightedNorm
from dpcloak.plan.relation import has_one_row_per_person

_KEY_BATCH = 1 << 20
_TOTAL_LIMIT = 2**62 - 1


@contextmanager
def read_cells(snapshot: Snapshot, spec: CellSpec) -> Iterator["Cells"]:
    spill = Path(tempfile.mkdtemp(prefix="spill-", dir=snapshot.folder.parent.parent))
    failed = False
    try:
        with connect(snapshot.catalog.engine, spill) as connection:
            yield Cells(connection, snapshot, spec)
    except (duckdb.Error, pa.ArrowException, OSError):
        failed = True
    finally:
        shutil.rmtree(spill, ignore_errors=True)
    # Raised out here so that it holds no reference to the engine's message, which may quote a row.
    if failed:
        raise Error(
            "The engine could not finish, and the charge stands. The owner should check the free disk space "
            "and the [engine] memory setting, and run `dpcloak load`."
        )


class Cells:
    """The relation `cells`: person, group number `g`, open keys `u0`…, and cell columns `c0`…."""

    def __init__(self, connection: Connection, snapshot: Snapshot, spec: CellSpec) -> None:
        self._connection = connection
        self._spec = spec
        self._one_cell = has_one_row_per_person(spec.rows, snapshot.catalog)
        self._names = {column: f"c{index}" for index, column in enumerate(spec.columns)}
        self._open = [f"u{index}" for index in range(len(spec.open_keys))]
        self._people: dict[Norm | Peak | Typical, str] = {}
        self._tables = 0
        self._cells = self._keep(self._cells_sql(render_rows(spec.rows, snapshot)))
        self.groups = spec.declared_groups

    def _keep(self, query: str) -> str:
        self._tables += 1
        self._connection.execute(f"CREATE TEMP TABLE t{self._tables} AS {query}")
        return f"t{self._tables}"

    def _given(self, name: str, values: pa.Table) -> str:
        """A public table with the columns `x0`… and its row number `i`."""
        renamed = values.rename_columns([f"x{index}" for index in range(values.num_columns)])
        self._connection.register(name, renamed.append_column("i", pa.array(np.arange(values.num_rows))))
        return self._keep(f"SELECT * REPLACE (CAST(i AS INTEGER) AS i) FROM {name}")

    def _cells_sql(self, rows: str) -> str:
        spec = self._spec
        values = [f"{bounding.row_value(column)} AS v{index}" for index, column in enumerate(spec.columns)]
        # Adding zero turns -0.0 into 0.0. They group together, and the one shown would be one person's.
        values += [
            f"{render(key)}{' + 0' if key.type is Type.FLOAT else ''} AS {name}"
            for key, name in zip(spec.open_keys, self._open, strict=True)
        ]
        group, joins = "0", []
        for b, block in enumerate(spec.blocks):
            values += [f"{render(key)} AS k{b}_{k}" for k, key in enumerate(block.keys)]
            same = "=" if len(block.keys) == 1 else "IS NOT DISTINCT FROM"
            matched = " AND ".join(f"k{b}_{k} {same} b{b}.x{k}" for k in range(len(block.keys)))
            joins.append(f"LEFT JOIN {self._given(f'block{b}', block.values)} AS b{b} ON {matched}")
            group = f"({group}) * {block.size} + coalesce(b{b}.i, {block.size - 1})"
        cell = bounding.cell_of_one_row if self._one_cell else bounding.cell_of_rows
        keys = ["person", f"{group} AS g", *self._open]
        columns = [f"{cell(column, f'v{index}')} AS c{index}" for index, column in enumerate(spec.columns)]
        return (
            f"SELECT {', '.join(keys + columns)} "
            f"FROM (SELECT {', '.join(['person', *values])} FROM ({rows})) {' '.join(joins)} "
            + ("" if self._one_cell else f"GROUP BY {', '.join(str(n + 1) for n in range(len(keys)))}")
        )

    def key_weights(self, weights: Sequence[int]) -> Iterator[tuple[pa.Table, NDArray[np.int64]]]:
        """Batches of open keys, each with the sum of `weights[t - 1]` over the people who hold it.

        A person holds t keys, at most len(weights): beyond that, the first in an order of the keys alone.
        """
        keys, limit = ", ".join(self._open), len(weights)
        if self._one_cell:
            weighted = f"SELECT {keys}, {weights[0]} AS weight FROM {self._cells}"
        else:
            pairs = self._cells
            if self._spec.blocks:
                pairs = self._keep(f"SELECT DISTINCT person, {keys} FROM {pairs}")
            held = self._keep(f"SELECT person, count(*) AS t FROM {pairs} GROUP BY person")
            by_count = self._given("weights", pa.table({"weight": weights}))
            weighted = f"""
                SELECT {keys}, weight FROM {pairs}
                JOIN (SELECT person, x0 AS weight FROM {held} JOIN {by_count} ON i = t - 1) USING (person)
                UNION ALL
                SELECT {keys}, {weights[-1]} FROM {pairs}
                SEMI JOIN (SELECT person FROM {held} WHERE t > {limit}) USING (person)
                QUALIFY row_number() OVER (PARTITION BY person ORDER BY hash({keys}), {keys}) <= {limit}"""
        query = f"SELECT {keys}, CAST(sum(weight) AS BIGINT) AS weight FROM ({weighted}) GROUP BY {keys}"
        for batch in self._connection.sql(query).to_arrow_reader(_KEY_BATCH):
            yield pa.Table.from_batches([batch]).drop_columns("weight"), batch["weight"].to_numpy()

    def keep_keys(self, keys: pa.Table) -> None:
        """Drop the cells of all other open keys, and number the groups of these."""
        matched = " AND ".join(
            f"{name} IS NOT DISTINCT FROM x{index}" for index, name in enumerate(self._open)
        )
        columns = ", ".join(["person", f"i * {self._spec.declared_groups} + g AS g", *self._names.values()])
        everything = self._cells
        self._cells = self._keep(
            f"SELECT {columns} FROM {everything} JOIN {self._given('kept', keys)} ON {matched}"
        )
        self._connection.execute(f"DROP TABLE {everything}")
        self._people.clear()
        self.groups = keys.num_rows * self._spec.declared_groups

    def summarise(self, statistics: Sequence[Statistic]) -> None:
        """Compute these for every person in one pass, rather than in one pass each when first needed."""
        missing = [s for s in dict.fromkeys(map(bounding.unweighted, statistics)) if s not in self._people]
        if not missing:
            return
        columns = ", ".join(
            f"{bounding.per_person(statistic, self._names, one_cell=self._one_cell)} AS s{index}"
            for index, statistic in enumerate(missing)
        )
        query = f"SELECT person, {columns} FROM {self._cells}"
        table = f"({query})" if self._one_cell else self._keep(f"{query} GROUP BY person")
        self._people |= {s: f"(SELECT person, s{index} AS s FROM {table})" for index, s in enumerate(missing)}

    def _per_person(self, statistic: Statistic) -> str:
        self.summarise([statistic])
        if not isinstance(statistic, WeightedNorm):
            return self._people[statistic]
        return (
            f"(SELECT person, s * coalesce(factor, 1) AS s FROM {self._people[statistic.norm]} "
            f"LEFT JOIN {self._factors(statistic.weighted_by)} USING (person))"
        )

    def _factors(self, bound: Bound) -> str:
        """The people above the cap, who are few, each with the factor that brings them down to it."""
        cap = double(bound.cap)
        return f"(SELECT person, {cap} / s AS factor FROM {self._per_person(bound.norm)} WHERE s > {cap})"

    def histogram(self, statistic: Statistic) -> list[tuple[int, int, int]]:
        """(sign, level, people): a person is counted once, at the least level with |s| <= 2^(level / 8)."""
        level = f"CASE WHEN s = 0 THEN 0 ELSE ceil(log2(abs(s)) * {STEPS_PER_OCTAVE} - 1e-9) END"
        return self._connection.execute(
            f"SELECT sign(s), TRY_CAST({level} AS INTEGER) AS level, count(*) FROM {self._per_person(statistic)} "
            "WHERE level IS NOT NULL AND s IS NOT NULL GROUP BY ALL"
        ).fetchall()

    def clipped_totals(self, bounds: Sequence[Bound]) -> list[NDArray[np.int64]]:
        """For each bound, the sum of everyone's bounded vectors in steps, by part and group."""
        scaling = dict.fromkeys(b for bound in bounds for b in (bound, bound.weighted_by) if b)
        if self._one_cell:
            norms = {b: bounding.per_person(b.norm, self._names, one_cell=True) for b in scaling}
            factors = {b: f"{double(b.cap)} / greatest({norms[b]}, {double(b.cap)})" for b in scaling}
            joins = []
        else:
            self.summarise([bound.norm for bound in scaling])
            factors = {b: f"coalesce(f{index}.factor, 1)" for index, b in enumerate(scaling)}
            joins = [f"LEFT JOIN {self._factors(b)} AS f{i} USING (person)" for i, b in enumerate(scaling)]
        sums = []
        for bound in bounds:
            factor = (
                f"least({factors[bound]}, {factors[bound.weighted_by]})"
                if bound.weighted_by
                else factors[bound]
            )
            for part in bound.norm.parts:
                scaled = f"{bounding.limited_entry(part, bound.norm, self._names)} * ({factor})"
                total = f"sum(CAST(trunc({scaled} * {double(1 / bound.step)}) AS BIGINT))"
                # Saturating never increases the distance between neighbours.
                sums.append(f"CAST(greatest(least({total}, {_TOTAL_LIMIT}), -{_TOTAL_LIMIT}) AS BIGINT)")
        query = f"SELECT g, {', '.join(sums)} FROM {self._cells} {' '.join(joins)} GROUP BY g"
        present, *found = (c.to_numpy() for c in self._connection.sql(query).to_arrow_table().columns)
        totals = np.zeros((len(sums), self.groups), dtype=np.int64)
        totals[:, present] = found
        return np.split(totals, np.cumsum([len(bound.norm.parts) for bound in bounds])[:-1])
