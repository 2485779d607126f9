"""Exact search in low dimensions: a balanced k-d tree with fanout 16."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.backend.library import get_c_type
from gpuclust.neighbors.task import SearchTask

FANOUT_BITS = 4
FANOUT = 1 << FANOUT_BITS  # fixed by the kernels' lanes


class Tuning(NamedTuple):
    run_length: int  # consecutive queries per thread; all but the first use an estimated radius
    block: int


# The GPU benchmark sweeps its entry. A GPU needs many threads, and so short runs.
TUNING = {"cpu": Tuning(run_length=128, block=2), "cuda": Tuning(run_length=8, block=64)}
# Above this many columns, the radii of consecutive queries differ too much to estimate.
MAX_DIM_FOR_RADIUS_ESTIMATE = 4
# The estimated radius encloses k + RADIUS_MARGIN * sqrt(k) points at constant density.
RADIUS_MARGIN = 1.5
# Up to this many columns, a build pass splits each span into four parts instead of two.
MAX_DIM_FOR_4_WAY_SPLIT = 3
# The last splits are always binary, which keeps the leaves closer to cubes.
FINAL_BINARY_SPLITS = 4
MAX_K_FOR_SMALL_CAPACITY = 64


class Tree(NamedTuple):
    """In the order of search_tree's parameters; see kernels/neighbors/tree_build.cu."""

    leaves: Array
    ids: Array
    boxes: Array
    first_children: Array
    lowest_ids: Array
    dim: int
    leaf_count: int
    root: int


def sort_kd_order(
    backend: Backend, rows: Array, leaf_bits: int = FANOUT_BITS
) -> tuple[Array, Array]:
    """The rows in k-d order, and the int32 original index of each. Overwrites `rows`.

    Aligned spans of 2^leaf_bits rows are compact, and unordered inside.
    """
    xp, (n, dim) = backend.xp, rows.shape
    origins = xp.arange(n, dtype=np.int32)
    moved_rows, moved_origins = xp.empty_like(rows), xp.empty_like(origins)
    keys = xp.empty(n, np.uint64)
    span_bits = index_bits = (n - 1).bit_length()
    while span_bits > leaf_bits:
        span_count = -(-n >> span_bits)
        columns = xp.empty(span_count, np.int32)
        backend.launch("choose_split_columns", span_count, rows, n, dim, span_bits, columns)
        backend.launch("pack_split_keys", n, rows, n, dim, span_bits, index_bits, columns, keys)
        backend.sort(keys)
        inputs = rows, origins, n, dim, span_bits, keys
        backend.launch("permute_by_split_keys", n, *inputs, moved_rows, moved_origins)
        rows, moved_rows, origins, moved_origins = moved_rows, rows, moved_origins, origins
        if dim == 1:
            break
        is_4_way = dim <= MAX_DIM_FOR_4_WAY_SPLIT and span_bits > FANOUT_BITS + FINAL_BINARY_SPLITS
        span_bits -= 2 if is_4_way else 1
    return rows, origins


def build_tree(backend: Backend, rows: Array, ids: Array) -> Tree:
    """The tree over rows that are in k-d order."""
    xp, (n, dim) = backend.xp, rows.shape
    sizes = [-(-n // FANOUT)]  # of each level, from the leaves up
    while len(sizes) == 1 or sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // FANOUT))
    firsts = [0, *accumulate(sizes)]
    leaf_count, node_count = sizes[0], firsts[-1]

    leaves = xp.empty((leaf_count, dim, FANOUT), rows.dtype)
    backend.launch("fill_leaves", leaf_count * FANOUT, rows, n, leaf_count * FANOUT, dim, leaves)
    padded_ids = xp.zeros(leaf_count * FANOUT, np.int32)
    padded_ids[:n] = ids
    boxes = xp.empty((node_count - leaf_count, 2, dim, FANOUT), rows.dtype)
    lowest_ids = xp.zeros(node_count, np.int32)
    children, entry_ids, entry_count, sides = leaves, padded_ids, n, 1
    for level, child_count in enumerate(sizes[:-1]):
        padded_count = sizes[level + 1] * FANOUT
        parents, child_ids = boxes[firsts[level + 1] - leaf_count :], lowest_ids[firsts[level] :]
        backend.launch(
            "compute_child_bounds", padded_count,
            children, entry_ids, entry_count, sides, dim, child_count, padded_count,
            parents, child_ids,
        )  # fmt: skip
        children, entry_ids, entry_count, sides = parents, child_ids, child_count, 2
    levels = [np.arange(first, end, FANOUT) for first, end in pairwise(firsts[:-1])]
    first_children = backend.asarray(np.concatenate(levels, dtype=np.int32))
    return Tree(
        leaves, padded_ids, boxes, first_children, lowest_ids, dim, leaf_count, node_count - 1
    )


def query_tree(backend: Backend, tree: Tree, task: SearchTask, output_rows: Array) -> None:
    """Fill row output_rows[q] of the results for each query q of `task`, in k-d order."""
    query_count, k = task.indices.shape
    uses_estimate = tree.dim <= MAX_DIM_FOR_RADIUS_ESTIMATE
    radius_factor = (1 + RADIUS_MARGIN / math.sqrt(k)) ** (2 / tree.dim) if uses_estimate else 0.0
    capacity = 128 if k <= MAX_K_FOR_SMALL_CAPACITY else 256
    run_length, block = TUNING[backend.name]
    backend.launch(
        f"search_tree<{get_c_type(tree.leaves.dtype)},{capacity}>", -(-query_count // run_length),
        *tree, task.queries, task.query_ids, output_rows, query_count, run_length, k, radius_factor,
        task.distance_scale, task.distances, task.indices, block=block,
    )  # fmt: skip


class TreeFunctions(NamedTuple):
    """The steps of a tree search. The cooperative variant has the same three."""

    sort: Callable[[Backend, Array], tuple[Array, Array]]
    build: Callable[[Backend, Array, Array], Any]
    query: Callable[[Backend, Any, SearchTask, Array], None]


PER_ITEM_FUNCTIONS = TreeFunctions(sort_kd_order, build_tree, query_tree)


def search_tree(backend: Backend, task: SearchTask, functions: TreeFunctions) -> None:
    """Run `task`. Overwrites its coordinates."""
    queries, output_rows = functions.sort(backend, task.points)
    own_ids = output_rows if task.ids is None else task.ids.take(output_rows)
    tree = functions.build(backend, queries, own_ids)
    if task.queries is not None:
        queries, output_rows = functions.sort(backend, task.queries)
        own_ids = None if task.query_ids is None else task.query_ids.take(output_rows)
    functions.query(backend, tree, task._replace(queries=queries, query_ids=own_ids), output_rows)
