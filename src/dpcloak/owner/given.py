"""Reading rows that a user brings along, with the types of a table or a model. They are not kept."""

import os
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dpcloak.catalog.model import Column, find_name
from dpcloak.engines.files.reading import MANIFEST_HINT, only_file_in
from dpcloak.engines.snapshot import Snapshot
from dpcloak.errors import Error
from dpcloak.output import FORMULA
from dpcloak.owner.folder import Folder
from dpcloak.owner.frames import as_arrow
from dpcloak.owner.init import NewTable, init


def read_given(
    given: Any, columns: dict[str, Column], layout: dict[str, Any] | None = None
) -> tuple[pa.Table, list[str], list[str]]:
    """Those of the columns that it has, notes on cells that could not be read, and its other columns.

    It is loaded like any file of the owner's: once to see its header, and once with the wanted types. `layout` has
    a table's `csv` and `sheet`. If one image column is wanted and it has just one, their names need not agree.
    """
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(given, str | os.PathLike):
            path = Path(given).expanduser().resolve()
            if not (path := only_file_in(path) if path.is_dir() else path).is_file():
                raise Error(
                    f"{given} is a folder. {MANIFEST_HINT}" if path.is_dir() else f"There is no file {given}."
                )
        else:
            pq.write_table(as_arrow("rows", given), path := Path(scratch, "rows.parquet"))

        def loaded(place: str, settings: dict[str, Any]) -> tuple[Snapshot, list[str]]:
            folder, table = (
                Folder(Path(scratch, place)),
                NewTable("rows", str(path), {"public": True} | (layout or {}) | settings),
            )
            notes = init(folder, [table], 1, None, lambda _: None).tables[0].notes
            return folder.snapshot(folder.catalog(), folder.ledger(folder.catalog()).state())[1], notes

        drafted, first_notes = loaded("header", {})
        header = drafted.catalog.tables["rows"].columns
        shared = {c: found for c in columns if (found := find_name(c, header) or find_name(f"'{c}", header))}
        wanted, images = ([name for name, facts in own.items() if facts.shape] for own in (columns, header))
        if len(wanted) == len(images) == 1:
            shared.setdefault(wanted[0], images[0])
        others = [found for found in header if found not in shared.values()]
        if not shared:
            return pa.table({}), [], others
        facts = {
            found: columns[c].model_dump(mode="json", include={"type", "shape"}, exclude_none=True)
            for c, found in shared.items()
        }
        typed, notes = loaded("typed", {"columns": facts})
        rows = typed.read_public("rows", list(facts))
    # Without the apostrophes that keep spreadsheets from running text.
    texts = (
        pc.replace_substring_regex(c, f"^'({FORMULA})", r"\1") if c.type == pa.string() else c
        for c in rows.columns
    )
    return (
        pa.table([*texts], names=list(shared)),
        [note for note in notes if note.startswith(path.name)]
        + [n for n in first_notes if n.startswith("The array")],
        others,
    )
