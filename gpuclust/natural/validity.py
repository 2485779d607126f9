"""The refined validity score of any labels."""

import math

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.cluster_graph import contract_graph
from gpuclust.graph.neighbor_graph import build_neighbor_graph
from gpuclust.graph.point_set import PointSet
from gpuclust.natural.dendrogram import HEIGHT, LOG_RADIUS, VOLUME, label_leaves
from gpuclust.natural.local_statistics import compute_statistics, request_refined_graph
from gpuclust.natural.merging import PRIOR_OVERLAP, agglomerate, compute_distances
from gpuclust.natural.overlap import measure_leaves
from gpuclust.primitives.groups import find_group_maxima, group_by, sum_groups
from gpuclust.primitives.pointer_jumping import find_roots, label_trees
from gpuclust.primitives.sorting import argsort_keys, find_distinct_rows

# Subsets of unclustered data reach a margin of about NULL_MARGIN + NULL_MARGIN_SCALE / sqrt(n), and
# more on a curve. Only the excess counts, so that they do not outscore a single cluster.
NULL_MARGIN, CURVE_NULL_MARGIN, NULL_MARGIN_SCALE = 0.3, 1.2, 3.0
# The excess counts fully inside this range, and by OUTSIDE_WEIGHT beyond it, so that neither one
# weak border nor one wide gap dominates the score.
EXCESS_RANGE, OUTSIDE_WEIGHT = (0.0, 1.5), 0.3
# The penalty for any split: about the score of a random group of a few points.
SPLIT_COST = 0.03


class RefinedScorer:
    """Scores labelings of two or more points, whose local statistics it computes once."""

    def __init__(self, backend: Backend, points: PointSet) -> None:
        self.backend, self.points = backend, points
        self.stats = compute_statistics(build_neighbor_graph(points, request_refined_graph(points)))
        self.initial = label_trees(backend, self.stats.parents)[0]

    def score_labels(self, classes: Array, n_classes: int) -> float:
        """`classes` gives each point one of 0..n_classes-1, all of them in use, or -1 for noise."""
        backend, xp = self.backend, self.backend.xp
        members = group_by(backend, classes + 1, n_classes + 1)
        weights = sum_groups(backend, members, self.points.weights)
        null_margin = NULL_MARGIN_SCALE / xp.sqrt(members.sizes[1:])
        null_margin += CURVE_NULL_MARGIN if self.stats.is_curve else NULL_MARGIN
        if self.stats.is_isolated is not None:
            # An isolated row is separated by its duplicates, so no null margin applies.
            isolated = sum_groups(backend, members, self.points.weights * self.stats.is_isolated)
            null_margin *= 1 - isolated[1:] / weights[1:]
        # Noise joins a class nearby, or else leaving out a border would widen the gap at no cost.
        # Noise with no such class forms an extra class, which separates like any other but is not
        # scored.
        sources = _find_label_sources(
            backend, classes, self.stats.neighbors.indices, self.stats.parents
        )
        classes = classes.take(find_roots(backend, sources))
        classes = xp.where(classes < 0, np.int32(n_classes), classes)
        margins = self._compute_margins(classes, n_classes + 1)[:n_classes]
        # A class counts by its pairs with the others: splitting off a few points adds little.
        pairs = weights[1:] / weights.sum() * (1 - weights[1:] / weights[1:].sum())
        excess = margins - null_margin
        excess = OUTSIDE_WEIGHT * excess + (1 - OUTSIDE_WEIGHT) * xp.clip(excess, *EXCESS_RANGE)
        return float((pairs * excess).sum()) - SPLIT_COST

    def _compute_margins(self, classes: Array, n_classes: int) -> Array:
        """SP - CP of each class."""
        backend, xp = self.backend, self.backend.xp
        pairs = self.initial.astype(np.int64) * n_classes + classes
        pairs, leaves, _, _ = find_distinct_rows(backend, pairs[:, None])
        leaf_classes = (pairs[:, 0] % n_classes).astype(np.int32)
        forest, graph = measure_leaves(self.points, self.stats, leaves, len(pairs))
        inside = xp.flatnonzero(leaf_classes.take(graph.low) == leaf_classes.take(graph.high))
        agglomerate(backend, forest, graph.take_edges(inside))

        # A class may have several connected components. Each but the largest is then as far from
        # the rest as a cluster that overlaps nothing.
        trees, roots = label_leaves(backend, forest)
        tree_classes = xp.empty(len(roots), np.int32)
        tree_classes[trees] = leaf_classes
        by_size = argsort_keys(backend, forest.table[VOLUME].take(roots))
        table = forest.table.take(roots.take(by_size), axis=1)
        by_class = group_by(backend, tree_classes.take(by_size), n_classes)
        largest = by_class.order.take(xp.maximum(by_class.starts[1:] - 1, 0))
        heights = _compute_isolation(backend, table[VOLUME], table[LOG_RADIUS])
        heights = xp.maximum(table[HEIGHT], heights)
        heights[largest] = table[HEIGHT].take(largest)
        compactness = find_group_maxima(backend, by_class, heights)

        sums = xp.stack([table[VOLUME], table[VOLUME] * table[LOG_RADIUS]], axis=1)
        sums = sum_groups(backend, by_class, sums)
        volumes = xp.where(by_class.sizes > 0, sums[:, 0], 1.0)
        edges = contract_graph(backend, graph, leaf_classes, n_classes)
        distances = compute_distances(backend, volumes, edges)
        ends = group_by(backend, xp.concatenate([edges.low, edges.high]), n_classes)
        nearest = -find_group_maxima(backend, ends, -xp.concatenate([distances, distances]))
        isolation = _compute_isolation(backend, volumes, sums[:, 1] / volumes)
        return xp.where(nearest < math.inf, nearest, isolation) - compactness


def _compute_isolation(backend: Backend, volumes: Array, log_radii: Array) -> Array:
    """The distance D from a cluster that overlaps nothing to a much larger one."""
    return backend.xp.log(volumes / PRIOR_OVERLAP) + 2 * log_radii


def _find_label_sources_reference(
    classes: np.ndarray, indices: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    own = np.arange(len(classes), dtype=np.int32)
    members = np.column_stack([own, indices])
    has_class = classes[members] >= 0
    return np.where(has_class.any(axis=1), members[own, has_class.argmax(axis=1)], parents)


@with_reference(_find_label_sources_reference)
def _find_label_sources(backend: Backend, classes: Array, indices: Array, parents: Array) -> Array:
    """Return the point if it has a class, else its nearest neighbor with one, else its parent."""
    n, width = indices.shape
    sources = backend.xp.empty(n, np.int32)
    backend.launch("find_label_sources", n, classes, indices, n, width, parents, sources)
    return sources
