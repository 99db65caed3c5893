"""A synthetic table as its users hold it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from dpcloak.answer import Answer, Tabular, price_line
from dpcloak.releases.files import TABLE_SUFFIXES, write_table
from dpcloak.releases.synthetic.generator import Generator
from dpcloak.releases.synthetic.plan import MAX_ROWS, whole

_Path = str | os.PathLike[str]
_Progress = Callable[[str], None] | None
Destination = Callable[[_Path, tuple[str, ...]], Path]
"""Checks that a file with one of these suffixes can be written there, and that nothing would be lost."""


class SyntheticTable(Tabular):
    """Rows drawn from a paid-for model. Everything here is public, and none of it costs anything more."""

    def __init__(self, answer: Answer, destination: Destination, rows: int | None = None) -> None:
        self._answer, self._destination = answer, destination
        self._generator = Generator.loads(answer._model)
        self._rows: int = self._generator.about["rows"] if rows is None else rows
        self.receipt, self.warnings = answer.receipt, answer.warnings

    @classmethod
    def _as_first_written(cls, answer: Answer, destination: Destination) -> "SyntheticTable":
        release = cls(answer, destination)
        release._rows = release._generator.about["asked_rows"] or release._rows
        return release

    @cached_property
    def table(self) -> pa.Table:
        return self._joined(self._generator.batches(self._rows, repeatable=True))

    @cached_property
    def marginals(self) -> list[dict[str, Any]]:
        """For each column, pair and listed marginal: its noisy distance from the truth, with a 95% interval."""
        rows = zip(self._answer.table.to_pylist(), self._answer.intervals["distance"], strict=True)
        return [row | {"low": low, "high": high} for row, (low, high) in rows]

    def sample(self, rows: int | None = None, *, where: str | None = None) -> pa.Table:
        """New rows from the same model, optionally those that meet a SQL condition."""
        return self._joined(self._generator.batches(self._count(rows), where))

    def save(self, path: _Path, *, progress: _Progress = None) -> None:
        """Write `table` as CSV, TSV or Parquet, by the path's suffix."""
        self._write(path, self._generator.batches(self._rows, repeatable=True), self._rows, progress)

    def save_sample(
        self, path: _Path, rows: int | None = None, *, where: str | None = None, progress: _Progress = None
    ) -> None:
        """Write a `sample`, which need not fit in memory."""
        self._write(path, self._generator.batches(self._count(rows), where), self._count(rows), progress)

    def save_report(self, path: _Path) -> None:
        """Write one offline HTML page on how far the rows can be trusted. It may be published with them."""
        from dpcloak.pages import write_page
        from dpcloak.releases.synthetic.report import report

        place = self._destination(path, (".html",))
        write_page(place, *report(self._generator, self.marginals, self.warnings, self.receipt))

    def to_dict(self) -> dict[str, Any]:
        """The object that `--format json` prints. The rows are not in it."""
        return {
            "kind": "synthetic",
            "method": self._generator.about["method"],
            "table": self._generator.about["table"],
            "columns": self._generator.schema.names,
            "row_count": self._rows,
            "marginals": self.marginals,
            "confidence": self._answer.confidence,
            "warnings": self.warnings,
            "receipt": asdict(self.receipt),
        }

    def __repr__(self) -> str:
        size = f"{self._rows:,} synthetic rows of {', '.join(self._generator.schema.names)}"
        return "\n".join(
            [size, *(f"Warning: {warning}" for warning in self.warnings), price_line(self.receipt)]
        )

    def _count(self, rows: int | None) -> int:
        return whole(rows, "rows", 1, MAX_ROWS) or int(self._generator.about["rows"])

    def _joined(self, batches: Iterator[pa.Table]) -> pa.Table:
        return pa.concat_tables([self._generator.schema.empty_table(), *batches])

    def _write(self, path: _Path, batches: Iterator[pa.Table], rows: int, progress: _Progress) -> None:
        def reported() -> Iterator[pa.Table]:
            made = 0
            for batch in batches:
                yield batch
                if progress and (made := made + batch.num_rows) < rows:
                    progress(f"Writing row {made:,} of {rows:,}")

        write_table(self._destination(path, TABLE_SUFFIXES), self._generator.schema, reported())
