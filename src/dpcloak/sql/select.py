"""The clauses of the SELECT that aggregates people, split into what comes before the noise and after it."""

from dataclasses import dataclass

from sqlglot import exp

from dpcloak.catalog.model import Catalog, name_key
from dpcloak.plan.expression import Expr, column, conjuncts
from dpcloak.plan.relation import Filter, Relation
from dpcloak.sql.aggregates import Aggregate, bind_aggregate, is_aggregate
from dpcloak.sql.binder import Binder
from dpcloak.sql.parse import Node, Refusal, allow_only, text_of
from dpcloak.sql.scope import Facts, Scope
from dpcloak.sql.sources import bind_source

MAX_AGGREGATES = 50
MAX_KEYS = 12
_RAW_ROWS = "would show people's own values. Put it inside COUNT, SUM or AVG, or add it to GROUP BY."


@dataclass(frozen=True)
class Ordering:
    value: Expr
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class Finish:
    """What happens to the noisy table. These expressions see its keys and aggregates, never a row."""

    outputs: dict[str, Expr]
    having: Expr | None
    order: tuple[Ordering, ...]
    offset: int
    limit: int | None

    def expressions(self) -> list[Expr]:
        return [
            *self.outputs.values(),
            *([self.having] if self.having else []),
            *(o.value for o in self.order),
        ]


@dataclass(frozen=True)
class Query:
    rows: Relation
    conditions: tuple[Expr, ...]
    facts: Facts
    keys: dict[Expr, Expr]
    """Each group key, with its column in the noisy table."""
    aggregates: dict[Aggregate, Expr]
    labels: dict[Expr, str]
    """How the analyst wrote each column of the noisy table."""
    finish: Finish


def bind_query(select: Node, catalog: Catalog) -> Query:
    if not isinstance(select, exp.Select):
        raise Refusal(select, "Only a plain SELECT … FROM table is supported.")
    allow_only(select, "expressions", "from_", "where", "group", "having", "order", "limit", "offset")
    facts = Facts()
    rows, scope = bind_source(select, catalog, facts)
    return _Select(select, scope, facts).bind(rows)


