"""The published variant: Rodriguez and Laio's density peaks inside each partition of the grid."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.density import MIN_LENGTH
from gpuclust.graph.partitions import PointPartitions
from gpuclust.peaks.all_pairs import (
    MAX_POINTS_FOR_QUANTILE,
    Pairs,
    compute_density,
    compute_quantiles,
    search_by_key,
)
from gpuclust.peaks.decision_graph import (
    DecisionGraph,
    Peaks,
    attach_to_cores,
    find_densest,
    find_halo,
    follow_parents,
)
from gpuclust.peaks.denser import link_peaks
from gpuclust.peaks.partitions import create_one_partition, partition_by_cells
from gpuclust.primitives.groups import Groups, find_group_maxima, sum_groups
from gpuclust.primitives.pointer_jumping import label_trees
from gpuclust.primitives.sorting import argsort_keys, invert_order

CUTOFF_QUANTILE = 0.02  # of a partition's pairs lie within its cutoff
CENTER_DEVIATIONS = 3.0  # a center's rho * delta is this far above its partition's mean
SMALLEST_RHO = float(np.finfo(np.float64).tiny)  # keeps the logarithm finite


class Sample(NamedTuple):
    """Points in lexicographic order, or else a float64 matrix of their distances; all below 1."""

    points: Array | None
    matrix: Array | None
    weights: Array
    rows: Array  # each point's row of the input

    def create_pairs(self, backend: Backend, partitions: Groups) -> Pairs:
        n, order = len(self.weights), partitions.order
        values, dim = self.matrix, 0
        if self.points is not None:
            values = backend.xp.ascontiguousarray(self.points.take(order, axis=0).T, np.float64)
            dim = len(values)
        return Pairs(values, n, dim, partitions.labels.take(order), partitions.starts)


def run_published(
    backend: Backend,
    sample: Sample,
    n_clusters: int | None,
    grid_scale: float | None,
    cutoff: float | None,
    noise: str,
) -> Peaks:
    """Cluster one point or more. `noise` is "halo" or "none"; a matrix has no grid."""
    xp, n = backend.xp, len(sample.weights)
    parts = PointPartitions(backend, n)
    with backend.time_stage("partitions"):  # steps 2 to 4
        partitions, side = create_one_partition(parts), MIN_LENGTH
        if grid_scale is not None and sample.points is not None:
            partitions, side = partition_by_cells(parts, sample.points, sample.weights, grid_scale)
        # Up to step 7, points are numbered in the order of their partitions.
        pairs, order = sample.create_pairs(backend, partitions), partitions.order
        spans = Groups(pairs.partitions, xp.arange(n, dtype=np.int32), partitions.starts)

    with backend.time_stage("density"):  # step 5: dc and rho
        if cutoff is None:
            cutoffs = compute_quantiles(backend, pairs, CUTOFF_QUANTILE, MAX_POINTS_FOR_QUANTILE)
            cutoffs = xp.where(cutoffs > 0, cutoffs, side)
        else:
            cutoffs = xp.full(partitions.n_groups, cutoff)
        cutoffs = xp.clip(cutoffs, MIN_LENGTH, 1 / MIN_LENGTH)
        weights, radii = sample.weights.take(order), cutoffs.take(pairs.partitions)
        # A point's duplicates are neighbors at distance 0.
        rho = compute_density(backend, pairs, weights, cutoffs) + xp.maximum(weights - 1, 0)

    with backend.time_stage("decision graph"):  # step 5: delta and the centers
        ranks = invert_order(backend, argsort_keys(backend, -rho))
        parents, delta = search_by_key(backend, pairs, ranks, xp.full(n, np.inf), lower_only=True)
        maxima = xp.flatnonzero(parents < 0).astype(np.int32)
        to_maximum = pairs.measure_squared(maxima.take(pairs.partitions))
        delta[maxima] = xp.sqrt(find_group_maxima(backend, spans, to_maximum))
        parents[maxima] = maxima
        if len(maxima) > 1:
            denser, _ = link_peaks(backend, pairs.values.take(maxima, axis=1).T, rho.take(maxima))
            parents[maxima] = maxima.take(denser)
        if n_clusters is None:
            is_center = (delta > radii) & _mark_large_values(backend, spans, rho * delta)
            is_center[maxima] = True
        else:
            scores = xp.where(ranks == 0, np.inf, rho * delta)
            is_center = invert_order(backend, argsort_keys(backend, -scores)) < n_clusters

    with backend.time_stage("borders and noise"):  # steps 6 and 7
        labels, centers = follow_parents(backend, parents, is_center)
        is_border = search_by_key(backend, pairs, labels, radii)[0] >= 0
        halo = find_halo(parts, rho, labels, len(centers), is_border)
        if noise == "halo":
            nearest_cores, _ = search_by_key(backend, pairs, halo.astype(np.int32), radii)
            labels = attach_to_cores(backend, labels, ~halo, halo, nearest_cores)

    positions = invert_order(backend, order)
    labels, rho, delta, parents, radii, halo = (
        values.take(positions) for values in (labels, rho, delta, order.take(parents), radii, halo)
    )
    centers = order.take(centers)
    if n_clusters is None:
        with backend.time_stage("merging"):  # step 8
            all_pairs = sample.create_pairs(backend, create_one_partition(parts))
            owners, n_merged = _merge_nearby(backend, all_pairs, labels, len(centers), radii)
            labels = owners[labels]
            centers = find_densest(backend, rho.take(centers), centers, owners[:-1], n_merged)
    graph = DecisionGraph(xp.log(xp.maximum(rho, SMALLEST_RHO)), delta, sample.rows.take(parents))
    return Peaks(labels, centers, graph, partitions, cutoffs, halo)


def _mark_large_values(backend: Backend, partitions: Groups, values: Array) -> Array:
    def compute_mean(terms: Array) -> Array:
        return (sum_groups(backend, partitions, terms) / partitions.sizes).take(partitions.labels)

    excess = values - compute_mean(values)
    return excess > CENTER_DEVIATIONS * backend.xp.sqrt(compute_mean(excess**2))


def _merge_nearby(
    backend: Backend, pairs: Pairs, labels: Array, n_clusters: int, cutoffs: Array
) -> tuple[Array, int]:
    """Join the clusters that have points within both their cutoffs of each other.

    Returns each cluster's new label, with -1 at the end for noise, and how many there are.
    """
    xp = backend.xp
    radii = xp.where(labels < 0, -1.0, cutoffs)  # noise links nothing
    owners = xp.concatenate([xp.arange(n_clusters, dtype=np.int32), xp.full(1, -1, np.int32)])
    while True:
        current = owners[labels]
        nearest, _ = search_by_key(backend, pairs, current, radii)
        linked = xp.flatnonzero(nearest >= 0)
        if not len(linked):
            return owners, n_clusters
        a, b = current.take(linked), current.take(nearest.take(linked))
        parents = xp.arange(n_clusters, dtype=np.int32)
        xp.minimum.at(parents, xp.maximum(a, b), xp.minimum(a, b))
        merged_into, roots = label_trees(backend, parents)
        owners[:-1], n_clusters = merged_into.take(owners[:-1]), len(roots)
