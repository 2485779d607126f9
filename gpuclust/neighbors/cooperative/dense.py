"""Exact neighbors in high dimensions, filtered on tensor cores.

kernels/cooperative/dense_search.cu says why the result is exact.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.cooperative.groups import assign_groups, find_groups
from gpuclust.neighbors.cooperative.packets import WARP_SIZE
from gpuclust.neighbors.summation import get_sum_dtype, get_type_arguments
from gpuclust.neighbors.task import SearchTask

# Fixed by the kernels.
TILE_COLUMNS = 128
RANK_BLOCK_SIZE = 64
FILTER_BYTES = CANDIDATE_BYTES = 8
STATIC_SHARED_BYTES_PER_ROW = 48  # a bound on filter_pairs' own filters and hit queues
# Rounded coordinates stay below 2 to this power, inside the range of float16.
MAX_EXPONENT = 15
# A group's radius is at least this multiple of the length whose square underflows, so that the
# filter does not separate distances that the ranking ties.
MIN_RADIUS_FACTOR = 2.0**40
# Each round multiplies the columns that a row has seen by this, and so adds about k / 2 candidates.
ROUND_GROWTH = 1.5
# A self-join first takes thresholds from this many tiles, as each step gives a row two tiles.
WARM_UP_TILE_COUNT = 4
MIN_BLOCK_COUNT = 1024  # fills a GPU several times
MIN_STEPS_PER_BLOCK = 4  # repays the start of a block's copy pipeline


class TileConfig(NamedTuple):
    tile_rows: int
    chunk: int  # columns of the data in one pipeline stage
    stages: int
    split_count: int  # blocks that share a row block

    @property
    def kernel(self) -> str:
        return f"filter_pairs<{self.tile_rows},{self.chunk},{self.stages}>"

    @property
    def shared_bytes(self) -> int:
        value_bytes = (self.tile_rows + TILE_COLUMNS) * self.chunk * 2
        return self.stages * (value_bytes + TILE_COLUMNS * FILTER_BYTES)


# The first that fits the GPU's shared memory is used; sm_86 and sm_89 need the last.
TILE_CONFIGS = [TileConfig(128, 64, 3, 8), TileConfig(256, 64, 3, 8), TileConfig(128, 32, 4, 8)]


class RoundedRows(NamedTuple):
    order: Array
    values: Array  # float16 bits
    filters: Array
    counts: Array  # the length of each row's candidate list


def select_config(backend: Backend) -> TileConfig:
    return next(
        config
        for config in TILE_CONFIGS
        if config.shared_bytes + STATIC_SHARED_BYTES_PER_ROW * config.tile_rows
        <= backend.get_max_shared_bytes()
    )


def get_capacity(k: int) -> int:
    """The candidates that a row's list holds."""
    return 128 if k <= 32 else 256 if k <= 64 else 512


def list_kernels(config: TileConfig, points: Array, k: int) -> list[str]:
    """The instantiations that differ between searches."""
    ranking = f"rank_candidates<{get_type_arguments(points)}>"
    return [config.kernel, f"update_thresholds<{get_capacity(k)}>", ranking]


def search_dense(backend: Backend, task: SearchTask) -> Array:
    """Run `task`, and return the int32 indices of the unresolved queries.

    A query is unresolved if too many points lie within the rounding error of its k-th distance,
    or if a neighbor may lie outside its group. The caller searches those another way.
    """
    xp, points, k, config = backend.xp, task.points, task.k, select_config(backend)
    is_self_join, capacity = task.queries is None, get_capacity(k)
    queries, query_ids = task.get_queries(task.ids)
    candidate_count = k + (is_self_join or query_ids is not None)
    ranking = list_kernels(config, points, k)[-1]
    min_radius = math.sqrt(np.finfo(get_sum_dtype(points)).tiny) * MIN_RADIUS_FACTOR
    groups = find_groups(backend, points, min_radius)
    point_groups = assign_groups(backend, points, groups)
    query_groups = point_groups if is_self_join else assign_groups(backend, queries, groups)
    unresolved, skipped = xp.empty(len(queries), np.int32), [query_groups.members[-1]]
    unresolved_count = backend.asarray(np.zeros(1, np.int32))

    for group, (center, radius_limit) in enumerate(zip(*groups, strict=True)):
        members, query_members = point_groups.members[group], query_groups.members[group]
        if len(members) < candidate_count or not len(query_members):
            skipped.append(query_members)
            continue
        frame = (backend.asarray(center), 2.0 ** (MAX_EXPONENT - math.frexp(radius_limit)[1]))
        columns = _round_rows(backend, points, members, *frame, config)
        row_bytes = capacity * CANDIDATE_BYTES + columns.values[0].nbytes
        for batch in _split_into_batches(backend, query_members, row_bytes, config.tile_rows):
            is_symmetric = is_self_join and len(batch) == len(members)
            rows = columns if is_symmetric else _round_rows(backend, queries, batch, *frame, config)
            candidates = _collect_candidates(backend, rows, columns, candidate_count, capacity)
            backend.launch(
                ranking, len(batch) * WARP_SIZE,
                points, members, task.ids, queries, batch, query_ids, int(is_self_join), len(batch),
                points.shape[1], candidates, rows.counts, capacity, query_groups.radii,
                point_groups.clearances[group], k, task.distance_scale, task.distances,
                task.indices, unresolved, unresolved_count, block=RANK_BLOCK_SIZE,
            )  # fmt: skip
            del candidates, rows  # before the next batch allocates its own

    parts = [unresolved[: backend.to_numpy(unresolved_count)[0]], *filter(len, skipped)]
    return xp.concatenate(parts) if len(parts) > 1 else parts[0]


