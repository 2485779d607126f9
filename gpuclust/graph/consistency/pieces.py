"""Join the cells of a sample into density basins, and merge those that no valley separates.

A border is internal if its two cells are in one of the method's clusters, and otherwise external.
The method's decision stands unless the valley test overrules it.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Backend, with_reference
from gpuclust.graph.consistency.valley_test import THRESHOLDS, Union, is_convex, measure_valley

_THRESHOLD_ARRAY = np.array(THRESHOLDS, np.float64)


class CellSample(NamedTuple):
    """Host arrays: four per point, `labels` per cell, and the sorted pairs of adjacent cells."""

    points: np.ndarray
    weights: np.ndarray | None
    levels: np.ndarray  # negative log radii
    cells: np.ndarray
    labels: np.ndarray
    low: np.ndarray
    high: np.ndarray
    dimension: float  # intrinsic
    fraction: float  # of all points that were sampled


class _Cells:
    """The reference's cells: their points without outliers, and their current pieces."""

    def __init__(self, sample: CellSample) -> None:
        self.sample, self.members = sample, []
        self.separated = set[int]()  # the pieces with an internal border that this pass has kept
        for cell in range(len(sample.labels)):
            members = np.flatnonzero(sample.cells == cell)
            threshold = _compute_mean(sample.levels[members]) - THRESHOLDS.outlier_drop
            self.members.append(members[sample.levels[members] > threshold])
        self.sizes = np.array([len(members) for members in self.members])
        self.centroids = np.array([_compute_mean(sample.points[m]) for m in self.members])
        levels = [_compute_mean(sample.levels[members]) for members in self.members]
        self.levels = np.where(self.sizes > 0, levels, -np.inf)
        self.pieces = np.array([self._find_parent(cell) for cell in range(len(levels))], np.int32)
        for _ in range(len(levels).bit_length()):
            self.pieces = self.pieces[self.pieces]

    def _find_parent(self, cell: int) -> int:
        labels, low, high = self.sample.labels, self.sample.low, self.sample.high
        others = np.append(low[high == cell], high[low == cell])
        others = others[labels[others] == labels[cell]]
        order = np.argsort(self._measure_distances(self.centroids[cell])[others], kind="stable")
        candidates = np.sort(np.append(others[order[: int(THRESHOLDS.ascent_count)]], cell))
        return candidates[self.levels[candidates].argmax()]

    def _measure_distances(self, point: np.ndarray) -> np.ndarray:
        return np.square(self.centroids - point).cumsum(axis=1)[:, -1]

    def get_size(self, piece: int) -> int:
        return self.sizes[self.pieces == piece].sum()

    def gather_union(self, small: int, large: int) -> Union:
        a_cells, b_cells = (np.flatnonzero(self.pieces == piece) for piece in (small, large))
        a_count = self.get_size(small)
        center = (self.centroids * self.sizes[:, None])[a_cells].cumsum(axis=0)[-1] / a_count
        distances = self._measure_distances(center)[b_cells]
        order = np.argsort(distances)
        last = self.sizes[b_cells[order]].cumsum().searchsorted(THRESHOLDS.size_ratio * a_count)
        b_cells = b_cells[distances <= distances[order[: last + 1][-1]]]
        return self._gather_cells(np.append(a_cells, b_cells), a_count)

    def gather_between(self, union: Union, small: int, large: int) -> Union:
        """The other pieces' cells in the ball whose diameter joins the means of the two sides."""
        a, b = (self.centroids - _compute_mean(s) for s in np.split(union.points, [union.a_count]))
        is_between = ((a * b).cumsum(axis=1)[:, -1] < 0) & ~np.isin(self.pieces, (small, large))
        return self._gather_cells(np.flatnonzero(is_between), 0)

    def _gather_cells(self, cells: np.ndarray, a_count: int) -> Union:
        members = np.array([point for cell in cells for point in self.members[cell]], int)
        weights = self.sample.weights
        weights = np.ones(len(members)) if weights is None else weights[members]
        return Union(self.sample.points[members], weights, a_count)

    def is_border_kept(self, ends: list[int], small: int, large: int) -> bool:
        labels, dimension, fraction = (
            self.sample.labels,
            self.sample.dimension,
            self.sample.fraction,
        )
        is_external = labels[ends[0]] != labels[ends[1]]
        if self.get_size(small) < THRESHOLDS.min_size:
            return is_external
        union = self.gather_union(small, large)
        log_ratio, error, count = measure_valley(union)
        if is_external:
            # The method saw all points, so the test is that of all, at its upper confidence bound.
            bound = log_ratio - THRESHOLDS.external_null + 2 * error * math.sqrt(1 - fraction)
            is_fragment = THRESHOLDS.size_ratio * self.get_size(small) <= self.get_size(large)
            return (
                bound > THRESHOLDS.keep_z * error * math.sqrt(fraction)
                or (log_ratio + error > THRESHOLDS.max_log_ratio and not is_fragment)
                or not is_convex(union, None, dimension)
            )
        # The expected maximum of z over as many disjoint tests as the sample has room for.
        min_z = max(math.sqrt(2 * math.log(max(self.sizes.sum() / count, 1))), THRESHOLDS.split_z)
        if log_ratio - THRESHOLDS.internal_null <= min_z * error:
            return False
        # Pieces that denser borders have shown to be clusters need no convex union.
        if {small, large} <= self.separated:
            return True
        # A gap that a third piece fills is no valley.
        log_ratio, error, _ = measure_valley(union, self.gather_between(union, small, large))
        is_valley = log_ratio - THRESHOLDS.internal_null > THRESHOLDS.split_z * error
        return is_valley and is_convex(union, self.centroids[ends].mean(axis=0), dimension)


