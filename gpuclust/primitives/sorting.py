"""Stable sorting of values and of rows, and the distinct rows of an array."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference

_OUT_OF_ORDER = 2  # a Step of kernels/primitives/sorting.cu
# Outputs per thread in a merge pass: enough to amortize the bisection that finds their start.
MERGE_BATCH = 32
# Up to this many, NumPy sorts a vector in less time than the launches take.
FEW_KEYS = 1000


def _argsort_keys_reference(keys: np.ndarray, bound: int | None = None) -> np.ndarray:
    columns = keys[None, :] if keys.ndim == 1 else keys.T
    return np.lexsort(columns[::-1]).astype(np.int32)


@with_reference(_argsort_keys_reference)
def argsort_keys(backend: Backend, keys: Array, bound: int | None = None) -> Array:
    """The int32 order that sorts a vector, or a matrix's rows lexicographically. Stable.

    Keys are float32, float64, int32, int64 or uint64, with no NaN. Giving a `bound`, with all
    (first-column) integer keys in 0..bound-1, avoids the syncs that find their range.
    """
    xp, n = backend.xp, len(keys)
    if keys.ndim == 1 and n <= FEW_KEYS and not backend.on_gpu:
        return keys.argsort(kind="stable").astype(np.int32)
    order = xp.empty(n, np.int32)
    if n == 0:
        return order
    rows = xp.ascontiguousarray(keys).reshape(n, -1)
    width = rows.shape[1]
    index_bits = (n - 1).bit_length()
    minimum, key_bits = 0, 8 * rows.dtype.itemsize
    if rows.dtype.kind != "f":
        if bound is None:
            minimum = int(rows[:, 0].min())
            bound = int(rows[:, 0].max()) - minimum + 1
        key_bits = max(1, (bound - 1).bit_length())

    packed = xp.empty(n, np.uint64)
    shift = 64 - key_bits
    backend.launch("pack_prefixes", n, rows, n, width, minimum % 2**64, shift, index_bits, packed)
    backend.sort(packed)
    prefix_is_full_key = width == 1 and key_bits + index_bits <= 64
    steps = None if prefix_is_full_key else xp.empty(n, np.uint8)
    backend.launch("unpack_prefixes", n, rows, n, width, packed, index_bits, order, steps)
    if steps is not None and int(steps.max()) == _OUT_OF_ORDER:
        is_tied = steps > 0
        is_tied[:-1] |= steps[1:] > 0
        tied = xp.flatnonzero(is_tied)
        order[tied] = _merge_sort(backend, rows, order[tied])
    return order


def _merge_sort(backend: Backend, rows: Array, indices: Array) -> Array:
    n, buffer, run = len(indices), backend.xp.empty_like(indices), 1
    while run < n:
        batch = min(2 * run, MERGE_BATCH)
        n_threads = -(-n // batch)
        backend.launch("merge_runs", n_threads, rows, rows.shape[1], indices, n, run, batch, buffer)
        indices, buffer, run = buffer, indices, 2 * run
    return indices


def scan_flags(flags: Array) -> tuple[Array, int]:
    """Return the inclusive scan of int32 `flags`, which it overwrites, and their total."""
    flags.cumsum(dtype=np.int32, out=flags)
    return flags, int(flags[-1]) if len(flags) else 0


class DistinctRows(NamedTuple):
    rows: Array  # (m, width), in lexicographic order
    inverse: Array  # (n,) int32: the distinct row that each input row equals
    order: Array  # (n,) int32: the input rows, sorted
    starts: Array  # (m + 1,) int64: where each distinct row's duplicates begin in `order`


def _find_distinct_rows_reference(rows: np.ndarray) -> DistinctRows:
    distinct, inverse, counts = np.unique(rows + 0, axis=0, return_inverse=True, return_counts=True)
    inverse = inverse.ravel().astype(np.int32)
    order = np.argsort(inverse, kind="stable").astype(np.int32)
    return DistinctRows(distinct, inverse, order, np.append(0, np.cumsum(counts)))


@with_reference(_find_distinct_rows_reference)
def find_distinct_rows(backend: Backend, rows: Array) -> DistinctRows:
    """Collapse the equal rows of a C-ordered matrix."""
    xp, (n, width) = backend.xp, rows.shape
    order = argsort_keys(backend, rows)
    in_order, is_first = xp.empty_like(rows), xp.empty(n, np.int32)
    backend.launch("gather_sorted_rows", n, rows, n, width, order, in_order, is_first)
    run_counts, n_distinct = scan_flags(is_first)
    inverse, starts = xp.empty(n, np.int32), xp.zeros(n_distinct + 1, np.int64)
    distinct = xp.empty((n_distinct, width), rows.dtype) if n_distinct < n else None
    backend.launch(
        "collapse_sorted_rows", n, in_order, n, width, order, run_counts, inverse, starts, distinct
    )
    return DistinctRows(in_order if distinct is None else distinct, inverse, order, starts)


@with_reference(partial(np.unique, return_counts=True))
def count_sorted_keys(backend: Backend, keys: Array) -> tuple[Array, Array]:
    """Return the distinct values of the sorted int64 `keys`, and how often each occurs."""
    xp, n = backend.xp, len(keys)
    is_first = xp.empty(n, np.int32)
    backend.launch("mark_key_runs", n, keys, n, is_first)
    run_counts, n_runs = scan_flags(is_first)
    distinct, lengths = xp.empty(n_runs, np.int64), xp.empty(n_runs, np.int64)
    backend.launch("measure_key_runs", n_runs, keys, run_counts, n, n_runs, distinct, lengths)
    return distinct, lengths


@with_reference(_argsort_keys_reference)
def invert_order(backend: Backend, order: Array) -> Array:
    """Each item's rank in an int32 order."""
    ranks = backend.xp.empty_like(order)
    backend.launch("invert_permutation", len(order), order, len(order), ranks)
    return ranks
