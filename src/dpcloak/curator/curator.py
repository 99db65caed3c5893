"""The path of every release: replay or charge, then read, then keep the answer."""

import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from dpcloak import answer as stored
from dpcloak.answer import CLIPPING_NOTE, Answer, Receipt
from dpcloak.catalog.model import name_key
from dpcloak.curator.session import Session, known_person
from dpcloak.engines import sources
from dpcloak.engines.made_up import made_up
from dpcloak.engines.public import PublicTables
from dpcloak.engines.reader import Asked, Source
from dpcloak.engines.roster import roster_of
from dpcloak.engines.running import Usage
from dpcloak.engines.shards import LoadedSource
from dpcloak.engines.snapshot import Snapshot
from dpcloak.errors import Error
from dpcloak.ledger.entries import Load, State, canonical, digest, now
from dpcloak.ledger.ledger import Ledger, require_affordable
from dpcloak.plan.price import Account, Terms
from dpcloak.plan.relation import Relation
from dpcloak.privacy.plain import in_plain_words, not_covered

Method = Callable[[Session], list[Answer]]
_Access = TypeVar("_Access")
_UNIT_NOTE = (
    "Protects one person with all their rows in all tables, whether present or absent. "
    "Only what dpcloak.toml states is treated as public."
)
_WEAKER_NOTES = {
    "value": "Protects ONE VALUE of one row, not a person. The number of rows is public, and a row may be recognised "
    "by its other values. Protecting k values together takes k times the ε, and more δ.",
    "replace": "Protects the VALUES of a person who is known to take part, not whether they do. The other owner "
    "knows who takes part, and is trusted to follow the protocol.",
    "edge": "Protects ONE EDGE, not a person. The nodes are public, and a node's edges as a whole are not hidden. "
    "Protecting k edges together takes k times the ε, and more δ.",
}


class Attendant(Protocol):
    """The server's part in a paid request."""

    request_id: str

    def admit(self, asked: Asked, tables: PublicTables, gradient_steps: int) -> None: ...

    def charged(self) -> None: ...

    def finished(self) -> None:
        """Returns when the answer may exist. Until then it is not in the ledger, where its time would show."""


@dataclass(frozen=True)
class Portion:
    """What a plan has set aside for one of its parts. The ledger checks it against the plan's charge."""

    request_id: str
    plan_id: str
    account: Account


