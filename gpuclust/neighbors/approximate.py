"""An approximate neighbor graph, at the speed of a matrix product.

Each row scans its nearest k-means cells, and then, in rounds, the cells that hold its neighbors'
neighbors. The rounds end when a sample of rows shows that the recall is `TARGET_RECALL`.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.cell_scan import create_keys, get_indices, scan_cells, select_cells
from gpuclust.neighbors.inverted_file import NEAREST_CELL_COUNT, InvertedFile, build_inverted_file
from gpuclust.neighbors.probe import estimate_product_count, get_product_cost, sample_rows
from gpuclust.neighbors.rerank import convert_to_candidates, rerank_candidates
from gpuclust.neighbors.search import Neighbors, find_neighbors
from gpuclust.neighbors.summation import MAX_DIM_FOR_TREE
from gpuclust.primitives.sorting import invert_order

TARGET_RECALL = 0.95
# The sample's recall must exceed the target by this many standard errors.
STANDARD_ERROR_MARGIN = 3.0
RECALL_SAMPLE_SIZE = 500
# Quantization can swap the k-th neighbor with the next few.
SPARE_NEIGHBORS = 2
CELL_SIZE_PER_ROOT = 0.75  # times the square root of the number of points
# A round scans this many cells for the mean row, or this fraction of those scanned so far.
MIN_CELLS_PER_ROUND, ROUND_GROWTH = 3, 0.4
# A row with many high-scoring cells gets up to this many times the mean.
MAX_CELLS_OVER_MEAN = 3
# Costs for one row, in dot products. The minimum cost of a search is MIN_COST (the recall sample,
# the votes and the insertions) plus MIN_COST_IN_CELLS times the cell size.
MIN_COST, MIN_COST_IN_CELLS = 4000, 10
GATHER_COST = 32  # for each cell that the row scans
ROUND_COST = 4000.0  # of a row's votes and insertions in one round, as `get_product_cost` counts
# The miss rate is extrapolated as an exponential decay, which is optimistic by about this factor.
EXTRAPOLATION_FACTOR = 2.0


class Tuning(NamedTuple):
    min_cell_size: int
    exact_product_cost: float  # relative to a product of the approximate search


# The CPU's exact search uses each product for both rows. A GPU's uses tensor cores; its entry
# follows their nominal throughput, and is not measured.
TUNING = {False: Tuning(64, 0.5), True: Tuning(2048, 0.25)}  # by `Backend.on_gpu`


def find_approximate_neighbors(backend: Backend, points: Array, k: int) -> tuple[Neighbors, float]:
    """Neighbor lists with exact distances, and the estimated fraction of true neighbors in them.

    Runs the exact search where that is estimated to be faster. The points lie in (-1, 1).
    """
    xp, (point_count, dim), tuning = backend.xp, points.shape, TUNING[backend.on_gpu]
    cell_size = max(tuning.min_cell_size, int(CELL_SIZE_PER_ROOT * math.sqrt(point_count)))
    min_cost, exact_cost = MIN_COST + MIN_COST_IN_CELLS * cell_size, 0.0
    if dim > MAX_DIM_FOR_TREE and point_count > NEAREST_CELL_COUNT * cell_size:
        exact_cost = tuning.exact_product_cost * estimate_product_count(backend, points, points)
    if exact_cost <= min_cost:
        return find_neighbors(backend, points, k), 1.0

    indices = sample_rows(backend, xp.arange(point_count, dtype=np.int32), RECALL_SAMPLE_SIZE)
    exact = find_neighbors(backend, points, k, points.take(indices, axis=0), query_ids=indices)
    origin = xp.sort(points.take(indices, axis=0), axis=0)[len(indices) // 2]
    exponent = math.frexp(float(xp.sort(exact.distances[:, -1])[len(indices) // 2]))[1]
    index = build_inverted_file(backend, points, origin, exponent, point_count // cell_size)
    candidates = _find_candidates(backend, index, indices, exact, exact_cost)
    del index  # frees the quantized copy of the points
    if candidates is None:
        return find_neighbors(backend, points, k), 1.0
    result = rerank_candidates(backend, points, convert_to_candidates(backend, candidates), k)
    is_true = result.distances.take(indices, axis=0) <= exact.distances[:, -1:]
    return result, float(is_true.mean())


def _find_candidates(
    backend: Backend, index: InvertedFile, sample: Array, exact: Neighbors, max_cost: float
) -> Array | None:
    """Each point's candidates, or None once the rest would cost over `max_cost` products a row.

    `exact` has the true neighbors of the points whose indices are `sample`.
    """
    xp, (point_count, dim), k = backend.xp, index.rows.shape, exact.indices.shape[1]
    row_of_point = invert_order(backend, index.order)
    sampled_rows, true_rows = row_of_point[sample], row_of_point[exact.indices]
    cell_costs = backend.asarray(np.diff(index.starts) + GATHER_COST)
    weights = (1 / cell_costs).astype(np.float32)

    keys = create_keys(backend, point_count, k + SPARE_NEIGHBORS)
    # A row's own cell comes first, because it gives the tightest threshold.
    scan_cells(backend, index, index.nearest_cells[:, :1], keys)
    scanned, cells = index.nearest_cells, index.nearest_cells[:, 1:]
    scanned_count, previous_miss_rate = float(NEAREST_CELL_COUNT), 1.0
    while True:
        scan_cells(backend, index, cells, keys)
        round_cost = int((cell_costs[cells] * (cells >= 0)).sum()) / point_count
        found_rows = get_indices(keys.take(sampled_rows, axis=0))
        miss_rate, max_miss_rate = _measure_miss_rate(backend, found_rows, true_rows)
        backend.log_message(
            f"recall {1 - miss_rate:.3f} after {round_cost:.0f} more products per row"
        )
        if miss_rate <= max_miss_rate:
            indices = get_indices(keys)
            return xp.where(indices < 0, indices, index.order[indices]).take(row_of_point, axis=0)
        round_cost += ROUND_COST / get_product_cost(dim)
        decay = math.log(previous_miss_rate / miss_rate)
        remaining_decay = math.log(miss_rate / max_miss_rate)
        if EXTRAPOLATION_FACTOR * round_cost * remaining_decay >= max_cost * decay:
            return None
        mean_count = max(MIN_CELLS_PER_ROUND, ROUND_GROWTH * scanned_count)
        max_count = math.ceil(MAX_CELLS_OVER_MEAN * mean_count)
        cells, scores = select_cells(backend, index, keys, scanned, weights, max_count)
        cells = _keep_best_cells(backend, cells, scores, mean_count / max_count)
        scanned = xp.concatenate([scanned, cells], axis=1)
        scanned_count, previous_miss_rate = scanned_count + mean_count, miss_rate


def _measure_miss_rate(backend: Backend, actual: Array, expected: Array) -> tuple[float, float]:
    """The fraction of `expected` that is not in `actual`, and the maximum that meets the target."""
    is_found = (expected[:, :, None] == actual[:, None, :]).any(axis=2)
    miss_rates = 1 - backend.to_numpy(is_found).mean(axis=1)
    margin = STANDARD_ERROR_MARGIN * miss_rates.std() / math.sqrt(len(miss_rates))
    return float(miss_rates.mean()), max(1 - TARGET_RECALL - margin, (1 - TARGET_RECALL) / 4)


def _keep_best_cells(backend: Backend, cells: Array, scores: Array, fraction: float) -> Array:
    """Keep about `fraction` of `cells`, by one score threshold for all rows. The rest become -1."""
    sampled_scores = backend.xp.sort(sample_rows(backend, scores, RECALL_SAMPLE_SIZE).ravel())
    threshold = sampled_scores[int(len(sampled_scores) * (1 - fraction))]
    return backend.xp.where(scores >= threshold, cells, np.int32(-1))
