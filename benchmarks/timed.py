"""One timed job in a process of its own, for `speed.py`. Prints JSON."""

import json
import sys
import time
from collections.abc import Callable

import duckdb
import workloads
from memory import peak_mb

import dpcloak


def timed(job: Callable[[], object], runs: int = 1) -> dict:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return {"times": times, "peak_mb": peak_mb()}


def load(folder: str) -> dict:
    return timed(dpcloak.Workspace(folder).load)


def query(folder: str, name: str, runs: str) -> dict:
    workspace = dpcloak.Workspace(folder)
    return timed(lambda: workspace.query(workloads.QUERIES[name], **workloads.PRICE), int(runs))


def plain(source: str, runs: str) -> dict:
    """The least that any person-level method must do. The cells are reduced, so that none is fetched."""
    cells = f"SELECT count(*) AS n, sum(spend) AS total FROM '{source}' GROUP BY user_id, region"
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    return timed(
        lambda: connection.execute(f"SELECT sum(n), sum(total) FROM ({cells})").fetchall(), int(runs)
    )


if __name__ == "__main__":
    print(json.dumps({"load": load, "query": query, "plain": plain}[sys.argv[1]](*sys.argv[2:])))
