"""Estimate the cost of the tree and of the tiles by counting their work on samples of the data.

The counts are deterministic. A wrong estimate makes a search slower and never changes its result.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors import tiles
from gpuclust.neighbors.summation import MAX_DIM_FOR_TREE
from gpuclust.neighbors.task import SearchTask
from gpuclust.neighbors.tree import build_tree, sort_kd_order
from gpuclust.neighbors.voronoi import MAX_PIVOTS
from gpuclust.primitives.pairwise import fill_distances

# Below either limit the tree is the faster search on any data, or the probe costs more than it
# can save.
MIN_PROBED_DIM, MIN_PROBED_QUERIES = 10, 2000
PROBE_QUERY_COUNT = 32
# Trees are built on 1/4 and 1/16 of the points, and the leaf count is extrapolated. Its growth
# slows as the tree deepens, hence an exponent below 1.
SAMPLING_FACTOR, GROWTH_EXPONENT = 4, 0.8
SAMPLES_PER_CELL = 8
# A query is multiplied with the points within about this many cell radii.
CELL_RADII_SCANNED = 2.6

# Relative costs, about nanoseconds on one CPU core; the benchmark case neighbors.crossover checks
# them. Costs that both searches share are left out.
LEAF_COST_PER_ROW_BYTE = 0.8
PRODUCT_COST, PRODUCT_COST_PER_COLUMN = 1.25, 0.03
TILE_COST_PER_NEIGHBOR = 100.0  # maintaining one query's candidate list
CELL_COST_PER_QUERY, CELL_COST_PER_BATCH = 8.0, 200_000.0


class WorkEstimate(NamedTuple):
    """The mean work for one query."""

    leaf_count: float  # leaves that the tree scans
    product_count: float  # dot products that the tiles compute, without use of symmetry


def should_use_tiles(backend: Backend, task: SearchTask) -> bool:
    """Whether the tiles run `task` faster than the tree. Probes only where either may."""
    points, k, dim = task.points, task.k, task.points.shape[1]
    is_large = len(task.indices) >= MIN_PROBED_QUERIES and len(points) > k * SAMPLING_FACTOR**2
    if not (is_large and MIN_PROBED_DIM <= dim <= MAX_DIM_FOR_TREE):
        return dim > MAX_DIM_FOR_TREE
    if task.cache.work is None:
        task.cache.work = estimate_work(backend, points, task.get_queries(None)[0], k)
    return are_tiles_faster(backend, task, task.cache.work)


def estimate_work(backend: Backend, points: Array, queries: Array, k: int) -> WorkEstimate:
    """`points` and `queries` are scaled so that squared distances are finite."""
    sampled_queries = sample_rows(backend, queries, PROBE_QUERY_COUNT)
    fine_count, coarse_count = (
        _count_scanned_leaves(
            backend, sample_rows(backend, points, len(points) // divisor), sampled_queries, k
        )
        for divisor in (SAMPLING_FACTOR, SAMPLING_FACTOR**2)
    )
    leaf_count = fine_count * max(fine_count / coarse_count, 1) ** GROWTH_EXPONENT
    return WorkEstimate(leaf_count, estimate_product_count(backend, points, queries))


def estimate_product_count(backend: Backend, points: Array, queries: Array) -> float:
    """The mean number of points that the tiles multiply with one of `queries`."""
    xp = backend.xp
    sampled_queries = sample_rows(backend, queries, PROBE_QUERY_COUNT)
    sampled_points = sample_rows(backend, points, SAMPLES_PER_CELL * _count_cells(backend, points))
    distances = xp.empty((len(sampled_queries), len(sampled_points)), points.dtype)
    fill_distances(backend, sampled_queries, sampled_points, "euclidean", distances)
    cell_radii = xp.sort(distances, axis=1)[:, :SAMPLES_PER_CELL][:, -1:]
    scanned_count = int((distances <= CELL_RADII_SCANNED * cell_radii).sum())
    return len(points) * scanned_count / distances.size


def get_product_cost(dim: int) -> float:
    """The relative cost of one dot product in a tile, with its comparison to a threshold."""
    return PRODUCT_COST + PRODUCT_COST_PER_COLUMN * dim


def are_tiles_faster(backend: Backend, task: SearchTask, work: WorkEstimate) -> bool:
    """False if memory does not hold the tiles' lists."""
    points, (query_count, k) = task.points, task.indices.shape
    dim, cell_count = points.shape[1], _count_cells(backend, points)
    is_symmetric = task.queries is None and tiles.TUNING[backend.name].uses_symmetry
    tree_cost = work.leaf_count * LEAF_COST_PER_ROW_BYTE * dim * points.dtype.itemsize
    scan_cost = work.product_count * get_product_cost(dim)
    tile_cost = (
        scan_cost / (1 + is_symmetric)
        + TILE_COST_PER_NEIGHBOR * k
        + cell_count * (CELL_COST_PER_QUERY + CELL_COST_PER_BATCH / query_count)
    )
    peak_bytes = tiles.estimate_peak_bytes(points, query_count, k)
    return tile_cost < tree_cost and backend.can_allocate(peak_bytes)


def sample_rows(backend: Backend, rows: Array, count: int) -> Array:
    """A copy of at most `count` rows. The indices depend only on len(rows) and `count`."""
    indices = np.random.default_rng(count).choice(len(rows), min(count, len(rows)), replace=False)
    return rows.take(backend.asarray(indices), axis=0)


def _count_cells(backend: Backend, points: Array) -> int:
    return min(-(-len(points) // tiles.get_cell_size(backend, points)), MAX_PIVOTS)


def _count_scanned_leaves(backend: Backend, points: Array, queries: Array, k: int) -> float:
    """The mean over `queries`. Overwrites `points`."""
    tree = build_tree(backend, *sort_kd_order(backend, points))
    counts = backend.xp.empty(len(queries), np.int32)
    backend.launch("count_scanned_leaves", len(queries), *tree, queries, len(queries), k, counts)
    return int(counts.sum()) / len(queries)
