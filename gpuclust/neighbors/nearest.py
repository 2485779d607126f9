"""The nearest of a fixed set of points, for one batch of queries after another."""

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.backend.host import ReferenceBackend
from gpuclust.neighbors import probe
from gpuclust.neighbors.cooperative.dispatch import search_products, select_tree_functions
from gpuclust.neighbors.search import Neighbors, find_neighbors, get_float32_scale
from gpuclust.neighbors.task import SearchCache, SearchTask


def _find_nearest_reference(points: np.ndarray, queries: np.ndarray, _: SearchCache) -> Neighbors:
    return find_neighbors(ReferenceBackend(), points, 1, queries)


@with_reference(_find_nearest_reference)
def find_nearest(backend: Backend, points: Array, queries: Array, cache: SearchCache) -> Neighbors:
    """Each query's nearest point. With one `cache`, the probe and each build run at most once.

    The points are below 2^HEADROOM, and the queries within a few diameters of them.
    """
    xp, shape = backend.xp, (len(queries), 1)
    result = Neighbors(xp.empty(shape, points.dtype), xp.empty(shape, np.int32))
    if not len(queries):
        return result
    # The diameter grows as sqrt(dim), so a query's squared norm grows as dim^2.
    scale = get_float32_scale(points.dtype) / 2 ** points.shape[1].bit_length()
    task = SearchTask(points, cache, *result, queries, float32_scale=scale)
    if probe.should_use_tiles(backend, task):
        search_products(backend, task)
    else:
        sort_rows, build_tree, query_tree = select_tree_functions(backend, points, 1)
        cache.tree = cache.tree or build_tree(backend, *sort_rows(backend, points.copy()))
        queries, output_rows = sort_rows(backend, queries.copy())
        query_tree(backend, cache.tree, task._replace(queries=queries), output_rows)
    return result
