"""A private start: from one group of all rows to many small ones, by splitting those with the most loss.

After Linde, Buzo and Gray 1980, An Algorithm for Vector Quantizer Design. Large groups need little of the price,
and a small group's rows lie close to its centre, so its noise is small too.
"""

import math
from fractions import Fraction

import numpy as np

from dpcloak.curator.private_points import OFFSETS, PrivatePoints
from dpcloak.plan.noisy import Floats
from dpcloak.plan.points import Tally
from dpcloak.releases.clusters.lloyd import Groups
from dpcloak.releases.clusters.merging import split
from dpcloak.releases.result import Progress
from dpcloak.releases.wallet import Wallet

_SIGNAL = 2
"""How many times its noise a group of the last level should have in rows."""
_GROWTH, _STEEPNESS, _SETTLING = 2, 0.7, 1


def noise_length(points: PrivatePoints, share: Fraction, columns: int) -> float:
    """Of the noise in one centre's offsets, in rows at its full reach."""
    return float(points.deviation(share * OFFSETS) * columns ** (1 / points.allotment.norm_order))


def tallied(points: PrivatePoints, groups: Groups, share: Fraction, purpose: str) -> Tally:
    reaches = groups.reaches(noise_length(points, share, groups.centres.shape[1]))
    return points.tally(groups.centres, reaches, share, purpose)


def grown(
    points: PrivatePoints, far_corner: Floats, rows: float, sizes: range, share: Fraction, progress: Progress
) -> Groups:
    """As many groups within `sizes` as the noise allows, less those that turn out empty."""
    rng, order = np.random.default_rng(0), points.allotment.norm_order
    afforded = rows / (_SIGNAL * noise_length(points, share / 4, len(far_corner)))
    most = min(max(int(afforded), sizes[0]), sizes[-1])
    levels = math.ceil(math.log(most, _GROWTH))
    counts = [1, *(round(most ** (level / levels)) for level in range(1, levels + 1)), *[most] * _SETTLING]
    weights, wallet = np.array(counts) ** (_STEEPNESS * order), Wallet()
    groups = Groups.unmeasured(
        far_corner[None] / 2, np.array([rows]), np.linalg.norm([far_corner], axis=1) / 3
    )
    for level, count in enumerate(counts, 1):
        progress(f"Finding a start: step {level} of {len(counts)}")
        part = wallet.left if level == len(counts) else wallet.take(weights[level - 1] / weights.sum())
        groups = split(groups, min(max(count - len(groups), 0), len(groups)), rng)
        groups = groups.moved(tallied(points, groups, share * part, f"start {level}"), far_corner)
        if groups.clear.any():
            groups = groups.take(groups.clear)
    return groups
