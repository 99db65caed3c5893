"""A request for a release, from the options that a user gave."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from dpcloak.answer import Answer
from dpcloak.curator.curator import Curator
from dpcloak.engines.public import PublicTables
from dpcloak.errors import Error, choices_hint
from dpcloak.plan.price import Offer
from dpcloak.releases.registry import find_method
from dpcloak.releases.synthetic import run
from dpcloak.releases.synthetic.plan import MAX_ROWS, Plan, Settings, plan_synthesis, whole

_COMMON = ("epsilon", "delta", "share", "allowance", "method")


@dataclass(frozen=True)
class ReleaseRequest:
    curator: Curator
    plan: Plan
    method: str
    offer: Offer
    rows: int | None

    @classmethod
    def checked(cls, curator: Curator, kind: str, table: str, options: Mapping[str, Any]) -> "ReleaseRequest":
        method, known = (
            find_method(kind, options.get("method")),
            [*_COMMON, *(f.name for f in fields(Settings))],
        )
        if unknown := sorted(options.keys() - known):
            raise Error(f"There is no option {unknown[0]}. {choices_hint(unknown[0], known)}")
        epsilon, delta, share = map(options.get, ("epsilon", "delta", "share"))
        if (epsilon is None) == (share is None):
            raise Error("Give one price: --epsilon E, such as 1, or --share S, such as 0.5.")
        settings = Settings(**{k: v for k, v in options.items() if k not in _COMMON and v is not None})
        plan = plan_synthesis(
            curator.snapshot.catalog, PublicTables(curator.snapshot.read_public), table, settings
        )
        offer = Offer.checked(curator.account, epsilon, delta, share)
        return cls(curator, plan, method.name, offer, whole(settings.rows, "rows", 1, MAX_ROWS))

    def run(self, *, fresh: bool, progress: Callable[[str], None]) -> Answer:
        return run.run(
            self.curator, self.plan, self.method, self.rows, self.offer, fresh=fresh, progress=progress
        )

    def explain(self) -> dict[str, Any]:
        return run.explain(self.curator, self.plan, self.method, self.offer)
