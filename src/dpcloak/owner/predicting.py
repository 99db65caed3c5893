"""Applying a released model, or clusters, to a user's file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from dpcloak.catalog.model import Column, Type, find_name
from dpcloak.errors import Error, choices_hint
from dpcloak.owner.destination import destination
from dpcloak.owner.given import read_given
from dpcloak.releases.clusters.release import Clusters
from dpcloak.releases.files import TABLE_SUFFIXES, write_table
from dpcloak.releases.model.release import Model


def predictions(
    name: str,
    file: Path,
    out: Path | None,
    keep: list[str],
    layout: dict[str, Any],
    fetch: Callable[[str], Any],
) -> tuple[pa.Table, list[str]]:
    """One for each of the file's rows, in its order, and notes on cells that could not be read."""
    model = fetch(name) if re.fullmatch(r"[0-9a-f]{16,32}", name) else Model.load(name)
    if not isinstance(model, Model | Clusters):
        raise Error(
            f"{name} is another kind of release. Give one from `dpcloak release model` or `clusters`."
        )
    path = out and destination(None, out, TABLE_SUFFIXES)
    if path and path == file.resolve():
        raise Error(f"{out} is the file with the rows. Write to another name.")
    needed = model._columns if isinstance(model, Clusters) else model._inputs.columns
    kept = [name.strip() for own in keep for name in own.split(",")]
    columns = {own: Column(type=Type.TEXT) for own in kept if not find_name(own, needed)} | needed
    rows, notes, others = read_given(file, columns, layout)
    if (
        model.method == "joint"
        and rows.num_columns
        and (theirs := [c for c in needed if c not in rows.column_names])
    ):
        notes.append(
            f"{file.name} lacks {', '.join(theirs)}, so each row gets the nearest cluster by its other columns."
        )
        for own in theirs:
            rows = rows.append_column(own, pa.nulls(len(rows), pa.float64()))
    table = model.predict(rows)
    if isinstance(model, Model):
        notes += model._inputs.strangers([rows[own].combine_chunks() for own in needed])
    for place, own in enumerate(kept):
        if not (found := find_name(own, rows.column_names)) or columns[found].shape:
            raise Error(f"{file.name} has no column {own} that can be kept. {choices_hint(own, others)}")
        table = table.add_column(place, found, rows[found])
    if path:
        write_table(path, table.schema, [table])
    return table, notes
