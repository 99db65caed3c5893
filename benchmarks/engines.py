"""Q1 on Spark and PostgreSQL, beside each engine's plain per-person GROUP BY and beside Tumult Analytics."""

import argparse
import json
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from memory import peak_mb
from workloads import PRICE, Q1, VISITS_FACTS, header, in_process, row

import dpcloak

RUNS = 6
LABELS = {
    "ours": "dpcloak",
    "plain": "plain `GROUP BY`",
    "times": "Tumult",
    "short": "Tumult, count and sum alone",
}
PLAIN = (
    "SELECT sum(n), sum(total) FROM "
    "(SELECT count(*) AS n, sum(spend) AS total FROM {} GROUP BY user_id, region) AS cells"
)


def in_turns(source: str, engine: dict, plain: Callable[[], object]) -> dict:
    """So that both meet the same caches and background load."""
    times: dict[str, list[float]] = {"ours": [], "plain": []}
    with tempfile.TemporaryDirectory() as folder:
        workspace = dpcloak.Workspace(folder)
        budget = {"total_epsilon": 1000, "total_delta": 1e-3}
        workspace.init(
            {"visits": source}, person="user_id", columns={"visits": VISITS_FACTS}, engine=engine, **budget
        )
        for _ in range(RUNS):
            for name, job in {"ours": lambda: workspace.query(Q1, **PRICE), "plain": plain}.items():
                start = time.perf_counter()
                job()
                times[name].append(time.perf_counter() - start)
    return times | {"peak_mb": peak_mb()}


def on_spark(source: str) -> dict:
    from pyspark.sql import SparkSession

    def plain() -> object:
        return SparkSession.active().sql(PLAIN.format(f"parquet.`{source}`")).collect()

    return in_turns(source, {"kind": "spark"}, plain)


def on_postgres(table: str, variable: str) -> dict:
    def plain() -> object:
        with psycopg.connect(os.environ[variable]) as connection:
            connection.execute("SET work_mem = '256MB'")  # as dpcloak does
            return connection.execute(PLAIN.format(table)).fetchall()

    return in_turns(table, {"kind": "postgres", "url_env": variable}, plain)


def fill(connection: psycopg.Connection, table: str, source: Path) -> None:
    connection.execute(
        f"CREATE TABLE {table} (user_id bigint, region text, product text, day date, spend float8)"
    )
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
        for batch in pq.ParquetFile(source).iter_batches():
            pyarrow.csv.write_csv(
                batch, text := pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False)
            )
            copy.write(text.getvalue().to_pybytes())
    connection.execute(f"VACUUM ANALYZE {table}")


def report(engine: str, source: Path, result: dict) -> None:
    size = f"{pq.read_metadata(source).num_rows:,}"
    for name, label in LABELS.items():
        if name in result:
            first, *later = result[name]
            memory = f"{result['peak_mb']:,.0f}" if name == "ours" else ""
            row(engine, size, label, f"{first:.2f}", f"{median(later):.2f}", memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "visits", type=Path, nargs="+", help="folders from make_visits.py; Tumult gets the first"
    )
    parser.add_argument("--tumult-python", help="a Python that has tmlt.analytics")
    parser.add_argument(
        "--postgres-env", help="the variable with the URL of a database that may be written to"
    )
    options = parser.parse_args()
    sources = [folder.resolve() / "visits.parquet" for folder in options.visits]
    header("Engine", "Rows", "Job", "First run, s", "Later runs, s", "Curator's peak MB")
    if options.tumult_python:
        report(
            "Spark", sources[0], in_process("peer_tumult.py", sources[0], RUNS, python=options.tumult_python)
        )
    for source in sources:
        report("Spark", source, in_process("engines.py", "--job", "on_spark", source))
    for source in sources if options.postgres_env else ():
        table = f"dpcloak_benchmark_{secrets.token_hex(4)}"
        with psycopg.connect(os.environ[options.postgres_env], autocommit=True) as connection:
            try:
                fill(connection, table, source)
                report(
                    "PostgreSQL",
                    source,
                    in_process("engines.py", "--job", "on_postgres", table, options.postgres_env),
                )
            finally:
                connection.execute(f"DROP TABLE IF EXISTS {table}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        print(json.dumps({"on_spark": on_spark, "on_postgres": on_postgres}[sys.argv[2]](*sys.argv[3:])))
    else:
        main()
