"""A plan from its file to its stored parts: one charge, and then each part once."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from dpcloak import answer as stored
from dpcloak.answer import Answer, price_text
from dpcloak.bundle.plan_file import Part, PlanFile
from dpcloak.bundle.splitting import Claim, Split, split
from dpcloak.curator.curator import Curator, Portion
from dpcloak.engines.public import PublicTables
from dpcloak.errors import BudgetExceeded, Error
from dpcloak.ledger import plans
from dpcloak.ledger.entries import Json, cost_json
from dpcloak.plan.price import Account, Offer, Terms
from dpcloak.privacy.costs import Cost
from dpcloak.releases import request
from dpcloak.releases.result import Destination, Progress
from dpcloak.releases.stored import Findings
from dpcloak.releases.training.job import TrainingJob
from dpcloak.sql import run as queries
from dpcloak.sql.request import Request

_MAY_BE_PURE = ("histogram", "map")
_WITH_INTERVALS = ("histogram", "clusters")


@dataclass(frozen=True)
class _Asking:
    """One part at one price."""

    terms: Terms
    shape: object
    may_pool: bool
    explain: Callable[[], Json]
    run: Callable[[Destination, Progress], object]


@dataclass(frozen=True)
class PlanOrder:
    curator: Curator
    curator_for: Callable[[str | None], Curator]
    """For a table."""
    plan: PlanFile
    offer: Offer

    def _asking(self, part: Part, cost: Cost, part_id: str = "", plan_id: str = "") -> _Asking:
        guarantee = (
            self.offer.account.guarantee
            if self.offer.account.in_rho
            else Cost(self.offer.amount, self.offer.delta)
        )
        curator = self.curator_for(None if part.kind == "query" else part.subject)
        curator = replace(
            curator, allowance=None, portion=Portion(part_id, plan_id, Account(cost, cost, guarantee))
        )
        if part.kind == "query":
            tables, price = PublicTables(curator.snapshot.read_public), queries.Price(share=1)
            asked = Request((part.subject,), curator.snapshot.catalog, tables, part.options.get("max_rows"))
            return _Asking(
                queries.terms_of(curator, asked, price),
                queries.shape_of(asked),
                True,
                lambda: queries.explain(curator, asked, price),
                lambda _, progress: queries.run(
                    curator, asked, price, fresh=True, mock=False, progress=progress
                ),
            )
        if curator.snapshot.catalog.table_apart:
            raise Error(
                f"The table {part.subject} protects less than a person, on a budget of its own, so it stays out of a "
                "plan. Release it on its own."
            )
        order = request.checked(curator, part.kind, part.subject, _options(part) | {"share": 1})
        return _Asking(
            order.terms(),
            order.request,
            not isinstance(order, TrainingJob),  # sampling lowers no price in ρ
            order.explain,
            lambda destination, progress: order.run(destination, fresh=True, progress=progress),
        )

    @cached_property
    def _alone(self) -> list[tuple[Fraction, _Asking]]:
        """Each part's share, and the part under the plain split."""
        offer, total, found = self.offer, sum(part.weight for part in self.plan.parts), []
        for part in self.plan.parts:
            share = part.weight / total
            amount, delta = offer.amount * share, offer.delta * share
            with _about(part):
                cost = Cost(rho=amount, delta=delta) if offer.account.in_rho else Cost(amount, delta)
                found.append((share, self._asking(part, cost)))
        return found

    @cached_property
    def _split(self) -> Split:
        claims = [
            Claim(share, asking.terms, asking.may_pool, part.kind in _MAY_BE_PURE)
            for part, (share, asking) in zip(self.plan.parts, self._alone, strict=True)
        ]
        return split(claims, self.offer.delta)

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self._split.total, bool(self._split.total.rho), False)

    def _parts(self) -> list[Json]:
        """Public facts, which the bundle keeps."""
        return [
            {
                "name": part.name,
                "title": part.title,
                "kind": part.kind,
                "subject": part.subject,
                "share": float(share),
            }
            | {"epsilon": None if cost.rho else float(cost.epsilon), "delta": float(cost.delta)}
            | {"rho": float(cost.rho) or None, "noise": noise}
            for part, (share, _), cost, noise in zip(
                self.plan.parts, self._alone, self._split.costs, self._split.noise, strict=True
            )
        ]

    @cached_property
    def _plans(self) -> list[Json]:
        """It refuses whatever a part would refuse, before the charge."""
        found = []
        for part, cost in zip(self.plan.parts, self._split.costs, strict=True):
            with _about(part):
                found.append(self._asking(part, cost).explain())
        return found

    @cached_property
    def _shape(self) -> object:
        parts = zip(self.plan.parts, self._alone, strict=True)
        return ["plan", [[part.name, str(share), asking.shape] for part, (share, asking) in parts]]

    def _cut_off(self) -> Json | None:
        return plans.unfinished(self.curator.ledger, self.curator.run_key(self._shape, self.offer.price))

    def explain(self) -> Json:
        parts = [own | {"plan": plan} for own, plan in zip(self._parts(), self._plans, strict=True)]
        goes_on = bool(self._cut_off())
        quote = self.curator.quote(self._terms)
        return quote | {
            "kind": "plan",
            "affordable": quote["affordable"] or goes_on,
            "paid": goes_on,
            "parts": parts,
        }

    def run(self, destination: Destination, *, fresh: bool, progress: Progress) -> Answer:
        """The plan's own answer, which lists its parts' ids."""
        curator, ledger, _ = self.curator, self.curator.ledger, self._plans
        key = curator.replay_key(self._shape, self.offer.price)
        if entry := self._cut_off():
            progress("Going on with the plan that was cut off. It is paid for")
            plan_id, asked = entry["id"], entry["request"]
        elif not fresh and (earlier := curator.replay(key)):
            return self._retitled(earlier[0])
        else:
            curator.snapshot.require_present()
            listed = [
                {"name": part.name, "id": secrets.token_hex(8), "cost": cost_json(cost)}
                for part, cost in zip(self.plan.parts, self._split.costs, strict=True)
            ]
            asked = {"kind": "plan", "run": curator.run_key(self._shape, self.offer.price), "parts": listed}
            plan_id = ledger.charge(self._split.total, asked, curator.state, curator.allowance)
        for number, (part, own, cost) in enumerate(
            zip(self.plan.parts, asked["parts"], self._split.costs, strict=True), 1
        ):
            stage = f"Part {number} of {len(self.plan.parts)}, {part.name}"
            if not plans.is_answered(ledger, own["id"]):
                progress(stage)
                with _about(part, " The plan is paid for: run it again as it is to go on."):
                    self._asking(part, cost, own["id"], plan_id).run(destination, _prefixed(stage, progress))
        receipt = curator.receipt(plan_id, self._terms)
        answer = self._findings([own["id"] for own in asked["parts"]]).answer(receipt)
        if ledger.keep_answer(plan_id, key, stored.dumps([answer])):
            return answer
        return self._retitled(stored.loads(ledger.answer(plan_id))[0])

    def _findings(self, ids: list[str]) -> Findings:
        parts = self._parts()
        for own, part, part_id in zip(parts, self.plan.parts, ids, strict=True):
            own |= {
                "id": part_id,
                "options": {k: v for k, v in _options(part).items() if k in ("rows", "intervals")},
            }
        return Findings({"kind": "plan", "about": self.plan.about, "parts": parts, "public": self._public()})

    def _public(self) -> list[Json]:
        """What dpcloak.toml states about the tables that the parts may have read."""
        subjects = (part.subject for part in self.plan.parts if part.kind != "query")
        catalogs = [self.curator_for(own).snapshot.catalog for own in {None, *subjects}]
        tables = {name: table for catalog in catalogs for name, table in catalog.tables.items()}
        shown = {"type", "values", "values_from", "min", "max", "bins", "length", "shape"}
        return [
            {"table": name, "public": table.public}
            | {
                "columns": {
                    c: own.model_dump(mode="json", include=shown, exclude_none=True)
                    for c, own in table.columns.items()
                }
            }
            for name, table in sorted(tables.items())
        ]

    def _retitled(self, earlier: Answer) -> Answer:
        """Words cost nothing, so they are those of the file as it is now."""
        ids = [own["id"] for own in Findings.of(earlier).about["parts"]]
        return self._findings(ids).answer(earlier.receipt)


def _options(part: Part) -> dict[str, Any]:
    return ({"intervals": True} if part.kind in _WITH_INTERVALS else {}) | part.options


def _prefixed(stage: str, progress: Progress) -> Progress:
    return lambda own: progress(f"{stage}: {own}")


@contextmanager
def _about(part: Part, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Error as error:
        kind = BudgetExceeded if isinstance(error, BudgetExceeded) else Error
        raise kind(f"Part {part.name}: {error}{advice}") from None


def price_of(part: Json) -> str:
    return price_text(part["epsilon"], part["delta"], part["rho"], None)
