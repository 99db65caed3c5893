"""The aggregator's file: the shares of open periods, and the totals of closed ones.

A batch is on disk before it is acknowledged. Closing a period is one transaction, after which nothing can join it,
whatever the clock says.
"""

import json
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dpcloak.errors import Error
from dpcloak.local.database import Database
from dpcloak.local.stream.joining import joined
from dpcloak.local.stream.query import StreamQuery
from dpcloak.local.stream.windows import window
from dpcloak.privacy.responses import Bytes

FILE, BYTES_A_PERIOD, MOST_WINDOWS = "dpcloak-stream.sqlite", 2**27, 100
_TABLES = (
    "CREATE TABLE state (query TEXT, tokens TEXT, first_period INTEGER, first_open INTEGER)",
    "CREATE TABLE batches (period INTEGER, proxy INTEGER, size INTEGER, records BLOB)",
    "CREATE INDEX by_period ON batches (period, proxy, size)",
    "CREATE TABLE totals (period INTEGER PRIMARY KEY, answers INTEGER, ones TEXT)",
    "CREATE TABLE drops (period INTEGER, kind TEXT, shares INTEGER, PRIMARY KEY (period, kind))",
)


class Journal:
    def __init__(self, folder: Path, query: StreamQuery) -> None:
        self._database, self._query = Database(folder / FILE), query
        self._database.create(self._fill)
        with self._database.transaction() as connection:
            known, tokens, self._first, _ = connection.execute("SELECT * FROM state").fetchone()
        if known != query.id:
            raise Error(
                f"{folder.resolve()} holds the windows of another query. Give this one a folder with -w."
            )
        self.tokens: list[str] = json.loads(tokens)
        """One for each proxy, in the query's order."""

    def _fill(self, connection: sqlite3.Connection) -> None:
        for statement in _TABLES:
            connection.execute(statement)
        tokens, now = (
            [secrets.token_urlsafe(32) for _ in self._query.proxies],
            self._query._period_at(time.time()),
        )
        connection.execute(
            "INSERT INTO state VALUES (?, ?, ?, ?)", (self._query.id, json.dumps(tokens), now, now)
        )

    def add(self, period: int, proxy: int, body: bytes) -> str | None:
        """Why the batch is dropped, if it is."""
        query, (shares, rest) = self._query, divmod(len(body), self._query._record_bytes)
        with self._database.transaction() as connection:
            sql = "SELECT total(size) FROM batches WHERE period = ? AND proxy = ?"
            first_open, [held] = _first_open(connection), connection.execute(sql, (period, proxy)).fetchone()
            if rest or not shares or period > query._period_at(time.time() + query._grace):
                reason = "malformed"
            elif period < first_open:
                reason = "late"
            elif held + len(body) > BYTES_A_PERIOD // len(query.proxies):
                reason = "overflow"
            else:
                connection.execute(
                    "INSERT INTO batches VALUES (?, ?, ?, ?)", (period, proxy, len(body), body)
                )
                return None
            _count(
                connection, period if reason == "overflow" else first_open, Counter({reason: max(shares, 1)})
            )
        return reason

    def close_due(self) -> range:
        """The periods that this closed."""
        due = self._query._period_at(time.time() - self._query._grace)
        with self._database.transaction() as connection:
            if due <= (first_open := _first_open(connection)):
                return range(0)
            held = connection.execute(
                "SELECT DISTINCT period FROM batches WHERE period < ?", [due]
            ).fetchall()
            for [period] in held:
                answers, ones, dropped = joined(self._query, self._shares(connection, period))
                connection.execute(
                    "INSERT INTO totals VALUES (?, ?, ?)", (period, answers, json.dumps(ones.tolist()))
                )
                _count(connection, period, dropped)
            connection.execute("DELETE FROM batches WHERE period < ?", [due])
            connection.execute("UPDATE state SET first_open = ?", [due])
        return range(first_open, due)

    def _shares(self, connection: sqlite3.Connection, period: int) -> Iterator[Bytes]:
        for proxy in range(len(self._query.proxies)):
            sql, records = (
                "SELECT records FROM batches WHERE period = ? AND proxy = ? ORDER BY rowid",
                bytearray(),
            )
            for [batch] in connection.execute(sql, (period, proxy)):
                records += batch
            yield np.frombuffer(records, np.uint8).reshape(-1, self._query._record_bytes)

    def windows(self, after: int | None) -> list[dict[str, Any]]:
        """The first closed ones that end after this period; or the latest."""
        query = self._query
        length, step = query.window // query.period, query.slide // query.period
        most = max(min(MOST_WINDOWS, 10**6 // (length * query._bits.size)), 1)
        with self._database.transaction() as connection:
            start = self._first if after is None else max(after + 1, self._first)
            lasts = range(start + (-start - 1) % step, _first_open(connection), step)
            spans = [
                range(max(own + 1 - length, self._first), own + 1)
                for own in (lasts[-1:] if after is None else lasts[:most])
            ]
            return [window(query, span, *self._totals(connection, span)) for span in spans]

    def _totals(self, connection: sqlite3.Connection, periods: range) -> tuple[int, Any, Counter[str]]:
        within, ends = "WHERE period >= ? AND period < ?", (periods.start, periods.stop)
        answers, ones = 0, np.zeros(self._query._bits.size, np.int64)
        for count, own in connection.execute(f"SELECT answers, ones FROM totals {within}", ends):
            answers, ones = answers + count, ones + json.loads(own)
        drops = connection.execute(f"SELECT kind, sum(shares) FROM drops {within} GROUP BY kind", ends)
        return answers, ones, Counter(dict(drops))


def _first_open(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT first_open FROM state").fetchone()[0])


def _count(connection: sqlite3.Connection, period: int, dropped: Counter[str]) -> None:
    connection.executemany(
        "INSERT INTO drops VALUES (?, ?, ?) ON CONFLICT (period, kind) DO UPDATE SET shares = shares + excluded.shares",
        [(period, kind, shares) for kind, shares in dropped.items() if shares],
    )
