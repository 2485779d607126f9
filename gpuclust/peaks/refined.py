"""The refined variant: the patent's steps on one search for each point's nearest neighbors."""

import math
from functools import reduce

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.consistency.borders import Leaves, PointDensity, revise_borders
from gpuclust.graph.consistency.repeated_rows import has_few_distinct_rows, is_histogram
from gpuclust.graph.high_dimensional import find_isolated_points
from gpuclust.graph.neighbor_graph import NeighborGraph
from gpuclust.graph.noise import find_noise
from gpuclust.graph.point_set import PointSet
from gpuclust.graph.voting import build_voting_graph, refine_all_clusters
from gpuclust.peaks.cluster_edges import Moments, accumulate_cluster_edges, pool_moments
from gpuclust.peaks.decision_graph import DecisionGraph, Peaks, find_densest, find_halo
from gpuclust.peaks.denser import link_peaks, measure_max_distance
from gpuclust.peaks.density import (
    Density,
    attach_points,
    compute_point_masses,
    estimate_density,
    find_borders,
    find_parents,
    mark_cores,
)
from gpuclust.peaks.merging import MergeState, merge_similar, merge_to_count
from gpuclust.peaks.partitions import create_one_partition, partition_by_neighbors
from gpuclust.peaks.separation import DataSummary
from gpuclust.primitives.groups import flag_labels


def run_refined(
    knn_graph: NeighborGraph, n_clusters: int | None, grid_scale: float | None, noise: str
) -> Peaks:
    """Cluster two points or more. `noise` is "background", "strict", "halo" or "none"."""
    backend, points = knn_graph.points.backend, knn_graph.points
    if n_clusters is None and has_few_distinct_rows(points):
        n_clusters, noise = points.n, "none"
    distances, indices = neighbors = knn_graph.neighbors

    with backend.time_stage("density"):  # step 5, rho
        density = estimate_density(points, neighbors, knn_graph.dimension)
        levels, k_parent = density.levels, density.counts.parent

    with backend.time_stage("partitions"):  # steps 2 to 4, and each partition's cutoff
        if grid_scale is None:
            partitions = create_one_partition(points)
        else:
            partitions = partition_by_neighbors(points, grid_scale, levels, indices, k_parent)
        cutoffs = points.sum_groups(
            partitions, points.map_step(_get_column, distances, k_parent - 1)
        )
        cutoffs /= partitions.sizes

    with backend.time_stage("decision graph"):  # step 5, delta; step 6, the assignment
        parents, graph, masses = points.map_step(
            _build_decision_graph, density, partitions.labels, points.first_rows, points.exponent
        )
        fragments, peaks = points.label_trees(parents)
        graph = _link_peaks(points, graph, levels, peaks)
        if n_clusters is not None and len(peaks) < n_clusters:
            fragments, peaks = points.ids, backend.xp.arange(points.n, dtype=np.int32)

    with backend.time_stage("merging"):  # step 8
        state = _create_state(
            points, density, points.exchange_ghosts(masses), fragments, len(peaks)
        )
        leaves = Leaves(fragments, state.clusters.centroids, state.graph)
        state = merge_similar(state) if n_clusters is None else merge_to_count(state, n_clusters)
        owners, n_merged = state.owners, state.n_clusters
        if n_clusters is None:
            point_density = PointDensity(levels, 1, density.weights, density.dim)
            owners, n_merged = revise_borders(points, leaves, point_density, owners, n_merged)
        labels = points.take_entries(owners, fragments)
        centers = find_densest(
            backend, points.gather_values(levels, peaks), peaks, owners, n_merged
        )
        if statistics := knn_graph.high_dimensional:
            labels = refine_all_clusters(
                backend, build_voting_graph(backend, indices), labels, n_merged
            )
            labels[centers] = backend.xp.arange(n_merged, dtype=np.int32)

    with backend.time_stage("borders and noise"):  # steps 6 and 7
        radii = points.take_entries(cutoffs, partitions.labels)
        is_border = points.map_step(find_borders, density, radii, labels)
        halo = find_halo(points, levels, labels, n_merged, is_border)
        is_noise = halo if noise == "halo" else None
        if statistics and noise == "background":
            is_noise = find_isolated_points(points, statistics)
        elif noise in ("background", "strict"):
            weights = points.weights if points.is_weighted else None
            is_noise = find_noise(
                points, *neighbors, weights, labels, density.dim, noise == "strict"
            )
        is_core = _find_cores(points, labels, centers, is_border, is_noise, n_clusters is not None)
        labels = points.map_step(attach_points, density, radii, labels, is_core, is_noise)

    return Peaks(labels, centers, graph, partitions, cutoffs, halo)


def _get_column(backend: Backend, values: Array, column: int) -> Array:
    return backend.xp.ascontiguousarray(values[:, column])


def _build_decision_graph(
    backend: Backend, density: Density, partitions: Array, rows: Array, exponent: int
) -> tuple[Array, DecisionGraph, Array]:
    """The parents within the lists, the decision graph that they give, and the points' masses."""
    parents, delta, max_levels = find_parents(backend, density, partitions)
    log_rho, masses = compute_point_masses(backend, density, max_levels, exponent * math.log(2))
    return parents, DecisionGraph(log_rho, delta, backend.take(rows, parents)), masses


def _link_peaks(
    points: PointSet, graph: DecisionGraph, levels: Array, peaks: Array
) -> DecisionGraph:
    """Each peak follows its nearest denser peak. The densest's delta is its largest distance."""
    rows = points.gather_values(points.points, peaks)
    denser, delta = link_peaks(points.backend, rows, points.gather_values(levels, peaks))
    densest = int(delta.argmax())
    delta[densest] = max(points.collect_results(measure_max_distance, points.points, rows[densest]))
    parent_rows = points.gather_values(points.first_rows, peaks.take(denser))
    return graph._replace(
        delta=points.put_values(graph.delta, peaks, delta),
        parent_rows=points.put_values(graph.parent_rows, peaks, parent_rows),
    )


def _create_state(
    points: PointSet, density: Density, masses: Array, labels: Array, n: int
) -> MergeState:
    xp, fragments = points.backend.xp, points.group_by(labels, n)
    moments = Moments(masses, density.levels, density.coarse_levels, points.points, None)
    return MergeState(
        points.backend,
        DataSummary(points.n, density.dim, density.counts, is_histogram(points)),
        points.summarize_groups(pool_moments, fragments, moments),
        points.accumulate_edges(accumulate_cluster_edges, fragments, density, masses),
        owners=xp.arange(n, dtype=np.int32),
    )


def _find_cores(
    points: PointSet,
    labels: Array,
    centers: Array,
    is_border: Array,
    is_noise: Array | None,
    keep: bool,
) -> Array:
    """Mark the core points. A center is core, which preserves its cluster, unless `keep` is false
    and all of the cluster is in `is_noise`.
    """
    xp = points.backend.xp
    if is_noise is None or keep:
        is_kept = xp.ones(len(centers), bool)
    else:
        is_kept = reduce(
            xp.maximum, points.collect_results(flag_labels, labels, is_noise, False, len(centers))
        )
    return points.exchange_ghosts(
        points.put_values(points.map_step(mark_cores, is_border, is_noise), centers, is_kept)
    )
