"""dpmm's MST, for `synthetic.py`; run it with a Python that has dpmm. peer_mst.py CODES.npy EPSILON OUT.npy"""

import json
import sys
import time

import numpy as np
import pandas as pd
from dpmm.models.mst import MSTGM
from memory import peak_mb

if __name__ == "__main__":
    source, epsilon, out = sys.argv[1:]
    codes = pd.DataFrame(np.load(source)).rename(columns=str)
    model = MSTGM(epsilon=float(epsilon), delta=1e-9, domain=(codes.max() + 1).to_dict(), n_jobs=1)
    model.fit(codes)
    np.save(out, model.generate(len(codes))[codes.columns].to_numpy())
    print(json.dumps({"cpu": time.process_time(), "peak_mb": peak_mb()}))
