"""Steps 2 to 6: each row's density, its distance to a denser row, and their product."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.modes.hamming import compute_distance_histograms, find_nearest_preceding

# Fraction of all pairs within the refined cutoff, following Rodriguez and Laio (2014).
CUTOFF_FRACTION = 0.02


class DecisionGraph(NamedTuple):
    """Host arrays, sorted by descending score."""

    rows: np.ndarray
    density: np.ndarray  # rho, in the units of the weights
    distance: np.ndarray  # L
    score: np.ndarray  # Z = rho L
    cutoff: int


def build_decision_graph(
    backend: Backend,
    codes: np.ndarray,
    weights: np.ndarray,
    unit_weight: int,
    choose_cutoff: Callable[[Backend, Array, Array], int],
    kernel: str = "gaussian",
) -> DecisionGraph:
    """Build the decision graph of distinct rows `codes` with integer `weights`.

    `unit_weight` is the weight of one row, which is excluded from its own density.
    """
    xp = backend.xp
    rows, row_weights = backend.asarray(codes), backend.asarray(weights)
    histograms = compute_distance_histograms(backend, rows, row_weights)
    histograms[:, 0] = xp.maximum(histograms[:, 0] - unit_weight, 0)
    cutoff = choose_cutoff(backend, histograms, row_weights)

    scaled = np.arange(histograms.shape[1]) / cutoff
    factors = np.exp(-(scaled**2)) if kernel == "gaussian" else 1.0 * (scaled <= 1)
    density = xp.zeros(len(codes))
    for d in np.flatnonzero(factors).tolist():  # fixed order: identical sums on all devices
        density += histograms[:, d] * float(factors[d])

    densest_first = xp.argsort(-density, kind="stable")
    distance = backend.to_numpy(find_nearest_preceding(backend, rows.take(densest_first, axis=0)))
    density, densest_first = map(backend.to_numpy, (density.take(densest_first), densest_first))
    distance[0] = (codes != codes[densest_first[0]]).sum(axis=1).max()

    score = density * distance
    ranking = np.argsort(-score, kind="stable")
    return DecisionGraph(
        densest_first[ranking], density[ranking], distance[ranking], score[ranking], cutoff
    )


def compute_gap_cutoff(backend: Backend, histograms: Array, weights: Array) -> int:
    """Return the published cutoff: the minimum over rows of the largest gap in sorted distances."""
    xp, n = backend.xp, len(histograms)
    previous, max_gap = xp.full(n, -1), xp.zeros(n, np.int64)
    for d in range(histograms.shape[1]):
        occurs = histograms[:, d] > 0
        max_gap = xp.where(occurs & (previous >= 0), xp.maximum(max_gap, d - previous), max_gap)
        previous = xp.where(occurs, d, previous)
    return max(1, int(max_gap.min()))


def compute_quantile_cutoff(backend: Backend, histograms: Array, weights: Array) -> int:
    """Return the smallest distance that covers CUTOFF_FRACTION of all pairs."""
    pairs = np.cumsum(backend.to_numpy((histograms * weights[:, None]).sum(axis=0)))
    return max(1, int(np.searchsorted(pairs, CUTOFF_FRACTION * pairs[-1])))
