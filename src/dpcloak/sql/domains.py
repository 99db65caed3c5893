"""Which group keys are public, and their values, from the catalog and the query alone.

A key is public if it is a function of atoms: parts whose few possible values are known. A wrong guess here
costs accuracy, never privacy, since rows that match no listed key fall into the NULL group.
"""

import calendar
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dpcloak.catalog.model import MOMENTS, NUMBERS, Column, Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.engines.public import evaluate
from dpcloak.errors import Error
from dpcloak.plan.cells import MAX_GROUPS, KeyBlock
from dpcloak.plan.expression import Expr, column
from dpcloak.sql.ranges import range_of
from dpcloak.sql.scope import Facts

MAX_RANGE_NUMBERS = 10_000
MAX_RANGE_MOMENTS = 100_000

Atoms = dict[Expr, pa.Array]
_NUMPY_UNITS = {"day": "D", "hour": "h", "minute": "m"}
_NAMES = {"%A": list(calendar.day_name), "%B": list(calendar.month_name)[1:]}


def key_blocks(
    keys: Sequence[Expr], facts: Facts, conditions: Sequence[Expr]
) -> tuple[list[KeyBlock], list[Expr]]:
    """Blocks of public keys, and the other keys. Keys that share an atom, as year and month do, share a block."""
    domains = _Domains(facts, conditions)
    related: list[tuple[list[Expr], Atoms]] = []
    open_keys = []
    for key in keys:
        atoms = domains.atoms(_coarsened(key))
        if atoms is None:
            open_keys.append(key)
            continue
        members = [key]
        for other in [group for group in related if group[1].keys() & atoms.keys()]:
            related = [group for group in related if group is not other]
            members, atoms = other[0] + members, other[1] | atoms
        related.append((members, atoms))
    blocks = [
        KeyBlock(tuple(members), _combinations([*map(_coarsened, members)], atoms))
        for members, atoms in related
    ]
    _require_few(math.prod(block.size for block in blocks))
    return blocks, open_keys


def _require_few(groups: int) -> None:
    if groups > MAX_GROUPS:
        raise Error(
            f"The GROUP BY has {groups:,} possible groups; the limit is {MAX_GROUPS:,}. "
            "Group by fewer or coarser keys, or narrow them in WHERE."
        )


def _size(atoms: Atoms) -> int:
    return math.prod(len(values) + 1 for values in atoms.values())


def _combinations(keys: list[Expr], atoms: Atoms) -> pa.Table:
    """The distinct values that the keys take together, over all values of their atoms and NULL."""
    _require_few(_size(atoms))
    positions = np.indices([len(values) + 1 for values in atoms.values()]).reshape(len(atoms), _size(atoms))
    stand_ins = {atom: column(f"x{index}", atom.type) for index, atom in enumerate(atoms)}
    grid = {" ": pa.nulls(_size(atoms))} | {
        stand_ins[atom].value: values.take(pa.array(chosen, mask=chosen == len(values)))
        for (atom, values), chosen in zip(atoms.items(), positions, strict=True)
    }
    results = evaluate([key.replaced(stand_ins) for key in keys], pa.table(grid))
    rows = list(dict.fromkeys(zip(*(result.to_pylist() for result in results), strict=True)))
    rows = [row for row in rows if any(value is not None for value in row)]
    return pa.table(
        {f"x{i}": pa.array([row[i] for row in rows], ARROW_TYPES[key.type]) for i, key in enumerate(keys)}
    )


def _coarsened(expr: Expr) -> Expr:
    """The same values, with each timestamp first cut to the day, hour or minute that the expression needs."""
    if not (expr.args and expr.args[0].op == "column" and expr.args[0].type is Type.TIMESTAMP):
        return expr.with_args(*map(_coarsened, expr.args))
    if expr.op in ("date_trunc", "date_part") and expr.value != "second":
        unit = expr.value if expr.value in _NUMPY_UNITS else "day"
    elif (expr.op == "strftime" and not re.search(r"%-?[^-aAbBdGjmuUVwWxyY%]", expr.value)) or (
        expr.op in ("cast", "last_day") and expr.type is Type.DATE
    ):
        unit = "day"
    else:
        return expr
    return expr.with_args(Expr("date_trunc", Type.TIMESTAMP, expr.args, unit))


