"""The gate that recognizes high-dimensional data, and the noise rule for such data.

Distances concentrate there, so radii say little about density. Shared neighbors are used instead.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.density import MIN_LENGTH, compute_log_radii
from gpuclust.graph.point_set import PointSet
from gpuclust.neighbors import Neighbors

# Up to 8 columns, radii estimate density well, and a fit can be partitioned by space.
MIN_COLUMNS = 9
MIN_POINTS = 64  # four neighborhoods
MIN_INTRINSIC_DIMENSION = 5.0
# Near-duplicates and tight classes lower the intrinsic dimension, but not the effective rank.
MIN_EFFECTIVE_RANK = 16.0
# If a typical list jumps by this factor, it leaves a group that is smaller than itself. Few such
# groups are clusters, which only radii can tell apart. Many are near-duplicates.
MAX_LIST_GAP, MAX_SMALL_GROUP_POINTS = 1.6, 800
NEAR_NEIGHBORS = 10  # for radii, crossings and votes
MAX_NEIGHBORS = 16  # for the dimension and the shared-neighbor counts
SAMPLE_SIZE = 2048
# A point is noise if its radius exceeds the least within this many hops by NOISE_FACTOR times its
# contrast, in logarithms. The contrast is its RMS distance to all points over its radius.
NOISE_HOPS, NOISE_FACTOR = 2, 2.0


class HighDimensionalGraph(NamedTuple):
    neighbors: Neighbors
    dimension: float
    log_radii: Array
    center: np.ndarray
    variance: float  # the mean squared distance from `center`


def analyze_dimension(cloud: PointSet, neighbors: Neighbors) -> HighDimensionalGraph | None:
    """The statistics of `cloud` if it is high-dimensional, else None."""
    if cloud.dim < MIN_COLUMNS or cloud.n < MIN_POINTS:
        return None
    backend, step = cloud.backend, -(-cloud.n // SAMPLE_SIZE)
    points, distances = (
        backend.to_numpy(values[::step]).astype(np.float64)
        for values in (cloud.points, neighbors.distances)
    )
    distances = distances[:, :MAX_NEIGHBORS]
    has_gap = (distances[:, 6:] > MAX_LIST_GAP * distances[:, 5:-1]).any(axis=1)
    if cloud.n <= MAX_SMALL_GROUP_POINTS and has_gap.mean() > 0.5:
        return None
    center = points.mean(axis=0)
    points -= center
    dimension = _estimate_dimension(distances)
    if dimension < MIN_INTRINSIC_DIMENSION and _compute_effective_rank(points) < MIN_EFFECTIVE_RANK:
        return None
    radii = compute_log_radii(backend, neighbors.distances, NEAR_NEIGHBORS)
    variance = float(np.square(points).sum() / len(points))
    return HighDimensionalGraph(neighbors, dimension, radii, center, variance)


def _estimate_dimension(distances: np.ndarray) -> float:
    """The higher of two estimates. Near-duplicates lower only the first, tiny groups the second."""
    logs, k = np.log(np.maximum(distances, MIN_LENGTH)), distances.shape[1]
    near_inverse = (logs[:, 5:6] - logs[:, :5]).mean()
    far_inverse = (logs[:, k - 1] - logs[:, k // 2 - 1]).mean() / math.log(k / (k // 2))
    return 1 / max(min(near_inverse, far_inverse), 1e-9)


def _compute_effective_rank(centered: np.ndarray) -> float:
    """The participation ratio of the covariance's eigenvalues."""
    rows = centered.T if len(centered) > centered.shape[1] else centered
    scatter = rows @ rows.T
    return float(np.trace(scatter) ** 2 / max(np.square(scatter).sum(), MIN_LENGTH))


def find_isolated_points(cloud: PointSet, graph: HighDimensionalGraph) -> Array:
    """The noise: light points whose neighbors are almost as far from them as all other points."""
    backend = cloud.backend
    median_radius, median_weight = (
        float(np.median(backend.to_numpy(cloud.sample_values(values))))
        for values in (graph.log_radii, cloud.weights)
    )
    max_weight = NEAR_NEIGHBORS * median_weight
    return _flag_isolated(backend, cloud.points, cloud.weights, graph, median_radius, max_weight)


def _flag_isolated_reference(
    points: np.ndarray,
    weights: np.ndarray,
    graph: HighDimensionalGraph,
    median_radius: float,
    max_weight: float,
) -> np.ndarray:
    least = radii = graph.log_radii
    for _ in range(NOISE_HOPS):
        least = np.minimum(least, least[graph.neighbors.indices[:, :NEAR_NEIGHBORS]].min(axis=1))
    mean_squares = np.square(points - graph.center).sum(axis=1) + graph.variance
    contrasts = np.maximum(np.log(mean_squares) / 2 - radii, 0)
    excess = radii - np.maximum(least, median_radius)
    return (excess > NOISE_FACTOR * contrasts) & (weights < max_weight)


@with_reference(_flag_isolated_reference)
def _flag_isolated(
    backend: Backend,
    points: Array,
    weights: Array,
    graph: HighDimensionalGraph,
    median_radius: float,
    max_weight: float,
) -> Array:
    xp, indices, least = backend.xp, graph.neighbors.indices, graph.log_radii
    for _ in range(NOISE_HOPS):
        previous, least = least, xp.empty_like(least)
        backend.launch(
            "find_least_radii",
            len(points),
            previous,
            indices,
            *indices.shape,
            NEAR_NEIGHBORS,
            least,
        )
    is_isolated = xp.empty(len(points), bool)
    backend.launch(
        "flag_isolated_points", len(points),
        points, *points.shape, weights, graph.log_radii, least, backend.asarray(graph.center),
        graph.variance, median_radius, max_weight, NOISE_FACTOR, is_isolated,
    )  # fmt: skip
    return is_isolated
