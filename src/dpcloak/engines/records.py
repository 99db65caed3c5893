"""A table's rows as small numbers, for counting many marginals. All of it is exact, so only the curator may ask."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.catalog.model import Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.engines.render import render
from dpcloak.engines.rows import RowsSql
from dpcloak.engines.shards import Shards
from dpcloak.plan.cells import ROW_WEIGHT
from dpcloak.plan.coding import Coding
from dpcloak.plan.expression import Expr, columns_in
from dpcloak.plan.relation import Relation
from dpcloak.plan.uniqueness import is_stored_row_per_person

Counts = NDArray[np.int64]
_Weights = NDArray[np.float64] | None


def _counted(cells: NDArray[np.integer], weights: _Weights, size: int) -> Counts:
    # Weights are whole numbers, so adding them as floats is exact up to 2^33 rows.
    return np.bincount(cells, weights, size).astype(np.int64) * (ROW_WEIGHT if weights is None else 1)


class Records:
    """A row weighs ROW_WEIGHT, or less, so that one person's rows weigh at most `cap` times that together."""

    def __init__(self, shards: Shards, rows: Relation, cap: int) -> None:
        self._shards, self._rows, self._lighter = shards, rows, ""
        self._sql = RowsSql(shards.snapshot.shard_rows, shards.share)
        if not is_stored_row_per_person(rows, shards.snapshot.catalog):
            self._lighter = shards.keep(
                f"SELECT person, {cap * ROW_WEIGHT} // count(*) AS w FROM ({self._sql(rows, [])}) "
                f"GROUP BY person HAVING count(*) > {cap}"
            )

    def _batches(self, values: Sequence[Expr]) -> Iterator[tuple[list[pa.Array], _Weights]]:
        # Adding zero turns -0.0 into 0.0.
        selected = [render(value) + " + 0" * (value.type is Type.FLOAT) for value in values]
        rows = f"({self._sql(self._rows, columns_in(values))})"
        if self._lighter:
            selected.append(f"CAST(coalesce(w, {ROW_WEIGHT}) AS DOUBLE)")
            rows += f" LEFT JOIN {self._lighter} USING (person)"
        for batch in self._shards.stream(f"SELECT {', '.join(selected)} FROM {rows}"):
            arrays = [batch.column(i).cast(ARROW_TYPES[value.type]) for i, value in enumerate(values)]
            yield arrays, batch.column(len(values)).to_numpy() if self._lighter else None

    def histogram(self, value: Expr, coding: Coding) -> Counts:
        found = np.zeros(coding.size, dtype=np.int64)
        for [array], weights in self._batches([value]):
            found += _counted(coding.codes(array), weights, coding.size)
        return found

    def coded(self, values: Sequence[Expr], codings: Sequence[Coding]) -> "Coded":
        kind = np.min_scalar_type(max(coding.size for coding in codings))
        parts = [
            (
                [coding.codes(array).astype(kind) for coding, array in zip(codings, arrays, strict=True)],
                weights,
            )
            for arrays, weights in self._batches(values)
        ]
        return Coded(parts, [coding.size for coding in codings])


class Coded:
    def __init__(self, parts: Sequence[tuple[list[NDArray[np.integer]], _Weights]], sizes: list[int]) -> None:
        self._parts, self._sizes = parts, sizes
        self._known: dict[tuple[int, ...], Counts] = {}

    def marginal(self, columns: tuple[int, ...]) -> Counts:
        if columns not in self._known:
            shape = [self._sizes[column] for column in columns]
            found = np.zeros(math.prod(shape), dtype=np.int64)
            for codes, weights in self._parts:
                cells = codes[columns[0]].astype(np.intp)
                for column in columns[1:]:
                    cells *= self._sizes[column]
                    cells += codes[column]
                found += _counted(cells, weights, len(found))
            self._known[columns] = found.reshape(shape)
        return self._known[columns]