class _Select:
    def __init__(self, select: exp.Select, scope: Scope, facts: Facts) -> None:
        self.select, self.scope, self.facts = select, scope, facts
        self.aliases = {name_key(item.alias): item.this for item in select.expressions if item.alias}
        self.keys: dict[Expr, Expr] = {}
        self.aggregates: dict[Aggregate, Expr] = {}
        self.labels: dict[Expr, str] = {}

    def bind(self, rows: Relation) -> Query:
        items = self.select.expressions
        if star := next((item for item in items if item.is_star), None):
            raise Refusal(star, "SELECT * would show people's own rows. Select COUNT, SUM or AVG instead.")
        conditions: tuple[Expr, ...] = ()
        if where := self.select.args.get("where"):
            rows = Filter(rows, self._row_binder(aliases=True).condition(where.this))
            conditions = tuple(conjuncts(rows.condition))
        for node in self._group_nodes():
            self._add_key(node)
        outputs = dict(zip(output_names(items), (self._after_noise(i.unalias()) for i in items), strict=True))
        having = self.select.args.get("having")
        finish = Finish(
            outputs,
            having and self._after_noise(having.this, condition=True),
            self._order(list(outputs.values())),
            self._row_count("offset") or 0,
            self._row_count("limit"),
        )
        if not self.aggregates and not self.keys:
            raise Refusal(self.select, "The query asks nothing about the data. Select COUNT, SUM or AVG.")
        return Query(rows, conditions, self.facts, self.keys, self.aggregates, self.labels, finish)

    def _row_binder(self, *, aliases: bool = False) -> Binder:
        def special(node: Node) -> Expr | None:
            if is_aggregate(node):
                raise Refusal(node, "An aggregate cannot stand here. To filter on one, use HAVING.")
            if not isinstance(node, exp.Column):
                return None
            if found := self.scope.find(node):
                return found
            if aliases and (named := self._alias(node)):
                return self._row_binder()(named)
            raise self.scope.unknown(node)

        return Binder(special)

    def _alias(self, node: Node) -> Node | None:
        bare = isinstance(node, exp.Column) and not node.table
        return self.aliases.get(name_key(node.name)) if bare else None

    def _group_nodes(self) -> list[Node]:
        group = self.select.args.get("group")
        if group is None:
            return []
        allow_only(group, "expressions", "all")
        if group.args.get("all"):
            return [
                item.unalias() for item in self.select.expressions if not any(map(is_aggregate, item.walk()))
            ]
        nodes = [
            part for n in group.expressions for part in (n.expressions if isinstance(n, exp.Tuple) else [n])
        ]
        return [self.select.expressions[self._ordinal(n)].unalias() if n.is_int else n for n in nodes]

    def _ordinal(self, node: Node) -> int:
        count = len(self.select.expressions)
        if not 1 <= node.to_py() <= count:
            raise Refusal(node, f"There is no item {text_of(node)} in the SELECT list. Use 1 to {count}.")
        return int(node.name) - 1

    def _add_key(self, node: Node) -> None:
        key = self._row_binder(aliases=True)(node)
        if key in self.facts.persons:
            raise Refusal(
                node, "Each of these groups is one person, so none could be shown. Group by a trait."
            )
        result = self.keys.setdefault(key, column(f"k{len(self.keys)}", key.type))
        self.labels.setdefault(result, text_of(node))
        if len(self.keys) > MAX_KEYS:
            raise Refusal(node, f"A query may group by at most {MAX_KEYS} keys. Leave some out.")

    def _aggregate(self, node: Node) -> Expr:
        aggregate = bind_aggregate(node, self._row_binder(), self.facts)
        result = self.aggregates.setdefault(aggregate, column(f"a{len(self.aggregates)}", aggregate.type))
        self.labels.setdefault(
            result, node.parent.alias if isinstance(node.parent, exp.Alias) else text_of(node)
        )
        if len(self.aggregates) > MAX_AGGREGATES:
            raise Refusal(node, f"A query may have at most {MAX_AGGREGATES} aggregates. Split it.")
        return result

    def _group_binder(self, aliases: bool, prefer_aliases: bool) -> Binder:
        def special(node: Node) -> Expr | None:
            if is_aggregate(node):
                return self._aggregate(node)
            if not isinstance(node, exp.Column):
                return None
            found, named = self.scope.find(node), self._alias(node) if aliases else None
            if named and (not found or (prefer_aliases and found not in self.keys)):
                return self._group_binder(False, False)(named)
            if not found:
                raise self.scope.unknown(node)
            return found

        return Binder(special)

    def _after_noise(self, node: Node, *, condition: bool = False) -> Expr:
        # A name may be both a column and an alias, as in SUM(spend) AS spend. The column is tried first.
        for prefer_aliases in (False, True):
            binder = self._group_binder(True, prefer_aliases)
            expr = (binder.condition(node) if condition else binder(node)).replaced(self.keys)
            if not (raw := expr.columns() - self.labels.keys()):
                return expr
        culprit = next((c for c in node.find_all(exp.Column) if self.scope.find(c) in raw), node)
        raise Refusal(culprit, f"`{text_of(culprit)}` {_RAW_ROWS}")

    def _order(self, outputs: list[Expr]) -> tuple[Ordering, ...]:
        order, orderings = self.select.args.get("order"), []
        for item in order.expressions if order else []:
            allow_only(item, "this", "desc", "nulls_first")
            if isinstance(item.this, exp.Var) and item.name.upper() == "ALL":
                values = outputs
            elif item.this.is_int:
                values = [outputs[self._ordinal(item.this)]]
            else:
                values = [self._after_noise(self._alias(item.this) or item.this)]
            orderings += [
                Ordering(v, bool(item.args.get("desc")), bool(item.args.get("nulls_first"))) for v in values
            ]
        return tuple(orderings)

    def _row_count(self, name: str) -> int | None:
        clause = self.select.args.get(name)
        if clause is None:
            return None
        allow_only(clause, "expression", "count", "direction", "limit_options")
        if options := clause.args.get("limit_options"):
            allow_only(options, "rows")
        count = clause.args.get("count") or clause.expression
        if not isinstance(count, exp.Literal) or not count.is_int:
            raise Refusal(clause, f"{name.upper()} takes a whole number, such as {name.upper()} 10.")
        return min(int(count.name), 2**62)


def output_names(items: list[Node]) -> list[str]:
    names: list[str] = []
    for item in items:
        base = name = item.alias or (item.name if isinstance(item, exp.Column) else text_of(item))
        repeats = 0
        while name in names:
            repeats += 1
            name = f"{base}_{repeats}"
        names.append(name)
    return names
