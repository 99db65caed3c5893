"""diffprivlib's centres and seconds, a run to a line. Run by clusters.py in the peer's environment."""

import json
import sys
import time

import numpy as np
from diffprivlib.models import KMeans

if __name__ == "__main__":
    file, k, runs = sys.argv[1:]
    points = np.load(file)
    for _ in range(int(runs)):
        start = time.perf_counter()
        found = KMeans(int(k), epsilon=1, bounds=(points.min(axis=0), points.max(axis=0))).fit(points)
        print(json.dumps([found.cluster_centers_.tolist(), time.perf_counter() - start]))