class _Domains:
    def __init__(self, facts: Facts, conditions: Sequence[Expr]) -> None:
        self.conditions = conditions
        self.listed = 0
        self.facts = Facts({col: _narrowed(col, known, conditions) for col, known in facts.declared.items()})

    def atoms(self, expr: Expr) -> Atoms | None:
        if expr.op == "literal":
            return {}
        # Conditions and labels are listed as written, even if the declared ranges make one unreachable.
        if expr.op != "column" and (values := self._written_values(expr)) is not None:
            return {expr: values}
        parts = [self.atoms(arg) for arg in expr.args]
        if parts and all(part is not None for part in parts):
            atoms = {atom: values for part in parts if part for atom, values in part.items()}
            if _size(atoms) <= MAX_GROUPS:
                return atoms
        values = self._own_values(expr)
        return None if values is None else {expr: self._passing(expr, values)}

    def _written_values(self, expr: Expr) -> pa.Array | None:
        if expr.type is Type.BOOL:
            return pa.array([False, True])
        if expr.op != "case":
            return None
        found = []
        for result in (*expr.args[1::2], expr.args[-1]):
            if result.op == "literal":
                found.append(result.value)
            elif (atoms := self.atoms(result)) is not None:
                self.listed += _size(atoms)
                _require_few(self.listed)
                found += _combinations([result], atoms)[0].to_pylist()
            else:
                return None
        return pa.array(
            [value for value in dict.fromkeys(found) if value is not None], ARROW_TYPES[expr.type]
        )

    def _own_values(self, expr: Expr) -> pa.Array | None:
        kind = ARROW_TYPES[expr.type]
        declared = self.facts.declared.get(expr)
        if declared and declared.values is not None:
            return pa.array(declared.values, kind)
        if expr.type is Type.BOOL:
            return pa.array([False, True])
        if declared and expr.type is Type.DATE:
            return _moments(declared, "D", kind)
        if expr.op == "date_trunc" and expr.value in _NUMPY_UNITS and expr.args[0] in self.facts.declared:
            return _moments(self.facts.declared[expr.args[0]], _NUMPY_UNITS[expr.value], kind)
        if expr.op == "strftime" and expr.value in _NAMES:
            return pa.array(_NAMES[expr.value])
        step = 10**-expr.value if expr.op == "round" else 1
        if (expr.type is Type.INT and step <= 1) or (
            expr.op in ("floor", "ceil", "trunc", "round") and step >= 1
        ):
            step = max(step, 1)
            low, high = range_of(expr, self.facts.ranges())
            if max(abs(low), abs(high)) < 2**53 and (high - low) / step < MAX_RANGE_NUMBERS:
                return pa.array(range(math.ceil(low), math.floor(high) + 1, step), pa.int64()).cast(kind)
        return None

    def _passing(self, atom: Expr, values: pa.Array) -> pa.Array:
        """Without the values that WHERE rules out."""
        stand_in = column("x", atom.type)
        for condition in self.conditions:
            on_atom = _coarsened(condition).replaced({atom: stand_in})
            if on_atom.columns() == {stand_in}:
                values = values.filter(evaluate([on_atom], pa.table({"x": values}))[0])
        return values


def _moments(declared: Column, unit: Any, kind: pa.DataType) -> pa.Array | None:
    if declared.min is None or declared.max is None:
        return None
    first, last = np.datetime64(declared.min, unit), np.datetime64(declared.max, unit)
    if last - first >= np.timedelta64(MAX_RANGE_MOMENTS, unit):
        return None
    return pa.array(np.arange(first, last + 1).astype("datetime64[us]")).cast(kind)


def _narrowed(target: Expr, declared: Column, conditions: Sequence[Expr]) -> Column:
    """The column's facts, with what WHERE says about it: the query is public too."""
    values, low, high = declared.values, declared.min, declared.max
    for condition in conditions:
        constants = [arg.value for arg in condition.args[1:] if arg.op == "literal" and arg.value is not None]
        if not constants or condition.args[0] != target or len(constants) < len(condition.args) - 1:
            continue
        if condition.op in ("=", "in") and values is None:
            values = tuple(dict.fromkeys(constants))
        elif condition.op in (">", ">=") and target.type in NUMBERS + MOMENTS:
            low = constants[0] if low is None else max(low, constants[0])
        elif condition.op in ("<", "<=") and target.type in NUMBERS + MOMENTS:
            end = constants[0]
            if condition.op == "<" and target.type is Type.TIMESTAMP and end > end.min:
                end -= end.resolution
            elif condition.op == "<" and target.type is Type.FLOAT:
                end = math.nextafter(end, -math.inf)
            high = end if high is None else min(high, end)
    return declared.model_copy(update={"values": values, "min": low, "max": high})
