"""Dirichlet-multinomial marginal likelihood (evidence) of a partition, from its count table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from gpuclust.latent.levels import compute_level_evidence
from gpuclust.latent.merging import select_disjoint_pairs

# Prior concentrations. The evidence is a mixture over these and infinity, with mixture weights
# fitted to the table.
ZETA_GRID = 4.0 ** np.arange(7)
MIXTURE_ITERATIONS = 20
# Merge candidates per cluster for which the exact cost is computed.
SHORTLIST_SIZE = 3


@dataclass
class Levels:
    """The levels of column s are rows `start[s]:start[s + 1]` of a count table."""

    start: np.ndarray
    frequency: np.ndarray

    @cached_property
    def columns(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    def get_sizes(self, counts: np.ndarray) -> np.ndarray:
        return counts[: self.start[1]].sum(axis=0)

    @cached_property
    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The pseudocounts of every level at every concentration, and their log-gamma values."""
        priors = ZETA_GRID[:, None] * self.frequency
        return priors, gammaln(priors)


def compute_log_odds(
    levels: Levels, counts: np.ndarray, squared_sums: np.ndarray, entropy: float
) -> float:
    """Return F, the log odds of a soft partition against a single cluster.

    `squared_sums` is the weighted sum of squared memberships per cluster, and `entropy` the total
    entropy of the memberships.
    """
    k, sizes = counts.shape[1], levels.get_sizes(counts)
    if k == 1:
        return 0.0
    n = sizes.sum()
    softness = 1 - squared_sums / np.maximum(sizes, np.finfo(float).tiny)
    indices, clusters = np.nonzero(counts)
    observed, (priors, log_gammas) = counts[indices, clusters], levels.grid
    terms = _expect_log_gamma(priors[:, indices], observed, softness[clusters])
    terms -= log_gammas[:, indices]
    terms -= observed * np.log(levels.frequency)[indices]
    by_column = np.add.reduceat(terms, np.searchsorted(indices, levels.start[:-1]), axis=1)
    zeta = ZETA_GRID[:, None]
    by_column += (gammaln(zeta) - _expect_log_gamma(zeta, sizes, softness)).sum(
        axis=1, keepdims=True
    )
    by_column = np.vstack([by_column, np.zeros(by_column.shape[1])])

    best = by_column.max(axis=0)
    likelihoods = np.exp(by_column - best)
    mixture = np.full(len(likelihoods), 1 / len(likelihoods))
    per_column = likelihoods / len(best)
    for _ in range(MIXTURE_ITERATIONS):
        mixture *= per_column @ (1 / (mixture @ likelihoods))
    size_term = gammaln(sizes + 1).sum() + gammaln(k) - gammaln(n + k)
    return float((best + np.log(mixture @ likelihoods)).sum() + size_term + entropy - np.log(n))


def _expect_log_gamma(prior: np.ndarray, count: np.ndarray, softness: np.ndarray) -> np.ndarray:
    """Approximate E[ln Gamma(prior + count)] to second order, for variance softness * count."""
    total = prior + count
    return gammaln(total) + softness * count / (2 * total + 1)


def select_merge_pairs(
    levels: Levels, counts: np.ndarray, zeta: np.ndarray, max_merges: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `max_merges` disjoint cluster pairs, by ascending evidence loss."""
    sizes, prior = levels.get_sizes(counts), zeta[levels.columns] * levels.frequency
    counts = np.ascontiguousarray(counts.T)

    def compute_log_likelihood(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        evidence = compute_level_evidence(counts, levels.start, levels.frequency, zeta)
        return evidence + gammaln(sizes + 1)

    separate = compute_log_likelihood(counts, sizes)
    first, second = _shortlist_pairs(levels, counts + prior, sizes, zeta)
    merged = compute_log_likelihood(counts[first] + counts[second], sizes[first] + sizes[second])
    costs = separate[first] + separate[second] - merged
    return select_disjoint_pairs(first, second, costs, max_merges)


def _shortlist_pairs(
    levels: Levels, smoothed: np.ndarray, sizes: np.ndarray, zeta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest cluster pairs by Ward's criterion on Hellinger distances."""
    k = len(sizes)
    roots = np.sqrt(smoothed / (sizes[:, None] + zeta)[:, levels.columns])
    distances = np.maximum(len(zeta) - roots @ roots.T, 0)
    ward = distances / (1 / (sizes[:, None] + 1) + 1 / (sizes + 1))
    np.fill_diagonal(ward, np.inf)
    partners = np.argsort(ward, axis=1, kind="stable")[:, : min(SHORTLIST_SIZE, k - 1)]
    is_listed = np.zeros((k, k), bool)
    is_listed[np.arange(k)[:, None], partners] = True
    first, second = np.nonzero(is_listed | is_listed.T)
    return first[first < second], second[first < second]
