"""A test of central symmetry, which a single cluster has and most mixtures lack."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.special import chdtrc

from gpuclust.mixture.features import compute_normal_scores, count_values

# The test has a term for every triple of this many principal components.
MAX_SYMMETRY_DIMENSION = 12


def compute_symmetry_p_value(X: np.ndarray, draws: np.ndarray) -> float:
    """Return the p-value that the normal scores of the columns of X are centrally symmetric.

    They are for any elliptical or symmetric cluster, under any monotone transform of each column.
    The statistic sums the squared t-statistics of the whitened scores' third-order Hermite moments.
    """
    scores = np.zeros(X.shape)
    for index, column in enumerate(X.T):
        values, totals = count_values(column, draws)
        scores[:, index] = np.append(compute_normal_scores(totals)[0], 0)[
            np.searchsorted(values, column)
        ]
    variances, axes = np.linalg.eigh(scores.T * draws @ scores / draws.sum())
    is_used = variances > max(variances[:-MAX_SYMMETRY_DIMENSION].max(initial=0), 1e-6)
    z = scores @ axes[:, is_used] / np.sqrt(variances[is_used])
    triples = np.array(list(combinations_with_replacement(range(z.shape[1]), 3)))
    terms = z[:, triples[:, 0]] * z[:, triples[:, 1]] * z[:, triples[:, 2]]
    terms -= z @ (z.T * draws @ terms) / draws.sum()
    deviations = np.sqrt(draws @ terms**2) + 1e-9
    terms /= deviations
    statistic = ((draws @ terms) ** 2).sum()
    # Satterthwaite's approximation for a sum of squares of correlated terms.
    scale = max(((terms.T * draws @ terms) ** 2).sum() / len(triples), 1)
    return float(chdtrc(len(triples) / scale, statistic / scale))
