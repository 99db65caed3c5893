"""Running one statement on each range of people in turn, so that DuckDB's hash tables stay in the cache.

A statement picks its range with `in_shard(person)`. Where the ranges end depends on the data. No result
does: each person lies in exactly one range, and what the ranges return is only ever added up as integers.
"""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from dpcloak.engines.connection import Connection, connect, quoted
from dpcloak.engines.snapshot import Snapshot
from dpcloak.errors import Error

_BATCH = 1 << 17
_Result = TypeVar("_Result")


def with_shards(snapshot: Snapshot, use: Callable[["Shards"], _Result]) -> _Result:
    spill = Path(tempfile.mkdtemp(prefix="spill-", dir=snapshot.folder.parent))
    try:
        with (
            suppress(duckdb.Error, pa.ArrowException, OSError),
            connect(snapshot.catalog.engine, spill) as connection,
        ):
            return use(Shards(connection, snapshot))
    finally:
        shutil.rmtree(spill, ignore_errors=True)
    # Raised out here so that it holds no reference to the engine's message, which may quote a row.
    raise Error(
        "The engine could not finish, and the charge stands. The owner should check the free disk space "
        "and the [engine] memory setting, and run `dpcloak load`."
    )


class Shards:
    def __init__(self, connection: Connection, snapshot: Snapshot) -> None:
        self.connection, self.snapshot = connection, snapshot
        boundaries = snapshot.boundaries()
        self._workers = os.cpu_count() or 1
        if len(boundaries) < 2 * self._workers:
            boundaries = []  # too few to keep every core busy: leave that to DuckDB
        else:
            connection.execute("SET threads = 1")
        # A cursor has its own temporary tables and macros, so all shards can use the same names.
        self._cursors = [connection.cursor() for _ in range(len(boundaries) + 1)]
        for cursor, (start, end) in zip(
            self._cursors, itertools.pairwise([None, *boundaries, None]), strict=True
        ):
            tests = [
                f"p {op} {quoted(at) if isinstance(at, str) else at}"
                for op, at in ((">=", start), ("<", end))
                if at is not None
            ]
            cursor.execute(f"CREATE TEMP MACRO in_shard(p) AS {' AND '.join(tests) or 'true'}")
        self._names = (f"t{number}" for number in itertools.count())

    def _each(self, job: Callable[[Connection], _Result]) -> list[_Result]:
        with ThreadPoolExecutor(self._workers) as pool:
            return list(pool.map(job, self._cursors))

    def _parsed(self, sql: str) -> Any:
        """Parsing once for all shards saves a tenth of a large query's time."""
        return self.connection.extract_statements(sql)[0]

    def keep(self, query: str) -> str:
        """The name of a table in which each shard holds its part of the result."""
        name = next(self._names)
        statement = self._parsed(f"CREATE TEMP TABLE {name} AS {query}")
        self._each(lambda cursor: cursor.execute(statement))
        return name

    def drop(self, table: str) -> None:
        self._each(lambda cursor: cursor.execute(f"DROP TABLE {table}"))

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        """All shards' results, which must be small."""
        statement = self._parsed(query)
        return [
            row for rows in self._each(lambda cursor: cursor.execute(statement).fetchall()) for row in rows
        ]

    def gather(self, query: str) -> str:
        """The name of a relation, on `connection`, with all shards' results."""
        statement = self._parsed(query)
        return self._register(
            pa.concat_tables(self._each(lambda cursor: cursor.sql(statement).to_arrow_table()))
        )

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        """All shards' results, a part at a time."""
        statement = self._parsed(query)
        for cursor in self._cursors:
            yield from cursor.sql(statement).to_arrow_reader(_BATCH)

    def share(self, table: pa.Table) -> str:
        """The name of a copy that every shard can read."""
        name = next(self._names)
        self.connection.execute(f"CREATE TABLE {name} AS FROM {self._register(table)}")
        return name

    def _register(self, table: pa.Table) -> str:
        name = next(self._names)
        self.connection.register(name, table)
        return name
