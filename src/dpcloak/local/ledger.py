"""A device's ledger: its owner's limits, what it has spent, and the reports that it remembers."""

import math
import sqlite3
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

from dpcloak.errors import BudgetExceeded, Error
from dpcloak.local.database import Database

FILE = "dpcloak-device.sqlite"
_GRID = 10**12
_TABLES = (
    "CREATE TABLE limits (total TEXT, most TEXT, radius TEXT, spent TEXT)",
    "CREATE TABLE entries (time TEXT, what TEXT, unit TEXT, epsilon TEXT, key TEXT, terms TEXT, report BLOB)",
    "CREATE INDEX by_key ON entries (key)",
)


@dataclass(frozen=True)
class Limits:
    total: Fraction
    most: Fraction
    """For one report."""
    radius: Fraction
    """A location is priced by its ε at this distance, in metres."""
    spent: Fraction = Fraction(0)

    @property
    def left(self) -> Fraction:
        return max(self.total - self.spent, Fraction(0))


@dataclass(frozen=True)
class Request:
    what: str
    unit: str
    epsilon: Fraction
    key: str | None
    """Under which its report is remembered. It never depends on the truth, or a new report would show a change."""
    terms: str
    """A remembered report is given again only on the same terms."""
    radius: Fraction | None = None
    replaces: str | None = None
    """Remembered reports whose keys begin so are forgotten. Their charges stay."""


class DeviceLedger:
    def __init__(self, folder: Path) -> None:
        self._folder, self._database = folder, Database(folder / FILE)

    def create(self, limits: Limits) -> None:
        def fill(connection: sqlite3.Connection) -> None:
            for statement in _TABLES:
                connection.execute(statement)
            _write(connection, limits)

        if not self._database.create(fill):
            raise Error(
                f"{self._folder} holds a device's ledger already. `dpcloak local budget` changes its limits."
            )

    def _present(self) -> Database:
        if not self._database.path.exists():
            raise Error(
                f"There is no device's ledger in {self._folder.resolve()}. Name its folder with -w, or start one: "
                "dpcloak local init --total-epsilon 3"
            )
        return self._database

    def limits(self) -> Limits:
        with self._present().transaction() as connection:
            return _read(connection)

    def change(self, **changes: Fraction) -> None:
        with self._present().transaction() as connection:
            _write(connection, limits := replace(_read(connection), **changes))
            what = f"Limits set to {float(limits.total):g} in all and {float(limits.most):g} a report"
            _record(connection, Request(what, "", Fraction(0), None, ""), Fraction(0), b"")

    def entries(self) -> list[dict[str, Any]]:
        with self._present().transaction() as connection:
            rows = connection.execute(
                "SELECT time, what, unit, epsilon FROM entries ORDER BY rowid"
            ).fetchall()
        return [
            {"time": t, "what": what, "unit": unit, "epsilon": float(Fraction(e))}
            for t, what, unit, e in rows
        ]

    def remembers(self, request: Request) -> bool:
        with self._present().transaction() as connection:
            return bool(connection.execute("SELECT 1 FROM entries WHERE key = ?", [request.key]).fetchone())

    def pay(
        self, request: Request, draw: Callable[[], bytes], *, fresh: bool
    ) -> tuple[bytes, Fraction, bool]:
        """The report, what it was charged, and whether it is a remembered one.

        The check, the draw and the record are one transaction, so no report leaves unless its charge is on disk. An
        empty report sends nothing and is free: `draw` gives one only by a coin that has not seen the answer.
        """
        with self._present().transaction() as connection:
            limits, sql = _read(connection), "SELECT report, epsilon, terms FROM entries WHERE key = ?"
            earlier = connection.execute(f"{sql} ORDER BY rowid DESC LIMIT 1", [request.key]).fetchone()
            if earlier and not fresh:
                if earlier[2] != request.terms:
                    raise Error(
                        f"This device has reported on {request.what!r} with {earlier[2]}, and now has "
                        f"{request.terms}. To pay for a new report, use --fresh, or fresh=True in Python."
                    )
                return earlier[0], Fraction(earlier[1]), True
            price = _admitted(request, limits)
            price = price if (report := draw()) else Fraction(0)
            _write(connection, replace(limits, spent=limits.spent + price))
            if request.replaces:
                forget = "UPDATE entries SET key = NULL, report = x'' WHERE key >= ?1 AND key < ?1 || '~'"
                connection.execute(forget, [request.replaces])
            _record(connection, request, price, report)
        return report, price, False


def _admitted(request: Request, limits: Limits) -> Fraction:
    price = Fraction(
        math.ceil(request.epsilon * limits.radius / (request.radius or limits.radius) * _GRID), _GRID
    )
    asked = f"ε = {float(price):.10g}" + (f" within {float(limits.radius):g} m" if request.radius else "")
    if price > limits.most:
        raise Error(
            f"This asks for {asked}, and the device's owner allows {float(limits.most):g} a report. Nothing was "
            "charged. Ask for less, or see `dpcloak local budget --max-epsilon`."
        )
    if price > limits.left:
        raise BudgetExceeded(
            f"Not enough budget: this costs {asked}, and the device has {float(limits.left):g} left. "
            "Nothing was charged. Its owner can raise it with `dpcloak local budget --total-epsilon`."
        )
    return price


def _read(connection: sqlite3.Connection) -> Limits:
    return Limits(*map(Fraction, connection.execute("SELECT * FROM limits").fetchone()))


def _write(connection: sqlite3.Connection, limits: Limits) -> None:
    connection.execute("DELETE FROM limits")
    connection.execute("INSERT INTO limits VALUES (?, ?, ?, ?)", [*map(str, astuple(limits))])


def _record(connection: sqlite3.Connection, request: Request, price: Fraction, report: bytes) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    row = now, request.what, request.unit, str(price), request.key, request.terms, report
    connection.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
