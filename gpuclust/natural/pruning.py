"""Select clusters among the dendrogram's nodes: automatically, or exactly k of them."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.cluster_graph import ClusterGraph, contract_graph
from gpuclust.natural.dendrogram import (
    HEIGHT,
    LOG_RADIUS,
    N_SEEDS,
    VOLUME,
    Forest,
    compute_compactness,
    create_subforest,
    label_leaves,
)
from gpuclust.natural.merging import agglomerate, merge_disconnected
from gpuclust.primitives.pointer_jumping import HOPS, label_trees

# Scores are SP - CP, in natural logs. The best subsets of unclustered data score about NULL_SCORE.
NULL_SCORE = 0.8
# Selection bias is largest for small clusters: a score loses SAMPLING_PENALTY / sqrt(volume).
SAMPLING_PENALTY = 2.0
# A node is split if its children exceed NULL_SCORE by this fraction of its own excess, up to a cap:
# a node's separation from the rest says little about its internal structure.
EXCESS_FRACTION = 0.5
MAX_EXCESS = 1.2
# Connected data is one cluster unless its subsets exceed ROOT_THRESHOLD + ROOT_MARGIN / sqrt(n).
# That is about the 99th percentile for a uniform square, the highest-scoring unclustered data.
ROOT_THRESHOLD = 0.92
ROOT_MARGIN = 2.2
# Adjacent selected clusters are merged unless their score exceeds this.
MERGE_THRESHOLD = 0.65
# On a curve, a border has a few points at any cluster size, so the null score is higher and grows
# with the log volume. The density dip counts twice there.
CURVE_THRESHOLD = 2.0
LENGTH_PENALTY = 0.15
# Multiple-comparison correction, per unit of log volume ratio: the number of adjacent clusters
# grows with that ratio.
RATIO_PENALTY = 0.15
# A cluster this many times smaller than its neighbor is part of its tail, unless the log radius at
# their border exceeds its own by TAIL_DIP. The valley test's sample can miss such a cluster.
TAIL_RATIO, TAIL_DIP = 64, 0.3


def choose_clusters(
    backend: Backend, forest: Forest, graph: ClusterGraph, is_curve: bool
) -> tuple[Array, int]:
    """Return each leaf's cluster and the cluster count: the best pruning, weak edges merged."""
    is_split = _select_splits(backend, forest, *_score_nodes(backend, forest))
    subtrees, nodes = _cut_forest(backend, forest, _propagate_splits(backend, forest, is_split))
    if len(nodes) == forest.n_trees:
        return subtrees, len(nodes)

    chosen = create_subforest(backend, forest, nodes)
    edges = contract_graph(backend, graph, subtrees, len(nodes))
    agglomerate(backend, chosen, edges, partial(_filter_weak_edges, backend, is_curve))
    return label_leaves(backend, chosen)[0].take(subtrees), chosen.n_trees


def choose_k_clusters(backend: Backend, tree: Forest, graph: ClusterGraph, k: int) -> Array:
    """Each leaf's cluster in 0..k-1, from a forest of one tree with at least k leaves.

    Undoing the k - 1 highest-weighted merges also undoes their ancestors, which mostly absorbed
    outliers. So the k largest subtrees become seeds, and the others merge again, never joining two
    seeds.
    """
    xp, n_leaves = backend.xp, tree.n_leaves
    children = tree.children[n_leaves:]
    smaller_volume = tree.table[VOLUME].take(children).min(axis=1)
    weight = _compute_scores(xp, tree).take(children).mean(axis=1) + xp.log(smaller_volume)
    is_split = xp.zeros(tree.n_nodes, np.int32)
    is_split[n_leaves + xp.argsort(-weight, kind="stable")[: k - 1]] = 1
    ancestors = tree.parents
    for _ in range(n_leaves.bit_length()):
        xp.maximum.at(is_split, ancestors, is_split.copy())
        ancestors = ancestors.take(ancestors)
    subtrees, nodes = _cut_forest(backend, tree, is_split > 0)

    def exclude_seed_pairs(seeded: Forest, edges: ClusterGraph, distances: Array) -> Array:
        n_seeds = seeded.table[N_SEEDS].take(edges.low) + seeded.table[N_SEEDS].take(edges.high)
        return xp.where(n_seeds < 2, distances, math.inf)

    seeded = create_subforest(backend, tree, nodes)
    seeded.table[N_SEEDS, xp.argsort(-seeded.nodes[VOLUME], kind="stable")[:k]] = 1
    edges = contract_graph(backend, graph, subtrees, len(nodes))
    agglomerate(backend, seeded, edges, exclude_seed_pairs, k)
    merge_disconnected(backend, seeded, exclude_seed_pairs, k)
    return label_leaves(backend, seeded)[0].take(subtrees)


def cut_by_height(backend: Backend, tree: Forest, k: int) -> Array:
    """Each leaf's cluster in 0..k-1 when the k - 1 highest merges are undone."""
    xp = backend.xp
    merges = tree.n_leaves + xp.argsort(tree.table[HEIGHT, tree.n_leaves :], kind="stable")
    is_split = xp.zeros(tree.n_nodes, bool)
    is_split[merges[tree.n_leaves - k :]] = True
    return _cut_forest(backend, tree, is_split)[0]


def _compute_scores(xp: Any, forest: Forest) -> Array:
    """SP - CP of each node, where SP is its parent's height; infinite for a root."""
    nodes, parents = forest.nodes, forest.parents[: forest.n_nodes]
    is_root = parents == xp.arange(forest.n_nodes)
    separation = xp.where(is_root, math.inf, nodes[HEIGHT].take(parents))
    return separation - compute_compactness(xp, nodes) - SAMPLING_PENALTY / xp.sqrt(nodes[VOLUME])


