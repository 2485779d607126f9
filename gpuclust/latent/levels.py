"""The Dirichlet-multinomial model of discrete columns.

Column s owns the levels `starts[s]` up to `starts[s + 1]`. Its prior has the overall
`frequencies` as its mean, and `strengths[s]` pseudo-counts.
"""

import numpy as np
from scipy.special import gammaln

# Keeps an empty cluster's terms finite.
MIN_SIZE = 2.0**-14


def estimate_prior_strengths(
    counts: np.ndarray,
    starts: np.ndarray,
    frequencies: np.ndarray,
    sizes: np.ndarray,
    squared_sizes: np.ndarray,
) -> np.ndarray:
    """Return each column's moment estimate of its strength, from (level_count, k) `counts`.

    `squared_sizes` holds the sums of squared memberships, which set the chi-square by chance.
    """
    level_counts = np.diff(starts)
    observed = np.repeat(np.add.reduceat(counts, starts[:-1]), level_counts, axis=0)
    deviations = (counts - observed * frequencies[:, None]) ** 2 / np.maximum(observed, MIN_SIZE)
    chi_square = np.add.reduceat(deviations.sum(axis=1) / frequencies, starts[:-1])
    chance = max((squared_sizes / np.maximum(sizes, MIN_SIZE)).sum() - 1, 1e-9)
    excess = np.maximum(chi_square / np.maximum(level_counts - 1, 1) - chance, chance)
    return np.maximum(sizes.mean() * chance / excess, level_counts / 2)


def compute_level_evidence(
    counts: np.ndarray, starts: np.ndarray, frequencies: np.ndarray, strengths: np.ndarray
) -> np.ndarray:
    """Return the log marginal likelihood of each row of the (k, level_count) `counts`."""
    priors = np.repeat(strengths, np.diff(starts)) * frequencies
    observed = np.add.reduceat(counts, starts[:-1], axis=1)
    levels = (gammaln(counts + priors) - gammaln(priors)).sum(axis=1)
    return levels - (gammaln(observed + strengths) - gammaln(strengths)).sum(axis=1)
