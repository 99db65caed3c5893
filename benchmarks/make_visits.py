"""Write made-up `visits` and `users` tables: make_visits.py ROWS FOLDER.

Visits per user are log-normal (mean 10, median 5). The 200 regions and 50,000 products have Zipf
popularity, and four visits in five are in the user's home region. Rows are in random order.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

REGIONS = [f"r{number:03}" for number in range(200)]
PRODUCTS = [f"p{number:05}" for number in range(50_000)]
AGE_BANDS = [f"a{number}" for number in range(7)]
CHUNK = 2_000_000


def popular(rng: np.random.Generator, kinds: int, size: int) -> np.ndarray:
    odds = np.arange(1.0, kinds + 1) ** -1.1
    return rng.choice(kinds, size, p=odds / odds.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("folder", type=Path)
    rows, folder = vars(parser.parse_args()).values()
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(7)
    visits_each = np.ceil(rng.lognormal(mean=1.5, sigma=1.22, size=rows // 5)).astype(np.int64)
    owners = np.arange(len(visits_each), dtype=np.int32).repeat(visits_each)[:rows]
    people = int(owners[-1]) + 1
    rng.shuffle(owners)
    homes = popular(rng, len(REGIONS), people)

    def chunk(users: np.ndarray) -> pa.Table:
        size = len(users)
        regions = popular(rng, len(REGIONS), size)
        at_home = rng.random(size) < 0.8
        regions[at_home] = homes[users[at_home]]
        return pa.table(
            {
                "user_id": users.astype(np.int64),
                "region": pa.array(REGIONS).take(regions),
                "product": pa.array(PRODUCTS).take(popular(rng, len(PRODUCTS), size)),
                "day": np.datetime64("2025-01-01") + rng.integers(365, size=size),
                "spend": np.round(rng.lognormal(mean=3.2, sigma=0.9, size=size), 2),
            }
        )

    with pq.ParquetWriter(folder / "visits.parquet", chunk(owners[:0]).schema) as writer:
        for start in range(0, rows, CHUNK):
            writer.write_table(chunk(owners[start : start + CHUNK]), row_group_size=122_880)
            print(f"{min(start + CHUNK, rows):,} rows", end="\r")
    bands = rng.choice(AGE_BANDS, people, p=np.array([5, 11, 11, 9, 7, 5, 2]) / 50)
    pq.write_table(pa.table({"user_id": np.arange(people), "age_band": bands}), folder / "users.parquet")
    print()


if __name__ == "__main__":
    main()
