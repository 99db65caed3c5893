"""A stream's windows on standard output, as they close."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from dpcloak.cli.local.shared import OTHER
from dpcloak.cli.options import Format

_BAR = 30


def window_printer(style: Format | None) -> Callable[[dict[str, Any]], None]:
    if style is Format.CSV:
        print("start,end,answers,value,count,low,high,share", flush=True)
    return partial(_print_window, style)


def _print_window(style: Format | None, window: dict[str, Any]) -> None:
    from dpcloak.cli.output import print_json, print_table
    from dpcloak.output import write_csv

    rows = [row | {"value": row["value"] or OTHER} for row in window["rows"]]
    if style is Format.JSON:
        print_json(window)
    elif style is Format.CSV:
        first, *others = ([window["start"], window["end"], window["answers"], *row.values()] for row in rows)
        write_csv(sys.stdout, first, others)
    else:
        dropped = ", ".join(f"{count:,} {kind}" for kind, count in window["dropped"].items() if count)
        print(
            f"\n{window['start'][:19].replace('T', ' ')} to {window['end'][11:19]} UTC: {window['answers']:,} answers."
            + (f" Dropped shares: {dropped}." if dropped else "")
            + (
                f" Periods with none: {empty:,}."
                if window["answers"] and (empty := window["empty_periods"])
                else ""
            )
        )
        most = max(1, *(row["count"] for row in rows))
        cells = [
            [
                row["value"],
                f"{row['count']:z,.0f}",
                f"{row['low']:z,.0f} to {row['high']:z,.0f}",
                "█" * round(_BAR * row["count"] / most),
            ]
            for row in rows
            if window["answers"]
        ]
        if cells:
            print_table(["value", "count", "95% interval", ""], cells, [False, True, True, False])
    sys.stdout.flush()
