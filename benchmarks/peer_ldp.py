"""Seconds that multi-freq-ldpy takes to randomise and estimate. Run by surveys.py in the peer's environment."""

import sys
import time

import numpy as np
from multi_freq_ldpy.pure_frequency_oracles import GRR, LH, UE


def survey(method: str, places: list[int], size: int, epsilon: float) -> np.ndarray:
    if method == "grr":
        return GRR.GRR_Aggregator_MI([GRR.GRR_Client(own, size, epsilon) for own in places], size, epsilon)
    if method == "oue":
        return UE.UE_Aggregator_MI([UE.UE_Client(own, size, epsilon) for own in places], epsilon)
    return LH.LH_Aggregator_MI([LH.LH_Client(own, size, epsilon) for own in places], size, epsilon)


if __name__ == "__main__":
    file, method, size, epsilon = sys.argv[1:]
    places = np.load(file).tolist()
    survey(method, places[:100], int(size), float(epsilon))  # its compiling is not timed
    start = time.perf_counter()
    survey(method, places, int(size), float(epsilon))
    print(time.perf_counter() - start)
