"""A window's histogram, from its periods' totals."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import numpy as np

from dpcloak.local.estimates import CONFIDENCE, Z
from dpcloak.local.stream.query import StreamQuery
from dpcloak.privacy.responses import Integers

DROPS = ("incomplete", "late", "repeated", "malformed", "overflow")


def window(
    query: StreamQuery, periods: range, answers: int, ones: Integers, dropped: Counter[str]
) -> dict[str, Any]:
    """A count is of the answers that all running clients had in these periods, sampled or not. Its variance has the
    noise of every bit received, and the sampling of the clients in the bucket."""
    (a, b), s = query._bits.chances, float(query._sampling)
    counts = (ones - answers * b) / ((a - b) * s)
    among = np.clip(counts * s, 0, answers)
    noise = (among * a * (1 - a) + (answers - among) * b * (1 - b)) / (a - b) ** 2
    reach = Z * np.sqrt(noise + (among + Z**2 / 2) * (1 - s)) / s
    rows = [
        {
            "value": label,
            "count": round(count, 1),
            "low": round(count - own, 1),
            "high": round(count + own, 1),
        }
        | {"share": count * s / answers if answers else None}
        for label, count, own in zip(query._buckets.labels, counts.tolist(), reach.tolist(), strict=True)
    ]
    start, end = (
        datetime.fromtimestamp(own * query.period, UTC).isoformat() for own in (periods.start, periods.stop)
    )
    return {
        "last_period": periods[-1],
        "start": start,
        "end": end,
        "answers": answers,
        "rows": rows,
        "dropped": {kind: dropped[kind] for kind in DROPS},
        "confidence": CONFIDENCE,
        "epsilon": query.epsilon,
        "unit": "answer",
        "guarantee": query.guarantee,
    }
