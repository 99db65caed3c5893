"""A plan against separate releases on the fictional clinic, and linked synthetic tables against tables made apart."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from cases import print_table, rms

import dpcloak

PRICE, RUNS = {"epsilon": 1, "delta": 1e-6}, 5
WARDS = ["general", "lungs", "metabolism", "cardiology"]
SELECTIONS = [
    "cost >= 0",
    *(f"ward = '{own}'" for own in WARDS),
    *(f"cost > {own}" for own in (50, 100, 150, 200, 300)),
]
PLANS = {
    "Ten series with Gaussian noise": [
        {
            "release": "series",
            "table": "visits",
            "time": "day",
            "method": "gaussian",
            "where": own,
            "max_rows": 16,
        }
        for own in SELECTIONS
    ],
    "Ten daily counts in SQL": [
        {"sql": f"SELECT day, COUNT(*) AS count FROM visits WHERE {own} GROUP BY day", "max_rows": 16}
        for own in SELECTIONS
    ],
}
PLANS["Two of the series"] = PLANS["Ten series with Gaussian noise"][:2]


def counts(result: object) -> np.ndarray:
    table = result.table
    return table["count" if "count" in table.column_names else 1].to_numpy()[:365].astype(float)


def apart(clinic: dpcloak.Workspace, part: dict, parts: int, **price: float) -> np.ndarray:
    options = {name: own / parts for name, own in (price or PRICE).items()} | {"fresh": True} | part
    if "sql" in part:
        return counts(clinic.query(**options))
    return counts(clinic.release(options.pop("release"), **options))


def plans(folder: Path) -> Iterator[list]:
    subprocess.check_call([sys.executable, Path(__file__).parents[1] / "examples/make_clinic.py", folder])
    (clinic := dpcloak.Workspace(folder)).init()
    clinic.raise_budget(total_epsilon=1e12, total_delta=0.1)
    for name, parts in PLANS.items():
        truth = np.array([apart(clinic, part, 1, epsilon=1e9, delta=1e-6) for part in parts])
        plan = {"parts": {f"p{n}": part for n, part in enumerate(parts)}}
        together = [
            [*map(counts, clinic.release_plan(plan, fresh=True, **PRICE).parts.values())] for _ in range(2)
        ]
        separate = [[apart(clinic, part, len(parts)) for part in parts] for _ in range(RUNS)]
        errors = [rms(np.array(own) - truth) for own in (together, separate)]
        foreseen = max(part["noise"] for part in clinic.explain_plan(plan, **PRICE)["parts"])
        yield [name, *errors, errors[0] / errors[1], foreseen]


def cdnow(data: Path) -> tuple:
    events = duckdb.sql(
        f"SELECT * REPLACE (date::DATE AS date) FROM '{data}/cdnow/purchases.parquet'"
    ).to_arrow_table()
    first = "customer_id, month(min(date)) AS first_month, arg_min(dollar_value, (date, dollar_value)) AS first_size"
    facts = {
        "people": {"first_month": {"min": 1, "max": 3}, "first_size": {"min": 0, "max": 1500}},
        "events": {
            "date": {"min": date(1997, 1, 1), "max": date(1998, 6, 30)},
            "dollar_value": {"min": 0, "max": 1500},
        },
    }
    traits = ["first_month", band("first_size", 12, 15, 25, 40, 70)]
    kinds = [
        "date_trunc('month', date)",
        band("dollar_value", 12, 15, 25, 40, 70),
        band("number_of_cds", 2, 3, 5),
    ]
    return (
        "customer_id",
        duckdb.sql(f"SELECT {first} FROM events GROUP BY 1").to_arrow_table(),
        events,
        facts,
        traits,
        kinds,
    )


def flights(data: Path) -> tuple:
    planes = "SELECT tailnum, year::BIGINT AS built, seats, manufacturer"
    people = duckdb.sql(f"{planes} FROM '{data}/nycflights13/planes.parquet'").to_arrow_table()
    events = f"SELECT tailnum, month, origin, carrier, distance FROM '{data}/nycflights13/flights.parquet'"
    events = duckdb.sql(f"{events} SEMI JOIN people USING (tailnum)").to_arrow_table()
    facts = {
        "people": {"built": {"min": 1950, "max": 2013}, "seats": {"min": 0, "max": 500}},
        "events": {"month": {"min": 1, "max": 12}, "distance": {"min": 0, "max": 5000}},
    }
    for table, rows, name in (
        ("events", events, "origin"),
        ("events", events, "carrier"),
        ("people", people, "manufacturer"),
    ):
        facts[table][name] = {"values": rows[name].unique().sort().to_pylist()}
    traits = ["manufacturer", band("seats", 60, 120, 170, 250), band("built", 1995, 2000, 2005, 2010)]
    return "tailnum", people, events, facts, traits, ["origin", "carrier", band("distance", 500, 1000, 2000)]


def band(column: str, *edges: int) -> str:
    return " + ".join(f"({column} >= {edge})::INT" for edge in edges)


def answers(key: str, people: pa.Table, events: pa.Table, traits: list[str], kinds: list[str]) -> list[dict]:
    """Events by a trait of their person's and one of their own; and people by a trait and their number of events."""
    queries = [
        f"SELECT {a}, {b}, COUNT(*) FROM events JOIN people USING ({key}) GROUP BY ALL"
        for a in traits
        for b in kinds
    ]
    counted = f"people LEFT JOIN (SELECT {key}, COUNT(*) AS n FROM events GROUP BY 1) USING ({key})"
    numbers = band("coalesce(n, 0)", 1, 2, 3, 5, 10, 30, 100)
    queries += [f"SELECT {trait}, {numbers}, COUNT(*) FROM {counted} GROUP BY ALL" for trait in traits]
    with duckdb.connect() as connection:
        connection.register("people", people).register("events", events)
        return [{row[:2]: row[2] for row in connection.sql(query).fetchall()} for query in queries]


