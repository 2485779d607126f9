"""Steps 2 to 4: bin the points into cells, and let each cell extend toward a fuller one."""

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.density import find_local_minimum
from gpuclust.graph.grid import find_column_ranges, fit_grid, get_cell_indices, group_by_cell
from gpuclust.graph.partitions import PointPartitions
from gpuclust.graph.point_set import PointSet
from gpuclust.primitives.groups import Groups
from gpuclust.primitives.pointer_jumping import label_trees
from gpuclust.primitives.sorting import argsort_keys, invert_order

# The refined grid leaves this fraction of each column outside its box, at either end, so that
# outliers do not set the side.
TRIM_QUANTILE = 0.01


def create_one_partition(parts: PointPartitions) -> Groups:
    return parts.group_by(parts.map_step(_create_zeros, parts.ids), 1)


def partition_by_cells(
    parts: PointPartitions, points: Array, weights: Array, scale: float
) -> tuple[Groups, float]:
    """The patent's partitions, where a cell extends toward the fullest adjacent cell; and the side
    of a cell. The points are unpartitioned in memory.
    """
    backend = parts.backend
    grid = fit_grid(*find_column_ranges(backend, points), parts.n, scale)
    cells = group_by_cell(parts, points, grid)
    indices = get_cell_indices(backend, points, cells, grid)
    targets = _find_fullest_adjacent(backend, indices, parts.sum_groups(cells, weights))
    return _group_cells(parts, cells, targets), grid.side


def partition_by_neighbors(
    points: PointSet, scale: float, levels: Array, neighbors: Array, k: int
) -> Groups:
    """The refined partitions: a cell extends along its points' first k neighbors.

    Of cells that are equally full, the one with the highest of `levels` comes first.
    """
    backend = points.backend
    sample = backend.xp.sort(points.sample_values(points.points), axis=0)
    trimmed = int(TRIM_QUANTILE * len(sample))
    lows, highs = (
        backend.to_numpy(sample[row]).astype(np.float64) for row in (trimmed, -1 - trimmed)
    )
    cells = group_by_cell(points, points.points, fit_grid(lows, highs, points.n, scale))
    by_level = argsort_keys(backend, -points.find_group_maxima(cells, levels))
    by_count = argsort_keys(backend, -points.sum_groups(cells, points.weights).take(by_level))
    order = by_level.take(by_count)
    negated = points.map_step(
        _negate_min_rank, cells.labels, invert_order(backend, order), neighbors, k
    )
    min_ranks = (-points.find_group_maxima(cells, negated)).astype(np.int32)
    return _group_cells(points, cells, order.take(min_ranks))


def _create_zeros(backend: Backend, values: Array) -> Array:
    return backend.xp.zeros_like(values)


def _group_cells(parts: PointPartitions, cells: Groups, targets: Array) -> Groups:
    """Cells that end at the same cell are one partition."""
    partitions, roots = label_trees(parts.backend, targets)
    return parts.group_by(parts.take_entries(partitions, cells.labels), len(roots))


def _find_fullest_adjacent_reference(indices: np.ndarray, counts: np.ndarray) -> np.ndarray:
    targets = np.arange(len(indices), dtype=np.int32)
    for cell, own in enumerate(indices):
        adjacent_counts = np.where((np.abs(indices - own) <= 1).all(axis=1), counts, 0)
        if adjacent_counts.max() > counts[cell]:
            targets[cell] = adjacent_counts.argmax()
    return targets


@with_reference(_find_fullest_adjacent_reference)
def _find_fullest_adjacent(backend: Backend, indices: Array, counts: Array) -> Array:
    n_cells, dim = indices.shape
    targets = backend.xp.empty(n_cells, np.int32)
    backend.launch("find_fullest_adjacent", n_cells, indices, counts, n_cells, dim, targets)
    return targets


def _negate_min_rank(
    backend: Backend, cells: Array, ranks: Array, neighbors: Array, k: int
) -> Array:
    """Minus the lowest rank among the cells of each point and its first k neighbors."""
    return -1.0 * find_local_minimum(backend, backend.take(ranks, cells), neighbors, k)
