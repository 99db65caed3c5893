"""DuckDB connections, with the settings that the rest of the engine relies on."""

from pathlib import Path

import duckdb
import pyarrow as pa

from dpcloak.catalog.model import Type
from dpcloak.catalog.servers import Engine

Connection = duckdb.DuckDBPyConnection

SQL_TYPES = {
    Type.INT: "BIGINT",
    Type.FLOAT: "DOUBLE",
    Type.TEXT: "VARCHAR",
    Type.BOOL: "BOOLEAN",
    Type.DATE: "DATE",
    Type.TIMESTAMP: "TIMESTAMP",
    Type.ARRAY: "DOUBLE[]",
    Type.IMAGE: "BLOB",
}
ARROW_TYPES = {
    Type.INT: pa.int64(),
    Type.FLOAT: pa.float64(),
    Type.TEXT: pa.string(),
    Type.BOOL: pa.bool_(),
    Type.DATE: pa.date32(),
    Type.TIMESTAMP: pa.timestamp("us"),
    Type.ARRAY: pa.list_(pa.float64()),
    Type.IMAGE: pa.binary(),
}
TYPES_OF_ARROW = {arrow: kind for kind, arrow in ARROW_TYPES.items()}


def connect(engine: Engine | None = None, spill: Path | None = None) -> Connection:
    """With no arguments, a connection for public values only: it can open no file."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "ieee_floating_point_ops": True,
        "preserve_insertion_order": engine is None,
        "temp_directory": str(spill or ""),
    }
    if engine is None:
        config |= {"enable_external_access": False, "threads": 1}
    elif engine.memory:
        config["memory_limit"] = engine.memory
    connection = duckdb.connect(config=config)
    # DuckDB's own bar would show how far a scan of private rows has come.
    connection.execute("SET enable_progress_bar = false")
    return connection


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """A path that DuckDB will not take for a pattern."""
    return quoted("".join(f"[{char}]" if char in "*?[" else char for char in str(path)))
