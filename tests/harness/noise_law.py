"""Samples against an exact distribution."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-6


def follows_weights(samples, support, log_weights):
    """Chi-squared test of integer samples. Outcomes expected fewer than 20 times are pooled."""
    weights = np.exp(np.asarray(log_weights, dtype=float) - max(log_weights))
    expected = len(samples) * weights / weights.sum()
    values, counts = np.unique(samples, return_counts=True)
    seen = dict(zip(values.tolist(), counts.tolist(), strict=True))
    common = expected >= 20
    observed = np.array([seen.get(value, 0) for value in np.asarray(support)[common].tolist()])
    rare = len(samples) - observed.sum()
    if stats.poisson.sf(rare - 1, expected[~common].sum()) < FALSE_ALARM:
        return False
    scaled = expected[common] * observed.sum() / expected[common].sum()
    return common.sum() < 2 or stats.chisquare(observed, scaled).pvalue > FALSE_ALARM


def follows_curve(samples, distribution):
    """For scales so large that the discrete law is the continuous one, with uniform low bits."""
    low_bits = np.array([int(sample) % 16 for sample in samples])
    fits = stats.kstest(np.array(samples, dtype=float), distribution.cdf).pvalue > FALSE_ALARM
    return fits and follows_weights(low_bits, range(16), [0] * 16)
