"""Write a made-up shop's files for the tutorials: make_shop.py FOLDER MONTHS.

`customers.csv` has those who joined in the first MONTHS of 2025, and `orders/` a file for each of those months.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CUSTOMERS = 40_000
LOYALTY = {"advert": 0.45, "search": 0.65, "friend": 0.85}
"""The chance of staying for another month, by how a customer found the shop."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("months", type=int, choices=range(1, 13))
    options = parser.parse_args()
    rng = np.random.default_rng(1)
    channel, joined = rng.integers(len(LOYALTY), size=CUSTOMERS), rng.integers(12, size=CUSTOMERS)
    left = joined + rng.geometric(1 - np.array([*LOYALTY.values()])[channel])

    (options.folder / "orders").mkdir(parents=True, exist_ok=True)
    customers = pa.table({"customer_id": np.arange(CUSTOMERS), "channel": np.array([*LOYALTY])[channel]})
    pyarrow.csv.write_csv(customers.filter(joined < options.months), options.folder / "customers.csv")
    for month in range(options.months):
        active = np.flatnonzero((joined <= month) & (month < left))
        buyers = active.repeat(rng.geometric(0.6, len(active)))
        first = np.datetime64("2025-01") + month
        orders = {
            "customer_id": buyers,
            "day": first.astype("datetime64[D]") + rng.integers(28, size=len(buyers)),
            "amount": rng.lognormal(3.3, 0.6, len(buyers)).round(2),
        }
        pyarrow.csv.write_csv(pa.table(orders), options.folder / "orders" / f"{first}.csv")


if __name__ == "__main__":
    main()
