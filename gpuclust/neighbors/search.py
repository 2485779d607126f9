"""The entry point of the exact neighbor search, and its brute-force reference."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.neighbors import probe
from gpuclust.neighbors.cooperative.dispatch import search_products, select_tree_functions
from gpuclust.neighbors.summation import get_sum_dtype
from gpuclust.neighbors.task import SearchCache, SearchTask
from gpuclust.neighbors.tree import search_tree
from gpuclust.primitives.scaling import find_exponent, scale_by_exponent

MAX_NEIGHBORS = 128
# Coordinates are scaled to just below 2 to this power: their squares still sum without
# overflow, and small differences in data with a distant outlier do not underflow.
HEADROOM = {np.dtype(np.float32): 50, np.dtype(np.float64): 480}
_REFERENCE_BATCH_SIZE = 256


class Neighbors(NamedTuple):
    distances: Array  # (n_queries, k), of the points' type
    indices: Array  # (n_queries, k) int32


def get_float32_scale(dtype: np.dtype) -> float:
    """The factor that takes coordinates from the `HEADROOM` of `dtype` to that of float32."""
    return 2.0 ** (HEADROOM[np.dtype(np.float32)] - HEADROOM[dtype])


def _find_neighbors_reference(
    points: np.ndarray,
    k: int,
    queries: np.ndarray | None = None,
    ids: np.ndarray | None = None,
    query_ids: np.ndarray | None = None,
) -> Neighbors:
    ids = np.arange(len(points), dtype=np.int32) if ids is None else ids
    if queries is None:
        queries, query_ids = points, ids
    id_order = np.argsort(ids)
    shift = HEADROOM[points.dtype] - find_exponent(points, queries)
    ids = ids[id_order]
    columns = np.ldexp(points[id_order], shift).T.astype(get_sum_dtype(points), order="C")
    queries = np.ldexp(queries, shift)
    result = Neighbors(*(np.empty((len(queries), k), dtype) for dtype in (points.dtype, np.int32)))
    for first in range(0, len(queries), _REFERENCE_BATCH_SIZE):
        batch = slice(first, first + _REFERENCE_BATCH_SIZE)
        squared_distances = np.zeros((len(queries[batch]), len(points)), columns.dtype)
        for column, values in enumerate(columns):
            squared_distances += np.square(queries[batch, column, None] - values)
        if query_ids is not None:
            squared_distances[query_ids[batch, None] == ids] = np.inf
        nearest = np.argsort(squared_distances, axis=1, kind="stable")[:, :k]
        distances = np.sqrt(np.take_along_axis(squared_distances, nearest, 1))
        result.distances[batch], result.indices[batch] = np.ldexp(distances, -shift), ids[nearest]
    return result


@with_reference(_find_neighbors_reference)
def find_neighbors(
    backend: Backend,
    points: Array,
    k: int,
    queries: Array | None = None,
    ids: Array | None = None,
    query_ids: Array | None = None,
) -> Neighbors:
    """The k nearest points to each query, ordered by (distance, id).

    Points and queries are finite, C-ordered and of one float type. If `queries` is None,
    each point is a query and is excluded from its own neighbors. `ids` (int32, distinct) replace
    the point indices in the result. Query i excludes the point whose id is `query_ids[i]`.
    """
    xp = backend.xp
    candidate_count = len(points) - (queries is None or query_ids is not None)
    if not 0 <= k <= min(candidate_count, MAX_NEIGHBORS):
        raise ValueError(
            f"k must be at most {MAX_NEIGHBORS} and at most the number of candidate rows, "
            f"{candidate_count}; got {k}"
        )
    shape = (len(points if queries is None else queries), k)
    result = Neighbors(xp.empty(shape, points.dtype), xp.empty(shape, np.int32))
    if 0 in shape:
        return result

    shift = HEADROOM[points.dtype] - find_exponent(points, queries)
    points = scale_by_exponent(points, shift)
    queries = None if queries is None else scale_by_exponent(queries, shift)
    # The kernel reverses as much of the shift as one factor of this dtype can represent.
    kernel_shift = min(shift, -np.finfo(points.dtype).minexp)
    scales = 2.0**-kernel_shift, get_float32_scale(points.dtype)
    task = SearchTask(points, SearchCache(), *result, queries, ids, query_ids, *scales)
    if probe.should_use_tiles(backend, task):
        search_products(backend, task)
    else:
        search_tree(backend, task, select_tree_functions(backend, points, k))
    if kernel_shift == shift:
        return result
    return Neighbors(scale_by_exponent(result.distances, kernel_shift - shift), result.indices)
