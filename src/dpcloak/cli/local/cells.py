"""Columns of a file as text, where no row decides how another is read.

A workspace's loader learns types, marks and stray rows from all of a file. Here that would let one person's answer
move everyone's report, or stop a device that should have answered. So the layout follows from the header alone.
"""

import csv
import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from dpcloak.catalog.model import TextFormat, find_name
from dpcloak.catalog.servers import Engine
from dpcloak.engines.connection import connect
from dpcloak.engines.files import reading
from dpcloak.engines.files.layout import detect_encoding, detect_sheet
from dpcloak.errors import Error, choices_hint
from dpcloak.local.answers import spelling

_TOP_ROWS, _DELIMITERS, _NO_DELIMITER = 100, ",;\t|", "\x1f"
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPING = {".": r"[,'’\s]", ",": r"[.'’\s]"}
Cells = list[str | None]


def read_columns(
    file: Path, names: list[str | None], encoding: str | None = None, sheet: str | None = None
) -> dict[str, Cells]:
    """By header, in the order of `names`. `[None]` asks for the only column, or the lines of a .txt file."""
    if not (path := file.expanduser()).is_file():
        raise Error(f"There is no file {file}.")
    with reading.reading(path.name):
        kind = reading.kind_of(path)
        detected = encoding or (detect_encoding(path) if kind in ("csv", "json") else None)
        try:
            layout = TextFormat(encoding=detected)
        except ValueError:
            raise Error(f"There is no encoding {encoding}. Give one such as utf-8 or cp1252.") from None
        if kind == "sheet":
            return _picked(
                path, iter(reading.first_rows(path, layout, sheet or detect_sheet(path), None)), names
            )
        if kind != "csv":
            return _picked(path, _typed_rows(path, layout, names), names)
        with reading.open_text(path, layout) as text:
            if names == [None] and path.suffix.lower() == ".txt":
                return {"": [*text.read().rstrip().splitlines()]}
            delimiter = _delimiter(list(islice(text, _TOP_ROWS)), names[0])
        with reading.open_text(path, layout) as text:
            return _picked(
                path, csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True), names
            )


def _delimiter(lines: list[str], name: str | None) -> str:
    """What splits the header into most cells. That is the first line with the name, or else the first of all."""
    splits = [
        {
            mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True))
            for mark in _NO_DELIMITER + _DELIMITERS
        }
        for line in lines
        if line.strip()
    ]
    naming = (
        {mark: cells for mark, cells in own.items() if _place(name, cells) is not None} for own in splits
    )
    header: dict[str, list[str]] = next(filter(None, naming), splits[0] if splits else {_NO_DELIMITER: []})
    return max(header, key=lambda mark: len(header[mark]))


def _place(name: str | None, header: list[str]) -> int | None:
    cells = [own.strip() for own in header]
    found = name and find_name(name, cells)
    return cells.index(found) if found else None


def _typed_rows(path: Path, layout: TextFormat, names: list[str | None]) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as scratch, connect(Engine(), Path(scratch)) as connection:
        connection.execute("SET preserve_insertion_order = true")
        raw = reading.open_raw(connection, path, layout, None, {}, Path(scratch))
        yield [own.header for own in raw.columns]
        wanted = {raw.column(name) for name in names if name} or raw.columns
        cells = ", ".join(
            f"coalesce({own.sql}::VARCHAR, '')" if own in wanted else "''" for own in raw.columns
        )
        connection.execute(f"SELECT {cells} FROM {raw.rows}")
        while rows := connection.fetchmany(10_000):
            # The last cell keeps a row of missing values from being taken for a blank line.
            yield from ((*row, "row") for row in rows)


def _picked(path: Path, rows: Iterator[Any], names: list[str | None]) -> dict[str, Cells]:
    top: list[list[str]] = []
    for header in islice(filter(any, rows), _TOP_ROWS):
        if names == [None] or _place(names[0], header) is not None:
            break
        top.append(header)
    else:
        header = max(top, key=len, default=[])
    if not header:
        raise Error(f"{path.name} is empty. It needs a row of column names.")
    if names == [None] and len(header) > 1:
        raise Error(f"Say which column of {path.name} to read, with --column. {choices_hint('', header)}")
    found: dict[int, Cells] = {}
    for name in names:
        if (place := 0 if name is None else _place(name, header)) is None:
            raise Error(f"{path.name} has no column {name}. {choices_hint(str(name), header)}")
        if place in found or [spelling(own) for own in header].count(spelling(header[place])) > 1:
            raise Error(f"The column {name} is there twice, in {path.name} or in the options. Rename one.")
        found[place] = []
    filled = 0
    for row in rows:
        if len(header) == 1 or (
            any(row) and row != header
        ):  # with one column, a blank line is a missing answer
            for place, cells in found.items():
                cells.append(row[place].strip() or None if place < len(row) else None)
            filled = len(cells) if row else filled
    return {header[place].strip(): cells[:filled] for place, cells in found.items()}


def as_numbers(cells: Cells, decimal: str | None) -> tuple[list[Any], list[str]]:
    """And warnings. A cell that is no number stays as it is. With no mark given, a point is tried first."""
    if decimal not in (None, ".", ","):
        raise Error("The decimal mark is . or ,")
    marks = decimal or ".,"
    forms = [
        (
            mark,
            re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}({_GROUPING[mark]}\d{{3}})+)(\{mark}\d*)?([eE][-+]?\d+)?"),
        )
        for mark in marks
    ]
    bare = {own: own.strip("$€£¥% \u00a0").replace("−", "-") for own in set(cells) if own}
    numbers: dict[str | None, float] = {}
    for cell, text in bare.items():
        for mark, form in reversed(forms):
            if form.fullmatch(text) and re.match(r"[-+.,]*\d", text):
                numbers[cell] = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
    marked = [own for own, text in bare.items() if own in numbers and re.search("[.,]", text)]
    unclear = not decimal and marked and all(_EITHER_MARK.fullmatch(bare[own]) for own in marked)
    warnings = (
        [f"{min(marked)} counts as {numbers[min(marked)]:g}. Say which mark is meant with --decimal."]
        if unclear
        else []
    )
    return [numbers.get(own, own) for own in cells], warnings
