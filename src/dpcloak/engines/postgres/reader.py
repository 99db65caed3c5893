"""One request as one REPEATABLE READ transaction, which is never committed: it leaves nothing behind."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import pyarrow as pa

from dpcloak.catalog.model import Catalog, Engine, Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.engines.postgres import tables
from dpcloak.engines.postgres.dialect import POSTGRES
from dpcloak.engines.public import PublicTables
from dpcloak.engines.remote.reader import BATCH, RemoteReader, table_of
from dpcloak.engines.remote.tables import Found
from dpcloak.errors import Error
from dpcloak.postgres import connect

_OLDEST = 14
_KINDS = {ARROW_TYPES[kind]: kind for kind in Type}
# The planner cannot see through the guards, takes large tables for small ones, and would then loop over them.
_SETTINGS = {"enable_nestloop": "off", "jit": "off", "extra_float_digits": "1", "cursor_tuple_fraction": "1"}


class PostgresReader(RemoteReader):
    sql = POSTGRES
    has_snapshots = True

    def __init__(self, connection: psycopg.Connection[Any], catalog: Catalog, public: PublicTables) -> None:
        self._connection, self._resolved = connection, dict[str, str]()
        super().__init__(catalog, public)

    def begin(self, engine: Engine, sources: Iterable[str]) -> None:
        info = self._connection.info
        if info.server_version < _OLDEST * 10_000 or info.parameter_status("server_encoding") != "UTF8":
            raise Error(f"dpcloak needs PostgreSQL {_OLDEST} or later, and a database in UTF8.")
        self._resolved = {source: tables.resolved(self._connection, source) for source in sources}
        self._run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        memory = {"work_mem": f"{engine.megabytes(default=1024) // 4}MB"}
        for name, value in (_SETTINGS | memory | engine.config).items():
            self._run(f"SET LOCAL {name} = {POSTGRES.quoted(str(value))}")
        for table in self._resolved.values():
            # Before the snapshot, to which a table that is truncated later would look empty. It needs the right to
            # read every column; without that, the rehearsal takes the lock a moment later.
            with suppress(psycopg.ProgrammingError), self._connection.transaction():
                self._run(f"LOCK TABLE {table} IN ACCESS SHARE MODE")
        self._run("CREATE TEMP TABLE dpcloak_trial ()")

    def _run(self, statement: str) -> psycopg.Cursor[Any]:
        return self._connection.execute(statement.encode())

    def find(self, source: str) -> Found:
        return tables.described(self._connection, self._resolved[source], self.catalog.engine.timezone)

    def _analyse(self, query: str) -> None:
        self._run(f"{query} LIMIT 0")

    def _is_failure(self, error: Exception) -> bool:
        return isinstance(error, psycopg.Error)

    def keep(self, query: str) -> str:
        name = f"pg_temp.dpcloak_{next(self._names)}"
        self._run(f"CREATE TEMP TABLE {name} AS {query}")
        self._run(f"ANALYZE {name}")
        return name

    def drop(self, table: str) -> None:
        self._run(f"DROP TABLE {table}")

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        return self._run(query).fetchall()

    def _batches(self, query: str, schema: pa.Schema, *, bounded: bool) -> Iterator[pa.Table]:
        # A cursor on the server holds the rest of the result there, but runs no parallel plan.
        with self._connection.cursor("" if bounded else f"dpcloak_{next(self._names)}") as cursor:
            cursor.execute(query.encode())
            while rows := cursor.fetchmany(BATCH):
                yield table_of(rows, schema)

    def _inline(self, table: pa.Table) -> str:
        """A temporary table would rule out a parallel plan."""
        arrays = (POSTGRES.array(values.to_pylist(), _KINDS[values.type]) for values in table.columns)
        return f"(SELECT * FROM unnest({', '.join(arrays)}) AS listed({', '.join(table.column_names)}))"


@contextmanager
def opened(catalog: Catalog, public: PublicTables, sources: Iterable[str]) -> Iterator[PostgresReader]:
    connection = connect(catalog.engine.url_env or "")
    try:
        reader = PostgresReader(connection, catalog, public)
        with reader.checking():
            reader.begin(catalog.engine, sources)
        yield reader
    finally:
        connection.close()