def errors(truth: list[dict], found: list[dict], traits: int) -> list[float]:
    each = [
        sum(abs(ours.get(cell, 0) - true.get(cell, 0)) for cell in {*ours, *true}) / sum(true.values())
        for true, ours in zip(truth, found, strict=True)
    ]
    return [100 * np.mean(each[:-traits]), 100 * np.mean(each[-traits:])]


def linked(name: str, case: tuple, epsilon: float) -> list:
    key, people, events, facts, *queries = case
    truth, figures, rng = answers(key, people, events, *queries), [], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        settings = {
            "one_row_per_person": ["people"],
            "total_epsilon": 1e6,
            "total_delta": 0.1,
            "columns": facts,
        }
        place = dpcloak.Workspace.create(folder, {"people": people, "events": events}, person=key, **settings)
        for _ in range(RUNS):
            together = place.release(
                "linked", "people", events="events", epsilon=epsilon, delta=1e-6, fresh=True
            ).tables
            ours, theirs = (
                place.release("synthetic", own, epsilon=epsilon / 2, delta=5e-7, fresh=True).table
                for own in together
            )
            ours = ours.append_column(key, pa.array(range(len(ours))))
            theirs = theirs.append_column(key, pa.array(rng.integers(len(ours), size=len(theirs))))
            sides = together.values(), (ours, theirs)
            figures.append([errors(truth, answers(key, *own, *queries), len(queries[0])) for own in sides])
    (joins, numbers), (joins_apart, numbers_apart) = np.mean(figures, axis=0)
    return [name, f"{epsilon:g}", joins, joins_apart, joins / joins_apart, numbers, numbers_apart]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Parts", "As a plan", "Separately", "Ratio", "As `--explain` foresees"], plans(Path(scratch))
        )
    cases = {"CDNOW": cdnow(data), "Flights": flights(data)}
    print_table(
        [
            "Data",
            "ε",
            "Joins, linked",
            "Joins, apart",
            "Ratio",
            "Events a person, linked",
            "Events a person, apart",
        ],
        (
            linked(name, cases[name], epsilon)
            for name, epsilon in (("CDNOW", 1), ("Flights", 1), ("Flights", 4))
        ),
    )
