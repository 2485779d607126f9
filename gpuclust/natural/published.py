"""The published variant: the patent's steps S2 to S8."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.cluster_graph import fuse_edges
from gpuclust.natural.neighborhoods import (
    MAX_NATURAL_K,
    count_rounds,
    find_first_rounds,
    find_natural_k,
)
from gpuclust.natural.path_distances import PathDistances
from gpuclust.natural.result import Result
from gpuclust.natural.spaces import Space
from gpuclust.primitives.groups import group_by
from gpuclust.primitives.pointer_jumping import find_roots
from gpuclust.primitives.sorting import argsort_keys, find_distinct_rows, invert_order

# The candidates are the cuts into 2 to min(MAX_CUT, sqrt n) clusters.
MAX_CUT = 60

_NO_VALUE = np.int64(2**63 - 1)  # as in kernels/natural/neighborhoods.cu


class InitialClusters(NamedTuple):
    """Clusters that overlap at their boundaries, numbered from the densest core."""

    k: int  # the natural K
    cores: Array  # (m,) int32
    points: Array  # int32, ascending: one entry for each cluster that holds the point
    clusters: Array  # int32: that cluster
    nearby: Array  # (m, width) int32: the cluster that visited each of a core's neighbors, or -1


def cluster_published(backend: Backend, space: Space, n_clusters: int | None) -> Result:
    """Cluster two points or more."""
    initial = find_initial_clusters(backend, space, n_clusters or 1)
    with backend.time_stage("path distances"):
        paths = find_path_distances(backend, initial)
        if n_clusters is None:
            n_cuts = min(MAX_CUT, math.isqrt(space.n), len(initial.cores))
            # One cluster scores 0, so it is the answer if no cut does better.
            n_clusters = max(
                range(1, n_cuts + 1), key=lambda k: paths.score_labels(paths.cut_tree(k))
            )
        assigned = _assign_nearest_cores(backend, space, initial)
        labels = backend.asarray(paths.cut_tree(n_clusters)).take(assigned)
    linkage = backend.asarray(paths.linkage)
    return Result(labels, n_clusters, initial.k, initial.k, initial.cores, assigned, linkage)


class PublishedScorer:
    """Scores labelings of one space of two points or more, whose cores it finds only once."""

    def __init__(self, backend: Backend, space: Space) -> None:
        initial = find_initial_clusters(backend, space)
        self.backend, self.cores = backend, initial.cores
        self.paths = find_path_distances(backend, initial)

    def score_labels(self, classes: Array, n_classes: int) -> float:
        """`classes` gives each point one of 0..n_classes-1, or -1 for noise."""
        return self.paths.score_labels(self.backend.to_numpy(classes.take(self.cores)))


def find_initial_clusters(backend: Backend, space: Space, min_clusters: int = 1) -> InitialClusters:
    """S3 and S4. If that gives fewer than `min_clusters` clusters, every point starts one."""
    xp, n = backend.xp, space.n
    distances, indices = space.get_neighbors(MAX_NATURAL_K)
    with backend.time_stage("cores"):
        rounds = find_first_rounds(backend, indices)
        k = find_natural_k(count_rounds(backend, rounds, indices.shape[1]))
        by_density = argsort_keys(backend, distances[:, k - 1] / space.weights)
        ranks, ids = invert_order(backend, by_density), xp.arange(n, dtype=np.int32)
        neighbor_ranks = ranks.take(indices[:, :k])
        densest_reverse = _propagate_minimum(backend, indices, k, ranks, ranks.astype(np.int64))
        is_core = neighbor_ranks.min(axis=1) > ranks
        is_core |= (rounds < k) & (densest_reverse == ranks)

        visitors = _find_visitors(backend, indices, k, ranks, by_density, is_core)
        if int((visitors == ranks).sum()) < min_clusters:
            visitors = ranks
        core_ranks = xp.flatnonzero(visitors.take(by_density) == ids)
        cluster_of_rank = xp.full(n + 1, -1, np.int32)
        cluster_of_rank[core_ranks] = ids[: len(core_ranks)]
        owners = cluster_of_rank.take(visitors)

        # A cluster is the points that its core visited, and their sparser neighbors.
        visited = xp.flatnonzero(owners >= 0).astype(np.int32)
        is_boundary = (neighbor_ranks > ranks[:, None]) & (
            owners.take(indices[:, :k]) != owners[:, None]
        )
        rows, columns = xp.nonzero(is_boundary & (owners >= 0)[:, None])
        points = xp.concatenate([visited, indices[rows, columns]]).astype(np.int64)
        clusters = xp.concatenate([owners.take(visited), owners.take(rows)])
        pairs = find_distinct_rows(backend, (points * n + clusters)[:, None]).rows[:, 0]
    points, clusters = (pairs // n).astype(np.int32), (pairs % n).astype(np.int32)
    cores = by_density.take(core_ranks)
    return InitialClusters(k, cores, points, clusters, owners.take(indices.take(cores, axis=0)))


def _find_visitors(
    backend: Backend, indices: Array, k: int, ranks: Array, by_density: Array, is_core: Array
) -> Array:
    """The rank of the densest core that reaches each point through sparser neighbors, or n.

    Each round, a point follows whichever denser point has the best visitor so far. Pointer jumping
    then propagates a visitor along a chain of any length.
    """
    xp, n = backend.xp, len(ranks)
    visitors = xp.where(is_core, ranks, np.int32(n))
    best, is_updated = xp.full(n, _NO_VALUE), xp.ones(n, bool)
    while bool(is_updated.any()):
        values = xp.where(is_updated, visitors.astype(np.int64) * n + ranks, _NO_VALUE)
        best = xp.minimum(best, _propagate_minimum(backend, indices, k, ranks, values))
        # Between equal visitors, the denser point's value is lower.
        improved = visitors.take(find_roots(backend, by_density.take(best % n)))
        visitors, is_updated = xp.minimum(improved, visitors), improved < visitors
    return visitors


def find_path_distances(backend: Backend, initial: InitialClusters) -> PathDistances:
    """S5 and S6: the distance of two clusters is their total size over their shared points."""
    xp, points, clusters = backend.xp, initial.points, initial.clusters
    firsts, seconds, shift = [clusters[:0]], [clusters[:0]], 1
    sharing = xp.flatnonzero(points[:-1] == points[1:])
    padded = xp.concatenate([points, xp.full(1, -1, np.int32)])
    while len(sharing):
        firsts.append(clusters.take(sharing))
        seconds.append(clusters.take(sharing + shift))
        shift += 1
        sharing = sharing[padded.take(sharing + shift) == points.take(sharing)]
    a, b, n_cores = xp.concatenate(firsts), xp.concatenate(seconds), len(initial.cores)
    ones = xp.ones((len(a), 1))
    low, high, shared, _ = fuse_edges(backend, a, b, ones, ones[:, :0], n_cores)
    sizes = xp.bincount(clusters, minlength=n_cores)
    distances = (sizes.take(low) + sizes.take(high)) / shared[:, 0]
    return PathDistances(*map(backend.to_numpy, (low, high, distances, initial.nearby)))


def _assign_nearest_cores(backend: Backend, space: Space, initial: InitialClusters) -> Array:
    """Each point's nearest core among those whose clusters hold it, or else among all."""
    xp = backend.xp
    distances = space.measure_pairs(initial.points, initial.cores.take(initial.clusters))
    by_distance = argsort_keys(backend, xp.ascontiguousarray(distances))
    memberships = group_by(backend, initial.points.take(by_distance), space.n)
    nearest = memberships.order.take(xp.minimum(memberships.starts[:-1], len(distances) - 1))
    assigned = initial.clusters.take(by_distance.take(nearest))
    unassigned = xp.flatnonzero(memberships.sizes == 0)
    if len(unassigned):
        assigned[unassigned] = space.find_nearest(unassigned, initial.cores)
    assigned[initial.cores] = xp.arange(len(initial.cores), dtype=np.int32)
    return assigned


def _propagate_minimum_reference(
    indices: np.ndarray, k: int, ranks: np.ndarray, values: np.ndarray
) -> np.ndarray:
    best = values.copy()
    rows, columns = np.nonzero(ranks[indices[:, :k]] > ranks[:, None])
    np.minimum.at(best, indices[rows, columns], values[rows])
    return best


@with_reference(_propagate_minimum_reference)
def _propagate_minimum(
    backend: Backend, indices: Array, k: int, ranks: Array, values: Array
) -> Array:
    """The minimum of each point's value and those of its denser reverse neighbors."""
    (n, width), best = indices.shape, values.copy()
    backend.launch("propagate_minimum", n, indices, n, width, k, ranks, values, best)
    return best
