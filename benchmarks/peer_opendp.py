"""OpenDP's side of the benchmarks; run it with a Python that has `opendp[polars]`. Prints JSON.

OpenDP needs caps from its user. It gets the data's own 95th percentiles, which is not private.
"""

import json
import sys
import time

import numpy as np
import opendp.prelude as dp
import polars as pl
from make_visits import AGE_BANDS, REGIONS
from memory import peak_mb

dp.enable_features("contrib")

KEYS = {"Q1": "region", "Q2": "product", "Q3": "region", "Q4": "age_band"}


def samplers() -> dict:
    space, size, rates = dp.vector_domain(dp.atom_domain(T="i64")), 200_000, {}
    for name, measurement in {
        "laplace": dp.m.make_laplace(space, dp.l1_distance(T="i64"), 10.0),
        "gaussian": dp.m.make_gaussian(space, dp.l2_distance(T="i64"), 10.0),
    }.items():
        zeros = np.zeros(size, dtype=np.int64)
        start = time.process_time()
        measurement(zeros)
        rates[name] = size / (time.process_time() - start)
    return rates


def source(name: str, folder: str) -> pl.LazyFrame:
    """OpenDP has no joins of private tables, so Polars joins them for it."""
    visits = pl.scan_parquet(f"{folder}/visits.parquet")
    if name != "Q4":
        return visits
    users = pl.scan_parquet(f"{folder}/users.parquet")
    return visits.select("user_id").join(users, on="user_id").collect().lazy()


def caps(name: str, folder: str) -> dict:
    cells = source(name, folder).group_by("user_id", KEYS[name]).len()
    people = cells.group_by("user_id").agg(groups=pl.len(), rows=pl.col("len").max())
    return people.select(pl.col("groups", "rows").quantile(0.95).cast(pl.Int64)).collect().row(0, named=True)


def query(name: str, folder: str, groups: str, rows: str) -> dict:
    key = KEYS[name]
    start = time.perf_counter()
    context = dp.Context.compositor(
        data=source(name, folder),
        privacy_unit=dp.unit_of(contributions=1, identifier="user_id"),
        privacy_loss=dp.loss_of(epsilon=1.0, delta=1e-6 if name == "Q2" else None),
        split_evenly_over=1,
        margins=[dp.polars.Margin(max_length=200_000_000)],
    )
    # The default, keep="sample", fails in OpenDP 0.16 with "multiple fields with name".
    # With keep="first" and a limit of one group, it drops every row.
    grouped = context.query().truncate_num_groups(max(2, int(groups)), by=[key], keep="first")
    grouped = grouped.truncate_per_group(int(rows), by=[key])
    if name == "Q1":
        measures = [
            dp.len(signed=True).alias("n"),
            # In cents: OpenDP adds far more noise to a float sum, to cover its rounding.
            (pl.col("spend") * 100)
            .cast(pl.Int64, strict=False)
            .fill_null(0)
            .dp.sum((0, 20_000))
            .alias("total"),
        ]
        result = (
            grouped.group_by(key).agg(measures).with_keys(pl.LazyFrame({key: REGIONS})).release().collect()
        )
        result = result.with_columns(total=pl.col("total") / 100)
        result = result.with_columns(mean=pl.col("total") / pl.col("n").clip(1))
    elif name == "Q3":
        middle = pl.col("spend").fill_nan(0.0).fill_null(0.0).dp.median(np.arange(0.0, 200.5, 0.5).tolist())
        result = grouped.group_by(key).agg(middle).with_keys(pl.LazyFrame({key: REGIONS})).release().collect()
    elif name == "Q4":
        counted = grouped.group_by(key).agg(dp.len(signed=True).alias("n"))
        result = counted.with_keys(pl.LazyFrame({key: AGE_BANDS})).release().collect()
    else:
        result = grouped.group_by(key).agg(dp.len(signed=True).alias("n")).release().collect()
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "peak_mb": peak_mb(),
        "rows": result.rows(),
    }


if __name__ == "__main__":
    print(json.dumps({"samplers": samplers, "caps": caps, "query": query}[sys.argv[1]](*sys.argv[2:])))
