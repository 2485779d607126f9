"""The point set: the form in which the numeric methods see their input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.consistency.dequantization import NO_JITTER, Jitter, dequantize_points
from gpuclust.graph.partitions import PointPartitions
from gpuclust.neighbors import Neighbors
from gpuclust.neighbors.strategies import SearchStrategy
from gpuclust.primitives.groups import Groups, measure_groups, sum_groups
from gpuclust.primitives.scaling import find_exponent, scale_by_exponent
from gpuclust.primitives.sorting import argsort_keys, find_distinct_rows

# A sample of this many rows nearly always shows that no column is constant.
CONSTANT_CHECK_ROWS = 32


class MergedRows(NamedTuple):
    """The fields are the attributes of `LocalPointSet` with the same names."""

    rows: Array
    inverse: Array
    first_rows: Array
    weights: Array


def merge_duplicates(backend: Backend, X: Array, weights: Array | None) -> MergedRows:
    """Merge equal rows of X, and sum their weights."""
    rows, inverse, order, starts = find_distinct_rows(backend, X)
    duplicates = Groups(inverse, order, starts)
    first_rows, sizes = measure_groups(backend, duplicates)
    if weights is None:
        return MergedRows(rows, inverse, first_rows, sizes)
    if len(rows) < len(X):
        # Summing in order of weight makes the rounding independent of the row order.
        by_weight = backend.xp.stack([inverse.astype(np.float64), weights], axis=1)
        duplicates = duplicates._replace(order=argsort_keys(backend, by_weight))
    return MergedRows(rows, inverse, first_rows, sum_groups(backend, duplicates, weights))


class PointSet(PointPartitions):
    """The distinct rows of a matrix in lexicographic order, so that results ignore the row order.

    Attributes
    ----------
    points : per-point value of shape (n, dim)
        The rows without constant columns, divided by 2^exponent so that they lie in (-1, 1),
        plus `jitter.points`. All distances are between these.
    weights : per-point float64 value of shape (n,)
        The total weight of each row's duplicates; positive.
    first_rows : per-point int32 value of shape (n,)
        The first input row that equals each point.
    is_weighted : bool
        False if every weight is 1.
    jitter : Jitter
        How rounded and zero-inflated columns are dequantized.
    """

    def __init__(
        self,
        backend: Backend,
        values: Sequence[Array],
        exponent: int,
        is_weighted: bool,
        jitter: Jitter,
    ) -> None:
        self.points, self.weights, self.first_rows = values
        super().__init__(backend, self.points.shape[0])
        self.dim, self.exponent, self.is_weighted = self.points.shape[1], exponent, is_weighted
        self.jitter = jitter

    def search_neighbors(
        self, k: int, strategy: SearchStrategy
    ) -> tuple["PointSet", Neighbors, float | None]:
        """Return the point set in the layout that the lists index, the lists and their recall."""
        return self, *strategy.find_neighbors(self.backend, self.points, k)


class LocalPointSet(PointSet):
    """An unpartitioned point set. `row_indices` gives the input row of each row of X.

    Attributes
    ----------
    rows : array of shape (n, n_features)
        The distinct rows, unscaled.
    inverse : int32 array of shape (len(X),)
        The point of each row of X.
    """

    def __init__(
        self,
        backend: Backend,
        X: Array,
        weights: Array = None,
        row_indices: Array = None,
        dequantize: bool = False,
    ) -> None:
        self.rows, self.inverse, first_rows, totals = merge_duplicates(backend, X, weights)
        is_weighted = len(self.rows) < len(X) if weights is None else bool((totals != 1).any())
        if row_indices is not None:
            first_rows = row_indices.take(first_rows)
        points, columns = self.rows, _find_varying_columns(backend, self.rows)
        if len(columns) < X.shape[1]:
            points = points.take(backend.asarray(columns), axis=1)
        exponent = find_exponent(points)
        points, jitter = scale_by_exponent(points, -exponent), NO_JITTER
        if dequantize:
            points, jitter = dequantize_points(backend, points)
        super().__init__(backend, (points, totals, first_rows), exponent, is_weighted, jitter)


def _find_varying_columns(backend: Backend, rows: Array) -> np.ndarray:
    """Return the indices of the columns that are not constant; [0] for a single row."""
    sample = backend.to_numpy(rows[:: max(1, len(rows) // CONSTANT_CHECK_ROWS)])
    varies = (sample != sample[0]).any(axis=0)
    if not varies.all():
        varies = backend.to_numpy((rows != rows[0]).any(axis=0))
    return np.flatnonzero(varies) if varies.any() else np.zeros(1, np.int64)
