"""Run the command line with these arguments, and print the whole process's cost as JSON."""

import contextlib
import io
import json
import time

from memory import peak_mb

from dpcloak.cli import main

if __name__ == "__main__":
    start = time.perf_counter()
    with (
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())),
        contextlib.redirect_stderr(errors := io.TextIOWrapper(io.BytesIO())),
    ):
        try:
            main()
        except SystemExit as end:
            if end.code:
                errors.seek(0)
                raise SystemExit(errors.read()) from None
    print(json.dumps({"cpu": time.process_time(), "wall": time.perf_counter() - start, "peak_mb": peak_mb()}))
