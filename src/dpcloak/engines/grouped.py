"""A request's rows, each with the number of its group."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dpcloak.catalog.model import Type
from dpcloak.engines.render import render
from dpcloak.engines.rows import RowsSql
from dpcloak.engines.shards import Shards
from dpcloak.plan.cells import MAX_KEY_LENGTH, CellSpec
from dpcloak.plan.expression import Expr, columns_in


def grouped_rows(shards: Shards, spec: CellSpec, used: Iterable[Expr]) -> str:
    """A query for person, `g`, the open keys `u0`… until some are selected, and the columns of `used`."""
    centres = spec.centres.columns if spec.centres else ()
    needed = columns_in(used) - set(centres)
    carried = ["person", *sorted(map(render, needed))]
    keys = [*spec.open_keys, *(key for block in spec.blocks for key in block.keys)]
    rows = RowsSql(shards.snapshot.shard_rows, shards.share)(spec.rows, needed | columns_in(keys))

    values = [f"{_open_key(key)} AS u{index}" for index, key in enumerate(spec.open_keys)]
    group, joins, still_open = "0", [], [f"u{index}" for index in range(len(spec.open_keys))]
    if spec.selected is not None:
        group, still_open = "s.i", []
        joins.append(f"JOIN {numbered(shards, spec.selected)} AS s ON {same_open_keys(spec, 's')}")
        if spec.pools_unselected:
            group, joins = f"coalesce(s.i, {spec.selected.num_rows - 1})", [f"LEFT {joins[0]}"]
    for b, block in enumerate(spec.blocks):
        values += [f"{render(key)} AS k{b}_{k}" for k, key in enumerate(block.keys)]
        same = "=" if len(block.keys) == 1 else "IS NOT DISTINCT FROM"
        matched = " AND ".join(f"k{b}_{k} {same} b{b}.x{k}" for k in range(len(block.keys)))
        joins.append(f"LEFT JOIN {numbered(shards, block.values)} AS b{b} ON {matched}")
        group = f"({group}) * {block.size} + coalesce(b{b}.i, {block.size - 1})"
    if spec.merged is not None:
        joins.append(f"JOIN {numbered(shards, pa.table({'g': spec.merged}))} AS m ON m.i = {group}")
        group = "m.x0"
    selected = [*carried, f"{group} AS g", *still_open]
    if spec.centres:
        joins.append(f"JOIN {numbered(shards, spec.centres.rows)} AS centres ON centres.i = {group}")
        selected += [f"centres.x{index} AS {render(column)}" for index, column in enumerate(centres)]
    return f"SELECT {', '.join(selected)} FROM (SELECT {', '.join(carried + values)} FROM ({rows})) {' '.join(joins)}"


def numbered(shards: Shards, values: pa.Table) -> str:
    """A public table with the columns `x0`… and its row number `i`."""
    renamed = values.rename_columns([f"x{index}" for index in range(values.num_columns)])
    return shards.share(renamed.append_column("i", pa.array(np.arange(values.num_rows, dtype=np.int32))))


def same_open_keys(spec: CellSpec, table: str) -> str:
    return " AND ".join(
        f"u{index} IS NOT DISTINCT FROM {table}.x{index}" for index in range(len(spec.open_keys))
    )


def _open_key(key: Expr) -> str:
    sql = render(key)
    if key.type is Type.TEXT:
        # Counting bytes is free, and cutting is not.
        return f"CASE WHEN strlen({sql}) > {MAX_KEY_LENGTH} THEN left({sql}, {MAX_KEY_LENGTH}) ELSE {sql} END"
    # Adding zero turns -0.0 into 0.0. They group together, and the one shown would be one person's.
    return f"{sql} + 0" if key.type is Type.FLOAT else sql
