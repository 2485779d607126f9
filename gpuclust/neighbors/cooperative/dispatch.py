"""Run each search as its cooperative variant where one applies and has passed its check."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.backend.base import VariantCalls
from gpuclust.backend.library import get_c_type
from gpuclust.neighbors import tiles, tree
from gpuclust.neighbors.cooperative import dense, packets
from gpuclust.neighbors.task import SearchCache, SearchTask

PACKET_FUNCTIONS = tree.TreeFunctions(
    packets.sort_packet_order, packets.build_packet_tree, packets.query_packet_tree
)
# The checks' inputs fill a GPU, and end in a partial tile.
PACKET_CHECK_VALUES, DENSE_CHECK_ROWS = 400_003, 20_011
DENSE_CHECK_DIM = 100  # several pipeline stages, the last one partial
CHECK_LATTICE_SIZE = 256  # per standard deviation, so that some distances tie

Search = Callable[[Backend, SearchTask], object]


def select_tree_functions(backend: Backend, points: Array, k: int) -> tree.TreeFunctions:
    """How to sort, build and query a tree for k neighbors among `points`."""
    kernel = packets.get_search_kernel(points, k) if backend.supports_variants else None
    if kernel is None:
        return tree.PER_ITEM_FUNCTIONS

    def create_calls() -> VariantCalls:
        type_name, dim = get_c_type(points.dtype), points.shape[1]
        build_kernels = f"order_spans<{type_name}>", f"compute_boxes<{type_name}>"
        backend.start_compiling([kernel, *build_kernels])
        variants = PACKET_FUNCTIONS, tree.PER_ITEM_FUNCTIONS
        searches = (partial(tree.search_tree, functions=functions) for functions in variants)
        return _create_calls(backend, (PACKET_CHECK_VALUES // dim, dim), points.dtype, k, *searches)

    is_enabled = backend.is_variant_enabled(kernel, create_calls)
    return PACKET_FUNCTIONS if is_enabled else tree.PER_ITEM_FUNCTIONS


def is_dense_search_enabled(backend: Backend, points: Array, k: int) -> bool:
    if not backend.supports_variants:
        return False
    kernels = dense.list_kernels(dense.select_config(backend), points, k)

    def create_calls() -> VariantCalls:
        backend.start_compiling(kernels)
        shape = (DENSE_CHECK_ROWS, min(points.shape[1], DENSE_CHECK_DIM))
        searches = dense.search_dense, tiles.search_tiles
        return _create_calls(backend, shape, points.dtype, k, *searches)

    return backend.is_variant_enabled(" ".join(kernels), create_calls)


def search_products(backend: Backend, task: SearchTask) -> None:
    """As `search_tiles`, which gets only the queries that the dense search leaves unresolved."""
    if not is_dense_search_enabled(backend, task.points, task.k):
        return tiles.search_tiles(backend, task)
    if len(rest := dense.search_dense(backend, task)):
        ids = backend.xp.arange(len(task.points), dtype=np.int32) if task.ids is None else task.ids
        queries, query_ids = task.get_queries(ids)
        rest_ids = None if query_ids is None else query_ids.take(rest)
        distances = backend.xp.empty((len(rest), task.k), task.distances.dtype)
        indices = backend.xp.empty(distances.shape, np.int32)
        rest_task = task._replace(queries=queries.take(rest, axis=0), query_ids=rest_ids)
        tiles.search_tiles(backend, rest_task._replace(distances=distances, indices=indices))
        task.distances[rest], task.indices[rest] = distances, indices


def _create_calls(
    backend: Backend, shape: tuple[int, int], dtype: np.dtype, k: int, *searches: Search
) -> VariantCalls:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    rows = backend.asarray((np.round(values * CHECK_LATTICE_SIZE) / 10).astype(dtype))

    def run_search(search: Search) -> list[Array]:
        outputs = [backend.xp.zeros((len(rows), k), kind) for kind in (dtype, np.int32)]
        search(backend, SearchTask(rows.copy(), SearchCache(), *outputs))
        return outputs

    return VariantCalls(*(partial(run_search, search) for search in searches))
