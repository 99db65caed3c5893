"""The workspaces and queries that the benchmarks share."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from make_visits import REGIONS

import dpcloak

Q1 = "SELECT region, COUNT(*) AS n, SUM(spend) AS total, AVG(spend) AS mean FROM visits GROUP BY region"
Q2 = "SELECT product, COUNT(*) AS n FROM visits GROUP BY product"
PRICE = {"epsilon": 1, "delta": 1e-6, "fresh": True}
VISITS_FACTS = {"region": {"values": REGIONS}, "spend": {"min": 0, "max": 200}}


@contextmanager
def workspace_for(name: str, source: Path, person: str, facts: dict) -> Iterator[dpcloak.Workspace]:
    """With a budget for thousands of runs, which no real workspace should have."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = dpcloak.Workspace(folder)
        workspace.init(
            {name: source}, person=person, total_epsilon=100_000, total_delta=0.1, columns={name: facts}
        )
        yield workspace


def in_process(script: str, *arguments: object, python: str = sys.executable) -> dict:
    """What a script beside this one prints as JSON. A process of its own gives it its own peak memory."""
    command = [python, str(Path(__file__).with_name(script)), *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))
