"""Steps S6 to S8 of the published variant: path distances between cores, and the score.

These steps see only the graph between the cores, and run on the host.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree


class PathDistances:
    """The minimax distances between m cores, held as their single-linkage tree, not as m x m.

    The cores are ordered so that every merge joins two adjacent ranges.
    """

    def __init__(
        self, low: np.ndarray, high: np.ndarray, distances: np.ndarray, nearby: np.ndarray
    ) -> None:
        """The edges join clusters that overlap. `nearby` (m, width) has the cluster of each of a
        core's neighbors, or -1, and decides only the order of the equally distant disjoint ones.
        """
        n_cores = len(nearby)
        self.linkage = _build_linkage(low, high, distances, nearby)
        children = self.linkage[:, :2].astype(np.int64)
        sizes = np.concatenate([np.ones(n_cores), self.linkage[:, 3]]).astype(np.int64)
        starts = np.zeros(2 * n_cores - 1, np.int64)
        for merge, (left, right) in reversed(list(enumerate(children.tolist()))):
            starts[left] = starts[n_cores + merge]
            starts[right] = starts[left] + sizes[left]
        self.positions = starts[:n_cores]
        self.begins, self.middles = starts[children.T]
        self.ends = self.begins + sizes[n_cores:]

    def cut_tree(self, k: int) -> np.ndarray:
        """Each core's cluster when the last k - 1 merges are undone."""
        boundaries = np.sort(self.middles[len(self.positions) - k :])
        return np.searchsorted(boundaries, self.positions, side="right").astype(np.int32)

    def score_labels(self, classes: np.ndarray) -> float:
        """The mean over the cores of their class's (SP - CP) / max(SP, CP). Noise (-1) adds 0."""
        ordered = np.empty_like(classes)
        ordered[self.positions] = classes + 1
        sizes = np.bincount(ordered)
        present = np.flatnonzero(sizes[1:]) + 1
        if len(present) < 2:
            return 0.0
        total = 0.0
        for label in present[sizes[present] > 1]:
            sums = np.bincount(ordered, self._sum_distances(ordered == label))
            others = present[present != label]
            compactness = sums[label] / (sizes[label] - 1)
            separation = (sums[others] / sizes[others]).min()
            total += sizes[label] * (separation - compactness) / max(separation, compactness)
        return float(total / len(classes))

    def _sum_distances(self, is_member: np.ndarray) -> np.ndarray:
        """For each core in that order, the sum of its path distances to the members."""
        before = np.concatenate([[0], np.cumsum(is_member)])
        heights, at_middle = self.linkage[:, 2], before[self.middles]
        # A merge adds its height to the distance between each core on one side and each member on
        # the other.
        to_right = heights * (at_middle - before[self.begins])
        to_left = heights * (before[self.ends] - at_middle)
        steps = np.bincount(self.begins, to_left, len(before))
        steps[self.middles] += to_right - to_left
        steps -= np.bincount(self.ends, to_right, len(before))
        return np.cumsum(steps[:-1])


def _build_linkage(
    low: np.ndarray, high: np.ndarray, distances: np.ndarray, nearby: np.ndarray
) -> np.ndarray:
    n_cores = len(nearby)
    spanning = minimum_spanning_tree(coo_array((distances, (low, high)), (n_cores,) * 2)).tocoo()
    clusters, nodes = DisjointSet(range(n_cores)), list(range(n_cores))
    merges: list[tuple[int, int, float, int]] = []

    def append_merge(a: int, b: int, height: float) -> None:
        children = nodes[clusters[a]], nodes[clusters[b]]
        clusters.merge(a, b)
        nodes[clusters[a]] = n_cores + len(merges)
        merges.append((*children, height, clusters.subset_size(a)))

    edges = zip(spanning.data.tolist(), spanning.row.tolist(), spanning.col.tolist(), strict=True)
    for height, a, b in sorted(edges):
        append_merge(a, b, height)
    # Disjoint clusters are all equally far apart. Neighbors join first and the largest last.
    disjoint = float(distances.max(initial=0)) + 1
    components = connected_components(spanning, directed=False)[1]
    columns, cores = np.nonzero(((nearby >= 0) & (components[nearby] != components[:, None])).T)
    for a, b in zip(cores.tolist(), nearby[cores, columns].tolist(), strict=True):
        if not clusters.connected(a, b):
            append_merge(a, b, disjoint)
    roots = sorted((len(cores), min(cores)) for cores in clusters.subsets())
    for _, root in roots[1:]:
        append_merge(roots[0][1], root, disjoint)
    return np.array(merges, np.float64).reshape(-1, 4)
