"""A sparse grid: only its occupied cells exist, in any dimension."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.partitions import PointPartitions
from gpuclust.primitives.groups import Groups

# Beyond this, float64 cannot represent consecutive cell indices.
MAX_CELLS_PER_COLUMN = 2.0**52
GRID_SCALE = 1.5  # the patent's factor a
_KEYS_PER_WORD = 2**62


class Grid(NamedTuple):
    """Half-open cubes from `lows` on. A point outside the box counts as on its surface."""

    lows: np.ndarray  # (dim,) float64, on the host
    highs: np.ndarray
    side: float


def fit_grid(lows: np.ndarray, highs: np.ndarray, n: int, scale: float) -> Grid:
    """The grid over a box whose cells hold scale^dim of n uniformly distributed points."""
    spans = (highs - lows)[highs > lows]
    if not len(spans):
        return Grid(lows, highs, 1.0)
    # Relative spans make the side scale exactly with the data.
    longest = spans.max()
    side = longest * (scale * math.exp((np.log(spans / longest).sum() - math.log(n)) / len(spans)))
    return Grid(lows, highs, max(side, longest / MAX_CELLS_PER_COLUMN, math.ulp(0.0)))


def find_column_ranges(backend: Backend, points: Array) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = backend.to_numpy(backend.xp.stack([points.min(axis=0), points.max(axis=0)]))
    return lows.astype(np.float64), highs.astype(np.float64)


def get_cell_indices(backend: Backend, points: Array, cells: Groups, grid: Grid) -> Array:
    """The (n_cells, dim) int64 index of each occupied cell of a grid that holds the points."""
    members = points.take(cells.order.take(cells.starts[:-1]), axis=0)
    return ((members - backend.asarray(grid.lows)) / grid.side).astype(np.int64)


def group_by_cell(parts: PointPartitions, points: Array, grid: Grid) -> Groups:
    """The points grouped by cell, with the cells in the lexicographic order of their indices."""
    return parts.group_equal_keys(parts.map_step(_pack_cell_keys, points, grid))


def _pack_cell_keys_reference(points: np.ndarray, grid: Grid) -> np.ndarray:
    indices = np.floor((np.clip(points, grid.lows, grid.highs) - grid.lows) / grid.side)
    words, strides = _plan_key_layout(grid)
    terms = indices.astype(np.int64) * strides
    return np.column_stack([terms[:, words == word].sum(axis=1) for word in np.unique(words)])


@with_reference(_pack_cell_keys_reference)
def _pack_cell_keys(backend: Backend, points: Array, grid: Grid) -> Array:
    n, dim = points.shape
    words, strides = _plan_key_layout(grid)
    keys = backend.xp.empty((n, int(words[-1]) + 1), np.int64)
    box, layout = map(backend.asarray, grid[:2]), map(backend.asarray, (words, strides))
    backend.launch(
        "pack_cell_keys", n, points, n, dim, *box, grid.side, *layout, keys.shape[1], keys
    )
    return keys


def _plan_key_layout(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Each column's word and stride in a mixed-radix key of one or more words."""
    extents = ((grid.highs - grid.lows) / grid.side).astype(np.int64) + 1
    words, strides = np.empty(len(extents), np.int32), np.empty(len(extents), np.int64)
    word, stride = 0, 1
    for column, extent in reversed(list(enumerate(extents.tolist()))):
        if stride * extent > _KEYS_PER_WORD:
            word, stride = word + 1, 1
        words[column], strides[column] = word, stride
        stride *= extent
    return word - words, strides
