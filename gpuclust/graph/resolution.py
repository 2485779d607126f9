"""Relabel the points of a fit at another resolution. All arrays are on the host."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gpuclust.graph.hierarchy import Dendrogram, LeafTree


class Hierarchy(NamedTuple):
    leaves: np.ndarray  # the leaf of each point
    create_tree: Callable[[np.ndarray], LeafTree]  # takes the leaves' weights


def scale_cluster_count(count: int, resolution: float) -> int:
    """`count` times `resolution`, rounded away from `count`, and at least 1."""
    scaled = round(resolution * count, 9)  # 1.1 * 10 is above 11 in binary
    return math.ceil(scaled) if resolution > 1 else max(math.floor(scaled), 1)


def relabel_points(
    labels: np.ndarray, weights: np.ndarray, hierarchy: Hierarchy, resolution: float
) -> np.ndarray:
    """`labels` with `resolution` times as many clusters, numbered by decreasing weight.

    The count is limited by the leaves. Noise stays.
    """
    leaves, create_tree = hierarchy
    count, is_clustered = int(labels.max()) + 1, labels >= 0
    target = scale_cluster_count(count, resolution)
    if target == count or count == 0:
        return labels.copy()
    leaf_count = int(leaves.max()) + 1
    old, leaves, weights = (values[is_clustered] for values in (labels, leaves, weights))
    tree = create_tree(np.bincount(leaves, weights, leaf_count))
    # A leaf whose points have several labels counts for the one with the most weight.
    pairs, inverse = np.unique(leaves.astype(np.int64) * count + old, return_inverse=True)
    pairs = pairs[np.lexsort([np.bincount(inverse, weights), pairs // count])]
    clusters = np.full(leaf_count, -1, np.int32)
    clusters[pairs // count] = pairs % count
    if target > count:
        split = tree.split_clusters(clusters, count, target - count)
        new = np.where(clusters[leaves] == old, split[leaves], old)
    else:
        new = _merge_clusters(tree, clusters, count, target)[old]
    _, first_points, new = np.unique(new, return_index=True, return_inverse=True)
    relabeled = labels.copy()
    relabeled[is_clustered] = np.lexsort([first_points, -np.bincount(new, weights)]).argsort()[new]
    return relabeled


def rank_linkage(linkage: np.ndarray, leaf_weights: np.ndarray) -> LeafTree:
    """Rank merges by their squared height times their lighter child's weight."""
    dendrogram = Dendrogram(linkage[:, :2].astype(np.int32), leaf_weights)
    tiny = np.finfo(float).tiny
    heights = 2 * np.log(np.maximum(linkage[:, 2], tiny))
    priorities = heights + np.log(np.maximum(dendrogram.masses[:, 1], tiny))
    return dendrogram.create_leaf_tree(priorities)


def rank_decision_graph(
    parents: np.ndarray, delta: np.ndarray, spacings: np.ndarray, weights: np.ndarray
) -> LeafTree:
    """Rank points by the weight that follows them, times log(delta / local spacing).

    A point whose parent is among its nearest neighbors is no peak, and comes last.
    """
    count, tiny = len(parents), np.finfo(spacings.dtype).tiny
    # Pointer doubling, with a sink in place of the root's parent.
    ancestors = np.append(np.where(parents == np.arange(count), count, parents), count)
    totals = np.append(weights, 0)
    while (ancestors < count).any():
        totals = totals + np.bincount(ancestors[:-1], totals[:-1], count + 1)
        ancestors = ancestors[ancestors]
    prominences = np.log(np.maximum(delta, tiny)) - np.log(np.maximum(spacings, tiny))
    return LeafTree(parents, np.where(prominences > 0, totals[:-1] * prominences, prominences))


def _merge_clusters(tree: LeafTree, clusters: np.ndarray, count: int, target: int) -> np.ndarray:
    """Each label's new label, after merges along the edges of least priority."""
    targets = clusters[tree.find_cut_ancestors(clusters >= 0)[tree.parents]]
    # The children of a root that is all noise meet at the first of them.
    is_top = (clusters >= 0) & (targets < 0)
    targets[is_top] = clusters[is_top][:1]
    edges = np.flatnonzero((clusters >= 0) & (clusters != targets))
    edges = edges[np.argsort(-tree.priorities[edges], kind="stable")]
    # A pair of clusters is as distinct as its strongest edge says.
    pairs = dict.fromkeys(map(tuple, np.sort([clusters[edges], targets[edges]], axis=0).T.tolist()))
    merged = DisjointSet(range(count))
    for pair in reversed(pairs):
        if merged.n_subsets > target:
            merged.merge(*pair)
    return np.array([merged[label] for label in range(count)])
