"""Following `dpcloak.toml` from a table's files to its snapshot, and telling the owner what did not fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from dpcloak.catalog.model import MOMENTS, NUMBERS, Column, Table, Type
from dpcloak.engines.connection import ARROW_TYPES, Connection, identifier, quoted
from dpcloak.engines.files import parsing
from dpcloak.engines.files.reading import RawFile, kind_of, open_raw, reading, source_files
from dpcloak.engines.render import render_literal
from dpcloak.engines.snapshot import ADDED_PERSON, Snapshot
from dpcloak.errors import Error


@dataclass(frozen=True)
class TableReport:
    """Exact facts about the raw data: for the owner's eyes, outside the guarantee."""

    table: str
    rows: int
    notes: list[str]


def load_table(
    connection: Connection, folder: Path, snapshot: Snapshot, name: str, scratch: Path
) -> TableReport:
    table = snapshot.catalog.tables[name]
    staged = []
    notes: list[str] = []
    for index, path in enumerate(source_files(folder, table.source)):
        raw = open_raw(connection, path, table.csv, table.sheet, scratch)
        with reading(path.name):
            staged.append(_stage(connection, raw, table, f"staged{index}", notes))
    with reading(table.source):
        _write(connection, " UNION ALL ".join(staged), table, snapshot.path(name))
        for index in range(len(staged)):
            connection.execute(f"DROP TABLE IF EXISTS staged{index}")
        stored = snapshot.scan(name)
        if table.person and table.one_row_per_person:
            _require_one_row_each(connection, stored, name, snapshot.person(name))
        notes += [
            note for c, facts in table.columns.items() for note in _about_domain(connection, stored, c, facts)
        ]
        return TableReport(name, _one_row(connection, f"SELECT count(*) FROM {stored}")[0], notes)


def _one_row(connection: Connection, query: str) -> tuple[int, ...]:
    return connection.execute(query).fetchall()[0]


def _stage(connection: Connection, raw: RawFile, table: Table, staging: str, notes: list[str]) -> str:
    """A query for the file's typed rows `v0`…. Adds a note for each kind of cell or row that did not fit."""
    cleaned, typed = [], []
    for index, (name, column) in enumerate(table.columns.items()):
        source = raw.column(name)
        marks = parsing.missing_marks(column, table.csv, is_person=name == table.person_column)
        cleaned.append(f"{parsing.cleaned(source, marks)} AS c{index}")
        typed.append(parsing.parsed(f"c{index}", parsing.stored_type(source), column, table.csv))
    kind = kind_of(raw.path)
    short = f"{raw.columns[-1].sql} IS NULL" if kind == "csv" and raw.columns[-1].header else "false"
    kept = "true" if kind == "parquet" else _is_a_record(raw)
    values = ", ".join(f"{sql} AS v{index}" for index, sql in enumerate(typed))
    misfits = ", ".join(
        f"CASE WHEN v{i} IS NULL THEN CAST(c{i} AS VARCHAR) END AS bad{i}" for i in range(len(typed))
    )
    cells = f"SELECT {', '.join(cleaned)}, {short} AS short FROM {raw.rows} WHERE {kept}"
    rows = f"(SELECT {values}, {misfits}, short FROM ({cells}))"
    if kind != "parquet":
        connection.execute(f"CREATE TEMP TABLE {staging} AS FROM {rows}")
        rows = staging
    if not table.person and kind in ("csv", "sheet"):
        _require_no_footer(connection, raw)
    notes += _about_cells(connection, rows, raw.path.name, table)
    return f"SELECT {', '.join(f'v{index}' for index in range(len(typed)))} FROM {rows}"


def _require_no_footer(connection: Connection, raw: RawFile) -> None:
    """With no person column to tell it by, a row of totals would count as a person."""
    first = f"trim(CAST({raw.columns[0].sql} AS VARCHAR))"
    marked = f"{first} IN ({', '.join(map(quoted, parsing.FOOTERS))})"
    count, word = _one_row(connection, f"SELECT count(*), min({first}) FROM {raw.rows} WHERE {marked}")
    if count == 1:
        raise Error(f"{raw.path.name} has a row that starts with {word!r}. Remove that row of totals.")


