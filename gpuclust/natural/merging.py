"""Agglomerative clustering in parallel rounds, each of which merges mutually nearest clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.cluster_graph import ClusterGraph, contract_graph, fuse_edges
from gpuclust.natural.dendrogram import (
    HEIGHT,
    LOG_RADIUS,
    N_SEEDS,
    VARIANCE,
    VOLUME,
    Forest,
    label_leaves,
)
from gpuclust.neighbors import find_neighbors

# A prior on the overlap of every pair of clusters, in points, which keeps distances finite.
PRIOR_OVERLAP = 0.25
# A merging cluster also absorbs each neighbor that chose it, is HUB_RATIO times smaller and is at
# most HUB_SLACK more distant. Otherwise a hub would need one round per neighbor.
HUB_RATIO = 8.0
HUB_SLACK = 0.3
# Distances within the tolerance tie, and a hash breaks ties. A round stalls if it merges less than
# STALL_FRACTION of the eligible clusters, as on a monotonic chain of distances. The tolerance grows
# after a stalled round and shrinks after any other, so the number of rounds is logarithmic on any
# input.
MIN_TOLERANCE = 2.0**-20
TOLERANCE_FACTOR = 4.0
STALL_FRACTION = 1 / 16
# Disconnected trees get edges to this many nearest centers, with a negligible overlap.
REMOTE_NEIGHBORS = 8
REMOTE_OVERLAP = 1e-9

_HASH_MULTIPLIER, _MAX_LEVEL = 0x9E3779B1, 2**30  # as in kernels/natural/merging.cu
_EDGES_PER_THREAD = 8  # likewise

# Given the forest, the edges and their distances, returns those with infinity where an edge may
# not merge.
EdgeFilter = Callable[[Forest, ClusterGraph, Array], Array]


def _compute_cluster_distances_reference(volumes: np.ndarray, graph: ClusterGraph) -> np.ndarray:
    overlap, weighted_log_radii = graph.sums.T
    inverse_size = 1 / volumes[graph.low] + 1 / volumes[graph.high]
    return 2 * weighted_log_radii / overlap - np.log((overlap + PRIOR_OVERLAP) * inverse_size)


@with_reference(_compute_cluster_distances_reference, rtol=1e-12)
def compute_distances(backend: Backend, volumes: Array, graph: ClusterGraph) -> Array:
    """D: the log of the clusters' size over their overlap, times the squared radius there."""
    n = len(graph.low)
    distances = backend.xp.empty(n)
    backend.launch("measure_edges", n, *graph[:3], n, volumes, PRIOR_OVERLAP, distances)
    return distances


def agglomerate(
    backend: Backend,
    forest: Forest,
    graph: ClusterGraph,
    edge_filter: EdgeFilter | None = None,
    n_trees: int = 1,
) -> int:
    """Merge along the graph between the roots until `edge_filter` accepts no edge. Return the round
    count.
    """
    n_rounds, tolerance = 0, MIN_TOLERANCE
    owners = backend.xp.arange(len(forest.parents), dtype=np.int32)
    while len(graph.low):
        distances = compute_distances(backend, forest.table[VOLUME], graph)
        if edge_filter:
            distances = edge_filter(forest, graph, distances)
        n_before = forest.n_nodes
        n_eligible = _run_merge_round(backend, forest, graph, distances, tolerance, owners)
        n_rounds, n_merged = n_rounds + 1, forest.n_nodes - n_before
        if n_merged == 0 or forest.n_trees == n_trees:
            break
        factor = (
            TOLERANCE_FACTOR if n_merged < STALL_FRACTION * n_eligible else 1 / TOLERANCE_FACTOR
        )
        tolerance = max(tolerance * factor, MIN_TOLERANCE)
        graph = contract_graph(backend, graph, owners, len(owners))
    return n_rounds


def merge_disconnected(
    backend: Backend, forest: Forest, edge_filter: EdgeFilter | None = None, n_trees: int = 1
) -> None:
    """Merge trees that share no edge, using the distance between their centers as the radius."""
    log_radii = forest.table[LOG_RADIUS]
    while forest.n_trees > n_trees:
        roots = label_leaves(backend, forest)[1]
        k = min(REMOTE_NEIGHBORS, len(roots) - 1)
        lengths, nearest = find_neighbors(backend, forest.centers.take(roots, axis=0), k)
        a, b, sums = _create_remote_edges(backend, roots, nearest, lengths, log_radii)
        graph = fuse_edges(backend, a, b, sums, sums[:, :0], forest.n_nodes)
        agglomerate(backend, forest, graph, edge_filter, n_trees)


