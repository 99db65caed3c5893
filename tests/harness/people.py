"""Awkward people to add to the shop's table."""

import math
from datetime import date

from hypothesis import strategies as st

HEAVY = [
    {
        "person": 9,
        "region": region,
        "item": f"own {n}" if n % 3 else "Tea",
        "day": date(2025, 1 + n % 4, 1),
        "spend": 1e9,
    }
    | {"tip": -0.0 if n % 2 else 1e300, "units": n % 11, "points": 2**62 + n, "member": n % 2 == 0}
    for n, region in enumerate(["north", "south", "nowhere", "elsewhere", None] * 60)
]

CROWDED = [
    {
        "region": "east",
        "day": date(2025, 2, 1 + n % 3),
        "spend": 90.0,
        "tip": n % 7 - 3.0,
        "units": n % 2,
        "points": n % 50,
    }
    for n in range(300)
]
"""Many rows inside every declared range."""

floats = (
    st.sampled_from([None, math.nan, math.inf, -0.0, 5e-324, 1e308, -1e308, 2.0**53, 0.1, 199.99, -7.0])
    | st.floats()
)
integers = st.sampled_from([None, 0, 1, -1, 2**63 - 1, -(2**63)]) | st.integers(-(2**63), 2**63 - 1)
row = st.fixed_dictionaries(
    {
        "region": st.sampled_from(["north", "south", "west", "mars", None]),
        "item": st.sampled_from(["Tea", "12", "1e400", None, "x" * 3000]) | st.text(max_size=3),
        "day": st.none() | st.dates(),
        "seen": st.none() | st.datetimes(),
        "spend": floats,
        "tip": floats,
        "units": integers,
        "points": integers,
        "member": st.none() | st.booleans(),
    }
)
