"""The Python face of a workspace. The command line is a thin layer over it."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpcloak import answer as stored
from dpcloak.answer import Answer
from dpcloak.catalog.model import find_name
from dpcloak.curator.curator import Curator
from dpcloak.errors import Error, choices_hint
from dpcloak.ledger import upkeep
from dpcloak.ledger.ledger import Ledger
from dpcloak.owner import budget
from dpcloak.owner.folder import Folder, require_agreement
from dpcloak.plan.price import Offer
from dpcloak.privacy.costs import Number
from dpcloak.sql.run import run_query

if TYPE_CHECKING:
    from dpcloak.owner.init import LoadReport

_Path = str | os.PathLike[str]
_Progress = Callable[[str], None] | None


class Workspace:
    """A folder with a `dpcloak.toml`, its ledger and its loaded data.

    Each call reads the folder afresh, so one object may be shared by threads, and several processes may
    use one folder. The file-reading code is imported only by the methods that need it.
    """

    def __init__(self, path: _Path = ".") -> None:
        self._folder = Folder(Path(path).expanduser().absolute())

    def __repr__(self) -> str:
        return f"Workspace({str(self._folder.path)!r})"

    @classmethod
    def create(cls, path: _Path, tables: Mapping[str, Any], **settings: Any) -> "Workspace":
        """A workspace on which `init(tables, **settings)` has run. Its notes become warnings."""
        workspace = cls(path)
        report = workspace.init(tables, **settings)
        for note in [*report.notes, *(note for table in report.tables for note in table.notes)]:
            warnings.warn(note, stacklevel=2)
        return workspace

    def init(
        self,
        tables: Mapping[str, Any] | None = None,
        *,
        person: str | None = None,
        one_row_per_person: bool = False,
        total_epsilon: Number | None = None,
        total_delta: Number | None = None,
        columns: Mapping[str, Mapping[str, Mapping[str, Any]]] | None = None,
        csv: Mapping[str, Any] | None = None,
        sheet: str | None = None,
        progress: _Progress = None,
    ) -> "LoadReport":
        """Add `tables` to dpcloak.toml, complete that file, create the ledger if there is none, and load.

        Each table is a path, or a pandas, Polars or Arrow table. `columns` gives public facts by table and
        column, such as {"visits": {"spend": {"min": 0, "max": 200}}}. The report is for the owner only.
        """
        from dpcloak.owner.frames import frame_path, saved_frames
        from dpcloak.owner.init import LoadReport, NewTable, init

        tables, columns = tables or {}, columns or {}
        if not isinstance(tables, Mapping):
            raise Error('Give the tables by name, as in {"visits": frame}.')
        if unknown := columns.keys() - tables.keys():
            name = unknown.pop()
            raise Error(
                f"`columns` names the table {name}, which is not in `tables`. {choices_hint(name, tables)}"
            )
        frames = {name: table for name, table in tables.items() if not isinstance(table, str | os.PathLike)}
        settings = {"person": person, "one_row_per_person": one_row_per_person, "csv": csv, "sheet": sheet}
        new = [
            NewTable(
                name,
                frame_path(self._folder, name) if name in frames else Path(table).expanduser(),
                settings,
                columns.get(name, {}),
            )
            for name, table in tables.items()
        ]
        with saved_frames(self._folder, frames):
            report = init(self._folder, new, total_epsilon, total_delta, progress or _silent)
        return LoadReport(report.tables, [*report.notes, *self.budget()["warnings"]])

    def load(self, tables: Mapping[str, Any] | None = None, *, progress: _Progress = None) -> "LoadReport":
        """Read the sources again. `tables` gives new rows for tables that were created from memory."""
        from dpcloak.owner.frames import frame_path, saved_frames
        from dpcloak.owner.init import LoadReport
        from dpcloak.owner.load import load

        known = self._folder.catalog().tables
        for name in tables or {}:
            found = find_name(name, known)
            if not found or self._folder.path / known[found].source != frame_path(self._folder, name):
                raise Error(
                    f"No table {name} was created from memory here. Replace its file, or add it with init()."
                )
        with saved_frames(self._folder, tables or {}):
            return LoadReport(load(self._folder, progress or _silent))

    def query(
        self,
        sql: str,
        *,
        epsilon: Number,
        delta: Number | None = None,
        fresh: bool = False,
        max_rows: int | None = None,
    ) -> Answer:
        """A private answer, charged to the budget. Asking again returns it free, unless `fresh`.

        `max_rows` fixes the cap on each person's rows, which is otherwise chosen privately.
        """
        curator = self._curator()
        offer = Offer.checked(epsilon, delta, curator.state.total, curator.state.left)
        return run_query(curator, sql, offer, max_rows=max_rows, fresh=fresh)

    def budget(self) -> dict[str, Any]:
        """The object that `dpcloak budget --format json` prints."""
        catalog = self._folder.catalog()
        state = self._folder.ledger(catalog).state()
        require_agreement(catalog, state)
        return budget.report(state)

    def raise_budget(self, *, total_epsilon: Number | None = None, total_delta: Number | None = None) -> None:
        """Record a higher total: the one given, or the one now in dpcloak.toml. It weakens the guarantee."""
        budget.raise_budget(self._folder, total_epsilon, total_delta)

    def history(self) -> list[dict[str, Any]]:
        """Every charge and change in the ledger, oldest first."""
        return budget.history(self._ledger().history())

    def answer(self, receipt_id: str) -> Answer:
        """An answer that was paid for earlier."""
        return stored.loads(self._ledger().answer(receipt_id))

    def verify_ledger(self) -> dict[str, Any]:
        """Check every entry and stored answer. Returns the number of `entries` and the `head` of their chain."""
        entries, head = upkeep.verify(self._ledger())
        return {"entries": entries, "head": head}

    def backup_ledger(self, path: _Path) -> None:
        upkeep.backup(self._ledger(), Path(path))

    def restore_ledger(
        self, path: _Path | None = None, *, spent_epsilon: Number, spent_delta: Number | None = None
    ) -> None:
        """Replace a lost ledger, stating what was spent since the backup at `path`, or ever if there is none."""
        budget.restore(self._folder, Path(path) if path else None, spent_epsilon, spent_delta)

    def amend_ledger(self) -> list[str]:
        """Record that dpcloak.toml changes who is protected in some tables, and return their names."""
        from dpcloak.owner.load import changed_pins

        catalog = self._folder.catalog()
        with self._folder.ledger(catalog).locked() as transaction:
            if pins := changed_pins(catalog, transaction.state.pins):
                transaction.append("pin", tables=pins)
        return list(pins)

    def _ledger(self) -> Ledger:
        return self._folder.ledger(self._folder.catalog())

    def _curator(self) -> Curator:
        catalog = self._folder.catalog()
        ledger = self._folder.ledger(catalog)
        state = ledger.state()
        require_agreement(catalog, state)
        return Curator(ledger, state, *self._folder.snapshot(catalog, state))


def _silent(stage: str) -> None:
    pass
