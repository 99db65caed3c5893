"""Made-up data and small helpers for the tests."""

from datetime import date

import numpy as np
import pyarrow as pa

import dpcloak
from dpcloak.answer import rows_of

EXACT = {"epsilon": 1e9, "delta": 1e-7}
"""A price at which noise and caps are out of the way."""

SCHEMA = pa.schema(
    {
        "person": pa.int64(),
        "region": pa.string(),
        "item": pa.string(),
        "day": pa.date32(),
        "seen": pa.timestamp("us"),
        "spend": pa.float64(),
        "tip": pa.float64(),
        "units": pa.int64(),
        "points": pa.int64(),
        "member": pa.bool_(),
    }
)
FACTS = {
    "region": {"values": ["north", "south", "east"]},
    "day": {"min": date(2025, 1, 1), "max": date(2025, 4, 30)},
    "seen": {"min": date(2025, 1, 1), "max": date(2025, 4, 30)},
    "spend": {"min": 0, "max": 200},
    "units": {"min": 0, "max": 9},
}


def table_of(rows):
    return pa.Table.from_pylist(rows, schema=SCHEMA)


def shop_rows(people=600, seed=1):
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), rng.geometric(0.25, people))
    size = len(person)
    day = np.datetime64("2025-01-01") + rng.integers(120, size=size)
    columns = [
        person,
        rng.choice(["north", "south", "east"], size),
        pa.array(
            rng.choice(["Tea", "green tea", "Coffee", "a cake", "12", "50%"], size),
            mask=rng.random(size) < 0.1,
        ),
        day,
        day.astype("datetime64[us]") + rng.integers(86_400, size=size).astype("timedelta64[s]"),
        pa.array(rng.uniform(0, 200, size).round(2), mask=rng.random(size) < 0.1),
        rng.normal(1, 3, size).round(2),
        rng.integers(10, size=size),
        rng.integers(-50, 5000, size=size),
        rng.random(size) < 0.3,
    ]
    return pa.table(columns, schema=SCHEMA)


def make_workspace(folder, rows, *, facts=FACTS, epsilon=1e12, delta=0.1, person="person", **settings):
    table = rows if isinstance(rows, pa.Table) else table_of(rows)
    # Stated outright: detection would let the rows decide, and neighbours must share one catalog.
    kinds = {
        pa.int64(): "int",
        pa.string(): "text",
        pa.float64(): "float",
        pa.bool_(): "bool",
        pa.date32(): "date",
    }
    columns = {
        f.name: {"type": kinds.get(f.type, "timestamp"), **facts.get(f.name, {})} for f in table.schema
    }
    workspace = dpcloak.Workspace(folder)
    workspace.init(
        {"t": table},
        person=person,
        total_epsilon=epsilon,
        total_delta=delta,
        columns={"t": columns},
        **settings,
    )
    return workspace


def folder_of(workspace):
    return workspace._folder.path


def exact_rows(workspace, sql):
    return rows_of(workspace.query(sql, **EXACT).table)


def spent(workspace):
    return workspace.budget()["epsilon"]["spent"]


def edit_catalog(workspace, old, new):
    path = folder_of(workspace) / "dpcloak.toml"
    assert old in path.read_text(encoding="utf-8")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
