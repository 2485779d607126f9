"""Which columns can show clusters.

A column that is independent of all others, and has one mode, says nothing about any cluster. It is
left out before the search, so that adding one to a table cannot change the result.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc

from gpuclust.mixture.features import count_values
from gpuclust.mixture.modality import is_multimodal

# The probability that an independent column is called dependent.
SIGNIFICANCE = 1e-3
# Coarse bins have the power to find a trend, and fine ones to find a pattern.
BIN_COUNTS = (3, 8)
MAX_LEVEL_COUNT = 1024
# Pearson's statistic has a heavy tail where the expected counts are lower than this.
MIN_EXPECTED_COUNT = 2


class Screening(NamedTuple):
    """Masks of columns."""

    is_relevant: np.ndarray
    is_linked: np.ndarray  # relevant, and continuous or tied by dependence to a continuous column


def find_relevant_columns(X: np.ndarray, draws: np.ndarray, is_discrete: np.ndarray) -> Screening:
    """Find the columns of the sample X that depend on another, or are multimodal."""
    column_count = X.shape[1]
    is_dependent = np.zeros((column_count, column_count), bool)
    for bin_count in BIN_COUNTS if column_count > 1 else ():
        bin_counts = np.where(is_discrete, 0, bin_count)
        codes = [_bin_column(x, draws, count) for x, count in zip(X.T, bin_counts, strict=True)]
        test_count = len(BIN_COUNTS) * (column_count - 1)  # for Bonferroni's correction
        is_dependent |= _test_pairs(codes, draws) * test_count < SIGNIFICANCE
    is_relevant = is_dependent.sum(axis=0) > 0
    for column in np.flatnonzero(~is_relevant & ~is_discrete):
        is_relevant[column] = is_multimodal(*count_values(X[:, column], draws))
    groups = connected_components(is_dependent, directed=False)[1]
    return Screening(is_relevant, is_relevant & np.isin(groups, groups[~is_discrete]))


def compute_label_p_values(X: np.ndarray, labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the p-value that each discrete column of X is independent of `labels`."""
    return _test_pairs([_bin_column(x, draws, 0) for x in (1.0 * labels, *X.T)], draws)[0, 1:]


def _bin_column(column: np.ndarray, draws: np.ndarray, bin_count: int) -> np.ndarray:
    """Return codes from 0: quantile bins, or levels if `bin_count` is 0. NaN has its own code."""
    values, totals = count_values(column, draws)
    if bin_count:
        codes = ((totals.cumsum() - totals / 2) / totals.sum() * bin_count).astype(int)
    else:
        codes = np.minimum(np.argsort(np.argsort(-totals, kind="stable")), MAX_LEVEL_COUNT)
    return np.unique(np.append(codes, -1)[np.searchsorted(values, column)], return_inverse=True)[1]


def _test_pairs(columns: list[np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Return the p-values of Pearson's chi-square test for all pairs; 1 on the diagonal."""
    level_counts = np.array([codes.max() + 1 for codes in columns])
    starts = np.append(0, level_counts.cumsum())
    cells = np.transpose(columns) + starts[:-1]
    weights = np.repeat(draws, len(columns))
    totals = np.bincount(cells.ravel(), weights)
    statistics = np.empty((len(columns), len(columns)))
    for index, codes in enumerate(columns):
        expected = np.outer(totals[starts[index] : starts[index + 1]], totals / draws.sum())
        observed = np.bincount(
            (codes[:, None] * len(totals) + cells).ravel(), weights, expected.size
        )
        terms = (observed.reshape(expected.shape) - expected) ** 2
        terms /= np.maximum(expected, MIN_EXPECTED_COUNT)
        statistics[index] = np.add.reduceat(terms.sum(axis=0), starts[:-1])
    np.fill_diagonal(statistics, 0)
    return chdtrc(np.maximum(np.outer(level_counts - 1, level_counts - 1), 1), statistics)
