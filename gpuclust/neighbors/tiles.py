"""Exact search in high dimensions, by tiled matrix products.

Points are partitioned into cells. A cell is multiplied only with the queries whose search radius
intersects its bounding ball. Tiles are centered on the cell, so the rounding error is independent
of the distance between cells. kernels/neighbors/tile_select.cu explains why the result is exact.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.row_locks import RowLocks
from gpuclust.neighbors.summation import MAX_DIM_FOR_TREE, get_sum_dtype, get_type_arguments
from gpuclust.neighbors.task import SearchTask
from gpuclust.neighbors.voronoi import Cells, assign_to_cells, split_into_cells

LANES = 16


class Tuning(NamedTuple):
    cell_size: int
    tile_values: int  # products in one tile
    columns_per_thread: int
    block: int
    # A self-join can use each product for both of its rows. On a GPU that would leave the second
    # pass with only one thread per cell member.
    uses_symmetry: bool


# The GPU benchmark sweeps its entry. On the host each thread has a tile, which stays in the cache.
TUNING = {
    "cpu": Tuning(512, 1 << 19, LANES, block=4, uses_symmetry=True),
    "cuda": Tuning(2048, 1 << 29, 1, block=128, uses_symmetry=False),
}
# The minimum capacity of a candidate list in excess of k. A full list is pruned.
SPARE_CANDIDATES = 24
# The roundings of centering, of the two norms and of combining them, besides the product's own.
EXTRA_ROUNDINGS = 16
# A float32 sum of squared differences has dim + 2 roundings of a value that is at most twice the
# sum of the two norms.
ROUNDINGS_PER_SUMMED_COLUMN, EXTRA_SUM_ROUNDINGS = 2, 6
BYTES_PER_CANDIDATE = 12
COORDINATE_COPIES = 5  # during a fit's search


class CellIndex(NamedTuple):
    cells: Cells
    centers: Array  # (n_cells, dim)
    squared_radii: Array  # (n_cells,) float32, of lengths times `scale`


class _CenteredRows(NamedTuple):
    rows: Array
    center: Array
    offsets: Array
    norms: Array


def get_cell_size(backend: Backend, points: Array) -> int:
    """Twice the tuned size in low dimensions, where the fixed cost per cell dominates."""
    cell_size = TUNING["cuda" if backend.on_gpu else "cpu"].cell_size
    return 2 * cell_size if points.shape[1] <= MAX_DIM_FOR_TREE else cell_size


def build_cell_index(backend: Backend, points: Array, scale: float) -> CellIndex:
    with backend.limit_blas_threads():
        cells, centers = split_into_cells(backend, points, get_cell_size(backend, points))
    squared_radii = backend.xp.empty(len(centers), np.float32)

    def measure_radius(backend: Backend, cell: int) -> None:
        members = _center_rows(backend, points, cells.get_rows(cell), centers[cell], scale)
        squared_radii[cell] = members.norms.max()

    backend.run_jobs(measure_radius, range(len(centers)))
    return CellIndex(cells, centers, squared_radii)


def estimate_peak_bytes(points: Array, query_count: int, k: int) -> int:
    """The coordinates, the candidate lists and the result."""
    bytes_per_query = BYTES_PER_CANDIDATE * _get_capacity(k) + k * (points.dtype.itemsize + 4)
    return COORDINATE_COPIES * points.nbytes + query_count * bytes_per_query


def _get_capacity(k: int) -> int:
    return -(-(k + SPARE_CANDIDATES) // LANES) * LANES


def _center_rows(
    backend: Backend, data: Array, rows: Array, center: Array, scale: float
) -> _CenteredRows:
    xp, n, dim = backend.xp, len(rows), len(center)
    outputs = xp.empty((n, dim), np.float32), xp.empty(n, np.float32)
    backend.launch("center_rows", n, data, dim, rows, n, center, scale, *outputs)
    return _CenteredRows(rows, center, *outputs)


def search_tiles(backend: Backend, task: SearchTask) -> None:
    """Run `task`."""
    xp, points, scale = backend.xp, task.points, task.float32_scale
    task.cache.cell_index = task.cache.cell_index or build_cell_index(backend, points, scale)
    cells, centers, squared_radii = task.cache.cell_index
    with backend.limit_blas_threads():
        queries, query_cells = points, cells
        if task.queries is not None:
            queries, query_cells = task.queries, assign_to_cells(backend, task.queries, centers)
        search = _CandidateLists(backend, task)
        own_norms = xp.empty(len(queries), np.float32)
        all_cells = xp.arange(len(centers), dtype=np.int32)

        def center_members(backend: Backend, cell: int) -> _CenteredRows:
            return _center_rows(backend, points, cells.get_rows(cell), centers[cell], scale)

        def scan_own_queries(backend: Backend, cell: int) -> None:
            if len(rows := query_cells.get_rows(cell)):
                norms = own_norms[query_cells.starts[cell] :]
                search.process_tiles(backend, center_members(backend, cell), rows, norms)

        def scan_other_queries(backend: Backend, cell: int) -> None:
            member_rows = cells.get_rows(cell)
            remaining = slice(cells.starts[cell + 1] if search.is_symmetric else 0, None)
            rows = query_cells.order[remaining]
            is_near = xp.empty(len(rows), bool)
            # Another thread may be lowering these bounds; both the old and new values are valid.
            backend.launch(
                "flag_near_rows", len(rows),
                queries, queries.shape[1], rows, len(rows), query_cells.cells[remaining],
                own_norms[remaining], search.bounds, cell, centers[cell],
                _center_rows(backend, centers, all_cells, centers[cell], scale).norms,
                squared_radii[cell : cell + 1],
                search.bounds.take(member_rows).max(keepdims=True) if search.is_symmetric else None,
                scale, is_near,
            )  # fmt: skip
            if len(rows := rows[is_near]):
                search.process_tiles(backend, center_members(backend, cell), rows)

        # A query's own cell sets its initial bound, which is needed to skip other cells.
        backend.run_jobs(scan_own_queries, range(len(centers)))
        backend.run_jobs(scan_other_queries, range(len(centers)))

    n, outputs = len(queries), (task.distance_scale, task.distances, task.indices)
    backend.launch(f"rank_lists<{search.types}>", n, query_cells.order, n, *outputs, *search.lists)


class _CandidateLists:
    """Every query's list of candidates, and the tile products that update them."""

    def __init__(self, backend: Backend, task: SearchTask) -> None:
        xp, points, k, scale = backend.xp, task.points, task.k, task.float32_scale
        ids = xp.arange(len(points), dtype=np.int32) if task.ids is None else task.ids
        queries, query_ids = task.get_queries(ids)
        (n, dim), self.tuning = queries.shape, TUNING[backend.name]
        self.is_symmetric = task.queries is None and self.tuning.uses_symmetry
        self.ids, self.queries, self.scale = ids, queries, scale
        self.types = get_type_arguments(points)
        self.k, self.capacity = k, (capacity := _get_capacity(k))
        self.bounds = xp.full(n, np.inf, np.float32)
        self.lists = (
            *(points, ids, queries, query_ids, dim, k, capacity, scale),
            *(xp.empty((n, capacity), dtype) for dtype in (np.float32, np.float32, np.int32)),
            *(xp.zeros(n, np.int32), self.bounds, xp.zeros(n, np.int32)),
        )
        # The standard error bound of a dot product, valid for any summation order.
        roundoff = (dim + EXTRA_ROUNDINGS) * 2.0**-24 + backend.product_input_roundoff
        if get_sum_dtype(points) == np.float32:
            roundoff += (ROUNDINGS_PER_SUMMED_COLUMN * dim + EXTRA_SUM_ROUNDINGS) * 2.0**-24
        self.error = roundoff / (1 - roundoff)
        tile_count = 1 if backend.on_gpu else backend.n_workers
        available_values = backend.get_available_bytes() // (16 * tile_count)
        min_values = 2 * get_cell_size(backend, points) * LANES  # one lane group of a full cell
        self.tile_values = max(min(self.tuning.tile_values, available_values), min_values)
        self.lock_rows = nullcontext if backend.on_gpu else RowLocks(n).acquire_rows

    def process_tiles(
        self, backend: Backend, members: _CenteredRows, rows: Array, own_norms: Array | None = None
    ) -> None:
        """Insert `members` into the lists of the queries `rows`, and the reverse if symmetric.

        Pass `own_norms` for the queries' own cell: the call fills it and initializes the bounds.
        """
        row_count, block = len(members.rows), self.tuning.block
        lane_count = self.tuning.columns_per_thread
        insert_kernel = f"insert_row_candidates<{self.types},{lane_count}>"
        # An odd number of cache lines per row avoids cache-set conflicts within a column.
        step = self.tile_values // max(row_count, self.tuning.cell_size // 2)
        step = (step // LANES - 1 | 1) * LANES
        buffer = backend.xp.empty(row_count * min(step, len(rows)), np.float32)
        min_member_id = self._get_min_id(members)
        for first in range(0, len(rows), step):
            batch = rows[first : first + step]
            columns = _center_rows(backend, self.queries, batch, members.center, self.scale)
            column_count = len(columns.rows)
            thread_count = -(-column_count // lane_count)
            products = buffer[: row_count * column_count].reshape(row_count, column_count)
            backend.xp.matmul(members.offsets, columns.offsets.T, out=products)
            column_data = columns.rows, columns.norms, column_count
            tile = products, members.rows, members.norms, row_count, *column_data
            if own_norms is not None:
                own_norms[first : first + column_count] = columns.norms
                backend.launch(
                    f"initialize_bounds<{lane_count}>", thread_count,
                    products, members.norms, row_count, *column_data, self.error,
                    self.k, self.capacity, self.bounds, block=block,
                )  # fmt: skip
            with self.lock_rows(columns.rows):
                backend.launch(
                    insert_kernel, thread_count,
                    *tile, min_member_id, self.error, *self.lists, block=block,
                )  # fmt: skip
            if self.is_symmetric and own_norms is None:
                with self.lock_rows(members.rows):
                    backend.launch(
                        f"insert_column_candidates<{self.types}>", row_count,
                        *tile, self._get_min_id(columns), self.error, *self.lists, block=block,
                    )  # fmt: skip

    def _get_min_id(self, centered: _CenteredRows) -> Array:
        return self.ids.take(centered.rows).min(keepdims=True)
