"""The dendrogram's leaves, computed from groups of points, and the overlaps between them."""

import numpy as np

from gpuclust.backend import Array, Backend, select_backend, with_reference
from gpuclust.graph.cluster_graph import ClusterGraph, accumulate_edges, fuse_edges
from gpuclust.graph.point_set import PointSet
from gpuclust.natural.dendrogram import (
    HEIGHT,
    LOG_RADIUS,
    N_LEAVES,
    N_ROWS,
    VARIANCE,
    VOLUME,
    Forest,
    compute_extent,
    create_forest,
)
from gpuclust.natural.local_statistics import MUTUAL, ONE_WAY, LocalStatistics
from gpuclust.primitives.groups import Groups


def measure_leaves(
    points: PointSet, stats: LocalStatistics, labels: Array, n_leaves: int
) -> tuple[Forest, ClusterGraph]:
    """The forest whose leaves are these groups of points, and the overlaps between them."""
    backend, xp, leaves = points.backend, points.backend.xp, points.group_by(labels, n_leaves)
    graph = points.accumulate_edges(_accumulate_overlaps, leaves, stats)
    if stats.is_isolated is not None:
        is_excluded = xp.zeros(n_leaves, bool)
        is_excluded[points.gather_values(labels, points.find_ids(stats.is_isolated))] = True
        kept = xp.flatnonzero(~(is_excluded.take(graph.low) | is_excluded.take(graph.high)))
        graph = graph.take_edges(kept)

    table = xp.zeros((N_ROWS, n_leaves))
    table[VOLUME], table[LOG_RADIUS], table[VARIANCE], table[HEIGHT], centers = (
        points.summarize_groups(
            _describe_leaves, leaves, points.points, stats.masses, stats.log_radii
        )
    )
    table[N_LEAVES] = 1
    return create_forest(backend, table, centers), graph


def _accumulate_overlaps_reference(leaves: Groups, stats: LocalStatistics) -> ClusterGraph:
    distances, q = (values[:, : stats.k].ravel() for values in stats.neighbors)
    p = np.repeat(np.arange(len(leaves.labels)), stats.k)
    is_mutual = distances <= np.minimum(stats.mutual_radii[p], stats.mutual_radii[q])
    weights = np.where(is_mutual, MUTUAL, ONE_WAY) * stats.unit
    radii = np.maximum(stats.log_radii[p], stats.log_radii[q])
    spans = np.log(distances[~is_mutual].astype(np.float64))
    radii[~is_mutual] = np.maximum(radii[~is_mutual], spans)
    if stats.multipliers is not None:
        weights *= np.minimum(stats.multipliers[p], stats.multipliers[q])
    sums = np.stack([weights, weights * radii], axis=1)
    a, b = leaves.labels[p], leaves.labels[q]
    return fuse_edges(select_backend("numpy"), a, b, sums, sums[:, :0], leaves.n_groups)


@with_reference(_accumulate_overlaps_reference, rtol=1e-9)
def _accumulate_overlaps(backend: Backend, leaves: Groups, stats: LocalStatistics) -> ClusterGraph:
    """Per edge, sum the relations' weights, and the weights times the larger log radius."""
    distances, indices = stats.neighbors
    return accumulate_edges(
        backend, "accumulate_overlaps", leaves, indices, stats.k, 2, 0,
        distances, stats.mutual_radii, stats.log_radii, stats.multipliers,
        MUTUAL * stats.unit, ONE_WAY * stats.unit,
    )  # fmt: skip


def _describe_leaves_reference(
    leaves: Groups, points: np.ndarray, masses: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, ...]:
    table = np.empty((3, leaves.n_groups))
    centers = np.empty((leaves.n_groups, points.shape[1]))
    for leaf, members in enumerate(np.split(leaves.order, leaves.starts[1:-1])):
        level = np.average(radii[members], weights=masses[members])
        weights = masses[members] * np.exp(2 * np.minimum(level - radii[members], 0))
        centers[leaf] = np.average(points[members], axis=0, weights=weights)
        squared = np.square(points[members] - centers[leaf]).sum(axis=1)
        variance = np.average(squared, weights=weights)
        table[:, leaf] = masses[members].sum(), level, variance
    return *table, compute_extent(np, table[1], table[2]), centers


@with_reference(_describe_leaves_reference, rtol=1e-9)
def _describe_leaves(
    backend: Backend, leaves: Groups, points: Array, masses: Array, radii: Array
) -> tuple[Array, ...]:
    """Each leaf's volume, log radius, variance, extent and center."""
    xp, n_leaves, dim = backend.xp, leaves.n_groups, points.shape[1]
    statistics = (*(xp.empty(n_leaves) for _ in range(4)), xp.empty((n_leaves, dim)))
    backend.launch(
        "describe_clusters", n_leaves,
        points, dim, masses, radii, leaves.order, leaves.starts, n_leaves, *statistics,
    )  # fmt: skip
    return statistics
