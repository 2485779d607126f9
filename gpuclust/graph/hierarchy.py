"""Trees over the initial clusters, and their cuts. All arrays are on the host."""

from typing import NamedTuple

import numpy as np


class LeafTree(NamedTuple):
    """A spanning tree over the initial clusters. Cutting a leaf's edge starts a cluster there."""

    parents: np.ndarray  # int32; the root is its own parent
    priorities: np.ndarray  # the edge of highest priority is cut first

    def find_cut_ancestors(self, is_cut: np.ndarray) -> np.ndarray:
        """Each leaf's nearest ancestor, itself included, that is cut or is a root."""
        ancestors = np.where(is_cut, np.arange(len(is_cut)), self.parents)
        while ((further := ancestors[ancestors]) != ancestors).any():
            ancestors = further
        return ancestors

    def split_clusters(self, clusters: np.ndarray, first_label: int, count: int) -> np.ndarray:
        """Each leaf's cluster after up to `count` cuts, which start at label `first_label`.

        A leaf whose entry of `clusters` is -1 stays so.
        """
        leaves = np.arange(len(clusters))
        is_inner = (clusters == clusters[self.parents]) & (self.parents != leaves) & (clusters >= 0)
        inner = leaves[is_inner]
        cut = inner[np.argsort(-self.priorities[inner], kind="stable")[:count]]
        labels = clusters.copy()
        labels[cut] = first_label + np.arange(len(cut))
        return labels[self.find_cut_ancestors(~is_inner | (labels != clusters))]


class Dendrogram:
    """A binary tree, with its leaves in depth-first order and each heavier child first.

    Attributes
    ----------
    children : (leaf_count - 1, 2), the nodes that merge into node leaf_count + row.
    starts, ends : per node, its leaves' range of positions.
    masses : (leaf_count - 1, 2), the children's fractions of the total mass.
    """

    def __init__(self, children: np.ndarray, leaf_masses: np.ndarray) -> None:
        self.leaf_count = leaf_count = len(leaf_masses)
        masses, sizes = (leaf_masses / leaf_masses.sum()).tolist(), [1] * leaf_count
        for first, second in children.tolist():
            masses.append(masses[first] + masses[second])
            sizes.append(sizes[first] + sizes[second])
        child_masses = np.array(masses)[children]
        is_swapped = child_masses[:, :1] < child_masses[:, 1:]
        self.children = np.where(is_swapped, children[:, ::-1], children)
        self.masses = np.where(is_swapped, child_masses[:, ::-1], child_masses)
        starts = [0] * len(sizes)
        for node, (first, second) in zip(
            range(len(sizes) - 1, leaf_count - 1, -1), self.children[::-1].tolist(), strict=True
        ):
            starts[first], starts[second] = starts[node], starts[node] + sizes[first]
        self.starts = np.array(starts, np.int32)
        self.ends = self.starts + np.array(sizes, np.int32)
        self._middles = self.starts[self.children[:, 1]]

    def sum_subtrees(self, values: np.ndarray) -> np.ndarray:
        """Per node, the sum of the integer `values` over the node and its descendants."""
        sequence = np.zeros(2 * self.leaf_count, np.int64)  # the nodes in order, after a zero
        sequence[2 * self.starts[: self.leaf_count] + 1] = values[: self.leaf_count]
        sequence[2 * self._middles] = values[self.leaf_count :]
        totals = sequence.cumsum()
        return totals[2 * self.ends - 1] - totals[2 * self.starts]

    def compute_best_gains(self, gains: np.ndarray) -> np.ndarray:
        """Per node, the greatest total of the merges' `gains` over all prunings of its subtree."""
        best = np.zeros(len(self.starts))
        can_gain = self.sum_subtrees(np.concatenate([best[: self.leaf_count], gains > 0])) > 0
        for merge in np.flatnonzero(can_gain[self.leaf_count :]):
            first, second = self.children[merge]
            best[self.leaf_count + merge] = max(gains[merge] + best[first] + best[second], 0)
        return best

    def prune_merges(self, is_split: np.ndarray) -> np.ndarray:
        """Each leaf's cluster when, from the root down, the merges in `is_split` are undone."""
        kept = self.leaf_count + np.flatnonzero(~is_split)
        depth_changes = np.bincount(self.starts[kept] + 1, minlength=self.leaf_count + 1)
        depth_changes -= np.bincount(self.ends[kept], minlength=self.leaf_count + 1)
        clusters = (depth_changes.cumsum() == 0).cumsum(dtype=np.int32) - 1
        return clusters[self.starts[: self.leaf_count]]

    def create_leaf_tree(self, priorities: np.ndarray) -> LeafTree:
        """Each merge becomes an edge from its lighter child's first leaf to its heavier one's."""
        leaves = np.argsort(self.starts[: self.leaf_count]).astype(np.int32)
        tree = LeafTree(np.full(self.leaf_count, leaves[0]), np.full(self.leaf_count, -np.inf))
        tree.parents[leaves[self._middles]] = leaves[self.starts[self.leaf_count :]]
        tree.priorities[leaves[self._middles]] = priorities
        return tree
