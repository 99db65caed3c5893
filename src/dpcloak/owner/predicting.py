"""Applying a released model to a user's file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from dpcloak.errors import Error
from dpcloak.owner.destination import destination
from dpcloak.owner.given import read_given
from dpcloak.releases.files import TABLE_SUFFIXES, write_table
from dpcloak.releases.model.release import Model


def predictions(
    name: str, file: Path, out: Path | None, fetch: Callable[[str], Any]
) -> tuple[pa.Table, list[str]]:
    """One for each of the file's rows, in its order, and notes on cells that could not be read."""
    model = fetch(name) if re.fullmatch(r"[0-9a-f]{16,32}", name) else Model.load(name)
    if not isinstance(model, Model):
        raise Error(f"{name} is another kind of release. Give one from `dpcloak release model`.")
    path = out and destination(None, out, TABLE_SUFFIXES)
    if path and path == file.resolve():
        raise Error(f"{out} is the file with the rows. Write to another name.")
    rows, notes, _ = read_given(file, model._inputs.columns)
    table = model.predict(rows)
    if path:
        write_table(path, table.schema, [table])
    return table, notes
