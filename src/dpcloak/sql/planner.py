"""From a bound query to what will be measured, with which noise, for which share of the price."""

from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral

from dpcloak.catalog.model import Catalog, Type
from dpcloak.engines.public import rehearse
from dpcloak.errors import Error
from dpcloak.plan.cells import CellColumn, CellSpec, Part, Tally, Total
from dpcloak.plan.expression import TRUE, Expr
from dpcloak.plan.price import Offer, Terms
from dpcloak.plan.relation import has_one_row_per_person
from dpcloak.sql.domains import key_blocks
from dpcloak.sql.select import Query

ALL_ROWS = Tally(TRUE)
MAX_KEYS_PER_PERSON = 64
"""For selecting keys. The threshold grows only with its logarithm, so one generous value serves all data."""
MAX_FIXED_ROWS = 10**9
MAX_TEXT_STEPS = 40

_KEY_SHARE = Fraction(3, 5)


@dataclass(frozen=True)
class CountMeasure:
    label: str
    tally: Tally
    with_rest: bool
    """Also count the other rows, under the same cap. That gives COUNT(*) for no further share."""
    cap: int | None
    """None: chosen privately."""
    share: Fraction

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part(self.tally), Part(ALL_ROWS, minus=self.tally)) if self.with_rest else (Part(self.tally),)


@dataclass(frozen=True)
class SumMeasure:
    label: str
    total: Total
    tally: Tally | None
    """For a mean: the rows summed. Their distances from a centre are measured, which need less noise."""
    rows_per_person: int | None
    """Where that and the range are known, so is the cap."""
    share: Fraction


@dataclass(frozen=True)
class KeyMeasure:
    max_keys: int
    share: Fraction
    counts_rows: bool
    """The noisy weights that select the keys are COUNT(*) already."""


@dataclass(frozen=True)
class Plan:
    query: Query
    spec: CellSpec
    terms: Terms
    one_row: bool
    keys: KeyMeasure | None
    counts: tuple[CountMeasure, ...]
    sums: tuple[SumMeasure, ...]

    @property
    def threshold(self) -> float:
        """About how many people a selected key needs."""
        assert self.keys
        return self.terms.allotment.key_selection(self.keys.share, self.keys.max_keys).threshold_in_people


def plan_query(query: Query, catalog: Catalog, offer: Offer, max_rows: int | None) -> Plan:
    if max_rows is not None and not (isinstance(max_rows, Integral) and 1 <= max_rows <= MAX_FIXED_ROWS):
        raise Error(f"max_rows must be a whole number from 1 to {MAX_FIXED_ROWS:,}. Or leave it out.")
    one_row = has_one_row_per_person(query.rows, catalog)
    rows_per_person = 1 if one_row else max_rows and int(max_rows)
    tallies, totals = _needed(query)
    row_values = [*query.conditions, *query.keys, *(t.condition for t in tallies), *(t.value for t in totals)]
    _require_little_text(row_values)
    rehearse([*row_values, *query.finish.expressions()])
    blocks, open_keys = key_blocks(list(query.keys), query.facts, query.conditions)
    if open_keys:
        names = ", ".join(query.labels[query.keys[key]] for key in open_keys)
        offer.require_delta(
            f"The values of {names} are not public, so they must be selected privately.",
            "Declare `values` or a range in dpcloak.toml, list them in WHERE … IN",
        )
    if blocks and not tallies and not totals:
        tallies[Tally(TRUE, once=True)] = "people"

    counts_rows = one_row and bool(open_keys) and not blocks
    split = None if counts_rows else _nullable_tally(tallies)
    counted = [tally for tally in tallies if tally != ALL_ROWS or not (counts_rows or split)]
    sum_weights = {total: _sum_weight(query, total, rows_per_person) for total in totals}
    weight = len(counted) + sum(sum_weights.values())
    key_share = Fraction(0)
    if open_keys:
        key_share = Fraction(2, 2 + weight) if counts_rows else _KEY_SHARE if weight else Fraction(1)
    unit = (1 - key_share) / weight if weight else Fraction(0)

    def count_measure(tally: Tally) -> CountMeasure:
        label = f"{tallies[ALL_ROWS]} and {tallies[tally]}" if tally == split else tallies[tally]
        return CountMeasure(
            label, tally, tally == split, 1 if tally.once and not query.keys else rows_per_person, unit
        )

    counts = tuple(map(count_measure, counted))
    sums = tuple(
        SumMeasure(
            label,
            total,
            _averaged(query, total),
            rows_per_person if total.ranged else None,
            unit * sum_weights[total],
        )
        for total, label in totals.items()
    )
    max_keys = min(rows_per_person or MAX_KEYS_PER_PERSON, MAX_KEYS_PER_PERSON)
    keys = KeyMeasure(max_keys, key_share, counts_rows) if open_keys else None
    columns: list[CellColumn] = [*counted, *([ALL_ROWS] if split or ALL_ROWS in tallies else []), *totals]
    spec = CellSpec(query.rows, tuple(blocks), tuple(open_keys), tuple(dict.fromkeys(columns)))
    shares = [measure.share for measure in counts] + [measure.share for measure in sums]
    return Plan(query, spec, _best_terms(offer, keys, shares), one_row, keys, counts, sums)


