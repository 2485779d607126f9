"""Per-point statistics of the refined variant: K, density, mass and parent."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.consistency.repeated_rows import (
    MAX_ROW_COUNT,
    are_separate_clusters,
    has_few_distinct_rows,
)
from gpuclust.graph.density import (
    MIN_LENGTH,
    compute_log_radii_reference,
    damp_weights,
    find_weight_range,
    reject_underflow,
)
from gpuclust.graph.neighbor_graph import CURVE_DIMENSION, GraphRequest, NeighborGraph
from gpuclust.graph.point_set import PointSet
from gpuclust.natural.neighborhoods import count_rounds, find_first_rounds, find_natural_k
from gpuclust.neighbors import Neighbors
from gpuclust.primitives.groups import count_small_values

# Longer lists cost search time and find the same clusters.
MAX_K = 24
# K exceeds the natural K by 2 log2(n) less this, so that it does not span small clusters.
K_OFFSET = 10
# On a curve, random gaps reach ln n spacings, and each side of a point holds only half of its
# neighbors. So K grows faster with n there, up to a higher cap.
K_PER_BIT_ON_CURVE = 3
MAX_K_ON_CURVE = 64
# A third of the K neighbors are searched for a parent, within these bounds. Fewer would give
# initial clusters too small to measure; more would let them cross a narrow border.
MIN_K_PARENT, MAX_K_PARENT = 3, 5
# The weight of a directed neighbor relation. A mutual relation counts in both directions.
MUTUAL, ONE_WAY = 0.5, 0.01
# A group smaller than K has neighbors in other groups. To separate it, the K-th distance is
# extrapolated from the first K_LOCAL. That caps the radius, and times MUTUAL_RADIUS_SLACK the
# mutual radius.
K_LOCAL = 6
MUTUAL_RADIUS_SLACK = 1.6
# A heavily duplicated row is isolated if its K-th distance is this many times its K-th neighbor's.
ISOLATION_RATIO = 4.0
# So does each of a few such rows that together hold this fraction of the weight.
DOMINANT_FRACTION = 0.9


class LocalStatistics(NamedTuple):
    """Per-point statistics from the kNN graph."""

    neighbors: Neighbors  # at least k per point
    natural_k: int
    k: int
    dimension: float  # the intrinsic dimension
    mutual_radii: Array  # a relation is mutual if it is within this radius of both ends
    log_radii: Array  # lower is denser
    parents: Array  # the nearest denser point; a core points to itself
    masses: Array  # the weight of the point's relations; 1 on average if no row repeats
    unit: float  # the mass per unit of relation weight
    multipliers: Array | None  # the factor on a point's relations due to duplicates
    is_isolated: Array | None  # repeated rows that are clusters by themselves
    repeats: Array | None  # the damped weights

    @property
    def is_curve(self) -> bool:
        return self.dimension < CURVE_DIMENSION


def request_refined_graph(points: PointSet) -> GraphRequest:
    bits = (points.n - 1).bit_length()
    curve_k = min(K_PER_BIT_ON_CURVE * bits + MAX_K // 2, points.n // 4, MAX_K_ON_CURVE)
    return GraphRequest(max(MAX_K, curve_k) if points.dim == 1 else MAX_K, K_LOCAL, curve_k, True)


def compute_statistics(graph: NeighborGraph) -> LocalStatistics:
    """Choose K, and measure two or more points."""
    points, neighbors, dimension = graph.points, graph.neighbors, graph.dimension
    backend, n, bits = points.backend, points.n, (points.n - 1).bit_length()
    reject_underflow(points, neighbors.distances)
    is_curve, curve_k = dimension < CURVE_DIMENSION, request_refined_graph(points).curve_neighbors

    with backend.time_stage("cores"):
        rounds = points.reduce_minima(points.map_step(find_first_rounds, neighbors.indices))
        natural = find_natural_k(
            sum(points.collect_results(count_rounds, rounds, graph.n_neighbors))
        )
        # Neighborhoods that span half of the data could not separate its two halves.
        k = min(natural + max(2 * bits - K_OFFSET, 1), MAX_K, max(n // 2 - 1, 2), n - 1)
        if is_curve:
            k = max(k, min(natural + K_PER_BIT_ON_CURVE * bits, curve_k))

        repeats = is_isolated = None
        if points.is_weighted:
            k_median = 2 if is_curve else K_LOCAL
            repeats = damp_weights(points, points.weights, neighbors.indices, k_median)
            is_isolated = _find_isolated_rows(points, neighbors, k)
        radii, mutual_radii, multipliers = points.exchange_ghosts(
            points.map_step(_measure_points, neighbors, k, dimension, repeats)
        )
        parents, n_mutual = points.map_step(
            _find_parents, neighbors, k, radii, mutual_radii, is_isolated
        )
        unit = 1 / _sum_edge_weights(sum(points.collect_results(_sum_mutual, n_mutual, k)) / n, k)
        masses = points.map_step(_compute_masses, n_mutual, k, unit, repeats)
    per_point = mutual_radii, radii, parents, masses
    return LocalStatistics(
        neighbors, natural, k, dimension, *per_point, unit, multipliers, is_isolated, repeats
    )


def _measure_points_reference(
    neighbors: Neighbors, k: int, dimension: float, repeats: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    distances = neighbors.distances
    radii, mutual_radii = compute_log_radii_reference(distances, k), distances[:, k - 1].copy()
    if k > K_LOCAL:
        expected = distances[:, K_LOCAL - 1] * (k / K_LOCAL) ** (1 / dimension)
        radii = np.minimum(radii, np.log(np.maximum(expected.astype(np.float64), MIN_LENGTH)))
        mutual_radii = np.minimum(mutual_radii, MUTUAL_RADIUS_SLACK * expected)
    if repeats is None:
        return radii, mutual_radii, None
    # Duplicates count as if they were spread uniformly over their row's neighborhood.
    return radii - np.log(repeats) / dimension, mutual_radii, repeats ** (1 - 1 / dimension)


@with_reference(_measure_points_reference, rtol=1e-14)
def _measure_points(
    backend: Backend, neighbors: Neighbors, k: int, dimension: float, repeats: Array | None
) -> tuple[Array, Array, Array | None]:
    """Each point's log radius, mutual radius and multiplicity factor."""
    xp, distances, (n, width) = backend.xp, neighbors.distances, neighbors.distances.shape
    measures = xp.empty(n), xp.empty(n, distances.dtype), None if repeats is None else xp.empty(n)
    backend.launch(
        "measure_points", n,
        distances, n, width, k, K_LOCAL, (k / K_LOCAL) ** (1 / dimension), MUTUAL_RADIUS_SLACK,
        MIN_LENGTH, repeats, dimension, *measures,
    )  # fmt: skip
    return measures


