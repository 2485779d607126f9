"""The refined variant, step by step."""

import math

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.cluster_graph import ClusterGraph, contract_graph
from gpuclust.graph.consistency.borders import (
    Leaves,
    PointDensity,
    revise_borders,
    select_internal_edges,
)
from gpuclust.graph.density import compute_log_radii
from gpuclust.graph.neighbor_graph import NeighborGraph
from gpuclust.graph.noise import find_noise, mark_noise
from gpuclust.graph.point_set import PointSet
from gpuclust.natural.dendrogram import (
    HEIGHT,
    LOG_RADIUS,
    N_LEAVES,
    N_ROWS,
    VOLUME,
    Forest,
    build_linkage,
    create_forest,
    create_subforest,
    label_leaves,
)
from gpuclust.natural.high_dimensional import cluster_high_dimensional
from gpuclust.natural.local_statistics import LocalStatistics, compute_statistics
from gpuclust.natural.merging import agglomerate, merge_disconnected
from gpuclust.natural.overlap import measure_leaves
from gpuclust.natural.pruning import choose_clusters, choose_k_clusters, cut_by_height
from gpuclust.natural.result import Result


def cluster_refined(backend: Backend, knn_graph: NeighborGraph, n_clusters: int | None) -> Result:
    """Cluster two or more points. The linkage is in the point set's units."""
    if knn_graph.high_dimensional:
        return cluster_high_dimensional(knn_graph.points, knn_graph.high_dimensional, n_clusters)
    points, stats = knn_graph.points, compute_statistics(knn_graph)
    with backend.time_stage("overlaps"):
        initial, cores = points.label_trees(stats.parents)
        if n_clusters is not None and n_clusters > len(cores):
            return _merge_single_points(backend, points, stats, n_clusters)
        forest, graph = measure_leaves(points, stats, initial, len(cores))

    with backend.time_stage("merging"):
        agglomerate(backend, forest, graph)
        if n_clusters is None:
            chosen, n_labels = choose_clusters(backend, forest, graph, stats.is_curve)
            leaves = Leaves(initial, forest.centers[: len(cores)], graph)
            density = PointDensity(stats.log_radii, -1, stats.repeats, stats.dimension)
            clusters, n_labels = revise_borders(points, leaves, density, chosen, n_labels)
            if clusters is not chosen:
                forest = _rebuild_forest(backend, forest, graph, clusters)
        merge_disconnected(backend, forest)
        if n_clusters is not None:
            clusters, n_labels = choose_k_clusters(backend, forest, graph, n_clusters), n_clusters
        labels, linkage = points.take_entries(clusters, initial), build_linkage(backend, forest)

    if n_clusters is None:
        with backend.time_stage("noise"):
            weights = points.weights if points.is_weighted else None
            is_noise = find_noise(points, *stats.neighbors, weights, labels, stats.dimension)
            labels = points.map_step(mark_noise, labels, is_noise, stats.is_isolated)
    return Result(labels, n_labels, stats.natural_k, stats.k, cores, initial, linkage)


def _rebuild_forest(backend: Backend, old: Forest, graph: ClusterGraph, clusters: Array) -> Forest:
    """Merge the leaves again, within `clusters` first, so that the linkage agrees with them."""
    forest = create_subforest(backend, old, backend.xp.arange(old.n_leaves, dtype=np.int32))
    agglomerate(backend, forest, select_internal_edges(backend, graph, clusters))
    trees, roots = label_leaves(backend, forest)
    agglomerate(backend, forest, contract_graph(backend, graph, roots.take(trees), forest.n_nodes))
    return forest


def _merge_single_points(
    backend: Backend, points: PointSet, stats: LocalStatistics, n_clusters: int
) -> Result:
    """Handle more clusters than cores, by merging single points on their distances."""
    xp, ids = backend.xp, backend.xp.arange(points.n, dtype=np.int32)
    table = xp.zeros((N_ROWS, points.n))
    table[VOLUME], table[N_LEAVES], table[HEIGHT] = 1, 1, -math.inf
    table[LOG_RADIUS] = points.gather_values(
        points.map_step(compute_log_radii, stats.neighbors.distances, 1), ids
    )
    tree = create_forest(
        backend, table, points.gather_values(points.points, ids).astype(np.float64)
    )
    merge_disconnected(backend, tree)
    labels = points.take_entries(cut_by_height(backend, tree, n_clusters), points.ids)
    linkage = build_linkage(backend, tree)
    return Result(labels, n_clusters, stats.natural_k, stats.k, ids, points.ids, linkage)
