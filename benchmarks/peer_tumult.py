"""Q1 in Tumult Analytics, on local Spark: peer_tumult.py VISITS RUNS. Prints JSON. Needs its own environment.

It takes one aggregate a query. `short` is the time of the count and the sum alone, whose ratio is also a mean.
"""

import json
import os
import sys
import time

from pyspark.sql import SparkSession
from tmlt import analytics


def main(source: str, runs: str) -> None:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {"spark.driver.memory": "4g", "spark.log.level": "OFF", "spark.ui.enabled": "false"}
    settings |= {"spark.ui.showConsoleProgress": "false", "spark.sql.execution.arrow.pyspark.enabled": "true"}
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    times, short = [], []
    for _ in range(int(runs)):
        start = time.perf_counter()
        rows = spark.read.parquet(source).select("user_id", "region", "spend")
        session = analytics.Session.from_dataframe(
            analytics.RhoZCDPBudget(1), "visits", rows, analytics.AddRowsWithID("user_id")
        )
        grouped = (
            analytics.QueryBuilder("visits")
            .enforce(analytics.MaxGroupsPerID("region", 7))
            .enforce(analytics.MaxRowsPerGroupPerID("region", 16))
            .groupby(analytics.KeySet.from_dict({"region": [f"r{number:03}" for number in range(200)]}))
        )
        for query in (grouped.count(), grouped.sum("spend", low=0, high=200)):
            session.evaluate(query, analytics.RhoZCDPBudget(0.008)).collect()
        short.append(time.perf_counter() - start)
        session.evaluate(grouped.average("spend", low=0, high=200), analytics.RhoZCDPBudget(0.008)).collect()
        times.append(time.perf_counter() - start)
    print(json.dumps({"times": times, "short": short}))


if __name__ == "__main__":
    main(*sys.argv[1:])