def _get_kth_distances(backend: Backend, neighbors: Neighbors, k: int) -> Array:
    return neighbors.distances[:, k - 1].copy()


def _sum_mutual(backend: Backend, n_mutual: Array, k: int) -> int:
    return int(count_small_values(backend, n_mutual, k + 1) @ np.arange(k + 1))


def _sum_edge_weights(n_mutual: Array, k: int) -> Array:
    """Return the weight of a point's k outgoing relations, doubled for the incoming ones."""
    return 2 * (MUTUAL - ONE_WAY) * n_mutual + 2 * ONE_WAY * k


def _compute_masses_reference(
    n_mutual: np.ndarray, k: int, unit: float, repeats: np.ndarray | None
) -> np.ndarray:
    return _sum_edge_weights(n_mutual, k) * (unit if repeats is None else unit * repeats)


@with_reference(_compute_masses_reference)
def _compute_masses(
    backend: Backend, n_mutual: Array, k: int, unit: float, repeats: Array | None
) -> Array:
    n, slope, intercept = len(n_mutual), _sum_edge_weights(1, 0), _sum_edge_weights(0, k)
    masses = backend.xp.empty(n)
    backend.launch("compute_masses", n, n_mutual, n, slope, intercept, unit, repeats, masses)
    return masses


def _find_isolated_rows(points: PointSet, neighbors: Neighbors, k: int) -> Array | None:
    """Mark rows with over k duplicates that are far from the rest, or are nearly all the data.

    Return None if no row has that many.
    """
    if has_few_distinct_rows(points):
        return points.map_step(_is_heavy, points.weights, 0.0)
    sample = points.backend.xp.sort(points.sample_values(points.weights))
    limit = k * float(sample[len(sample) // 2])
    if find_weight_range(points, points.weights)[1] <= limit:
        return None
    n_heavy, heavy, total = np.sum(
        points.collect_results(_summarize_heavy, points.weights, limit), axis=0
    )
    if n_heavy <= MAX_ROW_COUNT and heavy >= DOMINANT_FRACTION * total:
        is_heavy = points.map_step(_is_heavy, points.weights, limit)
        if are_separate_clusters(points, points.backend.to_numpy(points.find_ids(is_heavy))):
            return is_heavy
    kth = points.exchange_ghosts(points.map_step(_get_kth_distances, neighbors, k))
    return points.map_step(_is_heavy_and_far, points.weights, limit, neighbors.indices, k, kth)


def _is_heavy(backend: Backend, weights: Array, limit: float) -> Array:
    return weights > limit


def _summarize_heavy(backend: Backend, weights: Array, limit: float) -> tuple[int, float, float]:
    heavy = weights[weights > limit]
    return len(heavy), float(heavy.sum()), float(weights.sum())


def _is_heavy_and_far(
    backend: Backend, weights: Array, limit: float, indices: Array, k: int, kth: Array
) -> Array:
    return (weights > limit) & (kth > ISOLATION_RATIO * kth.take(indices[:, k - 1]))


def _count_parent_neighbors(k: int) -> int:
    return min(k, MAX_K_PARENT, max(k // 3, MIN_K_PARENT))


def _find_parents_reference(
    neighbors: Neighbors,
    k: int,
    radii: np.ndarray,
    mutual_radii: np.ndarray,
    is_isolated: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    distances, indices = (values[:, :k] for values in neighbors)
    ranks, own = np.argsort(np.argsort(radii, kind="stable")), np.arange(len(radii), dtype="i4")
    is_denser = ranks[indices[:, : _count_parent_neighbors(k)]] < ranks[:, None]
    if is_isolated is not None:
        is_denser[is_isolated] = False
    parents = np.where(is_denser.any(axis=1), indices[own, is_denser.argmax(axis=1)], own)
    is_mutual = distances <= np.minimum(mutual_radii[:, None], mutual_radii[indices])
    return parents, is_mutual.sum(axis=1, dtype=np.int32)


@with_reference(_find_parents_reference)
def _find_parents(
    backend: Backend,
    neighbors: Neighbors,
    k: int,
    radii: Array,
    mutual_radii: Array,
    is_isolated: Array | None,
) -> tuple[Array, Array]:
    """Each point's parent, and how many of its k relations are mutual."""
    n, width = neighbors.indices.shape
    parents, n_mutual = backend.xp.empty(n, np.int32), backend.xp.empty(n, np.int32)
    backend.launch(
        "find_denser_parents", n,
        *neighbors, n, width, k, _count_parent_neighbors(k),
        radii, mutual_radii, is_isolated, parents, n_mutual,
    )  # fmt: skip
    return parents, n_mutual
