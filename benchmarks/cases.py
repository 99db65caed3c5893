"""What the benchmarks of histograms, maps, series and vectors share."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

import dpcloak

EPSILONS = (0.1, 1)


@contextmanager
def workspace(rows: pa.Table, facts: dict, person: str | None = None) -> Iterator[dpcloak.Workspace]:
    """With the table `t`, and a budget for all runs."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        settings = {"total_epsilon": 1e9, "total_delta": 0.1, "columns": {"t": facts}}
        yield dpcloak.Workspace.create(
            folder, {"t": rows}, person=person, one_row_per_person=not person, **settings
        )


def rms(errors: object) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (c if isinstance(c, str) else f"{c:,.0f}" if abs(c) >= 100 else f"{c:.3g}" for c in row)
        print(f"| {' | '.join(cells)} |", flush=True)


@contextmanager
def by_value(rows: pa.Table, facts: dict) -> Iterator[dpcloak.Workspace]:
    """Likewise, with one value as the unit and `id` as the person."""
    with workspace(rows, facts, "id") as place:
        yield weakened(place, 'unit = "value"')


def weakened(place: dpcloak.Workspace, lines: str) -> dpcloak.Workspace:
    file = place._folder.path / "dpcloak.toml"
    weaker = f'person = "id"\n{lines}\nbudget = {{ epsilon = 1e9, delta = 0.1 }}'
    file.write_text(file.read_text().replace('person = "id"', weaker))
    place.amend_ledger()
    place.load()
    return place
