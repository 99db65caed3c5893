"""The answer's table: HAVING, the SELECT list, ORDER BY and LIMIT, applied to noisy values only."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.answer import CONFIDENCE, Answer, Receipt
from dpcloak.catalog.model import NUMBERS, Type
from dpcloak.engines.public import evaluate
from dpcloak.plan.expression import Expr
from dpcloak.plan.noisy import Floats
from dpcloak.sql.cautions import cautions
from dpcloak.sql.estimate import clearly_occupied, estimate
from dpcloak.sql.measured import Measured
from dpcloak.sql.planner import Plan
from dpcloak.sql.ranges import Range, range_of
from dpcloak.sql.select import Finish

_MISS = round(1 - CONFIDENCE, 12)
Positions = NDArray[np.intp]


def finish(plan: Plan, measured: Measured, receipt: Receipt) -> Answer:
    query = plan.query
    columns, optional = _key_columns(plan, measured)
    estimates = {
        result: estimate(aggregate, measured, _MISS) for aggregate, result in query.aggregates.items()
    }
    columns |= {result.value: _array(found.values, result.type) for result, found in estimates.items()}
    noisy_table = pa.table(columns)
    shown = ~optional | clearly_occupied(measured, optional.sum()) if optional.any() else ~optional
    groups = _chosen_groups(query.finish, noisy_table, np.flatnonzero(shown))
    noisy_table = noisy_table.take(groups)

    outputs = query.finish.outputs
    table = pa.table(dict(zip(outputs, evaluate(list(outputs.values()), noisy_table), strict=True)))
    ends = {
        name: _interval(output, plan, measured, noisy_table, groups)
        for name, output in outputs.items()
        if output.type in NUMBERS and output.columns() & estimates.keys()
    }
    has_null_group = bool(optional[groups].any())
    return Answer(table, ends, cautions(plan, measured, estimates, groups, has_null_group), receipt)


def _key_columns(plan: Plan, measured: Measured) -> tuple[dict[str, pa.Array], NDArray[np.bool_]]:
    """Each group's keys, and whether a declared key is NULL there, so that it need not be shown."""
    spec, names = plan.spec, plan.query.keys
    open_groups = 1 if measured.open_keys is None else measured.open_keys.num_rows
    shape = [open_groups, *(block.size for block in spec.blocks)]
    open_position, *block_positions = np.indices(shape).reshape(
        len(shape), open_groups * spec.declared_groups
    )
    columns, optional = {}, np.zeros(len(open_position), dtype=bool)
    for index, key in enumerate(spec.open_keys):
        assert measured.open_keys is not None
        columns[names[key].value] = measured.open_keys[index].take(open_position)
    for block, position in zip(spec.blocks, block_positions, strict=True):
        values = block.values.take(pa.array(position, mask=position == block.size - 1))
        for key, listed in zip(block.keys, values.columns, strict=True):
            columns[names[key].value] = listed
            optional |= listed.is_null().to_numpy()
    return columns, optional


def _chosen_groups(clauses: Finish, noisy_table: pa.Table, groups: Positions) -> Positions:
    if clauses.having:
        passing = evaluate([clauses.having], noisy_table.take(groups))[0]
        groups = groups[passing.fill_null(False).to_numpy(zero_copy_only=False)]
    if clauses.order:
        values = evaluate([ordering.value for ordering in clauses.order], noisy_table.take(groups))
        columns, sort_keys = {"group": pa.array(groups)}, []
        for index, (ordering, value) in enumerate(zip(clauses.order, values, strict=True)):
            columns |= {f"null{index}": value.is_null(), f"value{index}": value}
            sort_keys.append((f"null{index}", "descending" if ordering.nulls_first else "ascending"))
            sort_keys.append((f"value{index}", "descending" if ordering.descending else "ascending"))
        groups = pa.table(columns).sort_by(sort_keys)["group"].to_numpy()
    return groups[clauses.offset :][: clauses.limit]


def _interval(
    output: Expr, plan: Plan, measured: Measured, noisy_table: pa.Table, groups: Positions
) -> tuple[pa.Array, pa.Array]:
    """The output's range when each of its k aggregates is within its interval of miss 5% / k."""
    used = {result: a for a, result in plan.query.aggregates.items() if result in output.columns()}
    leaves: dict[Expr, Range] = {}
    for result, aggregate in used.items():
        found = estimate(aggregate, measured, _MISS / len(used))
        leaves[result] = (found.low[groups], found.high[groups])
    exact = list(dict.fromkeys(_noiseless_numbers(output, set(used))))
    for part, values in zip(exact, evaluate(exact, noisy_table), strict=True):
        leaves[part] = (values.to_numpy(zero_copy_only=False).astype(np.float64),) * 2
    low, high = (
        np.broadcast_to(end, len(groups)) for end in range_of(output, leaves, leaves_may_be_null=False)
    )
    return _array(low, output.type), _array(high, output.type)


def _noiseless_numbers(expr: Expr, noisy: set[Expr]) -> Iterator[Expr]:
    if expr.columns() & noisy:
        for arg in expr.args:
            yield from _noiseless_numbers(arg, noisy)
    elif expr.type in NUMBERS and expr.op != "literal":
        yield expr


def _array(values: Floats, kind: Type) -> pa.Array:
    """NULL where the type cannot hold the value."""
    fits = np.abs(values) < (2.0**63 if kind is Type.INT else np.inf)
    values = np.where(fits, values, 0.0) + 0.0
    return pa.array(values.astype(np.int64) if kind is Type.INT else values, mask=~fits)