@dataclass(frozen=True)
class Curator:
    """A workspace as one request found it."""

    ledger: Ledger
    state: State
    load: Load
    snapshot: Snapshot
    allowance: str | None = None
    spark: Any = None
    """The owner's own SparkSession."""
    apart: Sequence[str] = ()
    """The workspace's tables that protect, or once protected, less than a person."""
    attendant: Attendant | None = None
    portion: Portion | None = None

    @property
    def _own_budget(self) -> str | None:
        name = self.snapshot.catalog.table_apart
        return name and name_key(name)

    @property
    def data_as_of(self) -> str:
        return now() if self.snapshot.catalog.engine.in_place else self.load.time

    @cached_property
    def account(self) -> Account:
        state = self.state
        if self.portion:
            return self.portion.account
        if self._own_budget:
            if self.allowance is not None:
                raise Error(
                    "This table has a budget of its own, and no allowance can pay for it. Leave that out."
                )
            total, left = state.table_budget(self._own_budget)
            return Account(total, left, total)
        if self.allowance is None:
            return Account(state.total, state.left, state.total)
        held = state.allowance(self.allowance)
        return Account(held.total, held.total - held.spent, held.grant, self.allowance)

    def quote(self, terms: Terms) -> dict[str, Any]:
        """The price of a request that is only explained."""
        cost, closed = terms.cost, self.allowance is not None and self.state.allowance(self.allowance).closed
        return {
            "epsilon": None if cost.rho else float(cost.epsilon),
            "delta": float(cost.delta),
            "rho": float(terms.rho) if terms.rho else None,
            "allowance": self.allowance,
            "affordable": not closed and self.account.left.covers(cost),
        }

    def require_affordable(self, terms: Terms) -> None:
        require_affordable(terms.cost, self.state, self.allowance, self._own_budget)

    def roster(self, rows: Relation, asked: Asked) -> list[bytes]:
        """Free, since it reads only the ids of a table whose people are known."""
        with self.opened(asked, one_pass=True) as source:
            person = known_person(source, rows)
            return source.read(lambda reader: roster_of(sources.records_of(reader, rows, None), person))

    def replay_key(self, shape: object, price: object) -> str:
        """Names a request by public facts alone. Never by the data, whose changes would then show."""
        return self._shape_key(shape) + digest(canonical([price, self.load.number, self.load.snapshot]))[:32]

    def run_key(self, shape: object, price: object) -> str:
        """Likewise, for a run that may go on after a later `load`."""
        return self._shape_key(shape) + digest(canonical(price))[:16]

    def _shape_key(self, shape: object) -> str:
        payer = ["part", self.portion.request_id] if self.portion else self.allowance
        return digest(canonical([shape, payer, self.snapshot.catalog.fingerprint()]))[:32]

    def replay(self, replay_key: str) -> list[Answer] | None:
        """Tables that are read in place may have changed, so their answers are fetched by id alone."""
        content = None if self.snapshot.catalog.engine.in_place else self.ledger.replay(replay_key)
        return stored.loads(content) if content else None

    def latest_of_shape(self, shape: object) -> list[Answer] | None:
        """The last answers to this request, at any price and from any load."""
        content = self.ledger.latest_with_prefix(self._shape_key(shape))
        return stored.loads(content) if content else None

    def require_supported(self, asked: Asked) -> None:
        sources.require_supported(self.snapshot, asked)
        self.admit(asked)

    def admit(self, asked: Asked, gradient_steps: int = 0) -> None:
        if self.attendant:
            self.attendant.admit(asked, PublicTables(self.snapshot.read_public), gradient_steps)

    def release(
        self,
        request: dict[str, Any],
        replay_key: str,
        terms: Terms,
        method: Method,
        asked: Asked,
        *,
        one_pass: bool = False,
        resumable_as: str | None = None,
    ) -> list[Answer]:
        """The charge is on disk before `method` can read anything, and is never refunded.

        `one_pass` says that `method` reads what was asked just once, which spares some engines a copy.
        `resumable_as` is the id under which it is charged once, however often it is cut off.
        """
        answers = self.charged(request, terms, method, asked, one_pass=one_pass, resumable_as=resumable_as)
        if self.attendant:
            self.attendant.finished()
        if self.ledger.keep_answer(request_id := answers[0].receipt.id, replay_key, stored.dumps(answers)):
            return answers
        return stored.loads(self.ledger.answer(request_id))  # a retry got there first

    def charged(
        self,
        request: dict[str, Any],
        terms: Terms,
        method: Method,
        asked: Asked,
        *,
        one_pass: bool,
        usage: Usage | None = None,
        resumable_as: str | None = None,
    ) -> list[Answer]:
        """Answers that must not be shown before they are kept."""
        self.admit(asked)
        with self.opened(asked, one_pass=one_pass) as source:
            if self.portion:
                request_id = self.portion.request_id
                self.ledger.charge_part(terms.cost, request, self.state, self.portion.plan_id, request_id)
            else:
                request_id = self.ledger.charge(
                    terms.cost,
                    request,
                    self.state,
                    self.allowance,
                    self._own_budget,
                    self.attendant.request_id if self.attendant else resumable_as,
                    any_retries=not self.attendant,
                )
            if self.attendant:
                self.attendant.charged()
            return discreetly(method, Session(terms, source, self.receipt(request_id, terms), usage))

    def opened(self, asked: Asked, *, one_pass: bool) -> AbstractContextManager[Source]:
        self.snapshot.require_present()
        if not sources.tables_read(asked) <= self.snapshot.catalog.nameable.keys():
            raise Error("This request reads a table that it may not use. Nothing was charged.")
        return sources.opened(self.snapshot, asked, one_pass=one_pass, spark=self.spark)

    def rehearse(self, terms: Terms, method: Method, asked: Asked) -> list[Answer]:
        """Free, since `method` gets only made-up rows."""
        self.snapshot.require_present()
        with tempfile.TemporaryDirectory() as folder:
            snapshot = made_up(self.snapshot, Path(folder, "rows"), asked)
            return discreetly(
                method,
                Session(terms, LoadedSource(snapshot), replace(self.receipt("mock", terms), mock=True)),
            )

    def receipt(self, request_id: str, terms: Terms) -> Receipt:
        cost = terms.cost
        subject = f"all answers of the allowance {self.allowance}" if cost.rho else "this answer alone"
        subject = f"all parts of the plan {self.portion.plan_id}" if self.portion else subject
        meaning = in_plain_words(
            f"From {subject}", self.account.guarantee if cost.rho or self.portion else cost
        )
        others, catalog = map(not_covered, self.apart), self.snapshot.catalog
        unit = catalog.tables[catalog.table_apart].unit if catalog.table_apart else "person"
        return Receipt(
            id=request_id,
            epsilon=None if cost.rho else float(cost.epsilon),
            delta=float(cost.delta),
            rho=float(terms.rho) if terms.rho else None,
            allowance=self.allowance,
            unit=unit,
            steps=[],
            data_as_of=self.data_as_of,
            replayed=False,
            mock=False,
            notes=[_WEAKER_NOTES[unit], *others]
            if unit in _WEAKER_NOTES
            else [_UNIT_NOTE, meaning, CLIPPING_NOTE, *others],
        )


def discreetly(method: Callable[[_Access], list[Answer]], access: _Access) -> list[Answer]:
    """A fault's message and traceback may hold exact values, so only its kind and place come out."""
    try:
        return method(access)
    except Error:
        raise
    except Exception as fault:
        place = traceback.extract_tb(fault.__traceback__)[-1]
        what = f"{type(fault).__name__} in {Path(place.filename).name}, line {place.lineno}"
    raise Error(f"dpcloak failed ({what}), and the charge stands. Please report this with the request.")
