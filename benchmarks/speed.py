"""Time and memory, beside DuckDB and OpenDP."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from workloads import from_opendp, header, in_process, row, visits_workspace

import dpcloak
from dpcloak import demo

ROUNDS, RUNS = 3, 3


def report(label: str, results: list[dict]) -> float:
    seconds = median(t for result in results for t in result.get("times") or [result["seconds"]])
    row(label, f"{seconds:.2f}", f"{max(result['peak_mb'] for result in results):,.0f}")
    return seconds


def queries(visits: Path, large: Path | None, peer: str) -> None:
    source = visits / "visits.parquet"
    header("Job", "Seconds", "Peak MB")
    with visits_workspace(visits) as folder:
        load = report("`load`", [in_process("timed.py", "load", folder)])
        ours, plain = [], []
        for _ in range(ROUNDS):  # in turns, so that both meet the same background load
            ours.append(in_process("timed.py", "query", folder, "Q1", RUNS))
            plain.append(in_process("timed.py", "plain", source, RUNS))
        q1, floor = report("Q1", ours), report("DuckDB, plain `GROUP BY user_id, region`", plain)
        ratios = {"Q1": report("Q1, OpenDP", [from_opendp("Q1", visits, peer)]) / q1}
        for name in ("Q2", "Q3", "Q4"):
            own = report(name, [in_process("timed.py", "query", folder, name, RUNS)])
            theirs = [from_opendp(name, visits, peer) for _ in range(ROUNDS)]
            ratios[name] = report(f"{name}, OpenDP", theirs) / own
    if large:
        with visits_workspace(large) as folder:
            report("`load`, large", [in_process("timed.py", "load", folder)])
            scaled = report("Q1, large", [in_process("timed.py", "query", folder, "Q1", RUNS)])
        print(f"\nThe large table takes {scaled / q1:.1f} times as long.")
    print(f"\nQ1 takes {q1 / floor:.2f} of DuckDB's time.")
    print("Times as fast as OpenDP:", ", ".join(f"{name} {ratio:.1f}" for name, ratio in ratios.items()))
    print(f"Loading and the first query take {load + ours[0]['times'][0]:.2f} s.")


def samplers(peer: str) -> None:
    theirs, zeros = in_process("peer_opendp.py", "samplers", python=peer), np.zeros(5_000_000, dtype=np.int64)
    header("Noise of scale about 10, draws per CPU second", "dpcloak", "OpenDP", "Ratio")
    for name, price in {"laplace": {"epsilon": 0.1}, "gaussian": {"epsilon": 0.44, "delta": 1e-6}}.items():
        start = time.process_time()
        getattr(dpcloak.mechanisms, name)(zeros, sensitivity=1, **price)
        rate = len(zeros) / (time.process_time() - start)
        row(f"discrete {name.title()}", f"{rate:,.0f}", f"{theirs[name]:,.0f}", f"{rate / theirs[name]:.0f}")


def start_up() -> None:
    program = Path(sys.executable).with_name("dpcloak")
    sql = "SELECT education, COUNT(*), AVG(hours_per_week) FROM adult GROUP BY education"
    header("Whole process", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        demo.write_workspace(Path(folder))
        dpcloak.Workspace(folder).init()
        query = ["query", sql, "--epsilon", "0.1", "--fresh", "-w", folder]
        for label, arguments in {"`dpcloak --help`": ["--help"], "A query on the demo table": query}.items():
            times = []
            for _ in range(9):
                start = time.perf_counter()
                subprocess.run([program, *arguments], check=True, capture_output=True)
                times.append(time.perf_counter() - start)
            row(label, f"{median(times):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("visits", type=Path, help="a folder from make_visits.py, with 10M rows")
    parser.add_argument("--large", type=Path, help="one with 100M rows")
    parser.add_argument("--opendp-python", required=True, help="a Python that has opendp[polars]")
    options = parser.parse_args()
    start_up()
    samplers(options.opendp_python)
    queries(options.visits.resolve(), options.large and options.large.resolve(), options.opendp_python)


if __name__ == "__main__":
    main()
