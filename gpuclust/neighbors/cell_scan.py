"""The two steps of the approximate search: scan cells, and select the next cells to scan.

A neighbor list is a row of ascending int64 keys; see kernels/neighbors/cell_scan.cu.
"""

from contextlib import nullcontext

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.neighbors.inverted_file import InvertedFile
from gpuclust.neighbors.row_locks import RowLocks
from gpuclust.neighbors.tiles import LANES, TUNING
from gpuclust.primitives.groups import group_by

# An infinite distance, and an index that is -1 as int32.
EMPTY_KEY = 0x7F800000_FFFFFFFF
VOTER_COUNT = 24  # at most the kernel's MAX_VOTERS
# The queries of one tile, whose gathered rows stay in a CPU's cache.
QUERIES_PER_TILE = {"cpu": 21 * LANES, "cuda": 1 << 16}


def create_keys(backend: Backend, row_count: int, k: int) -> Array:
    """Empty neighbor lists of at least `k` entries."""
    return backend.xp.full((row_count, max(k, VOTER_COUNT)), EMPTY_KEY, np.int64)


def get_indices(keys: Array) -> Array:
    """The low 32 bits of each key."""
    return keys.astype(np.int32)


def _scan_cells_reference(index: InvertedFile, cells: np.ndarray, keys: np.ndarray) -> None:
    norms = index.squared_norms
    squared_distances = np.maximum(norms[:, None] + norms - 2 * (index.rows @ index.rows.T), 0)
    pair_keys = squared_distances.view(np.int32).astype(np.int64) << 32 | np.arange(len(norms))
    is_scanned = np.array([np.isin(index.nearest_cells[:, 0], selected) for selected in cells])
    is_scanned = (is_scanned | is_scanned.T) & ~np.eye(len(norms), dtype=bool)
    for row, row_keys in enumerate(keys):
        merged = np.union1d(row_keys, pair_keys[row, is_scanned[row]])[: len(row_keys)]
        row_keys[: len(merged)] = merged


@with_reference(_scan_cells_reference)
def scan_cells(backend: Backend, index: InvertedFile, cells: Array, keys: Array) -> None:
    """Compare row i with the members of `cells[i]` (distinct, or -1). Updates both rows' `keys`."""
    xp, cell_count, tuning = backend.xp, len(index.starts) - 1, TUNING[backend.name]
    requesting_rows, ranks = xp.nonzero(cells >= 0)
    _, order, starts = group_by(backend, cells[requesting_rows, ranks], cell_count)
    requesting_rows, request_starts = requesting_rows.take(order).astype(np.int32), starts.tolist()
    lock_rows = nullcontext if backend.on_gpu else RowLocks(len(keys)).acquire_rows
    lane_count, tile_size = tuning.columns_per_thread, QUERIES_PER_TILE[backend.name]

    def scan_cell(backend: Backend, cell: int) -> None:
        first, last = index.starts[cell : cell + 2].tolist()
        cell_queries = requesting_rows[request_starts[cell] : request_starts[cell + 1]]
        step = max(1, min(tile_size, tuning.tile_values // max(last - first, 1)))
        for start in range(0, len(cell_queries) if last > first else 0, step):
            queries = cell_queries[start : start + step]
            tile = (
                xp.matmul(index.rows[first:last], index.rows.take(queries, axis=0).T),
                first, index.squared_norms[first:last], last - first,
                queries, index.squared_norms.take(queries), len(queries), keys.shape[1], keys,
            )  # fmt: skip
            with lock_rows(queries):
                thread_count = -(-len(queries) // lane_count)
                backend.launch(f"insert_members<{lane_count}>", thread_count, *tile)
            with lock_rows(np.arange(first, last)):
                backend.launch("insert_queries", last - first, *tile)

    with backend.limit_blas_threads():
        backend.run_jobs(scan_cell, range(cell_count))


def _select_cells_reference(
    index: InvertedFile, keys: np.ndarray, scanned: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    neighbors = get_indices(keys[:, :VOTER_COUNT])
    cells, scores = np.full((len(keys), count), -1, np.int32), np.zeros((len(keys), count), "f4")
    for row, voters in enumerate(neighbors):
        second_hop = neighbors[voters[voters >= 0]]
        voted = index.nearest_cells[second_hop[second_hop >= 0], 0]
        voted, votes = np.unique(voted[~np.isin(voted, scanned[row])], return_counts=True)
        row_scores = votes.astype(np.float32) * weights[voted]
        best = np.argsort(-row_scores, kind="stable")[:count]
        cells[row, : len(best)], scores[row, : len(best)] = voted[best], row_scores[best]
    return cells, scores


@with_reference(_select_cells_reference)
def select_cells(
    backend: Backend, index: InvertedFile, keys: Array, scanned: Array, weights: Array, count: int
) -> tuple[Array, Array]:
    """For each row, the best `count` cells outside `scanned`, padded with -1, and their scores.

    A score is the number of the row's neighbors' neighbors in the cell, times the cell's weight.
    """
    xp, row_count = backend.xp, len(keys)
    neighbors = xp.ascontiguousarray(get_indices(keys[:, :VOTER_COUNT]))
    neighbor_cells = xp.where(neighbors < 0, neighbors, index.nearest_cells[:, 0][neighbors])
    selected = xp.empty((row_count, count), np.int32), xp.empty((row_count, count), np.float32)
    backend.launch(
        "select_voted_cells", row_count,
        neighbors, neighbor_cells, *neighbors.shape, scanned, scanned.shape[1], weights, count,
        *selected,
    )  # fmt: skip
    return selected
