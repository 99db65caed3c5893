"""Two owners with a column each of 100,000 points, k = 5, ε = 1 and δ = 1e-6: two real processes on loopback."""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from cases import print_table, weakened, workspace
from clusters import loss, plain_loss, points_of, ranged
from memory import peak_mb
from sklearn.cluster import KMeans

K, PEOPLE = 5, 100_000


def blobs() -> np.ndarray:
    """Of unequal sizes. Two share their x and two their y, so that neither owner sees all five."""
    rng, centres = np.random.default_rng(0), np.array([[15, 20], [15, 75], [50, 50], [80, 20], [88, 85]])
    return centres[rng.choice(K, PEOPLE, p=[0.35, 0.25, 0.2, 0.15, 0.05])] + rng.normal(0, 2.5, (PEOPLE, 2))


def started(place: object, *arguments: str) -> subprocess.Popen:
    options = f"t --k {K} --epsilon 1 --delta 1e-6 --same-units --format json -w".split()
    command = [sys.executable, "-m", "dpcloak", "joint", *arguments, *options, place._folder.path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def half(points: np.ndarray, column: int) -> object:
    rows, facts = ranged(points[:, [column]], ["xy"[column]])
    return workspace(rows.append_column("id", pa.array(range(len(rows)))), facts, "id")


def perturbed_loss(points: np.ndarray) -> float:
    """The guest sends its column with Laplace noise at ε = 1. The better of clamping that to the range, or not."""
    low, high = points[:, 1].min(), points[:, 1].max()
    noisy = points[:, 1] + np.random.default_rng(0).laplace(0, high - low, len(points))
    found = (KMeans(K, n_init=10).fit(np.c_[points[:, 0], own]) for own in (noisy, noisy.clip(low, high)))
    return min(loss(points, own.cluster_centers_) for own in found)


def row(name: str, points: np.ndarray) -> list:
    with half(points, 0) as first, half(points, 1) as second:
        places = [weakened(own, 'unit = "replace"\none_row_per_person = true') for own in (first, second)]
        host = started(places[0], "host", "--port", "0")
        address = next(line for line in host.stderr if line.startswith("Waiting")).split()[-1]
        start, sides, peaks = time.perf_counter(), [host, started(places[1], "join", address)], [0.0, 0.0]
        while any(side.poll() is None for side in sides):
            for place, side in enumerate(sides):
                with suppress(OSError, IndexError):  # it has just ended
                    peaks[place] = peak_mb(side.pid)
            time.sleep(0.1)
        seconds, said = time.perf_counter() - start, host.stderr.read()
        if any(side.returncode for side in sides):
            sys.exit(said + sides[1].stderr.read())
        centres = np.array(json.load(host.stdout)["rows"])[:, 1:3]
    best, sent = plain_loss(points, K), re.findall(r"Sent (\d+) MB and received (\d+) MB", said)[0]
    return [
        name,
        f"{loss(points, centres) / best:.3f}",
        perturbed_loss(points) / best,
        seconds,
        *sent,
        *peaks,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    os.environ["DPCLOAK_JOINT_SECRET"] = secrets.token_hex(16)
    cases = {"Birch1": points_of(parser.parse_args().data, "birch1"), "Blobs": blobs()}
    sizes = ["Host sends, MB", "Guest sends, MB", "Host's peak, MB", "Guest's peak, MB"]
    print_table(
        ["Data", "Loss", "Loss with a perturbed column", "Seconds", *sizes],
        (row(*own) for own in cases.items()),
    )
