"""Peak memory, on Linux."""

import re
from pathlib import Path


def peak_mb() -> float:
    # getrusage would report the parent's peak if that is higher.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
