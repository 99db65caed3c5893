"""The SQL that turns rows into cells, measures each person, and scales them to a cap.

A person's result must depend on their own rows alone, to the last bit. Float addition depends on order, and
order on everyone else's rows, so every sum here adds integers; floats appear only in steps on one value.
"""

from collections.abc import Mapping

from dpcloak.catalog.model import Type
from dpcloak.engines.render import clamped, double, render, render_literal
from dpcloak.plan.cells import (
    CellColumn,
    Norm,
    Part,
    Peak,
    Tally,
    Total,
    Typical,
    power_of_two_below,
)
from dpcloak.plan.expression import TRUE, Expr

Names = Mapping[CellColumn, str]
_FRACTION = 2.0**52
_FINE_ENOUGH = 2.0**24
"""Up to this range, one sum in 2^-52 of it is precise even if the values are far smaller than the range."""


def row_value(column: CellColumn) -> str:
    if isinstance(column, Tally):
        # Any value that is NULL just where the row does not count.
        match column.condition:
            case Expr("not", args=(Expr("is_null", args=(value,)),)):
                return render(value)
        return f"CASE WHEN {render(column.condition)} THEN true END"
    kind = column.value.type
    if column.clamps != "row":
        column = Total(column.value)
    low, high = (
        render_literal(int(end) if kind is Type.INT else end, kind) for end in (column.low, column.high)
    )
    return clamped(render(column.value), low, high)


def cell_of_one_row(column: CellColumn, value: str) -> str:
    if isinstance(column, Tally):
        return f"CAST({value} IS NOT NULL AS INTEGER)"
    return _cell(column, f"CAST({value} AS DOUBLE)")


def cell_of_rows(column: CellColumn, value: str) -> str:
    if isinstance(column, Total):
        total = exact_sum(column if column.clamps == "row" else Total(column.value), value)
        return _cell(column, f"{total} / count({value})" if column.clamps == "mean" else total)
    count = "count(*)" if column.condition == TRUE else f"count({value})"
    return f"CAST(least({count}, {1 if column.once else 2**31 - 1}) AS INTEGER)"


def _cell(total: Total, sql: str) -> str:
    held = sql if total.clamps == "row" else clamped(sql, double(total.low), double(total.high))
    return f"coalesce({held}, 0)"


def exact_sum(total: Total, value: str, over: str = "") -> str:
    def summed(sql: str, unit: float = 1.0) -> str:
        return f"CAST(sum(CAST({sql} * {double(1 / unit)} AS BIGINT)){over} AS DOUBLE) * {double(unit)}"

    if total.value.type is Type.INT:
        return f"CAST(sum({value}) AS DOUBLE)"
    if total.reach <= _FINE_ENOUGH:
        return summed(value, power_of_two_below(max(total.reach, 2.0**-200)) / _FRACTION)
    return f"({summed(f'trunc({value})')} + {summed(f'({value} - trunc({value}))', 1 / _FRACTION)})"


def entry(part: Part, names: Names) -> str:
    value = f"CAST({names[part.column]} AS DOUBLE)"
    return f"({value} - {double(part.times)} * {names[part.minus]})" if part.minus else value


def limited_entry(part: Part, norm: Norm, names: Names) -> str:
    if _is_whole(norm):
        return entry(part, names)
    return f"greatest(least({entry(part, names)}, {double(norm.entry_limit)}), {double(-norm.entry_limit)})"


def _is_whole(norm: Norm) -> bool:
    """Whether every entry is a count or a difference of two, and so needs neither rounding nor a limit."""
    counts = all(isinstance(part.column, Tally) and part.times == 1 for part in norm.parts)
    return counts and norm.resolution == 1 and len(norm.parts) <= 2


def per_person(statistic: Norm | Peak | Typical, names: Names, *, one_cell: bool = False) -> str:
    """An aggregate over one person's cells or, with `one_cell`, the same number from their only cell."""

    def over_cells(aggregate: str, sql: str) -> str:
        return f"({sql})" if one_cell else f"{aggregate}({sql})"

    match statistic:
        case Norm(parts, order, resolution):
            terms = " + ".join(_norm_term(part, statistic, names) for part in parts)
            total = f"CAST({over_cells('sum', terms)} AS DOUBLE)"
            return f"({'sqrt' if order == 2 else ''}({total}) * {double(resolution)})"
        case Peak(part):
            return over_cells("max", f"abs({entry(part, names)})")
        case Typical(total, tally, origin):
            mean = f"CASE WHEN {names[tally]} > 0 THEN {names[total]} / {names[tally]} END"
            return f"(({over_cells('min', mean)} + {over_cells('max', mean)}) / 2 - {double(origin)})"


def _norm_term(part: Part, norm: Norm, names: Names) -> str:
    if _is_whole(norm):
        units = f"CAST({names[part.column]} AS BIGINT)"
        units = f"abs({units} - {names[part.minus]})" if part.minus else units
    else:
        size = f"abs({limited_entry(part, norm, names)})"
        units = f"CAST(ceil({size} * {double(1 / norm.resolution)}) AS BIGINT)"
        # Two squared counts fit a BIGINT; these may not.
        units = f"CAST({units} AS HUGEINT)" if norm.order == 2 or len(norm.parts) > 1 else units
    return units if norm.order == 1 else f"{units} * {units}"