def _require_little_text(row_values: list[Expr]) -> None:
    """The engine holds each step's text for thousands of rows at once, and all may be one person's."""
    steps = {node for value in row_values for node in value.walk() if node.type is Type.TEXT and node.args}
    if sum(len(step.args) if step.op == "concat" else step.op != "case" for step in steps) > MAX_TEXT_STEPS:
        raise Error(f"A query may use at most {MAX_TEXT_STEPS} functions that make text. Simplify it.")


def _needed(query: Query) -> tuple[dict[Tally, str], dict[Total, str]]:
    """Each cell column once, with a label for the receipt."""
    tallies: dict[Tally, str] = {}
    totals: dict[Total, str] = {}
    for aggregate, result in sorted(query.aggregates.items(), key=lambda item: item[0].kind == "avg"):
        label = query.labels[result]
        if aggregate.tally:
            tallies.setdefault(aggregate.tally, f"the rows of {label}" if aggregate.total else label)
        if aggregate.total:
            totals[aggregate.total] = (
                f"{totals[aggregate.total]} and {label}" if aggregate.total in totals else label
            )
    return tallies, totals


def _nullable_tally(tallies: dict[Tally, str]) -> Tally | None:
    """A count that differs from COUNT(*) only by a column's NULLs, and so can share its cap."""
    candidates = (
        t for t in tallies if not t.once and t.condition.op == "not" and t.condition.args[0].op == "is_null"
    )
    plain = (t for t in candidates if all(node.op != "case" for node in t.condition.walk()))
    return next(plain, None) if ALL_ROWS in tallies else None


def _averaged(query: Query, total: Total) -> Tally | None:
    return next((a.tally for a in query.aggregates if a.kind == "avg" and a.total == total), None)


def _sum_weight(query: Query, total: Total, rows_per_person: int | None) -> Fraction:
    # Distances from a fitted centre partly cancel within a person, so they need less than their count does.
    fitted_centre = _averaged(query, total) and rows_per_person is None
    if not fitted_centre:
        return Fraction(1)
    # But a mean alone needs its count only roughly.
    means_only = all(aggregate.kind == "avg" for aggregate in query.aggregates)
    return Fraction(2) if means_only else Fraction(1, 2)


def _best_terms(offer: Offer, keys: KeyMeasure | None, shares: list[Fraction]) -> Terms:
    """Gaussian noise where it is surely better: even if each person is in one group, where L2 gains nothing.

    Selecting keys for people with several is the exception. Laplace noise grows with their number.
    """
    pure = offer.terms(concentrated=False, selects_keys=keys is not None)
    if not offer.may_be_concentrated:
        return pure
    concentrated = offer.terms(concentrated=True, selects_keys=keys is not None)
    if keys and keys.max_keys > 2:
        return concentrated
    shares = [*shares, keys.share] if keys else shares
    return min(pure, concentrated, key=lambda terms: sum(terms.allotment.deviation(s) ** 2 for s in shares))
