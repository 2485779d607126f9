"""Which pairs of components are separate groups, and not two parts of one."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from gpuclust.mixture.features import count_values
from gpuclust.mixture.modality import compute_valley_p_value, is_multimodal
from gpuclust.mixture.path import Sample

# A Mahalanobis distance between two clusters' means. The halves of a normal distribution are 2.65
# apart and those of a uniform one 3.46, so distances near this bound also need a density valley.
MIN_DISTANCE = 3.0
# A search for the best cut of n rows adds about this many times sqrt(d / n) to the distance.
SELECTION_BIAS = 2.0
# The width of the valley test's windows, relative to the distance between the means.
WINDOW_WIDTH = 0.4


class SeparationTest(NamedTuple):
    significance: float  # of the valley test
    conclusive_distance: float  # from which no valley is required


# For whether there are groups at all, and for a further split that the evidence supports.
STRICT_TEST, WEAK_TEST = SeparationTest(0.001, 6.0), SeparationTest(0.1, 4.0)


def are_separated(sample: Sample, labels: np.ndarray, test: SeparationTest = WEAK_TEST) -> bool:
    """Return whether all pairs of the clusters are separate groups."""
    return bool(_find_separated_pairs(sample, labels, test).all())


def has_valley(sample: Sample, labels: np.ndarray) -> bool:
    """Return whether some of the clusters are separated from all the others."""
    is_joined = ~_find_separated_pairs(sample, labels, STRICT_TEST)
    return bool(connected_components(is_joined, return_labels=False) > 1)


def has_multimodal_cluster(sample: Sample, labels: np.ndarray) -> bool:
    """Return whether a cluster has several modes along its first principal axis."""
    for label in np.unique(labels) if sample.features.dimension else ():
        points, draws = sample.points[labels == label], sample.draws[labels == label]
        residuals = points - points.mean(axis=0)
        axis = np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
        if is_multimodal(*count_values(residuals @ axis, draws)):
            return True
    return False


def _find_separated_pairs(sample: Sample, labels: np.ndarray, test: SeparationTest) -> np.ndarray:
    """Return the symmetric mask of the pairs that the continuous features separate."""
    labels, d = np.unique(labels, return_inverse=True)[1], sample.features.dimension
    is_separated = np.eye(labels.max() + 1, dtype=bool)
    statistics = sample.summarize_partition(labels)
    (means, scatter), sizes = statistics.compute_scatter(), statistics.sizes
    left, right = np.triu_indices(len(sizes), 1)
    totals, differences = sizes[left] + sizes[right], means[right] - means[left]
    prior = (scatter.sum(axis=0) + np.eye(d)) / sizes.sum()
    pooled = (scatter[left] + scatter[right] + 2 * prior) / totals[:, None, None]
    directions = np.linalg.solve(pooled, differences[:, :, None])[:, :, 0]
    squares = (differences * directions).sum(axis=1)
    # The unbiased estimate of Lachenbruch and Mickey (1968).
    unbiased = (1 - (d + 3) / totals) * squares - d / sizes[left] - d / sizes[right]
    distances = np.sqrt(unbiased.clip(0))
    is_distant = distances - SELECTION_BIAS * np.sqrt(d / totals) > MIN_DISTANCE

    for pair in np.flatnonzero(is_distant & (distances < test.conclusive_distance)):
        residuals = sample.points - means[left[pair]]
        positions = residuals @ directions[pair] / squares[pair]
        residuals -= positions[:, None] * differences[pair]
        offsets = (residuals @ np.linalg.inv(pooled[pair]) * residuals).sum(axis=1)
        # Other clusters' rows near the line between the means may fill the apparent valley.
        rows = (labels == left[pair]) | (labels == right[pair]) | (offsets < 2 * d)
        centers = np.array([0, 1, 0.4, 0.5, 0.6])[:, None]
        counts = (np.abs(positions[rows] - centers) < WINDOW_WIDTH / 2) @ sample.draws[rows]
        p_value = compute_valley_p_value(counts[:2].min(), counts[2:].min())
        is_distant[pair] = p_value < test.significance
    is_separated[left, right] = is_separated[right, left] = is_distant
    return is_separated
