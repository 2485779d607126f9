"""Data with too few distinct rows for a density, in which each repeated row is a cluster."""

import numpy as np

from gpuclust.graph.consistency.dequantization import STEP_TOLERANCE, find_step
from gpuclust.graph.point_set import PointSet

# The copies that each row needs on average, and the number of further distinct rows for which that
# doubles: 5 copies up to 11 rows, 16 for 20 rows, 1,024 for 50, and a million for 100.
MIN_COPY_COUNT, ROWS_PER_DOUBLING = 5, 5
# More rows would need more copies than a fit can have rows.
MAX_ROW_COUNT = 128


def has_few_distinct_rows(points: PointSet) -> bool:
    """Whether each of `points` is a cluster."""
    if not points.is_weighted or points.n > MAX_ROW_COUNT:
        return False
    return are_separate_clusters(points, np.arange(points.n, dtype=np.int32))


def is_histogram(points: PointSet) -> bool:
    """Whether `points` are a few equally spaced values with unequal numbers of copies."""
    if not points.is_weighted or points.dim > 1 or points.n > MAX_ROW_COUNT:
        return False
    ids = np.arange(points.n, dtype=np.int32)
    weights = points.gather_to_host(points.weights, ids)
    is_unequal = weights.mean() >= MIN_COPY_COUNT * weights.min()
    return is_unequal and _is_lattice(points.gather_to_host(points.points, ids))


def are_separate_clusters(points: PointSet, ids: np.ndarray) -> bool:
    """Whether the points with the ascending host `ids` have enough copies and form no lattice."""
    mean_weight = points.gather_to_host(points.weights, ids).mean()
    lattice_ids = np.arange(points.n, dtype=np.int32) if points.n <= MAX_ROW_COUNT else ids
    return (
        mean_weight >= max(MIN_COPY_COUNT, 2 ** (len(ids) / ROWS_PER_DOUBLING))
        and points.jitter.points is None
        and not _is_lattice(points.gather_to_host(points.points, lattice_ids))
    )


def _is_lattice(points: np.ndarray) -> bool:
    """Whether most of a few host `points` are one rounding step from another, along one column.

    Their copies are then a histogram of a density.
    """
    points = points.astype(np.float64)
    differing_counts = np.array([(points != point).sum(axis=1) for point in points])
    is_adjacent = np.zeros(len(points), bool)
    for column in points.T if (differing_counts == 1).any() else ():
        step = find_step(column)
        is_step = np.abs(np.abs(column[:, None] - column) - step) < STEP_TOLERANCE * step
        is_adjacent |= (is_step & (differing_counts == 1)).any(axis=1)
    return bool(2 * is_adjacent.sum() > len(points))