def _split_into_batches(
    backend: Backend, members: Array, row_bytes: int, min_size: int
) -> Iterator[Array]:
    """All the queries at once, which lets a self-join use each product twice, if memory allows."""
    size = len(members)
    if not backend.can_allocate(size * row_bytes):
        size = max(min_size, backend.get_available_bytes() // (2 * row_bytes))
    return (members[first : first + size] for first in range(0, len(members), size))


def _round_rows(
    backend: Backend, rows: Array, order: Array, center: Array, scale: float, config: TileConfig
) -> RoundedRows:
    xp, dim = backend.xp, rows.shape[1]
    padded_dim = -(-dim // config.chunk) * config.chunk
    # With an odd number of blocks, offsets 1..(blocks - 1) / 2 cover each pair of blocks once.
    padded_rows = (-(-len(order) // config.tile_rows) | 1) * config.tile_rows
    values = xp.empty((padded_rows, padded_dim), np.uint16)
    filters, counts = xp.empty(padded_rows, np.uint64), xp.empty(padded_rows, np.int32)
    backend.launch(
        "round_points", padded_rows * WARP_SIZE,
        rows, order, len(order), padded_rows, dim, padded_dim, center, scale,
        values, filters, counts,
    )  # fmt: skip
    return RoundedRows(order, values, filters, counts)


def _collect_candidates(
    backend: Backend, rows: RoundedRows, columns: RoundedRows, candidate_count: int, capacity: int
) -> Array:
    """Lists that hold each row's `candidate_count` nearest columns, unless they overflow."""
    row_count, (padded_rows, padded_dim) = len(rows.order), rows.values.shape
    config, tile_count = select_config(backend), len(columns.values) // TILE_COLUMNS
    row_block_count = padded_rows // config.tile_rows
    candidates = backend.xp.empty((row_count, capacity), np.uint64)

    def run_rounds(first_end: int, end: int, is_symmetric: bool, clears_lists: bool) -> None:
        start, stop = 0, min(first_end, end)
        while start < end:
            split_count = max(config.split_count, MIN_BLOCK_COUNT // row_block_count)
            split_count = max(1, min(split_count, (stop - start) // MIN_STEPS_PER_BLOCK))
            backend.launch(
                config.kernel, padded_rows * split_count,
                rows.values, columns.values, padded_dim, rows.filters, columns.filters, row_count,
                len(columns.order), tile_count, int(is_symmetric), start, stop, split_count,
                candidates, rows.counts, capacity,
                block=config.tile_rows, shared_bytes=config.shared_bytes,
            )  # fmt: skip
            backend.launch(
                f"update_thresholds<{capacity}>", row_count * WARP_SIZE,
                candidates, rows.counts, rows.filters, row_count, candidate_count, padded_dim,
                int(clears_lists and stop == end),
            )  # fmt: skip
            start, stop = stop, min(end, math.ceil(ROUND_GROWTH * stop))

    # The first round has no thresholds, so it inserts only as many columns as a list holds.
    first_end = capacity // TILE_COLUMNS
    warm_up_end = WARM_UP_TILE_COUNT * first_end
    if rows is not columns or tile_count <= 2 * warm_up_end:
        run_rounds(first_end, tile_count, is_symmetric=False, clears_lists=False)
    else:
        run_rounds(first_end, warm_up_end, is_symmetric=False, clears_lists=True)
        step_count = config.tile_rows // TILE_COLUMNS * (row_block_count + 1) // 2
        run_rounds(warm_up_end // 2, step_count, is_symmetric=True, clears_lists=False)
    return candidates
