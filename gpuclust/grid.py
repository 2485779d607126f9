"""The public sparse grid histogram."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import get_exporter, select_backend
from gpuclust.graph.grid import (
    GRID_SCALE,
    MAX_CELLS_PER_COLUMN,
    Grid,
    find_column_ranges,
    fit_grid,
    get_cell_indices,
    group_by_cell,
)
from gpuclust.graph.partitions import PointPartitions
from gpuclust.primitives.groups import sum_groups
from gpuclust.primitives.validation import check_points, check_weights


class GridHistogram(NamedTuple):
    """The result of `grid_histogram`.

    Attributes
    ----------
    cells : int64 array of shape (n_cells, n_features)
        The indices of the occupied cells, in lexicographic order.
    counts : array of shape (n_cells,)
        The int64 row counts or, with `sample_weight`, the float64 weight sums.
    inverse : int32 array of shape (n_samples,)
        Each row's index in `cells`.
    origin : float64 array of shape (n_features,)
        The lowest corner of cell (0, ..., 0).
    side : float
        The side length of a cell.
    """

    cells: Any
    counts: Any
    inverse: Any
    origin: Any
    side: float


def grid_histogram(
    X: Any,
    side: float | None = None,
    *,
    sample_weight: Any = None,
    device: str = "auto",
    n_jobs: int | None = None,
) -> GridHistogram:
    """Count the rows of X in each occupied cell of a grid of half-open cubes.

    A row x lies in cell floor((x - origin) / side), where the origin is each column's minimum.
    Time and memory depend on the number of rows, not on the number of cells in the bounding box.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite numbers, on the host or the GPU.
    side : float, optional
        The side length of a cell. The default is 1.5 (bounding box volume / n_samples)^(1/d),
        over the d non-constant columns.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative row weights.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        The device to run on.
    n_jobs : int, optional
        The number of CPU threads. None and -1 use all available CPUs.

    Returns
    -------
    GridHistogram
        `cells` (n_cells, n_features), `counts` (n_cells,), `inverse` (n_samples,), `origin`
        (n_features,) and `side`. The arrays are CuPy arrays if X is on the GPU.

    Examples
    --------
    >>> from gpuclust import grid_histogram
    >>> histogram = grid_histogram([[0.0, 0.0], [0.5, 0.5], [2.0, 0.0]], side=1.0)
    >>> histogram.cells.tolist(), histogram.counts.tolist()
    ([[0, 0], [2, 0]], [2, 1])
    """
    if side is not None and not (isinstance(side, Real) and 0 < side < math.inf):
        raise ValueError(f"side must be None or a positive, finite number; got {side!r}")
    backend = select_backend(device, X, n_jobs, is_linear=True)
    points = check_points(backend, X)
    weights = check_weights(backend, sample_weight, len(points))
    lows, highs = find_column_ranges(backend, points)
    with np.errstate(over="ignore"):
        spans = highs - lows
    column = int(spans.argmax())
    if spans[column] == math.inf:
        raise ValueError(f"The range of column {column} exceeds float64; rescale X")
    if side is None:
        grid = fit_grid(lows, highs, len(points), GRID_SCALE)
    elif spans[column] / MAX_CELLS_PER_COLUMN <= side:
        grid = Grid(lows, highs, float(side))
    else:
        raise ValueError(
            f"side={side} cuts column {column} into more than 2^52 cells; the smallest side for "
            f"this X is {spans[column] / MAX_CELLS_PER_COLUMN}"
        )
    cells = group_by_cell(PointPartitions(backend, len(points)), points, grid)
    counts = cells.sizes if weights is None else sum_groups(backend, cells, weights)
    arrays = (get_cell_indices(backend, points, cells, grid), counts, cells.labels)
    convert = get_exporter(X)
    return GridHistogram(*map(convert, arrays), convert(backend.asarray(lows)), grid.side)  # type: ignore[call-arg]