def _score_nodes_reference(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    volumes, scores = forest.nodes[VOLUME], _compute_scores(np, forest)
    excess = np.minimum(EXCESS_FRACTION * (scores - NULL_SCORE), MAX_EXCESS)
    thresholds = np.minimum(scores, NULL_SCORE + excess)
    if forest.n_trees == 1:
        thresholds[-1] = ROOT_THRESHOLD + ROOT_MARGIN / np.sqrt(volumes[-1])
    return volumes * scores, volumes * thresholds


@with_reference(_score_nodes_reference, rtol=1e-12)
def _score_nodes(backend: Backend, forest: Forest) -> tuple[Array, Array]:
    """Return each node's score and its split threshold, both times its volume."""
    n = forest.n_nodes
    values, thresholds = backend.xp.empty(n), backend.xp.empty(n)
    backend.launch(
        "score_nodes", n,
        forest.table, len(forest.parents), forest.parents, n, SAMPLING_PENALTY, NULL_SCORE,
        EXCESS_FRACTION, MAX_EXCESS, ROOT_THRESHOLD, ROOT_MARGIN, values, thresholds,
    )  # fmt: skip
    return values, thresholds


def _select_splits_reference(
    forest: Forest, values: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    is_split = np.zeros(forest.n_nodes, bool)
    for node in range(forest.n_leaves, forest.n_nodes):
        child_sum = values[forest.children[node]].sum()
        if child_sum > thresholds[node]:
            values[node], is_split[node] = child_sum, True
    return is_split


@with_reference(_select_splits_reference)
def _select_splits(backend: Backend, forest: Forest, values: Array, thresholds: Array) -> Array:
    """Return whether the children's best values exceed the node's threshold. Modifies `values`."""
    xp = backend.xp
    arrivals, is_split = xp.zeros(forest.n_nodes, np.int32), xp.zeros(forest.n_nodes, bool)
    backend.launch(
        "select_splits", forest.n_leaves,
        forest.parents, forest.children, forest.n_leaves, thresholds, values, arrivals, is_split,
    )  # fmt: skip
    return is_split


def _propagate_splits_reference(forest: Forest, is_split: np.ndarray) -> np.ndarray:
    is_split = is_split.copy()
    for node in reversed(range(forest.n_nodes)):
        is_split[node] &= is_split[forest.parents[node]]
    return is_split


@with_reference(_propagate_splits_reference)
def _propagate_splits(backend: Backend, forest: Forest, is_split: Array) -> Array:
    """Return whether each node and all its ancestors are split."""
    xp, n, ancestors, depth = backend.xp, forest.n_nodes, forest.parents, forest.n_leaves
    while depth > 1:
        jumped = xp.empty(n, np.int32), xp.empty(n, bool)
        backend.launch("propagate_splits", n, ancestors, is_split, n, HOPS, *jumped)
        (ancestors, is_split), depth = jumped, -(-depth // HOPS)
    return is_split


def _cut_forest_reference(forest: Forest, is_split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots = np.arange(forest.n_nodes, dtype=np.int32)
    for node in reversed(range(forest.n_nodes)):
        if not is_split[forest.parents[node]]:
            roots[node] = roots[forest.parents[node]]
    nodes, subtrees = np.unique(roots[: forest.n_leaves], return_inverse=True)
    return subtrees.astype(np.int32), nodes


@with_reference(_cut_forest_reference)
def _cut_forest(backend: Backend, forest: Forest, is_split: Array) -> tuple[Array, Array]:
    """Each leaf's subtree, and each subtree's root. The parent of a split node is split too."""
    parents = backend.xp.empty(forest.n_nodes, np.int32)
    backend.launch("cut_forest", forest.n_nodes, forest.parents, is_split, forest.n_nodes, parents)
    subtrees, roots = label_trees(backend, parents)
    return subtrees[: forest.n_leaves], roots


def _filter_weak_edges_reference(
    is_curve: bool, forest: Forest, graph: ClusterGraph, distances: np.ndarray
) -> np.ndarray:
    ends = np.stack([graph.low, graph.high])
    small, large = np.sort(forest.table[VOLUME, ends], axis=0)
    scores = distances - compute_compactness(np, forest.nodes)[ends].mean(axis=0)
    border, radii = graph.sums[:, 1] / graph.sums[:, 0], forest.table[LOG_RADIUS, ends]
    small_radii = np.where(forest.table[VOLUME, graph.low] == small, *radii)
    scores[(TAIL_RATIO * small < large) & (border - small_radii < TAIL_DIP)] = -np.inf
    if is_curve:
        dip = border - radii.max(axis=0)
        scores += 2 * dip - LENGTH_PENALTY * np.log(small + large)
    scores -= SAMPLING_PENALTY / np.sqrt(small) + RATIO_PENALTY * np.log(large / small)
    return np.where(scores <= (CURVE_THRESHOLD if is_curve else MERGE_THRESHOLD), distances, np.inf)


@with_reference(_filter_weak_edges_reference)
def _filter_weak_edges(
    backend: Backend, is_curve: bool, forest: Forest, graph: ClusterGraph, distances: Array
) -> Array:
    """Return `distances`, with infinity for the edges that score above the merge threshold."""
    n, filtered = len(distances), backend.xp.empty_like(distances)
    backend.launch(
        "filter_weak_edges", n,
        forest.table, len(forest.parents), *graph[:3], distances, n, is_curve, LENGTH_PENALTY,
        SAMPLING_PENALTY, RATIO_PENALTY, TAIL_RATIO, TAIL_DIP,
        CURVE_THRESHOLD if is_curve else MERGE_THRESHOLD, filtered,
    )  # fmt: skip
    return filtered
