"""What measuring hands to estimating: noisy numbers only."""

from dataclasses import dataclass, field

import pyarrow as pa

from dpcloak.plan.cells import Tally, Total
from dpcloak.plan.noisy import Noisy


@dataclass
class Measured:
    open_keys: pa.Table | None = None
    counts: dict[Tally, Noisy] = field(default_factory=dict)
    thresholds: dict[Tally, float] = field(default_factory=dict)
    """For a count that also selected the keys: what it had to reach."""
    rest: tuple[Tally, Noisy] | None = None
    """The rows outside one of the counts."""
    sums: dict[Total, Noisy] = field(default_factory=dict)
    centres: dict[Total, tuple[float, Tally]] = field(default_factory=dict)
    """Where there is one, the sum is of distances from that centre, over the rows of that tally."""
    clipped_share: dict[str, float] = field(default_factory=dict)
    """For each measure with a chosen cap, a guess at how much of it the cap removed."""
    unclipped_distance: dict[Total, float] = field(default_factory=dict)
    """How far from the centre the mean of a person with all their rows may be before its cap bites."""
