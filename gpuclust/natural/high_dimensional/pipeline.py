"""The refined variant on high-dimensional data, step by step."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.cluster_graph import ClusterGraph, contract_graph
from gpuclust.graph.density import reject_underflow, summarize_weights
from gpuclust.graph.hierarchy import Dendrogram
from gpuclust.graph.high_dimensional import (
    MAX_NEIGHBORS,
    NEAR_NEIGHBORS,
    HighDimensionalGraph,
    find_isolated_points,
)
from gpuclust.graph.point_set import PointSet
from gpuclust.graph.voting import build_voting_graph, refine_all_clusters, refine_borders
from gpuclust.natural.dendrogram import (
    HEIGHT,
    LOG_RADIUS,
    N_LEAVES,
    N_ROWS,
    VOLUME,
    Forest,
    build_linkage,
    create_forest,
    label_leaves,
)
from gpuclust.natural.high_dimensional import pruning
from gpuclust.natural.high_dimensional.crossings import PointData, count_crossings
from gpuclust.natural.high_dimensional.shared_neighbors import (
    OverlapGraph,
    accumulate_overlaps,
    build_overlap_graph,
)
from gpuclust.natural.merging import agglomerate, merge_disconnected
from gpuclust.natural.neighborhoods import count_rounds, find_first_rounds, find_natural_k
from gpuclust.natural.result import Result
from gpuclust.primitives.groups import Groups, group_by, sum_groups
from gpuclust.primitives.sorting import find_distinct_rows

# Scales the integer weights, exactly, so that the merge rounds' prior overlap is negligible.
WEIGHT_UNIT = 4.0


class TreeInputs(NamedTuple):
    data: PointData
    overlaps: OverlapGraph
    masses: Array  # 0 for noise
    log_radius: float  # the mean


def cluster_high_dimensional(
    points: PointSet, graph: HighDimensionalGraph, n_clusters: int | None
) -> Result:
    """Grow a tree, refine a fine cut of it by votes, and grow the final tree within that cut."""
    backend, xp, indices = points.backend, points.backend.xp, graph.neighbors.indices
    reject_underflow(points, graph.neighbors.distances)
    with backend.time_stage("noise"):
        is_noise = find_isolated_points(points, graph) if n_clusters is None else None

    with backend.time_stage("cores"):
        overlaps = build_overlap_graph(backend, indices, is_noise)
        initial, cores = points.label_trees(overlaps.parents)
        if n_clusters is not None and n_clusters > len(cores):
            initial = cores = points.ids
        masses = summarize_weights(backend, points.weights, indices, NEAR_NEIGHBORS)[1]
        inputs = TreeInputs(
            PointData(points.points, overlaps.indices, graph.log_radii, is_noise, graph.dimension),
            overlaps,
            masses if is_noise is None else xp.where(is_noise, 0.0, masses),
            float(backend.to_numpy(points.sample_values(graph.log_radii)).mean()),
        )
        natural = find_natural_k(
            count_rounds(backend, find_first_rounds(backend, indices), indices.shape[1])
        )

    with backend.time_stage("merging"):
        forest, tree, _ = _grow_tree(backend, inputs, group_by(backend, initial, len(cores)))
        if n_clusters is None:
            parts = pruning.choose_first_cut(tree)
        else:
            parts = pruning.choose_exact_cut(
                tree, n_clusters, partial(backend.to_numpy, forest.centers)
            )

    with backend.time_stage("borders"):
        voters = build_voting_graph(backend, overlaps.indices)
        labels = backend.take(backend.asarray(parts), initial)
        if n_clusters is None:
            labels = refine_borders(backend, voters, labels)
        else:
            labels = refine_all_clusters(backend, voters, labels, n_clusters)
        keys, *groups = find_distinct_rows(backend, xp.stack([initial, labels], axis=1))
        leaves = Groups(*groups)

    with backend.time_stage("merging"):
        forest, tree, first_outer_merge = _grow_tree(backend, inputs, leaves, keys[:, 1])
        if n_clusters is None:
            clusters = pruning.choose_second_cut(tree, first_outer_merge)
            labels = xp.where(is_noise, -1, backend.take(backend.asarray(clusters), leaves.labels))
            n_clusters = int(clusters.max()) + 1
        # A leaf that the votes have cut off from its core has its first point instead.
        own_cores = cores.take(keys[:, 0])
        has_core = leaves.labels.take(own_cores) == xp.arange(len(keys))
        cores = xp.where(has_core, own_cores, leaves.order.take(leaves.starts[:-1]))
    k = min(MAX_NEIGHBORS, indices.shape[1])
    linkage, leaf_tree = build_linkage(backend, forest), pruning.rank_edges(tree)
    return Result(labels, n_clusters, natural, k, cores, leaves.labels, linkage, leaf_tree)


def _grow_tree(
    backend: Backend, inputs: TreeInputs, leaves: Groups, parts: Array | None = None
) -> tuple[Forest, pruning.ScoredTree, int]:
    """One tree over `leaves`, merged first within their `parts`; and the merges within parts."""
    xp, leaf_count = backend.xp, leaves.n_groups
    table = np.zeros((N_ROWS, leaf_count))
    table[LOG_RADIUS], table[HEIGHT], table[N_LEAVES] = inputs.log_radius, -math.inf, 1
    table = backend.asarray(table)
    table[VOLUME] = sum_groups(backend, leaves, inputs.overlaps.volumes * WEIGHT_UNIT)
    centers = sum_groups(backend, leaves, inputs.data.points) / leaves.sizes[:, None]
    forest = create_forest(backend, table, centers)
    graph = accumulate_overlaps(backend, leaves, inputs.overlaps, WEIGHT_UNIT, inputs.log_radius)
    if parts is not None:
        inner = xp.flatnonzero(parts.take(graph.low) == parts.take(graph.high))
        agglomerate(
            backend, forest, ClusterGraph(*(values.take(inner, axis=0) for values in graph))
        )
        trees, roots = label_leaves(backend, forest)
        graph = contract_graph(backend, graph, roots.take(trees), len(forest.parents))
    first_outer_merge = forest.n_nodes - leaf_count
    agglomerate(backend, forest, graph)
    first_remote_merge = forest.n_nodes - leaf_count
    merge_disconnected(backend, forest)

    masses = backend.to_numpy(sum_groups(backend, leaves, inputs.masses))
    dendrogram = Dendrogram(backend.to_numpy(forest.children[leaf_count:]), masses)
    crossings = count_crossings(backend, inputs.data, leaves.labels, forest, dendrogram)
    tree = pruning.ScoredTree(dendrogram, crossings, masses, first_remote_merge)
    return forest, tree, first_outer_merge
