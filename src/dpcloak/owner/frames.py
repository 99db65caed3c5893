"""In-memory tables as source files, kept in the workspace's private folder."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dpcloak.errors import Error
from dpcloak.owner.folder import Folder
from dpcloak.owner.init import table_name


def frame_path(folder: Folder, name: str) -> Path:
    return folder.private / "sources" / f"{table_name(name + '.parquet')}.parquet"


@contextmanager
def saved_frames(folder: Folder, frames: Mapping[str, Any]) -> Iterator[None]:
    """Save each frame at its `frame_path`. If the block fails, the earlier files are put back."""
    tables = {frame_path(folder, name): as_arrow(name, frame) for name, frame in frames.items()}
    if len(tables) < len(frames):
        raise Error(
            f"The table names {', '.join(frames)} are too alike. Make them differ in letters or digits."
        )
    earlier = {path: path.with_suffix(f".{secrets.token_hex(4)}") for path in tables if path.exists()}
    try:
        for path, table in tables.items():
            folder.make_private()
            path.parent.mkdir(exist_ok=True)
            if path in earlier:
                path.rename(earlier[path])
            pq.write_table(table, path)
        yield
    except BaseException:
        for path in tables:
            if path not in earlier:
                path.unlink(missing_ok=True)
            elif earlier[path].exists():
                earlier[path].replace(path)
        raise
    for old in earlier.values():
        old.unlink()


def as_arrow(name: str, frame: Any) -> pa.Table:
    try:
        table = pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as failure:
        raise Error(
            f"Table {name} cannot be read: {failure}. Give a path, or a pandas, Polars or Arrow table with one "
            "type in each column."
        ) from None
    for field in table.schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_duration(kind) or getattr(kind, "extension_name", "").startswith("pandas."):
            raise Error(
                f"Column {field.name} of {name} holds periods, durations or intervals. Convert it first, with "
                ".dt.to_timestamp(), .dt.total_seconds() or .astype(str)."
            )
    # pandas adds its row labels under such a name unless they are 0, 1, 2…
    return table.drop_columns(
        [column for column in table.column_names if column.startswith("__index_level_")]
    )
