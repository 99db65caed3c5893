"""How often the 95% intervals hold the clipped truth, which is recomputed here from each receipt's caps."""

import argparse
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
from workloads import header, row, workspace_for

SQL = "SELECT year(date) AS y, {} FROM t GROUP BY y ORDER BY y"


def scaled(cells: np.ndarray, cap: float) -> np.ndarray:
    """The factor for each person, whose cells are a row."""
    return cap / np.maximum(np.abs(cells).sum(axis=1, keepdims=True), cap)


def clipped_truth(counts: np.ndarray, sums: np.ndarray, steps: list[dict], with_mean: bool) -> dict:
    count_cap, sum_cap = (step["cap"] for step in steps[-2:])
    weights = scaled(counts, count_cap)
    n = (counts * weights).sum(axis=0)
    if not with_mean:
        return {"n": n, "total": (sums * scaled(sums, sum_cap)).sum(axis=0)}
    centre = next(step["chosen"] for step in steps if step["purpose"].startswith("centre"))
    distances = sums - centre * counts
    total = centre * n + (distances * np.minimum(weights, scaled(distances, sum_cap))).sum(axis=0)
    return {"n": n, "total": total, "mean": total / n}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets; see docs/benchmarks.md")
    parser.add_argument("--runs", type=int, default=2000)
    options = parser.parse_args()
    source = options.data / "cdnow/purchases.parquet"
    amount = duckdb.sql(f"FROM '{source}'").columns[-1]
    counts, sums = (
        np.array(
            duckdb.sql(
                f"SELECT sum((year(date) = 1997)::INT * {x})::DOUBLE, sum((year(date) = 1998)::INT * {x})::DOUBLE "
                f"FROM '{source}' GROUP BY customer_id ORDER BY customer_id"
            ).fetchall()
        )
        for x in (1, amount)
    )
    header("CDNOW by year", "COUNT", "SUM", "AVG")
    facts = {"date": {"min": date(1997, 1, 1), "max": date(1998, 6, 30)}}
    with workspace_for("t", source, "customer_id", facts) as workspace:
        for with_mean in (False, True):
            items = f"COUNT(*) AS n, SUM({amount}) AS total" + (
                f", AVG({amount}) AS mean" if with_mean else ""
            )
            held: dict[str, list[bool]] = {}
            for _ in range(options.runs):
                answer = workspace.query(SQL.format(items), epsilon=1, fresh=True)
                for name, truths in clipped_truth(counts, sums, answer.receipt.steps, with_mean).items():
                    pairs = zip(answer.intervals[name], truths, strict=False)
                    held.setdefault(name, []).extend(low <= truth <= high for (low, high), truth in pairs)
            shares = [f"{np.mean(held[name]):.1%}" if name in held else "" for name in ("n", "total", "mean")]
            row("With AVG" if with_mean else "COUNT and SUM alone", *shares)


if __name__ == "__main__":
    main()
