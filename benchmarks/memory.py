"""Peak memory, on Linux."""

import re
from pathlib import Path


def peak_mb(process: int | str = "self") -> float:
    # getrusage would report the parent's peak if that is higher.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024
