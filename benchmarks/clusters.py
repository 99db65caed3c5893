"""One owner's k-means loss at ε = 1, beside diffprivlib's. Both get the data's own ranges for free."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from cases import print_table, workspace
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

RUNS = 10


def points_of(data: Path, name: str) -> np.ndarray:
    return np.array(pq.read_table(data / f"clustering/{name}.parquet").drop_columns("label").columns, float).T


def cases(data: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    yield "S1", points_of(data, "s1"), 15
    yield from ((name.title(), points_of(data, name), k) for name in ("birch1", "birch2") for k in (5, 100))
    adult = pyarrow.csv.read_csv(data / "adult/adult.csv")
    numbers = np.array([own for own in adult.columns if pa.types.is_integer(own.type)], float).T
    yield from (("Adult", (numbers - numbers.min(axis=0)) / np.ptp(numbers, axis=0), k) for k in (5, 10))
    yield from ((f"G2mg-{size}", points_of(data, f"g2mg_{size}_30"), 2) for size in (16, 128))


def loss(points: np.ndarray, centres: object) -> float:
    return float(cdist(points, centres, "sqeuclidean").min(axis=1).sum())


def plain_loss(points: np.ndarray, k: int) -> float:
    return KMeans(k, n_init=10, random_state=0).fit(points).inertia_


def ranged(points: np.ndarray, names: list[str]) -> tuple[pa.Table, dict]:
    columns = dict(zip(names, points.T, strict=True))
    return pa.table(columns), {name: {"min": own.min(), "max": own.max()} for name, own in columns.items()}


def ours(points: np.ndarray, k: int, delta: float) -> Iterator[tuple[object, float]]:
    with workspace(*ranged(points, [f"x{n}" for n in range(points.shape[1])])) as place:
        for _ in range(RUNS):
            start = time.perf_counter()
            found = place.release("clusters", "t", k=k, epsilon=1, delta=delta, same_units=True, fresh=True)
            yield found.centres, time.perf_counter() - start


def peers(points: np.ndarray, k: int, python: str) -> list:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, points)
        command = [python, Path(__file__).with_name("peer_kmeans.py"), file.name, str(k), str(RUNS)]
        return [*map(json.loads, subprocess.check_output(command, text=True).splitlines())]


def row(name: str, points: np.ndarray, k: int, python: str) -> list:
    best, runs = plain_loss(points, k), [[*ours(points, k, delta)] for delta in (0, 1e-6)]
    runs.append(peers(points, k, python))
    losses = ([loss(points, centres) / best for centres, _ in own] for own in runs)
    seconds = (np.median([taken for _, taken in own]) for own in runs[::2])
    size = f"{name}, {len(points):,} by {points.shape[1]}"
    return [size, str(k), *(f"{np.median(own):.2f} ({max(own):.2f})" for own in losses), *seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--diffprivlib-python", required=True)
    given = parser.parse_args()
    print_table(
        ["Data", "k", "dpcloak, δ = 0", "dpcloak, δ = 1e-6", "diffprivlib", "dpcloak, s", "diffprivlib, s"],
        (row(*case, given.diffprivlib_python) for case in cases(given.data)),
    )
