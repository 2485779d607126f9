"""The refined variant's density estimate, and its other per-point passes over the kNN graph."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.backend.host import ReferenceBackend
from gpuclust.graph.density import (
    compute_log_radii,
    damp_weights,
    find_weight_range,
    reject_underflow,
)
from gpuclust.graph.point_set import PointSet
from gpuclust.neighbors import Neighbors
from gpuclust.peaks.decision_graph import attach_to_cores

# The lists grow with log2(n), and reach their full length at about 2,000 points.
N_NEIGHBORS, NEIGHBORS_PER_BIT = 32, 2.9
# On a curve, random gaps reach about log n spacings, which the edge neighbors must span.
EDGES_PER_BIT = 1.7
# A point with an edge neighbor this much higher is an outlier, and has no mass.
OUTLIER_DROP = math.log(8)
# An outlier this many times heavier than its median neighbor is a cluster.
ISOLATED_WEIGHT = 32


class NeighborCounts(NamedTuple):
    """How many of a point's neighbors each step reads: 16, 12 and 6 on most data."""

    density: int
    edge: int
    parent: int


class Density(NamedTuple):
    """A level is log(rho) / dim: minus the log of a radius, whatever the dimension."""

    neighbors: Neighbors
    counts: NeighborCounts
    dim: float  # the intrinsic dimension
    levels: Array  # (n,) float64, from the first `counts.density` neighbors
    coarse_levels: Array  # the same from all the neighbors: smoother, for heights of peaks
    weights: Array | None  # damped; None if all are equal


