"""Tables, CSV and JSON on standard output."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from dpcloak.cli.options import Format, printable
from dpcloak.output import write_csv


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_csv(sys.stdout, header, rows)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool]) -> None:
    """Never wrapped or cut to the terminal's width, which would split numbers."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print("  ".join(g + c if r else c + g for c, g, r in zip(row, gaps, right, strict=True)).rstrip())


def print_records(records: list[dict[str, Any]], style: Format | None) -> None:
    if style is Format.JSON:
        return print_json(records)
    header, rows = list(records[0]) if records else [], [list(record.values()) for record in records]
    if style is Format.CSV:
        return print_csv(header, rows)
    right = [any(isinstance(cell, int | float) for cell in column) for column in zip(*rows, strict=True)]
    texts = [
        ["" if cell is None else f"{cell:,g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    return print_table(header, texts, right)
