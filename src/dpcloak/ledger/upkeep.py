"""Creating, verifying, backing up and restoring a ledger."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from dpcloak.errors import Error
from dpcloak.ledger.entries import State, cost_json, digest
from dpcloak.ledger.ledger import Ledger
from dpcloak.ledger.store import Damaged, Store, Transaction, answers, checked_body, entries
from dpcloak.privacy.costs import Cost


def create(ledger: Ledger, total: Cost) -> str:
    """Start a ledger where there is none, and return its id."""
    ledger_id = secrets.token_hex(16)
    with _drafted(ledger.store.path) as draft, draft.transaction(creating=True) as transaction:
        transaction.append("create", ledger=ledger_id, total=cost_json(total))
    return ledger_id


def verify(ledger: Ledger) -> tuple[int, str]:
    """Check every entry and stored answer. Returns the number of entries and the last one's hash."""
    with ledger.locked() as transaction:
        _verify_chain(transaction)
        return transaction.number, transaction.head


def _verify_chain(transaction: Transaction) -> None:
    if transaction.connection.exec_driver_sql("PRAGMA integrity_check").scalar() != "ok":
        raise Damaged("is damaged")
    query = sa.select(entries, answers.c.content, answers.c.replay_key)
    query = query.outerjoin(answers, answers.c.number == entries.c.number).order_by(entries.c.number)
    state, previous = State(), ""
    for row in transaction.connection.execute(query):
        entry = checked_body(row.number, row.body, row.hash)
        if entry["previous"] != previous:
            raise Damaged(f"has a missing or changed entry before number {row.number}")
        kept = (digest(row.content), row.replay_key) if row.content else (None, None)
        if kept != (entry.get("content"), entry.get("replay_key")):
            raise Damaged(f"has a missing or changed answer at entry {row.number}")
        state, previous = state.after(entry), row.hash
    if state != transaction.state:
        raise Damaged("has totals that disagree with its entries")


def backup(ledger: Ledger, target: Path) -> None:
    if target.exists():
        raise Error(f"{target} exists already. Give the backup a new name.")
    verify(ledger)
    with _drafted(target) as draft:
        _copy(ledger.store, draft)


def restore(ledger: Ledger, source: Path | None, total: Cost, spent: Cost) -> None:
    """Replace a lost ledger by a backup, or by a new one of size `total`, and record `spent` on top."""
    if _is_whole(ledger):
        raise Error("The ledger is whole, and restoring would forget later spending. Nothing was changed.")
    if _is_whole(Ledger(ledger.store.path.parent, None)):
        raise Error(
            "The ledger is whole, but dpcloak.toml names another. Put this one's id back under [ledger] or, if "
            f"it belongs to another workspace, move {ledger.store.path} away first."
        )
    readable = _still_readable(ledger)
    with _drafted(ledger.store.path) as draft:
        if source:
            _copy(_verified_backup(source, ledger.id), draft)
        with draft.transaction(creating=not source) as transaction:
            if not source:
                transaction.append("create", ledger=ledger.id, total=cost_json(total))
            if not (transaction.state.spent + spent).covers(readable.spent):
                raise Error(
                    f"The damaged ledger still shows {readable.spent} spent in all, and this would record only "
                    f"{transaction.state.spent + spent}. State more. Nothing was changed."
                )
            transaction.append("restore", cost=cost_json(spent), from_backup=bool(source))
            if not readable.pins.items() <= transaction.state.pins.items():
                transaction.append("pin", tables=readable.pins)
        # The journal goes too: SQLite would apply it to the new file.
        aside = f"ledger-damaged-{secrets.token_hex(4)}"
        for old in list(ledger.store.path.parent.glob("ledger.sqlite*")):
            old.rename(old.with_stem(aside))
        ledger.high_water.unlink(missing_ok=True)


def _is_whole(ledger: Ledger) -> bool:
    try:
        verify(ledger)
    except Damaged:
        return False
    return True


def _still_readable(ledger: Ledger) -> State:
    """What the intact entries of a damaged ledger add up to."""
    state = State()
    with suppress(sqlite3.Error), closing(ledger.store.connect()) as connection:
        for body, recorded in connection.execute("SELECT body, hash FROM entries ORDER BY number"):
            if digest(body) == recorded and (entry := json.loads(body))["kind"] not in ("draw", "close"):
                state = state.after(entry)
    return state


def _verified_backup(source: Path, ledger_id: str | None) -> Store:
    store = Store(source)
    try:
        with store.transaction() as transaction:
            _verify_chain(transaction)
    except Damaged as damage:
        raise Error(
            f"The backup {source} {damage.what}. Use another backup, or restore without one."
        ) from None
    if transaction.state.id != ledger_id:
        raise Error(f"{source} is the backup of another workspace's ledger.")
    return store


def _copy(source: Store, target: Store) -> None:
    try:
        with closing(source.connect()) as old, closing(target.connect()) as new:
            old.backup(new)
    except sqlite3.Error as failure:
        raise Error(f"The ledger could not be copied: {failure}. Check the disk's space.") from None


@contextmanager
def _drafted(path: Path) -> Iterator[Store]:
    """An empty database that takes the name `path` only once it is complete."""
    draft = path.with_name(f".draft-{secrets.token_hex(4)}")
    try:
        draft.touch(mode=0o600, exist_ok=False)
    except OSError as failure:
        raise Error(f"Cannot write in {path.parent}: {failure.strerror}. Choose another folder.") from None
    try:
        yield Store(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
