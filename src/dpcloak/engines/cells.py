"""One request's cells, held in DuckDB. Everything that leaves here is exact, so only the curator may ask."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.engines import bounding
from dpcloak.engines.grouped import grouped_rows, numbered, same_open_keys
from dpcloak.engines.render import double
from dpcloak.engines.shards import Shards
from dpcloak.plan.cells import (
    SAMPLE_ONE_IN,
    STEPS_PER_OCTAVE,
    Bound,
    CellSpec,
    Norm,
    Statistic,
    Tally,
    WeightedNorm,
)
from dpcloak.plan.uniqueness import is_stored_row_per_person

Buckets = list[tuple[int, int, int]]
_KEY_BATCH = 1 << 20
_TOTAL_LIMIT = 2**62 - 1


def histogram_of(shards: Shards, per_person: str) -> Buckets:
    """(sign, level, people): a person is counted once, at the least level with |s| <= 2^(level / 8)."""
    level = f"CASE WHEN s = 0 THEN 0 ELSE ceil(log2(abs(s)) * {STEPS_PER_OCTAVE} - 1e-9) END"
    people: Counter[tuple[int, int]] = Counter()
    for side, found, count in shards.fetch(
        f"SELECT sign(s) AS side, TRY_CAST({level} AS INTEGER) AS level, count(*) "
        f"FROM ({per_person}) GROUP BY side, level"
    ):
        if found is not None:
            people[side, found] += count
    return [(*bucket, count) for bucket, count in people.items()]


class Cells:
    """The relation `cells`: person, group number `g`, open keys `u0`…, and cell columns `c0`…."""

    def __init__(self, shards: Shards, spec: CellSpec) -> None:
        self._shards, self._spec = shards, spec
        self._one_cell = is_stored_row_per_person(spec.rows, shards.snapshot.catalog)
        self._names = {column: f"c{index}" for index, column in enumerate(spec.columns)}
        self._open = [f"u{index}" for index in range(len(spec.open_keys) if spec.selected is None else 0)]
        self._norms: dict[Norm, str] = {}
        self._people = ""
        self._histograms: dict[Statistic, Buckets] = {}
        self._kept: list[str] = []
        self._cells = self._keep(self._cells_sql())
        self.groups = spec.groups

    def _keep(self, query: str) -> str:
        self._kept.append(self._shards.keep(query))
        return self._kept[-1]

    def drop(self, *, but: str = "") -> None:
        """Free the engine's memory."""
        for table in self._kept:
            if table != but:
                self._shards.drop(table)
        self._kept = [but] if but else []

    def _cells_sql(self) -> str:
        columns, keys = self._spec.columns, ["person", "g", *self._open]
        used = [column.condition if isinstance(column, Tally) else column.value for column in columns]
        values = [f"{bounding.row_value(column)} AS v{index}" for index, column in enumerate(columns)]
        cell = bounding.cell_of_one_row if self._one_cell else bounding.cell_of_rows
        cells = [f"{cell(column, f'v{index}')} AS c{index}" for index, column in enumerate(columns)]
        return (
            f"SELECT {', '.join(keys + cells)} "
            f"FROM (SELECT {', '.join(keys + values)} FROM ({grouped_rows(self._shards, self._spec, used)})) "
            + ("" if self._one_cell else f"GROUP BY {', '.join(keys)}")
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
            by_count = numbered(self._shards, pa.table({"weight": weights}))
            weighted = f"""
                SELECT {keys}, weight FROM {pairs}
                JOIN (SELECT person, x0 AS weight FROM {held} JOIN {by_count} ON i = t - 1) USING (person)
                UNION ALL
                SELECT {keys}, {weights[-1]} FROM {pairs}
                SEMI JOIN (SELECT person FROM {held} WHERE t > {limit}) USING (person)
                QUALIFY row_number() OVER (PARTITION BY person ORDER BY hash({keys}), {keys}) <= {limit}"""
        query = f"SELECT {keys}, CAST(sum(weight) AS BIGINT) AS weight FROM {{}} GROUP BY {keys}"
        by_shard = self._shards.gather(query.format(f"({weighted})"))
        for batch in self._shards.connection.sql(query.format(by_shard)).to_arrow_reader(_KEY_BATCH):
            yield pa.Table.from_batches([batch]).drop_columns("weight"), batch["weight"].to_numpy()

    def keep_keys(self, keys: pa.Table) -> None:
        """Drop the cells of all other open keys, and number the groups of these."""
        columns = ", ".join(["person", f"i * {self._spec.declared_groups} + g AS g", *self._names.values()])
        self._cells = self._keep(
            f"SELECT {columns} FROM {self._cells} "
            f"JOIN {numbered(self._shards, keys)} AS s ON {same_open_keys(self._spec, 's')}"
        )
        self.drop(but=self._cells)
        self._norms, self._histograms = {}, {}
        self.groups = keys.num_rows * self._spec.declared_groups

    def summarise(self, norms: Sequence[Norm]) -> None:
        """Have these norms for every person: as columns of the relation `_people`, or in terms of them."""
        if all(norm in self._norms for norm in norms):
            return
        sql = {
            n: bounding.per_person(n, self._names, one_cell=self._one_cell) for n in (*self._norms, *norms)
        }
        if self._one_cell:
            self._norms, self._people = sql, self._cells
            return
        self._norms = {norm: f"n{index}" for index, norm in enumerate(sql)}
        columns = ", ".join(f"{sql[norm]} AS {name}" for norm, name in self._norms.items())
        self._people = self._keep(f"SELECT person, {columns} FROM {self._cells} GROUP BY person")

    def _factor(self, bound: Bound) -> str:
        """What brings a person down to the cap: exactly one for those within it."""
        own = f"{double(bound.cap)} / greatest({self._norms[bound.norm]}, {double(bound.cap)})"
        return f"least({own}, {self._factor(bound.weighted_by)})" if bound.weighted_by else own

    def _per_person(self, statistic: Statistic) -> str:
        """A query for each person's statistic, `s`."""
        if isinstance(statistic, Norm):
            self.summarise([statistic])
            return f"SELECT {self._norms[statistic]} AS s FROM {self._people}"
        if isinstance(statistic, WeightedNorm):
            self.summarise([statistic.norm, *statistic.weighted_by.norms()])
            weighted = f"{self._norms[statistic.norm]} * ({self._factor(statistic.weighted_by)})"
            return f"SELECT {weighted} AS s FROM {self._people}"
        query = f"SELECT {bounding.per_person(statistic, self._names, one_cell=self._one_cell)} AS s FROM {self._cells}"
        if statistic.sampled and self._shards.snapshot.catalog.names_people:
            query += f" WHERE hash(person) % {SAMPLE_ONE_IN} = 0"
        return query if self._one_cell else f"{query} GROUP BY person"

    def histogram(self, statistic: Statistic) -> Buckets:
        if statistic not in self._histograms:
            self._histograms[statistic] = histogram_of(self._shards, self._per_person(statistic))
        return self._histograms[statistic]

    def clipped_totals(self, bounds: Sequence[Bound]) -> list[NDArray[np.int64]]:
        """For each bound, the sum of everyone's bounded vectors in steps, by part and group."""
        self.summarise([norm for bound in bounds for norm in bound.norms()])
        factors = ", ".join(f"{self._factor(bound)} AS f{index}" for index, bound in enumerate(bounds))
        if self._one_cell:
            cells = f"(SELECT *, {factors} FROM {self._cells})"
        else:
            # Few people are above a cap, so joining only them is much quicker.
            above = " OR ".join(f"f{index} < 1" for index in range(len(bounds)))
            scaled_down = f"FROM (SELECT person, {factors} FROM {self._people}) WHERE {above}"
            cells = f"{self._cells} LEFT JOIN ({scaled_down}) USING (person)"
        sums: list[str] = []
        for index, bound in enumerate(bounds):
            for part in bound.norm.parts:
                scaled = f"{bounding.limited_entry(part, bound.norm, self._names)} * coalesce(f{index}, 1)"
                sums.append(
                    f"sum(CAST(trunc({scaled} * {double(1 / bound.step)}) AS BIGINT)) AS s{len(sums)}"
                )
        by_shard = self._shards.gather(f"SELECT g, {', '.join(sums)} FROM {cells} GROUP BY g")
        # Saturating never increases the distance between neighbours.
        added = (
            f"CAST(greatest(least(sum(s{i}), {_TOTAL_LIMIT}), -{_TOTAL_LIMIT}) AS BIGINT)"
            for i in range(len(sums))
        )
        result = self._shards.connection.sql(f"SELECT g, {', '.join(added)} FROM {by_shard} GROUP BY g")
        present, *found = (column.to_numpy() for column in result.to_arrow_table().columns)
        totals = np.zeros((len(sums), self.groups), dtype=np.int64)
        totals[:, present] = found
        return np.split(totals, np.cumsum([len(bound.norm.parts) for bound in bounds])[:-1])
