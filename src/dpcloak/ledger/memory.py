"""What one machine last saw of a shared ledger, by which it notices one that was rolled back."""

import json
from dataclasses import dataclass
from pathlib import Path

from dpcloak.ledger.entries import cost_from, cost_json, now
from dpcloak.ledger.store import Damaged, Transaction, entries
from dpcloak.output import replacing
from dpcloak.privacy.costs import Cost


@dataclass(frozen=True)
class Memory:
    path: Path

    @property
    def spent(self) -> Cost:
        return cost_from(json.loads(self.path.read_bytes())["spent"]) if self.path.exists() else Cost()

    def check_and_update(self, transaction: Transaction) -> None:
        if self.path.exists():
            seen = json.loads(self.path.read_bytes())
            if seen["head"] == transaction.head:
                return
            if not transaction.read_entries(
                entries.c.number == seen["number"], entries.c.hash == seen["head"]
            ):
                # Another machine may have restored it since.
                restores = (entry for entry in transaction.read_entries() if entry["kind"] == "restore")
                if not any(entry["time"] >= seen["time"] for entry in restores):
                    raise Damaged("is an old copy, without entries that this machine has seen")
                if not transaction.state.spent.covers(self.spent):
                    raise Damaged(f"was restored with less than the {self.spent} that this machine saw spent")
        seen = {"format": 1, "number": transaction.number, "head": transaction.head, "time": now()}
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(seen | {"spent": cost_json(transaction.state.spent)}))