def _create_remote_edges_reference(
    roots: np.ndarray, nearest: np.ndarray, distances: np.ndarray, log_radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    k = nearest.shape[1]
    log_distances = np.log(np.maximum(distances, np.exp(log_radii[roots])[:, None] / k)).ravel()
    sums = REMOTE_OVERLAP * np.column_stack([np.ones_like(log_distances), log_distances])
    return np.repeat(roots, k), roots[nearest.ravel()], sums


@with_reference(_create_remote_edges_reference, rtol=1e-12)
def _create_remote_edges(
    backend: Backend, roots: Array, nearest: Array, distances: Array, log_radii: Array
) -> tuple[Array, Array, Array]:
    """Return the two ends and the sums of an edge from each root to each of its `nearest`.

    Nested clusters can share a center, so a distance is at least the spacing of the root's points.
    """
    xp, n, k = backend.xp, nearest.size, nearest.shape[1]
    edges = xp.empty(n, np.int32), xp.empty(n, np.int32), xp.empty((n, 2))
    backend.launch(
        "create_remote_edges", n, roots, nearest, distances, n, k, log_radii, REMOTE_OVERLAP, *edges
    )
    return edges


def _run_merge_round_reference(
    forest: Forest, graph: ClusterGraph, distances: np.ndarray, tolerance: float, owners: np.ndarray
) -> int:
    table, ends = forest.table, list(zip(graph.low.tolist(), graph.high.tolist(), strict=True))
    levels = {
        edge: int(min((distances[edge] - distances.min()) / tolerance, _MAX_LEVEL))
        for edge in np.flatnonzero(np.isfinite(distances)).tolist()
    }
    choices: dict[int, int] = {}
    for edge in sorted(levels, key=lambda edge: (levels[edge], edge * _HASH_MULTIPLIER % 2**32)):
        for node in ends[edge]:
            choices.setdefault(node, edge)
    attached: dict[int, list[Any]] = {
        edge: [] for edge in levels if all(choices[node] == edge for node in ends[edge])
    }
    for source, edge in choices.items():
        target = sum(ends[edge]) - source
        limit = max(distances[choices[target]], table[HEIGHT, target]) + max(HUB_SLACK, tolerance)
        is_small = table[VOLUME, source] * HUB_RATIO <= table[VOLUME, target]
        may_attach = is_small and table[N_SEEDS, source] == 0 and distances[edge] <= limit
        if edge not in attached and choices[target] in attached and may_attach:
            attached[choices[target]].append((levels[edge], edge, source))

    for pair, sources in attached.items():
        root, partner = ends[pair]
        run = [(0, pair, partner), *sorted(sources)]
        for _, edge, other in run:
            root = _join_nodes_reference(forest, root, other, distances[edge])
        owners[[ends[pair][0], *(other for _, _, other in run)]] = root
    return len(choices)


def _join_nodes_reference(forest: Forest, a: int, b: int, distance: float) -> int:
    node, both = forest.n_nodes, forest.table[:, [a, b]]
    fractions, merged = both[VOLUME] / both[VOLUME].sum(), both.sum(axis=1)
    squared_distance = np.square(forest.centers[a] - forest.centers[b]).sum()
    merged[LOG_RADIUS] = fractions @ both[LOG_RADIUS]
    merged[VARIANCE] = fractions @ both[VARIANCE] + fractions.prod() * squared_distance
    merged[HEIGHT] = max(distance, *both[HEIGHT])
    forest.table[:, node], forest.centers[node] = merged, fractions @ forest.centers[[a, b]]
    forest.children[node], forest.parents[[a, b]] = (a, b), node
    forest.n_nodes += 1
    return node


@with_reference(_run_merge_round_reference, rtol=1e-12)
def _run_merge_round(
    backend: Backend,
    forest: Forest,
    graph: ClusterGraph,
    distances: Array,
    tolerance: float,
    owners: Array,
) -> int:
    """Append this round's merges to the forest, and return how many roots had an eligible edge.

    Each root that merges gets its new root in `owners`.
    """
    xp, n_edges, capacity = backend.xp, len(distances), len(forest.parents)
    edges = (graph.low, graph.high, distances, n_edges, distances.min(keepdims=True), tolerance)
    choices = xp.zeros(forest.n_nodes + 1, np.uint64)  # one memset also clears the counters
    counts, merges, edge_bits = choices[-1:], xp.empty(n_edges, np.uint64), n_edges.bit_length()
    backend.launch("choose_edges", n_edges, *edges, choices)
    backend.launch(
        "list_merges", -(-n_edges // _EDGES_PER_THREAD),
        *edges, choices, forest.table, capacity, HUB_RATIO, max(HUB_SLACK, tolerance), edge_bits,
        merges, counts,
    )  # fmt: skip
    n_choices, n_merges = divmod(int(counts[0]), 2**32)
    if n_merges > 1:
        backend.sort(merges[:n_merges])
    backend.launch(
        "join_nodes", n_merges,
        *edges, merges, n_merges, edge_bits, forest.n_nodes, forest.table, capacity,
        forest.centers, forest.centers.shape[1], forest.children, forest.parents, owners,
    )  # fmt: skip
    forest.n_nodes += n_merges
    return n_choices
