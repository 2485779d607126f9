"""Exact neighbors in low dimensions: a warp traverses a tree for 32 adjacent queries."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.backend.library import get_c_type
from gpuclust.neighbors.task import SearchTask
from gpuclust.neighbors.tree import sort_kd_order

# Fixed by the kernels.
WARP_SIZE = 32
SEARCH_BLOCK_SIZE = 64
SPAN_BITS, SPAN_BLOCK_SIZE = 12, 512
# The instantiations of search_packets. 64 float64 neighbors do not fit in a thread's registers.
PADDED_DIMS = (2, 3, 6, 12, 24)
CAPACITIES = {"float": (16, 32, 64), "double": (16, 32)}


class PacketTree(NamedTuple):
    """In the order of search_packets' parameters."""

    points: Array
    ids: Array
    point_count: int
    dim: int
    boxes: Array
    lowest_ids: Array
    level_offsets: Array
    level_count: int


def _pad_dim(dim: int) -> int:
    return next(size for size in PADDED_DIMS if size >= dim)


def get_search_kernel(points: Array, k: int) -> str | None:
    """The instantiation that finds k neighbors among `points`, if there is one."""
    dim, type_name = points.shape[1], get_c_type(points.dtype)
    capacities = [capacity for capacity in CAPACITIES[type_name] if capacity >= k]
    if dim > PADDED_DIMS[-1] or not capacities:
        return None
    return f"search_packets<{type_name},{_pad_dim(dim)},{capacities[0]}>"


def sort_packet_order(backend: Backend, rows: Array) -> tuple[Array, Array]:
    """As `sort_kd_order`, with the last levels sorted in shared memory."""
    rows, origins = sort_kd_order(backend, rows, SPAN_BITS)
    ordered = backend.xp.empty_like(rows), backend.xp.empty_like(origins)
    thread_count = -(-len(rows) >> SPAN_BITS) * SPAN_BLOCK_SIZE
    backend.launch(
        "order_spans", thread_count, rows, origins, *rows.shape, *ordered, block=SPAN_BLOCK_SIZE
    )
    return ordered


def build_packet_tree(backend: Backend, points: Array, ids: Array) -> PacketTree:
    """The tree over points that are in k-d order."""
    xp, (point_count, dim) = backend.xp, points.shape
    padded_dim, sizes = _pad_dim(dim), [-(-point_count // WARP_SIZE)]
    while sizes[-1] > WARP_SIZE:
        sizes.append(-(-sizes[-1] // WARP_SIZE))
    offsets = [0, *accumulate(sizes)]
    boxes = xp.empty((offsets[-1], 2, padded_dim), points.dtype)
    lowest_ids = xp.empty(offsets[-1], np.int32)
    children = (points, ids, point_count, 1, dim)
    for offset, size in zip(offsets, sizes, strict=False):
        parents = (boxes[offset:], lowest_ids[offset:])
        backend.launch("compute_boxes", size * WARP_SIZE, *children, padded_dim, *parents)
        children = (*parents, size, 2, padded_dim)
    level_offsets = backend.asarray(np.array(offsets, np.int32))
    return PacketTree(points, ids, point_count, dim, boxes, lowest_ids, level_offsets, len(sizes))


def query_packet_tree(backend: Backend, tree: PacketTree, task: SearchTask, rows: Array) -> None:
    """Fill row rows[q] of the results for each query q of `task`, in k-d order."""
    kernel = get_search_kernel(tree.points, task.k)
    assert kernel is not None
    backend.launch(
        kernel, len(rows),
        *tree, task.queries, task.query_ids, rows, len(rows), task.k, task.distance_scale,
        task.distances, task.indices, block=SEARCH_BLOCK_SIZE,
    )  # fmt: skip
