"""Time and memory of the default histogram and map, for the whole command, as the size grows tenfold."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from cases import print_table, workspace

SIZES = (10**5, 10**6, 10**7)


def timed(place: object, *arguments: str) -> list[float]:
    folder = place._folder.path
    command = [
        sys.executable,
        Path(__file__).with_name("command.py"),
        "release",
        *arguments,
        "--epsilon",
        "1",
        "--fresh",
    ]
    runs = [
        json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
        for _ in range(3)
    ]
    return [float(np.median([run[key] for run in runs])) for key in ("wall", "peak_mb")]


def measured(size: int) -> list:
    """As many rows as cells, in a thousand clusters of all widths."""
    rng, side = np.random.default_rng(0), round(size**0.5)
    cluster = rng.integers(1000, size=size)
    x, y = (
        rng.random((2, 1000))[:, cluster]
        + rng.normal(size=(2, size)) * 10 ** rng.uniform(-4, -1, 1000)[cluster]
    ) % 1
    columns = {"n": (x * size).astype(int), "a": (x * side).astype(int), "b": (y * side).astype(int)}
    facts = {name: {"min": 0, "max": (size if name == "n" else side) - 1} for name in columns}
    with workspace(pa.table(columns | {"lat": 25 + 24 * y, "lon": -125 + 58 * x}), facts) as place:
        return [
            size,
            *timed(place, "histogram", "t", "--columns", "n", "--out", "out.csv"),
            *timed(place, "histogram", "t", "--columns", "a,b", "--out", "out.csv"),
            *timed(place, "map", "t", "--lat", "lat", "--lon", "lon", "--out", "out.geojson"),
        ]


if __name__ == "__main__":
    names = [f"{name}, {unit}" for name in ("Line", "Grid", "Map") for unit in ("s", "MB")]
    print_table(["Rows, and cells", *names], map(measured, SIZES))
