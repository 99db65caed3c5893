"""Writing into `dpcloak.toml` what it leaves unsaid about a table's file. Never a range or a category."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from dpcloak.catalog.file import validated
from dpcloak.catalog.model import Column, TextFormat, Type, find_name
from dpcloak.engines.connection import Connection
from dpcloak.engines.files.detection import Detection
from dpcloak.engines.files.layout import detect_layout, detect_sheet
from dpcloak.engines.files.reading import kind_of, open_raw, reading, source_files
from dpcloak.errors import Error

PREAMBLE = """\
# Everything in this file is treated as PUBLIC. `init` read the column names, types and formats from the
# data: check that they give nothing away. Only the columns listed here can be queried.
#
# Answers get more accurate, and show even small groups, where you add what is known without the data:
#   region = { type = "text", values = ["north", "south"] }
#   age = { type = "int", min = 0, max = 110 }
#   day = { type = "date", min = 2025-01-01, max = 2025-12-31 }

"""


def inline(settings: Mapping[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update({key: value for key, value in settings.items() if value is not None})
    return table


def people_of(table: Mapping[str, Any]) -> list[str]:
    """The column that the table's section names as its person, or both ends of an edge."""
    person = table.get("person") or []
    return [*map(str, person if isinstance(person, list | tuple) else [person])]


def complete_table(
    connection: Connection,
    folder: Path,
    name: str,
    table: Table,
    extra: Mapping[str, Mapping[str, Any]],
    keys: list[str],
    scratch: Path,
) -> list[str]:
    """Fill in the table's missing settings, adding `extra` to drafted columns. Returns notes for the owner.

    `keys` link it to other tables, so they are listed even though they are identifiers.
    """
    stated = table.unwrap()
    given = validated(TextFormat, stated.get("csv", {}), "tables", name, "csv")
    listed = stated.get("columns", {})
    columns = {c: validated(Column, facts, "tables", name, "columns", c) for c, facts in listed.items()}
    declared = {c: facts.type for c, facts in columns.items()}
    path, people = source_files(folder, str(stated["source"]))[0], people_of(stated)
    if kind_of(path) == "sheet" and "sheet" not in table:
        table["sheet"] = detect_sheet(path)
    sheet = str(table["sheet"]) if "sheet" in table else None
    layout = detect_layout(connection, path, given, sheet, next(iter([*people, *declared]), None), scratch)
    raw = open_raw(connection, path, layout, sheet, columns, scratch)
    if missing := [own for own in people if not find_name(own, (column.header for column in raw.columns))]:
        # No "did you mean": a column with a like name may identify something other than the person.
        raise Error(
            f"{path.name} has no column {missing[0]}, only {', '.join(own.header for own in raw.columns[:30])}. If "
            "it reaches its person through another table, use --references. If it is about nobody, use --public."
            " If it has no row of column names, use --header-row 0."
        )
    with reading(path.name):
        detection = Detection(connection, raw, layout, declared, people)

    notes = []
    if added := {
        k: v for k, v in detection.layout.model_dump(exclude_none=True).items() if getattr(given, k) is None
    }:
        if "csv" in table:
            table["csv"].update(added)
        else:
            table["csv"] = inline(added)
    if given.encoding is None and layout.encoding == "cp1252":
        notes.append(
            f"{path.name} is not Unicode, and is read as Western European. If it is not, set `csv.encoding`."
        )
    if declared:
        for column, facts in table["columns"].items():
            layout_here = detection.columns[raw.column(column).header].date_format
            if layout_here and "date_format" not in facts:
                facts["date_format"] = layout_here
        return notes
    extra = {raw.column(column).header: facts for column, facts in extra.items()}
    kept = detection.columns if stated.get("public") else [raw.column(key).header for key in keys]
    extra = {header: {} for header in kept if detection.columns[header].type} | extra
    notes += [f"The array {array} is left out: it {why}." for array, why in raw.arrays.left_out.items()]
    return notes + detection.notes + _draft_columns(table, detection, extra)


def _draft_columns(table: Table, detection: Detection, extra: Mapping[str, Mapping[str, Any]]) -> list[str]:
    columns, notes = tomlkit.table(), []
    for header, found in detection.columns.items():
        kind, given = str(found.type or Type.TEXT), dict(extra.get(header, {}))
        layout = {"length": found.length, "shape": found.shape, "levels": found.levels}
        facts = inline(
            {"type": kind, "date_format": found.date_format}
            | (layout if given.get("type", kind) == kind else {})
            | given
        )
        if header not in extra and (reason := detection.left_out_as(header)):
            if found.left_out_as:
                facts["identifying"] = True
            columns.add(
                tomlkit.comment(f"{tomlkit.key(header).as_string()} = {facts.as_string()}  # {reason}")
            )
            notes.append(f"Column {header} is commented out in dpcloak.toml as {reason}.")
        else:
            columns[header] = facts
    table["columns"] = columns
    return notes


def unify_person_types(tables: Mapping[str, Any], drafted: list[str]) -> list[str]:
    """One file's identifiers may all be digits while another's are not. Drafts then take the others' type."""
    facts = {
        (name, column): table["columns"][column]
        for name, table in tables.items()
        for person in people_of(table)
        if (column := find_name(person, table.get("columns", {})))
    }
    if len({str(column["type"]) for column in facts.values()}) < 2:
        return []
    for column in (column for (name, _), column in facts.items() if name in drafted):
        column["type"] = str(Type.TEXT)
    return [
        "The person is text in some columns and a number in others. If 007 and 7 are one person, make it int in all."
    ]


def _links(tables: Mapping[str, Any]) -> Iterator[list[tuple[str | None, str]]]:
    """For each reference, the table and column at both ends."""
    for name, table in tables.items():
        references = table.get("references")
        for column, link in references.items() if isinstance(references, Mapping) else ():
            parent, _, key = str(link).partition(".")
            yield [(name, column), (find_name(parent, tables), key)]


def keys_of(name: str, tables: Mapping[str, Any]) -> list[str]:
    return [column for ends in _links(tables) for table, column in ends if table == name]


def unify_key_types(tables: Mapping[str, Any], drafted: list[str]) -> None:
    for ends in _links(tables):
        columns = [(name, tables[name].get("columns", {}), key) for name, key in ends if name]
        facts = [(name, listed[found]) for name, listed, key in columns if (found := find_name(key, listed))]
        if len({str(column["type"]) for _, column in facts}) > 1:
            for column in (column for name, column in facts if name in drafted):
                column["type"] = str(Type.TEXT)
