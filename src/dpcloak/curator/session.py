"""A paid request's access to the data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from dpcloak.answer import Receipt
from dpcloak.catalog.model import Type
from dpcloak.curator.meter import Meter, Overdraft
from dpcloak.curator.private_cells import PrivateCells
from dpcloak.curator.private_vectors import noisy_rows
from dpcloak.engines.reader import Source
from dpcloak.engines.running import Usage
from dpcloak.engines.sources import records_of
from dpcloak.plan.cells import CellSpec
from dpcloak.plan.disjoint import are_disjoint
from dpcloak.plan.frames import Frame, Vector
from dpcloak.plan.noisy import Noisy
from dpcloak.plan.price import Lane, Terms
from dpcloak.plan.relation import Relation, Scan

_Result = TypeVar("_Result")


class Session:
    def __init__(self, terms: Terms, source: Source, blank: Receipt, usage: Usage | None = None) -> None:
        self._source, self._blank, self._usage = source, blank, usage or Usage()
        self._meter = Meter(terms.allotment)
        self._lanes: dict[Lane, list[Relation]] = {}
        self._steps: list[dict[str, Any]] = []

    def with_cells(self, spec: CellSpec, lane: Lane, use: Callable[[PrivateCells], _Result]) -> _Result:
        """Run `use` with the lane's part of the allotment.

        A lane is paid for once. Further uses are free if no person can have rows in two of them, since one
        person then affects only one. McSherry 2009, Privacy Integrated Queries (parallel composition).
        """
        if lane not in self._lanes:
            self._meter.set_aside(lane.share, lane.key_share)
        earlier = self._lanes.setdefault(lane, [])
        if not all(are_disjoint(spec.rows, rows, self._source.catalog) for rows in earlier):
            raise Overdraft("Two queries that may concern one person were given one share.")
        earlier.append(spec.rows)
        meter = Meter(self._meter.allotment.part(lane.share, lane.key_share))
        result = self._source.read(lambda reader: use(PrivateCells(reader, spec, meter, self._usage)))
        self._steps += meter.steps
        return result

    def projected_rows(
        self, rows: Relation, vector: Vector, frame: Frame, person: Type | None
    ) -> tuple[Noisy, pa.Array | None]:
        """For all of the allotment. See `noisy_rows`."""
        if not isinstance(rows, Scan) or self._source.catalog.tables[rows.table].unit != "value":
            raise Overdraft("Rows can be released only from a table whose unit is one value.")
        result = self._source.read(
            lambda reader: noisy_rows(records_of(reader, rows, None), vector, frame, person, self._meter)
        )
        self._steps += self._meter.steps
        return result

    def receipt(self) -> Receipt:
        """With the steps since the last one."""
        steps, self._steps = self._steps, []
        return replace(self._blank, steps=steps, notes=list(self._blank.notes))