def _is_a_record(raw: RawFile) -> str:
    """Neither an empty row, nor the header again, as files that were joined end to end have it."""
    texts = {column: f"coalesce(trim(CAST({column.sql} AS VARCHAR)), '')" for column in raw.columns}
    filled = " OR ".join(f"{text} <> ''" for text in texts.values())
    differs = " OR ".join(f"{text} <> {quoted(column.header)}" for column, text in texts.items())
    return f"({filled}) AND ({differs})"


def _about_cells(connection: Connection, rows: str, file: str, table: Table) -> Iterator[str]:
    counts = ", ".join(f"count(v{i}), count(bad{i}), min(bad{i})" for i in range(len(table.columns)))
    total, short, *found = _one_row(
        connection, f"SELECT count(*), count(*) FILTER (short), {counts} FROM {rows}"
    )
    if short:
        yield f"{file}: {short:,} rows have fewer cells than the header. Their last columns are NULL."
    for (name, column), good, bad, example in zip(
        table.columns.items(), *(found[n::3] for n in range(3)), strict=True
    ):
        misfit = (
            f"{file}: {bad:,} cells of {name} are not of type {column.type}, such as {str(example)[:40]!r}."
        )
        if bad > good:
            setting = (
                "`csv.date_format`"
                if column.type in MOMENTS
                else "`csv.decimal`"
                if column.type in NUMBERS
                else "the file"
            )
            raise Error(f"{misfit} That is most of them. Correct its `type` in dpcloak.toml, or {setting}.")
        if bad:
            yield f"{misfit} They are NULL."
        if name == table.person_column and good < total:
            yield f"{file}: {total - good:,} rows have no {name}. They belong to nobody and are left out."


def _write(connection: Connection, rows: str, table: Table, target: Path) -> None:
    columns = [f"v{index} AS {identifier(name)}" for index, name in enumerate(table.columns)]
    ending = ""
    if table.person_column:
        person = f"v{list(table.columns).index(table.person_column)}"
        ending = f"WHERE {person} IS NOT NULL ORDER BY {person}"
    elif not table.public:
        columns.append(f"row_number() OVER () AS {identifier(ADDED_PERSON)}")
    query = f"SELECT {', '.join(columns)} FROM ({rows}) {ending}"
    # Parquet's dictionaries do most of the shrinking, and even lz4 on top slows each query by a tenth.
    connection.execute(f"COPY ({query}) TO {quoted(str(target))} (FORMAT parquet, COMPRESSION uncompressed)")


def _require_one_row_each(connection: Connection, stored: str, name: str, person: str) -> None:
    repeated = f"SELECT {person} AS id FROM {stored} GROUP BY 1 HAVING count(*) > 1"
    people, example = _one_row(connection, f"SELECT count(*), min(id) FROM ({repeated})")
    if people:
        raise Error(
            f"Table {name} declares one row for each person, but {people:,} people have more, such as {example!r}. "
            "Remove the repeated rows, or remove `one_row_per_person`."
        )


def _about_domain(connection: Connection, stored: str, name: str, facts: Column) -> Iterator[str]:
    column, checks = identifier(name), {}
    if facts.values is not None:
        connection.register("declared", pa.table({"v": pa.array(facts.values, ARROW_TYPES[facts.type])}))
        checks["are not among its `values`. Grouping puts them in the NULL group"] = (
            f"{column} NOT IN (FROM declared)"
        )
    ends = [
        f"{column} {op} {render_literal(end, facts.type)}"
        for op, end in (("<", facts.min), (">", facts.max))
        if end is not None
    ]
    if ends:
        clamping = "Sums and means clamp them, and grouping" if facts.type in NUMBERS else "Grouping"
        checks[f"are outside its range. {clamping} puts them in the NULL group"] = " OR ".join(ends)
    if facts.type is Type.TEXT and facts.values is None:
        checks["are kept as text. If they mean missing, list them in `csv.missing`"] = (
            f"{column} IN ('NA', 'None', '-', '?')"
        )
    for consequence, condition in checks.items():
        count, example = _one_row(
            connection, f"SELECT count(*), CAST(min({column}) AS VARCHAR) FROM {stored} WHERE {condition}"
        )
        if count:
            yield f"{count:,} values of {name}, such as {str(example)[:40]!r}, {consequence}."
