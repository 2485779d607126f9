"""How well a mixture predicts held-out rows, against an estimate that assumes no shape."""

from functools import reduce

import numpy as np
from scipy.spatial.distance import cdist

from gpuclust.mixture.model import Model, Statistics
from gpuclust.mixture.path import Sample

FOLD_COUNT = 8
NEIGHBOR_COUNT = 16
# Kernel variances, relative to the mean squared distance to the neighbors along one axis.
BANDWIDTH_FACTORS = (0.25, 0.5, 1, 2, 4)
MAX_SCORED_ROW_COUNT = 1024


def compute_likelihood_deficit(sample: Sample, models: list[Model]) -> float:
    """Return the nats per row by which a kernel estimate beats the best of `models`.

    The sample must have continuous features only, and over NEIGHBOR_COUNT rows, all complete.
    """
    scored_count = min(len(sample.X), MAX_SCORED_ROW_COUNT)
    mixture_score = max(_score_mixture(sample, model, scored_count) for model in models)
    return _score_kernel_estimate(sample, scored_count) - mixture_score


def _score_mixture(sample: Sample, model: Model, scored_count: int) -> float:
    """Return the first rows' mean log likelihood, each fold's without its own statistics."""
    folds = [sample.select_rows(slice(first, None, FOLD_COUNT)) for first in range(FOLD_COUNT)]
    parts = [fold.run_e_step(model)[0] for fold in folds]
    total, log_likelihood = reduce(Statistics.add_sums, parts), 0.0
    for first, part in enumerate(parts):
        held_out = sample.select_rows(slice(first, scored_count, FOLD_COUNT))
        others = model.rebuild_model(total.add_sums(part, -1))
        log_likelihood += held_out.run_e_step(others)[1].log_likelihoods.sum()
    return float(log_likelihood / sample.draws[:scored_count].sum())


def _score_kernel_estimate(sample: Sample, scored_count: int) -> float:
    """Return the first rows' mean leave-one-out log likelihood under adaptive Gaussian kernels."""
    points, draws, d = sample.points, sample.draws, sample.features.dimension
    ties = sample.features.get_tie_variances(sample.X).sum(axis=1)
    distances = cdist(points, points, "sqeuclidean").astype(np.float32)
    np.fill_diagonal(distances, np.inf)
    nearest = np.partition(distances, NEIGHBOR_COUNT - 1)[:, :NEIGHBOR_COUNT]
    local_variances = (nearest.mean(axis=1) + ties + 1e-12) / d
    distances = (distances + ties[:, None].astype(np.float32))[:scored_count]
    scores = []
    for factor in BANDWIDTH_FACTORS:
        variances = factor * local_variances
        exponents = distances * (-0.5 / variances).astype(np.float32)
        exponents += (np.log(draws) - d / 2 * np.log(2 * np.pi * variances)).astype(np.float32)
        peaks = exponents.max(axis=1, keepdims=True)
        sums = np.exp((exponents - peaks).clip(-60)).sum(axis=1)
        log_densities = peaks[:, 0] + np.log(sums / (draws.sum() - draws[:scored_count]))
        scores.append(np.average(log_densities, weights=draws[:scored_count]))
    return float(max(scores))
