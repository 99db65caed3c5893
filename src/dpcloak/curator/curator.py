"""The path of every release: replay or charge, then read, then keep the answer."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from dpcloak import answer as stored
from dpcloak.answer import Answer, Receipt
from dpcloak.curator.meter import Meter
from dpcloak.curator.private_cells import PrivateCells
from dpcloak.engines.cells import with_cells
from dpcloak.engines.snapshot import Snapshot
from dpcloak.errors import Error
from dpcloak.ledger.entries import Load, State, canonical, digest
from dpcloak.ledger.ledger import Ledger
from dpcloak.plan.cells import CellSpec
from dpcloak.plan.price import Offer, Terms

_Result = TypeVar("_Result")
_NOTES = [
    "Protects one person with all their rows in all tables, whether present or absent. "
    "Only what dpcloak.toml states is treated as public.",
    "Intervals cover the noise, not clipping: a person above a cap counts only as the cap, however far "
    "above they are. Nor do they cover groups too small to show.",
]


class Session:
    """A paid request's access to the data."""

    def __init__(self, request_id: str, terms: Terms, snapshot: Snapshot, data_as_of: str) -> None:
        self._id = request_id
        self._terms = terms
        self._snapshot = snapshot
        self._data_as_of = data_as_of
        self._meter = Meter(terms.allotment)

    def with_cells(self, spec: CellSpec, use: Callable[[PrivateCells], _Result]) -> _Result:
        return with_cells(self._snapshot, spec, lambda cells: use(PrivateCells(cells, spec, self._meter)))

    def receipt(self) -> Receipt:
        allotment = self._terms.allotment
        return Receipt(
            id=self._id,
            epsilon=float(self._terms.cost.epsilon),
            delta=float(self._terms.cost.delta),
            rho=float(allotment.total) if allotment.concentrated else None,
            allowance=None,
            unit="person",
            steps=self._meter.steps,
            data_as_of=self._data_as_of,
            replayed=False,
            notes=list(_NOTES),
        )


@dataclass(frozen=True)
class Curator:
    """A workspace as one request found it."""

    ledger: Ledger
    state: State
    load: Load
    snapshot: Snapshot

    def replay_key(self, normalised: object, offer: Offer) -> str:
        """Names a request by public facts alone. Never by the data, whose changes would then show."""
        price = [str(offer.epsilon), str(offer.stated_delta)]
        loaded = [self.load.number, self.load.snapshot]
        return digest(canonical([normalised, price, self.snapshot.catalog.fingerprint(), loaded]))

    def replay(self, replay_key: str) -> Answer | None:
        content = self.ledger.replay(replay_key)
        return stored.loads(content) if content else None

    def release(
        self, request: dict[str, Any], replay_key: str, terms: Terms, method: Callable[[Session], Answer]
    ) -> Answer:
        """The charge is on disk before `method` can read anything, and is never refunded."""
        self.snapshot.require_present()
        request_id = self.ledger.charge(terms.cost, request, self.state)
        answer = _discreetly(method, Session(request_id, terms, self.snapshot, self.load.time))
        self.ledger.keep_answer(request_id, replay_key, stored.dumps(answer))
        return answer


def _discreetly(method: Callable[[Session], Answer], session: Session) -> Answer:
    """A fault's message and traceback may hold exact values, so only its kind and place come out."""
    try:
        return method(session)
    except Error:
        raise
    except Exception as fault:
        place = traceback.extract_tb(fault.__traceback__)[-1]
        what = f"{type(fault).__name__} in {Path(place.filename).name}, line {place.lineno}"
    raise Error(f"dpcloak failed ({what}), and the charge stands. Please report this with the request.")