def estimate_density(points: PointSet, neighbors: Neighbors, dim: float) -> Density:
    distances, indices = neighbors
    reject_underflow(points, distances)
    k = indices.shape[1]
    edge = max(3 * k // 8, 2)
    on_curve = int(EDGES_PER_BIT * math.log2(points.n) / dim**2)
    counts = NeighborCounts(max(k // 2, 1), min(k, max(edge, on_curve)), min(k, max(edge // 2, 2)))
    damped = None
    if points.is_weighted:
        damped = damp_weights(points, points.weights, indices, counts.parent)
    levels = points.map_step(_compute_levels, distances, counts.density, dim, damped)
    density = Density(neighbors, counts, dim, *points.exchange_ghosts((*levels, damped)))
    if damped is None:
        return density
    min_weight, max_weight = find_weight_range(points, points.weights)
    if max_weight / min_weight < ISOLATED_WEIGHT:
        return density
    raised = points.map_step(_raise_isolated_rows, density, points.weights)
    return Density(neighbors, counts, dim, *points.exchange_ghosts(raised))


def _compute_levels(
    backend: Backend, distances: Array, k_fine: int, dim: float, weights: Array | None
) -> tuple[Array, Array]:
    return (
        compute_log_radii(backend, distances, k_fine, -1.0, weights, dim),
        compute_log_radii(backend, distances, distances.shape[1], -1.0, weights, dim),
    )


def _raise_isolated_rows(
    backend: Backend, density: Density, weights: Array
) -> tuple[Array, Array, Array]:
    """A row that is repeated far from all others is a cluster, though damping makes it an outlier.

    Returns the levels, the coarse levels and the damped weights, with such points raised.
    """
    xp = backend.xp
    _, _, max_levels = find_parents(backend, density, xp.zeros(len(weights), np.int32))
    outliers = xp.flatnonzero(max_levels - density.levels >= OUTLIER_DROP)
    nearby = xp.sort(weights.take(density.neighbors.indices.take(outliers, axis=0)), axis=1)
    ratios = xp.zeros(len(weights))
    ratios[outliers] = weights.take(outliers) / nearby[:, nearby.shape[1] // 2]
    is_isolated = ratios >= ISOLATED_WEIGHT
    return (
        xp.where(is_isolated, max_levels, density.levels),
        xp.where(is_isolated, max_levels, density.coarse_levels),
        xp.where(is_isolated, ratios, density.weights),
    )


def count_neighbors(points: PointSet) -> int:
    """Return the neighbor count: smaller for small n, where it would otherwise span clusters.

    Unequal weights add noise to the densities, so the count grows with mean / min.
    """
    count = NEIGHBORS_PER_BIT * math.log2(points.n)
    if points.is_weighted and count < N_NEIGHBORS:
        weights = points.gather_to_host(points.weights, np.arange(points.n, dtype=np.int32))
        count *= min(np.mean(weights / weights.min()), N_NEIGHBORS)
    return min(N_NEIGHBORS, max(min(points.n // 2, int(count)), 8))


def _find_first_match(density: Density, qualifies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first listed neighbor that qualifies and its distance, or -1 and infinity."""
    rows, columns = np.arange(len(qualifies)), qualifies.argmax(axis=1)
    found = qualifies[rows, columns]
    distances, indices = (values[rows, columns] for values in density.neighbors)
    return np.where(found, indices, -1), np.where(found, distances.astype(np.float64), np.inf)


def _find_parents_reference(density: Density, partitions: np.ndarray) -> tuple[np.ndarray, ...]:
    levels, indices = density.levels, density.neighbors.indices
    ranks = np.argsort(np.argsort(-levels, kind="stable"))
    near = indices[:, : density.counts.parent]
    qualifies = (ranks[near] < ranks[:, None]) & (partitions[near] == partitions[:, None])
    parents, deltas = _find_first_match(density, qualifies)
    parents = np.where(parents < 0, np.arange(len(levels), dtype=np.int32), parents)
    return parents, deltas, levels[indices[:, : density.counts.edge]].max(axis=1)


@with_reference(_find_parents_reference)
def find_parents(
    backend: Backend, density: Density, partitions: Array
) -> tuple[Array, Array, Array]:
    """Each point's nearest denser close neighbor in its partition and the distance to it (a local
    peak gets itself and infinity), and the highest level among its edge neighbors.
    """
    xp, (n, stride) = backend.xp, density.neighbors.indices.shape
    parents, deltas, max_levels = xp.empty(n, np.int32), xp.empty(n), xp.empty(n)
    backend.launch(
        "find_peak_parents", n,
        *density.neighbors, n, stride, density.counts.edge, density.counts.parent,
        density.levels, partitions, parents, deltas, max_levels,
    )  # fmt: skip
    return parents, deltas, max_levels


def _weigh_points_reference(
    density: Density, max_levels: np.ndarray, log_unit: float
) -> tuple[np.ndarray, np.ndarray]:
    weights = 1.0 if density.weights is None else density.weights
    masses = np.where(max_levels - density.levels >= OUTLIER_DROP, 0.0, weights)
    return density.dim * (density.levels - log_unit), masses


@with_reference(_weigh_points_reference)
def compute_point_masses(
    backend: Backend, density: Density, max_levels: Array, log_unit: float
) -> tuple[Array, Array]:
    """Return each point's log density in the input's units, and its mass, which is 0 for an
    outlier. `max_levels` is from `find_parents`, and `log_unit` is the log of the points' unit of
    length.
    """
    n = len(max_levels)
    log_densities, masses = backend.xp.empty(n), backend.xp.empty(n)
    backend.launch(
        "compute_point_masses", n,
        density.levels, max_levels, density.weights, n, density.dim, log_unit, OUTLIER_DROP,
        log_densities, masses,
    )  # fmt: skip
    return log_densities, masses


def _find_other_key(density: Density, cutoffs: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each point's nearest edge neighbor within its cutoff that has another key, or -1."""
    distances, indices = (values[:, : density.counts.edge] for values in density.neighbors)
    qualifies = (keys[indices] != keys[:, None]) & (distances <= cutoffs[:, None])
    return _find_first_match(density, qualifies)[0]


@with_reference(lambda *args: _find_other_key(*args) >= 0)
def find_borders(backend: Backend, density: Density, cutoffs: Array, labels: Array) -> Array:
    """Return whether each point has an edge neighbor within its cutoff that has another label."""
    n, stride = density.neighbors.indices.shape
    is_border = backend.xp.empty(n, bool)
    backend.launch(
        "find_borders", n,
        *density.neighbors, n, stride, density.counts.edge, cutoffs, labels, is_border,
    )  # fmt: skip
    return is_border


@with_reference(
    lambda is_border, is_noise: ~is_border if is_noise is None else ~(is_border | is_noise)
)
def mark_cores(backend: Backend, is_border: Array, is_noise: Array | None) -> Array:
    """Return whether each point is in neither mask."""
    is_core = backend.xp.empty_like(is_border)
    backend.launch("mark_cores", len(is_core), is_border, is_noise, len(is_core), is_core)
    return is_core


def _attach_points_reference(
    density: Density,
    cutoffs: np.ndarray,
    labels: np.ndarray,
    is_core: np.ndarray,
    is_noise: np.ndarray | None,
) -> np.ndarray:
    nearest_cores = _find_other_key(density, cutoffs, is_core)
    is_noise = np.zeros_like(is_core) if is_noise is None else is_noise
    return attach_to_cores(ReferenceBackend(), labels, is_core, is_noise, nearest_cores)


@with_reference(_attach_points_reference)
def attach_points(
    backend: Backend,
    density: Density,
    cutoffs: Array,
    labels: Array,
    is_core: Array,
    is_noise: Array | None,
) -> Array:
    """As `attach_to_cores`, with the nearest core points taken from the edge neighbors."""
    n, stride = density.neighbors.indices.shape
    attached = backend.xp.empty(n, np.int32)
    backend.launch(
        "attach_points", n,
        *density.neighbors, n, stride, density.counts.edge, cutoffs, labels,
        is_core, is_noise, attached,
    )  # fmt: skip
    return attached
