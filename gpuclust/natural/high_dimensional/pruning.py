"""Choose the clusters of a merge tree by its crossing ratios. All arrays are on the host."""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.graph.hierarchy import Dendrogram, LeafTree
from gpuclust.natural.high_dimensional.crossings import ERROR_MARGIN, Crossings

UNIFORM_RATIO = math.sqrt(math.pi / 6)  # of a uniform density that is cut in half
# A lighter part is the best of more candidates, so its threshold falls with its mass.
MASS_EXPONENT = 0.25
# The first tree is cut finer than the result, so that the votes refine every border that may stay.
FIRST_CUT_FACTOR = 1.3
# The votes lower the ratio of every border that they refine.
SECOND_CUT_FACTOR = 0.89
# A light part is more likely a class among other light ones. Thresholds scale with this power of
# the effective number of clusters over TYPICAL_CLUSTER_COUNT.
COUNT_EXPONENT, TYPICAL_CLUSTER_COUNT = 0.2, 10
# With n_clusters, a part below this fraction of the mean cluster needs a ratio that is this many
# standard errors below the uniform one.
MIN_CLUSTER_FRACTION, LIGHT_PART_MARGIN = 0.1, 2.0
MIN_EXPECTED_CROSSINGS = 5  # the usual minimum for a test on a count
POWER_ITERATIONS = 8  # a bisection needs only a rough principal axis


class ScoredTree(NamedTuple):
    dendrogram: Dendrogram
    crossings: Crossings
    leaf_masses: np.ndarray
    first_remote_merge: int  # from here on, merges join trees that share no entry


def _compute_gains(
    tree: ScoredTree, factor: float, scale: float, margin: float = 0.0
) -> np.ndarray:
    masses = tree.dendrogram.masses
    thresholds = factor * np.minimum(scale * masses[:, 1] ** MASS_EXPONENT, UNIFORM_RATIO)
    ratios = tree.crossings.compute_ratios(margin)
    gains = masses.prod(axis=1) * np.log(np.maximum(thresholds, 1e-300) / ratios)
    gains[tree.first_remote_merge :] = 1  # above any total of negative gains below it
    return gains


def choose_first_cut(tree: ScoredTree) -> np.ndarray:
    """Each leaf's part. A connected component that fails the one-cluster test is one part."""
    dendrogram, leaf_count = tree.dendrogram, tree.dendrogram.leaf_count
    is_split = dendrogram.compute_best_gains(_compute_gains(tree, FIRST_CUT_FACTOR, 1)) > 0
    is_significant = dendrogram.compute_best_gains(_compute_gains(tree, 1, 1, ERROR_MARGIN)) > 0
    roots = np.append(dendrogram.children[tree.first_remote_merge :], 2 * leaf_count - 2)
    is_split[roots] &= is_significant[roots]
    return dendrogram.prune_merges(is_split[leaf_count:])


def choose_second_cut(tree: ScoredTree, first_outer_merge: int) -> np.ndarray:
    """Each leaf's cluster. Merges before `first_outer_merge` lie inside a part, and stay."""
    dendrogram = tree.dendrogram

    def cut_at_scale(scale: float) -> np.ndarray:
        gains = _compute_gains(tree, SECOND_CUT_FACTOR, scale)
        gains[:first_outer_merge] = -1
        return dendrogram.prune_merges(
            dendrogram.compute_best_gains(gains)[dendrogram.leaf_count :] > 0
        )

    masses = np.bincount(cut_at_scale(1), tree.leaf_masses) / tree.leaf_masses.sum()
    return cut_at_scale((TYPICAL_CLUSTER_COUNT * np.square(masses).sum()) ** -COUNT_EXPONENT)


def rank_edges(tree: ScoredTree) -> LeafTree:
    return tree.dendrogram.create_leaf_tree(_rank_merges(tree))


def _rank_merges(tree: ScoredTree) -> np.ndarray:
    """Borders below the uniform ratio come first, by their gain. The rest follow by balance."""
    masses = tree.dendrogram.masses
    evidence = np.log(UNIFORM_RATIO / tree.crossings.compute_ratios())
    balance = np.exp(evidence) * masses[:, 1] ** MASS_EXPONENT
    return np.where(evidence > 0, masses.prod(axis=1) * evidence, balance - 1)


def choose_exact_cut(
    tree: ScoredTree, cluster_count: int, get_centers: Callable[[], np.ndarray]
) -> np.ndarray:
    """Each leaf's cluster in 0..cluster_count-1. A merge above a cut one need not be cut.

    If too few borders have support, the heaviest clusters are bisected by their leaves' centers.
    """
    dendrogram, ratios = tree.dendrogram, tree.crossings.compute_ratios()
    is_heavy = dendrogram.masses[:, 1] * cluster_count >= MIN_CLUSTER_FRACTION
    is_significant = tree.crossings.compute_ratios(LIGHT_PART_MARGIN) < UNIFORM_RATIO
    is_significant &= tree.crossings.expected >= MIN_EXPECTED_CROSSINGS
    is_supported = (is_heavy & (ratios < UNIFORM_RATIO)) | is_significant
    edges = dendrogram.create_leaf_tree(np.where(is_supported, _rank_merges(tree), -np.inf))
    cut_count = min(int(is_supported.sum()), cluster_count - 1)
    clusters = edges.split_clusters(np.zeros(dendrogram.leaf_count, np.int32), 1, cut_count)
    if cut_count + 1 < cluster_count:
        _bisect_heaviest(clusters, get_centers(), tree.leaf_masses, cluster_count)
    return clusters


def _bisect_heaviest(
    clusters: np.ndarray, centers: np.ndarray, masses: np.ndarray, cluster_count: int
) -> None:
    """Halve clusters along their principal axes, in place, until there are `cluster_count`."""
    heap: list[tuple[float, int, np.ndarray]] = []

    def push_cluster(leaves: np.ndarray) -> None:
        if len(leaves) > 1:
            heapq.heappush(heap, (-masses[leaves].sum(), leaves.min(), leaves))

    sizes = np.bincount(clusters)
    for leaves in np.split(np.argsort(clusters, kind="stable"), sizes.cumsum()[:-1]):
        push_cluster(leaves)
    for label in range(len(sizes), cluster_count):
        leaves = heapq.heappop(heap)[2]
        offsets = centers[leaves] - np.average(centers[leaves], axis=0, weights=masses[leaves])
        projections = offsets @ offsets[np.square(offsets).sum(axis=1).argmax()]
        for _ in range(POWER_ITERATIONS):
            scale = np.abs(projections).max() or 1
            projections = offsets @ (offsets.T @ (masses[leaves] * projections / scale))
        leaves = leaves[np.argsort(projections, kind="stable")]
        totals = masses[leaves].cumsum()
        middle = 1 + np.abs(totals[:-1] - totals[-1] / 2).argmin()
        clusters[leaves[middle:]] = label
        push_cluster(leaves[:middle])
        push_cluster(leaves[middle:])
