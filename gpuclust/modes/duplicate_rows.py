"""Estimate the effective number of independent draws behind each distinct row.

The evidence assumes independent rows, so five duplicates of a random row resemble a cluster. In a
table with few possible rows, however, duplicates arise by chance and carry all the evidence. This
module distinguishes the two cases.
"""

import math
from itertools import combinations

import numpy as np

from gpuclust.backend import Backend
from gpuclust.latent.rows import MAX_TOTAL_WEIGHT
from gpuclust.latent.sampling import RowSample
from gpuclust.modes.hamming import compute_distance_histograms

# Up to this many distinct rows, the duplication rate cannot be estimated, and the counts are
# only divided by their GCD.
FEW_ROWS = 16
# A table is dense if it contains more than this fraction of all possible rows; clusters with
# disjoint levels contain far fewer. The second threshold applies up to FEW_ROWS distinct rows.
DENSE_FRACTION, DENSE_FRACTION_FEW_ROWS = 0.2, 0.5
# Minimum degrees of freedom for a variance estimate.
MIN_DOF = 8
# The duplication rate is estimated on this fraction of the rows, the most isolated ones.
ISOLATED_FRACTION = 0.25
# A row with HEAVY_RATIO times the typical weight keeps its full weight if it has neighbors at
# distance 1 or at least HEAVY_FRACTION of the total weight.
HEAVY_RATIO = 16
HEAVY_FRACTION = 0.01
# The range of draws that the int32 masses of the EM kernels can represent.
MAX_DRAWS = 2**16
MIN_DRAWS = 2.0**-8


def count_raw_draws(sample: RowSample) -> np.ndarray:
    """Return draws that count every duplicate as independent."""
    return _clip_draws(sample.weights / (sample.row_weight or sample.weights.min()))


def estimate_independent_draws(backend: Backend, sample: RowSample) -> np.ndarray:
    """Return the effective number of independent draws of each distinct row."""
    codes, weights = sample.values, sample.weights
    # Rows that repeat as often as there are distinct rows are a list of clusters.
    is_list = sample.row_weight == 1 and weights.min() >= len(codes)
    if len(codes) > FEW_ROWS and weights.min() == weights.max() and not is_list:
        return np.ones(len(codes))
    n_possible = math.prod(len(np.unique(column)) for column in codes.T)
    threshold = DENSE_FRACTION if len(codes) > FEW_ROWS else DENSE_FRACTION_FEW_ROWS
    if len(codes) / n_possible > threshold:
        step = np.gcd.reduce(weights) if sample.row_weight == 1 else weights.min()
        return _clip_draws(weights / max(step, _estimate_dispersion(backend, sample, n_possible)))
    if is_list or (len(codes) <= FEW_ROWS and sample.row_weight != 1):
        return count_raw_draws(sample)
    if len(codes) <= FEW_ROWS:
        return _clip_draws(weights / np.gcd.reduce(weights))

    # A row counts once, plus the duplicates that its neighbors or the marginals explain.
    neighbors, per_draw = _estimate_duplication(backend, sample)
    explained = neighbors + 2 * weights.sum() * _compute_row_probabilities(codes, weights)
    draws = np.minimum(weights, per_draw + explained)
    if sample.row_weight:
        is_peak = (neighbors > 0) | (weights >= HEAVY_FRACTION * weights.sum())
        draws = np.where(is_peak & (weights >= HEAVY_RATIO * per_draw), weights, draws)
    return _clip_draws(draws / per_draw)


def _clip_draws(draws: np.ndarray) -> np.ndarray:
    return np.maximum(draws * min(1, MAX_DRAWS / draws.sum()), MIN_DRAWS)


def _compute_row_probabilities(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's probability under column independence."""
    fractions, expected = weights / weights.sum(), np.ones(len(codes))
    for column in codes.T:
        expected *= np.bincount(column, fractions)[column]
    return expected


def _estimate_duplication(backend: Backend, sample: RowSample) -> tuple[np.ndarray, float]:
    """Return each row's neighbor weight at Hamming distance 1, and the weight per draw.

    The latter is Kish's sum(w^2) / sum(w) over the rows with the fewest and lightest neighbors.
    """
    weights, one_neighbor = sample.weights, 4 * MAX_TOTAL_WEIGHT
    codes, tagged = backend.asarray(sample.values), backend.asarray(weights + one_neighbor)
    neighbor_keys = backend.to_numpy(compute_distance_histograms(backend, codes, tagged)[:, 1])
    # Exclude heavy rows: they are density peaks and would bias the duplication rate.
    is_typical = weights < (
        HEAVY_RATIO * np.quantile(weights, 0.1) if sample.row_weight else np.inf
    )
    bound = np.quantile(neighbor_keys[is_typical], ISOLATED_FRACTION, method="higher")
    isolated = weights[is_typical & (neighbor_keys <= bound)].astype(np.float64)
    return neighbor_keys % one_neighbor, float((isolated * isolated).sum() / isolated.sum())


def _estimate_dispersion(backend: Backend, sample: RowSample, n_possible: int) -> float:
    """Return Pearson's chi-square per degree of freedom, without pairwise interactions.

    As in an unreplicated factorial design, higher-order interactions estimate the noise.
    """
    codes, total = sample.values, sample.weights.sum()
    fractions = sample.weights / total
    unexplained = (fractions**2 / _compute_row_probabilities(codes, sample.weights)).sum() - 1
    margins = [np.bincount(column, fractions) for column in codes.T]
    varying = [s for s, margin in enumerate(margins) if np.count_nonzero(margin) > 1]
    dof = [np.count_nonzero(margin) - 1 for margin in margins]
    residual_dof = n_possible - 1 - sum(dof)
    for a, b in combinations(varying, 2):
        expected = np.outer(margins[a], margins[b]).ravel()
        joint = np.bincount(codes[:, a].astype(np.int64) * len(margins[b]) + codes[:, b], fractions)
        observed = np.flatnonzero(joint)
        unexplained -= (joint[observed] ** 2 / expected[observed]).sum() - 1
        residual_dof -= dof[a] * dof[b]
    if residual_dof >= MIN_DOF:
        return min(total * unexplained / residual_dof, _estimate_duplication(backend, sample)[1])
    # If some possible rows are absent, the rarest observed rows correspond to about one draw.
    return _estimate_duplication(backend, sample)[1] if FEW_ROWS < len(codes) < n_possible else 0.0
