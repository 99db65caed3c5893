"""The classical methods on the cases by which they are usually judged, with one row a person or a given cap."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from cases import by_value, print_table, rms, workspace
from dpbench import range_error, scaled

from dpcloak import mechanisms

Row = tuple[str, float]


def ranges(data: Path, runs: int) -> Iterator[Row]:
    lines, places = (np.load(data / "dpbench" / f"hist_{n}d.npz") for n in (1, 2))
    for method in ("identity", "hierarchy", "privelet", "fourier", "php", "dawa"):
        for name in ("NETTRACE", "MEDCOST", "HEPTH"):
            yield f"`{method}`, ranges of {name}, ε = 0.1", range_error(method, lines[name], 0.1, runs)
    for method in ("identity", "dpcube", "quadtree", "kdtree", "adaptive-grid", "privtree"):
        for name, counts in (
            ("100,000", scaled(places["GOWALLA"], 10**5)),
            ("6.4 million", places["GOWALLA"]),
        ):
            yield f"`{method}`, ranges of {name} check-ins, ε = 0.1", range_error(method, counts, 0.1, runs)
    yield "`hdmm`, ranges of 256 cells", range_error("hdmm", np.zeros(256, np.int64), 1, 20 * runs)


def origins(runs: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    homes = rng.choice(100, 1000, p=rng.dirichlet(np.full(100, 0.3)))
    columns = {
        "lat": homes // 10 + 0.5,
        "lon": homes % 10 + 0.5,
        "to_lat": np.ones(1000),
        "to_lon": np.ones(1000),
    }
    options = {name: name for name in columns} | {
        "method": "onthemap",
        "bins": 10,
        "box": "0,0,10,10",
        "fresh": True,
    }
    with workspace(pa.table(columns), {}) as place:
        for epsilon in (1, 8):
            tables = (
                place.release("map", "t", epsilon=epsilon, **options).table.to_pandas() for _ in range(runs)
            )
            found = (t[(t.to_south == 1) & (t.to_west == 1)] for t in tables)
            shares = (
                np.bincount((t.south * 10 + t.west).astype(int), t["count"], 100) / t["count"].sum()
                for t in found
            )
            distances = [np.abs(own - np.bincount(homes, minlength=100) / 1000).sum() / 2 for own in shares]
            yield (
                f"`onthemap`, total variation of 1,000 people in 100 cells, ε = {epsilon}",
                float(np.mean(distances)),
            )


def series(runs: int) -> Iterator[Row]:
    walk = np.rint(1000 + np.random.default_rng(0).normal(0, 10, 1000).cumsum()).astype(int)
    steps = np.repeat(np.arange(1000), walk)
    rows = pa.table({"person": np.concatenate([*map(np.arange, walk)]), "step": steps})
    cases = [
        ("laplace", 0, {}),
        ("kalman", 0, {}),
        ("fast", 0, {}),
        ("fast", 0, {"samples": 50}),
        ("auto", 0, {}),
    ]
    with workspace(rows, {"step": {"min": 0, "max": 999}}, "person") as place:
        for method, delta, more in [*cases, ("gaussian", 1e-6, {}), ("auto", 1e-6, {})]:
            options = {"time": "step", "max_rows": 1000, "epsilon": 1, "delta": delta, "fresh": True, **more}
            made = [
                place.release("series", "t", method=method, **options).table["value"] for _ in range(runs)
            ]
            yield (
                f"`{method}`{', 50 samples' * bool(more)}, a random walk of 1,000 steps, δ = {delta:g}",
                rms(np.array(made) - walk),
            )
    with workspace(pa.table({"step": np.arange(1024)}), {"step": {"min": 0, "max": 1023}}) as place:
        for delta in (0, 1e-6):
            options = {"time": "step", "method": "running-total", "epsilon": 1, "delta": delta, "fresh": True}
            made = [place.release("series", "t", **options).table["value"] for _ in range(5 * runs)]
            yield f"`running-total`, 1,024 steps, δ = {delta:g}", rms(np.array(made) - np.arange(1, 1025))


def vectors(runs: int) -> Iterator[Row]:
    rng, bits = np.random.default_rng(0), {"x": {"min": 0, "max": 1}}
    rows = (rng.random((400, 1000)) < rng.uniform(0.05, 0.5, (400, 1))).astype(np.float64)
    truth = ((rows[::2] - rows[1::2]) ** 2).sum(axis=1)
    with by_value(pa.table({"id": range(400), "x": [*rows]}), bits) as place:
        made = [
            place.release("vectors", "t", epsilon=1, delta=1e-6, with_ids=True, fresh=True)
            for _ in range(runs)
        ]
        found = [[own.squared_distance(n, n + 1).value for n in range(0, 400, 2)] for own in made]
        yield "`dppro`, squared distances of 1,000 bits in 50 dimensions", rms(found - truth)
    rows = np.eye(1024)[rng.choice(rng.choice(1024, 10, replace=False), 5000)]
    with workspace(pa.table({"x": [*rows]}), bits) as place:
        for delta in (0, 1e-6):
            options = {"method": "compressed-sensing", "epsilon": 1, "delta": delta, "fresh": True}
            made = [place.release("vectors", "t", **options).table["total"] for _ in range(runs)]
            yield (
                f"`compressed-sensing`, 10 of 1,024 counts from 128 sums, δ = {delta:g}",
                rms(np.array(made) - rows.sum(axis=0)),
            )


def median(data: Path, runs: int) -> Iterator[Row]:
    ages = np.loadtxt(data / "adult/adult.csv", delimiter=",", usecols=0, skiprows=1, max_rows=1001)
    ages += np.random.default_rng(0).random(1001)
    found = [mechanisms.smooth_median(ages, low=0, high=120, epsilon=1, delta=1e-6) for _ in range(20 * runs)]
    yield "`smooth_median`, mean error on 1,001 ages", float(np.abs(found - np.median(ages)).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    data, runs = vars(parser.parse_args()).values()
    for rows in (ranges(data, runs), origins(runs), series(runs), vectors(runs), median(data, runs)):
        print_table(["Case, at ε = 1 unless stated", "Error"], rows)
