"""Distance queries of the published variant, on coordinates or on a distance matrix."""

from typing import Protocol

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.neighbor_graph import NeighborGraph
from gpuclust.neighbors import Neighbors, find_neighbors
from gpuclust.primitives.groups import group_by, sum_groups
from gpuclust.primitives.pointer_jumping import label_trees
from gpuclust.primitives.sorting import argsort_keys

# A matrix is read in blocks of about this many entries, so that its copies stay small.
BLOCK_ENTRIES = 1 << 22


class Space(Protocol):
    """n distinct points, each with a positive weight."""

    n: int
    weights: Array

    def get_neighbors(self, k: int) -> Neighbors:
        """Each point's min(k, n - 1) nearest others, by (distance, index)."""

    def measure_pairs(self, a: Array, b: Array) -> Array:
        """Values that order the pairs (a[i], b[i]) as their distances do."""

    def find_nearest(self, points: Array, targets: Array) -> Array:
        """The index in `targets` of the one nearest to each of the points."""


class CoordinateSpace:
    def __init__(self, graph: NeighborGraph) -> None:
        self.points, self._neighbors = graph.points, graph.neighbors
        self.n, self.weights = self.points.n, self.points.weights

    def get_neighbors(self, k: int) -> Neighbors:
        return Neighbors(*(values[:, :k] for values in self._neighbors))

    def measure_pairs(self, a: Array, b: Array) -> Array:
        squared = self.points.backend.xp.zeros(len(a))
        for column in range(self.points.dim):
            values = self.points.points[:, column].astype(np.float64)
            squared += (values.take(a) - values.take(b)) ** 2
        return squared

    def find_nearest(self, points: Array, targets: Array) -> Array:
        targets, points = (self.points.points.take(a, axis=0) for a in (targets, points))
        return find_neighbors(self.points.backend, targets, 1, points).indices[:, 0]


class MatrixSpace:
    """The rows of a distance matrix. Rows at distance 0 are duplicates of one point.

    `first_rows` is the row that represents each point, and `inverse` the point of each row. A row
    of weight 0 counts as a duplicate of the nearest point.
    """

    def __init__(self, backend: Backend, matrix: Array, weights: Array | None) -> None:
        xp, n_rows = backend.xp, len(matrix)
        self.backend, self.matrix = backend, matrix
        weights = xp.ones(n_rows) if weights is None else weights
        rows, kept = xp.arange(n_rows, dtype=np.int32), xp.flatnonzero(weights).astype(np.int32)
        self.first_rows = rows
        duplicated = kept.take(self.find_nearest(rows, kept))
        # Only pointing backwards keeps a matrix that is not quite symmetric from making a cycle.
        duplicated = xp.where(weights > 0, xp.minimum(duplicated, rows), duplicated)
        self.inverse, self.first_rows = label_trees(backend, duplicated)
        self.n = len(self.first_rows)
        self.weights = sum_groups(backend, group_by(backend, self.inverse, self.n), weights)

    def get_neighbors(self, k: int) -> Neighbors:
        xp, k = self.backend.xp, min(k, self.n - 1)
        out = Neighbors(xp.empty((self.n, k), self.matrix.dtype), xp.empty((self.n, k), np.int32))
        points = xp.arange(self.n, dtype=np.int32)
        for span in self._split_rows(self.n):
            block, own = self._read_block(points[span], points), xp.arange(len(points[span]))
            block[own, points[span]] = np.inf
            limits = xp.partition(block, k - 1, axis=1)[:, k - 1 : k]
            rows, columns = xp.nonzero(block <= limits)
            keys = xp.stack([rows.astype(np.float64), block[rows, columns]], axis=1)
            first_k = xp.searchsorted(rows, own)[:, None] + xp.arange(k)
            out.indices[span] = columns.take(argsort_keys(self.backend, keys).take(first_k))
            out.distances[span] = block[own[:, None], out.indices[span]]
        return out

    def measure_pairs(self, a: Array, b: Array) -> Array:
        return self.matrix[self.first_rows.take(a), self.first_rows.take(b)]

    def find_nearest(self, points: Array, targets: Array) -> Array:
        out = self.backend.xp.empty(len(points), np.int32)
        for span in self._split_rows(len(points)):
            out[span] = self._read_block(points[span], targets).argmin(axis=1)
        return out

    def _read_block(self, points: Array, targets: Array) -> Array:
        rows = self.matrix.take(self.first_rows.take(points), axis=0)
        return rows.take(self.first_rows.take(targets), axis=1)

    def _split_rows(self, n_points: int) -> list[slice]:
        size = max(1, BLOCK_ENTRIES // len(self.matrix))
        return [slice(first, first + size) for first in range(0, n_points, size)]


def require_published(variant: str) -> None:
    if variant != "published":
        raise ValueError(
            f'A distance matrix requires variant="published"; got {variant!r}, which computes '
            "cluster variances from the coordinates."
        )
