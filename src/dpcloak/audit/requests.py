"""The requests that an audit makes: a range of queries, and every method in the registry."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from dpcloak.audit import worlds
from dpcloak.audit.worlds import World
from dpcloak.releases.registry import METHODS, Method
from dpcloak.workspace import Workspace

DELTA = 1e-6
_QUERIES = {
    "count": (worlds.CENSUS, "SELECT COUNT(*) FROM t"),
    "sum": (worlds.CENSUS, "SELECT SUM(spend) FROM t"),
    "median": (worlds.CENSUS, "SELECT MEDIAN(spend) FROM t"),
    "count by group": (worlds.CENSUS, "SELECT region, COUNT(*) FROM t GROUP BY region"),
    "count of many rows": (worlds.SHOP, "SELECT COUNT(*) FROM t"),
    "count of people": (worlds.SHOP, "SELECT COUNT(DISTINCT person) FROM t"),
    "nobody or one": (worlds.SHOP, "SELECT COUNT(*), AVG(tip), MEDIAN(tip) FROM t WHERE person < 0"),
    "sums and means": (worlds.SHOP, "SELECT region, COUNT(*), SUM(spend), AVG(spend) FROM t GROUP BY region"),
    "no declared range": (worlds.SHOP, "SELECT month(day), SUM(tip), STDDEV(tip) FROM t GROUP BY 1"),
    "selected keys": (worlds.SHOP, "SELECT item, COUNT(*) FROM t GROUP BY item"),
    "having and limit": (
        worlds.SHOP,
        "SELECT item, units, COUNT(*) AS n FROM t GROUP BY 1, 2 HAVING n > 3 ORDER BY n DESC LIMIT 4",
    ),
    "quantiles and modes": (
        worlds.SHOP,
        "SELECT region, QUANTILE_CONT(spend, 0.9), MODE(units) FROM t GROUP BY 1",
    ),
    "failing expressions": (
        worlds.SHOP,
        "SELECT SUM(1 / tip), AVG(CAST(item AS INT)) FROM t WHERE 10 // units > 0",
    ),
    "joins": (
        worlds.SHOP,
        "SELECT zone, COUNT(*), AVG(age) FROM t JOIN users USING (person) JOIN zones ON region = name GROUP BY zone",
    ),
    "totals by person": (
        worlds.SHOP,
        "SELECT AVG(n) FROM (SELECT person, SUM(spend) AS n FROM t GROUP BY person)",
    ),
    "several at one price": (
        worlds.CENSUS,
        "SELECT COUNT(*) FROM t WHERE units < 5; SELECT COUNT(*) FROM t WHERE units >= 5; SELECT AVG(spend) FROM t",
    ),
}
# More rows than any but the added person has, so that everybody else's are the same in each step.
_SHORT = {"steps": 3, "max_rows": 64}
_BY_KIND: dict[str, tuple[World, dict[str, Any]]] = {
    "synthetic": (worlds.SHOP, {}),
    "linked": (worlds.SHOP, {"events": "t", "exclude": "points,tip", "table": "users"}),
    "histogram": (worlds.SHOP, {"columns": "day"}),
    "map": (worlds.SHOP, {"lat": "tip", "lon": "units", "box": "-10,0,10,10", "bins": 8}),
    "series": (worlds.SHOP, {"time": "day"}),
    "vectors": (worlds.SHOP, {}),
    "clusters": (worlds.SHOP, {"k": 2}),
    "model": (worlds.SHOP, {"target": "region", **_SHORT}),
    "images": (worlds.ALBUM, {"rows": 10}),
    "graph": (worlds.EDGES, {}),
}
_BY_METHOD: dict[str, dict[str, Any]] = {
    "spatial": {"by": "units"},
    "onthemap": {"lon": "points", "to_lat": "units", "to_lon": "spend", "box": "-10,-50,10,180", "bins": 2},
    "dpgan": _SHORT,
    "imdpgan": _SHORT,
}
_OTHER_WORLDS = {"dppro": worlds.SENSORS, "degrees": worlds.NODES, "joint": worlds.OWNERS}
_EXTRAS = {"model": ("opacus", "train"), "images": ("opacus", "train"), "joint": ("tenseal", "joint")}


@dataclass(frozen=True)
class Request:
    name: str
    world: World
    ask: Callable[[Any, float], list[Any]]
    """All that an analyst sees of it at this ε. The first item has the receipt."""
    needs: tuple[str, str] | None = None
    """A module, and the extra that has it."""


def requests() -> Iterator[Request]:
    for name, (world, sql) in _QUERIES.items():
        yield Request(f"query {name}", world, partial(_answered, sql))
    for method in METHODS:
        world = _OTHER_WORLDS.get(method.name, _BY_KIND[method.kind][0])
        needs = _EXTRAS.get(method.name) or _EXTRAS.get(method.kind)
        yield Request(f"{method.kind} {method.name}", world, partial(_released, method), needs)


def _answered(sql: str, workspace: Workspace, epsilon: float) -> list[Any]:
    return [*workspace.query_all(sql, epsilon=epsilon, delta=DELTA, fresh=True)]


def _released(method: Method, workspace: Any, epsilon: float) -> list[Any]:
    options = _BY_KIND[method.kind][1] | _BY_METHOD.get(method.name, {})
    options |= {"epsilon": epsilon, "delta": DELTA, "fresh": True}
    if method.name == "joint":
        from dpcloak.audit.in_the_clear import clustered

        return clustered(*workspace, **options)
    stages: list[str] = []
    release = workspace.release(
        method.kind, options.pop("table", "t"), method=method.name, progress=stages.append, **options
    )
    return [release, stages, [answer._model for answer in workspace.answers(release.receipt.id)]]
