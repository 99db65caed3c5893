"""anjana's k-anonymous table, or pycanon's measures of one. Run by anonymity.py in the peer's environment."""

import json
import sys
import time

import pandas as pd

if __name__ == "__main__":
    job = json.load(sys.stdin)
    rows, quasi = pd.read_parquet(job["rows"]), job["quasi"]
    if "out" in job:
        from anjana.anonymity import k_anonymity

        hierarchies = {name: dict(pd.DataFrame(lines)) for name, lines in job["hierarchies"].items()}
        start = time.perf_counter()
        made = k_anonymity(rows, [], quasi, job["k"], job["suppressed"], hierarchies)
        print(json.dumps(time.perf_counter() - start))
        made[[*quasi, "row"]].astype(str).to_parquet(job["out"])
    else:
        from pycanon import anonymity

        diversity, closeness = (
            own(rows, quasi, [job["sensitive"]]) for own in (anonymity.l_diversity, anonymity.t_closeness)
        )
        print(json.dumps([int(anonymity.k_anonymity(rows, quasi)), int(diversity), float(closeness)]))
