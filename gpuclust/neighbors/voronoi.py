"""Partition high-dimensional rows into cells. The partition affects speed, not the result."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.primitives.groups import Groups, group_by
from gpuclust.primitives.sorting import argsort_keys

# Choosing pivots takes time quadratic in their number.
MAX_PIVOTS = 1024
SAMPLES_PER_PIVOT = 8
# A row over twice as far from its pivot as the median row would double its cell's radius, and a
# cell of under an eighth of the usual size makes an inefficient tile. Both are outliers.
# The ratio applies to squared distances.
OUTLIER_RATIO = 4.0
MIN_CELL_FRACTION = 1 / 8
# A center is the median of this many rows, so that outliers do not move it.
ROWS_PER_CENTER = 15
ASSIGNMENT_VALUES = {"cpu": 1 << 17, "cuda": 1 << 22}  # per batch; the host's stays in the cache


class Cells(NamedTuple):
    """Row indices grouped by cell."""

    order: Array  # (n,) int32
    cells: Array  # (n,) int32: the cell at each position of `order`
    starts: list[int]  # (n_cells + 1,)

    def get_rows(self, cell: int) -> Array:
        return self.order[self.starts[cell] : self.starts[cell + 1]]


def split_into_cells(backend: Backend, points: Array, cell_size: int) -> tuple[Cells, Array]:
    """Cells of at most twice `cell_size` points, outliers last, and the cells' centers."""
    xp, n = backend.xp, len(points)
    if n <= cell_size:
        order, group_starts = xp.arange(n, dtype=np.int32), [0, n]
    else:
        pivots = _select_pivots(backend, points, min(-(-n // cell_size), MAX_PIVOTS))
        groups = _group_outliers(backend, points, pivots, cell_size)
        order, group_starts = groups.order, backend.to_numpy(groups.starts).tolist()

    starts = [0]
    for first, last in pairwise(group_starts):
        cell_count = -(-(last - first) // (2 * cell_size))
        starts += [first + (last - first) * (i + 1) // cell_count for i in range(cell_count)]
    firsts, sizes = np.array(starts[:-1])[:, None], np.diff(starts)[:, None]
    sampled = backend.asarray(firsts + sizes * np.arange(ROWS_PER_CENTER) // ROWS_PER_CENTER)
    centers = xp.sort(points[order[sampled]], axis=1)[:, ROWS_PER_CENTER // 2]
    cells = xp.searchsorted(backend.asarray(starts[1:]), xp.arange(n), side="right")
    return Cells(order, cells.astype(np.int32), starts), xp.ascontiguousarray(centers)


def assign_to_cells(backend: Backend, queries: Array, centers: Array) -> Cells:
    groups = group_by(backend, _assign_pivots(backend, queries, centers)[0], len(centers))
    starts = backend.to_numpy(groups.starts).tolist()
    return Cells(groups.order, groups.labels.take(groups.order), starts)


def _select_pivots(backend: Backend, points: Array, pivot_count: int) -> Array:
    """Farthest-first traversal of a sample, which gives every large cluster a pivot."""
    xp = backend.xp
    indices = np.random.default_rng(0).integers(0, len(points), SAMPLES_PER_PIVOT * pivot_count)
    sample = points.take(backend.asarray(indices), axis=0)
    offsets = sample.astype(np.float64) - _get_median_row(backend, sample)
    norms = xp.square(offsets).sum(axis=1)
    nearest, selected = xp.full(len(sample), np.inf), xp.zeros(pivot_count, np.int64)
    for count in range(1, pivot_count):
        last = selected[count - 1 : count]
        products = offsets @ offsets.take(last, axis=0)[0]
        nearest = xp.minimum(nearest, norms + norms.take(last) - 2 * products)
        selected[count] = nearest.argmax()
    return sample.take(selected, axis=0)


def _get_median_row(backend: Backend, rows: Array) -> Array:
    return backend.xp.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)


def _assign_pivots(backend: Backend, rows: Array, pivots: Array) -> tuple[Array, Array]:
    """Each row's nearest pivot, up to rounding, and the squared distance to it."""
    xp, origin = backend.xp, _get_median_row(backend, pivots)
    pivots = pivots - origin
    half_norms = xp.square(pivots).sum(axis=1) / 2
    nearest, squared_distances = xp.empty(len(rows), np.int32), xp.empty(len(rows))
    step = max(1, ASSIGNMENT_VALUES[backend.name] // max(pivots.shape))

    def assign_batch(backend: Backend, first: int) -> None:
        batch = slice(first, first + step)
        offsets = rows[batch] - origin
        nearest[batch] = (offsets @ pivots.T - half_norms).argmax(axis=1)
        offsets -= pivots.take(nearest[batch], axis=0)
        offsets *= offsets
        squared_distances[batch] = offsets.sum(axis=1)

    backend.run_jobs(assign_batch, range(0, len(rows), step))
    return nearest, squared_distances


def _group_outliers(backend: Backend, points: Array, pivots: Array, cell_size: int) -> Groups:
    """Group the rows by pivot. A final group holds the outliers, ordered by pivot."""
    xp, n, pivot_count = backend.xp, len(points), len(pivots)
    nearest, squared_distances = _assign_pivots(backend, points, pivots)
    groups = group_by(backend, nearest, pivot_count)
    distance_order = argsort_keys(backend, squared_distances)
    order = distance_order.take(argsort_keys(backend, nearest.take(distance_order), pivot_count))
    median_rows = order.take(xp.minimum(groups.starts[:-1] + groups.sizes // 2, n - 1))
    limits = OUTLIER_RATIO * squared_distances.take(median_rows)
    limits = xp.where(groups.sizes < MIN_CELL_FRACTION * cell_size, -1.0, limits)
    is_outlier = squared_distances > limits.take(nearest)
    regrouped = group_by(backend, nearest + pivot_count * is_outlier, 2 * pivot_count)
    starts = xp.concatenate([regrouped.starts[: pivot_count + 1], regrouped.starts[-1:]])
    return Groups(xp.minimum(regrouped.labels, pivot_count), regrouped.order, starts)
