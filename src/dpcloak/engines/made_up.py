"""A snapshot of rows made up from the catalog and the public tables. It opens no private file."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpcloak.catalog.model import MOMENTS, Column, Type, find_name
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.engines.snapshot import ADDED_PERSON, SNAPSHOT_FORMAT, Snapshot

PEOPLE = 10_000
ROWS_EACH = 4
_MOST_ROWS = 200_000
_UNDECLARED_VALUES = 12


def made_up(real: Snapshot, folder: Path) -> Snapshot:
    catalog, rng = real.catalog, np.random.default_rng(0)
    snapshot, made = Snapshot(folder, catalog), dict[str, dict[str, pa.Array]]()
    kind = next(
        (t.columns[t.person_column].type for t in catalog.tables.values() if t.person_column), Type.INT
    )
    folder.mkdir()
    for name in catalog.parents_first():
        table, parent = catalog.tables[name], catalog.parent(name)
        if table.public:
            shutil.copyfile(real.path(name), snapshot.path(name))
            continue
        owners = made[parent[0]][ADDED_PERSON] if parent else pa.array(range(PEOPLE)).cast(ARROW_TYPES[kind])
        single = table.one_row_per_person or len(owners) * ROWS_EACH > _MOST_ROWS
        picked = np.repeat(np.arange(len(owners)), 1 if single else rng.geometric(1 / ROWS_EACH, len(owners)))
        columns = {c: _values(real, c, facts, len(picked), rng) for c, facts in table.columns.items()}
        for key in catalog.parent_keys(name):
            columns[key] = _numbered(len(picked), table.columns[key].type)
        columns[ADDED_PERSON] = columns[table.person_column or ADDED_PERSON] = owners.take(picked)
        if parent and table.reference_column:
            columns[table.reference_column] = made[parent[0]][parent[1]].take(picked)
        made[name] = columns
        pq.write_table(pa.table(columns), snapshot.path(name))
    snapshot.manifest.write_text(json.dumps({"format": SNAPSHOT_FORMAT, "boundaries": []}))
    return snapshot


def _numbered(size: int, kind: Type) -> pa.Array:
    return pa.array(np.arange(size, dtype=np.int32 if kind is Type.DATE else np.int64)).cast(
        ARROW_TYPES[kind]
    )


def _values(real: Snapshot, name: str, facts: Column, size: int, rng: np.random.Generator) -> pa.Array:
    listed = _listed(real, name, facts)
    if listed is not None and len(listed):
        return listed.take(rng.integers(len(listed), size=size))
    low: Any = facts.min
    high: Any = facts.max
    if facts.type in MOMENTS:
        unit, year = ("D", 364) if facts.type is Type.DATE else ("s", 364 * 86_400)
        low, high = (end and int(np.datetime64(end, unit).astype(np.int64)) for end in (low, high))  # type: ignore[call-overload]
        usual = int(np.datetime64(datetime(2025, 1, 1), unit).astype(np.int64))  # type: ignore[call-overload]
    else:
        usual, year = 0, 100
    low = low if low is not None else usual if high is None else min(usual, high - year)
    high = low + year if high is None else high
    if facts.type is Type.FLOAT:
        return pa.array(low + (high / 2 - low / 2) * 2 * rng.random(size))
    numbers = rng.integers(low, high, size=size, endpoint=True)
    return pa.array(numbers.astype(f"datetime64[{unit}]") if facts.type in MOMENTS else numbers).cast(
        ARROW_TYPES[facts.type]
    )


def _listed(real: Snapshot, name: str, facts: Column) -> pa.Array | None:
    """A column that is named like one of a public table takes its values, so that joins find matches."""
    catalog = real.catalog
    if facts.values:
        return pa.array(facts.values, ARROW_TYPES[facts.type])
    sources = [catalog.column_at(facts.values_from)] if facts.values_from else []
    for other, table in catalog.tables.items():
        if (
            table.public
            and (same := find_name(name, table.columns))
            and table.columns[same].type is facts.type
        ):
            sources.append((other, same))
    if sources and len(found := real.read_public(sources[0][0], [sources[0][1]])[0].drop_null()):
        return found.combine_chunks()
    if facts.type is Type.TEXT:
        return pa.array([f"{name} {number}" for number in range(1, _UNDECLARED_VALUES + 1)])
    return pa.array([False, True]) if facts.type is Type.BOOL else None
