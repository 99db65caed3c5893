"""SQL with noise and caps out of the way, against plain DuckDB."""

from datetime import date, datetime
from pathlib import Path

import duckdb
import pytest
import sqlglot
from support import exact_rows


def statements(path):
    """The blank-line-separated blocks of a fixture file."""
    return [block.strip() for block in Path(path).read_text(encoding="utf-8").split("\n\n") if block.strip()]


def check_against_duckdb(workspace, tables, sql):
    with duckdb.connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        expected = connection.execute(sql).fetchall()
    found, expected = (
        [tuple(map(_plain, row)) for row in rows] for rows in (exact_rows(workspace, sql), expected)
    )
    if not sqlglot.parse_one(sql, "duckdb").args.get("order"):
        found, expected = (sorted(rows, key=_exact_part) for rows in (found, expected))
    assert len(found) == len(expected), (found, expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == tuple(
            pytest.approx(v, rel=1e-5, abs=1e-3) if isinstance(v, float) else v for v in theirs
        ), (ours, theirs)


def _plain(value):
    if type(value) is date:
        return datetime(value.year, value.month, value.day)
    return value if value is None or isinstance(value, str | bool | datetime) else float(value)


def _exact_part(row):
    return [
        (value is None, round(value, 1) if isinstance(value, float) else value or 0)
        if not isinstance(value, str)
        else (False, value)
        for value in row
    ]