def _compute_mean(values: np.ndarray) -> np.ndarray:
    """Sums in order, as the kernel does, so that ties break alike."""
    return values.cumsum(axis=0)[-1] / len(values) if len(values) else values.sum(axis=0)


def _merge_pieces_reference(sample: CellSample) -> np.ndarray:
    cells, edges = _Cells(sample), np.column_stack([sample.low, sample.high])
    is_external = sample.labels[sample.low] != sample.labels[sample.high]
    edges = edges[np.lexsort((-cells.levels[edges].min(axis=1), is_external))]
    kept_borders, has_merged = set(), True
    while has_merged:
        has_merged, cells.separated = False, set()
        for ends in edges.tolist():
            small, large = sorted(cells.pieces[ends].tolist(), key=cells.get_size)
            border = frozenset((small, large)), cells.get_size(small) + cells.get_size(large)
            if small == large:
                continue
            if border in kept_borders or cells.is_border_kept(ends, small, large):
                kept_borders.add(border)
                if sample.labels[ends[0]] == sample.labels[ends[1]]:
                    cells.separated |= {small, large}
            else:
                cells.pieces[cells.pieces == small], has_merged = large, True
                cells.separated |= {large} if small in cells.separated else set()
    return cells.pieces


@with_reference(_merge_pieces_reference)
def merge_pieces(backend: Backend, sample: CellSample) -> np.ndarray:
    """Return each cell's piece. `backend` is a host back end."""
    points, weights, levels, cells, labels, low, high, dimension, fraction = sample
    (point_count, dim), cell_count, edge_count = points.shape, len(labels), len(low)
    pieces, real_scratch = np.empty(cell_count, np.int32), np.zeros((dim + 2) * cell_count)
    integer_scratch = np.zeros(3 * cell_count + 2 * (point_count + edge_count) + 1, np.int32)
    backend.launch(
        "merge_pieces", 1,
        points, weights, levels, cells, point_count, dim, labels, cell_count, low, high, edge_count,
        dimension, fraction, _THRESHOLD_ARRAY, real_scratch, integer_scratch, pieces,
    )  # fmt: skip
    return pieces
