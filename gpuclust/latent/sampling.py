"""Hash-based sampling of distinct rows.

A row whose hash maps to u in [0, 1) is sampled if u < size * (its fraction of the total weight).
This is independent of row order, and of whether weight is given as duplicates.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.latent.rows import Rows, sum_by_key

HASH_RANGE = 2.0**63
ONE_DRAW = 256  # integer weight of a row whose inclusion probability is at most 1
# Rows hashed and sorted per step, which bounds the temporary memory.
CPU_SLICE = 2**20
GPU_SLICE = 2**26
MAX_CANDIDATE_VALUES = 2**26

# Returns the values and the hashes of a slice of a chunk's rows.
Hasher = Callable[[Any, slice], tuple[Array, Array]]


class RowSample(NamedTuple):
    """Distinct rows on the host, sorted by hash."""

    values: np.ndarray
    weights: np.ndarray  # int64; includes duplicates and the unsampled rows that a row represents
    row_weight: int | None  # the weight of one duplicate; None for non-integer sample_weight
    is_complete: bool  # contains every distinct row
    total_weight: int  # of all rows


def draw_sample(rows: Rows, hash_slice: Hasher, size: int | None, dtype: type) -> RowSample:
    """Sample about `size` distinct rows in two passes, or all of them if there are no more."""
    candidates, are_complete, totals = zip(
        *rows.map_chunks(partial(_find_candidates, hash_slice, size)), strict=True
    )
    targets, total = np.sort(np.concatenate(candidates)), sum(totals)
    targets = targets[np.diff(targets, prepend=-1) > 0]

    def gather_rows(n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first `n_columns` values and the total weight of each of the `targets`."""
        weights = np.zeros(len(targets), np.int64)
        values: np.ndarray = np.empty((len(targets), n_columns), dtype)
        for found in rows.map_chunks(partial(_collect_rows, hash_slice, targets, n_columns)):
            for indices, slice_weights, slice_values in found:
                weights[indices] += slice_weights
                values[indices] = slice_values
        return values, weights

    if size is None or (len(targets) <= size and all(are_complete)):
        row_weight = 1 if rows.weighting.counts_copies else None
        return RowSample(*gather_rows(rows.n_columns), row_weight, True, total)
    if len(targets) * rows.n_columns > MAX_CANDIDATE_VALUES:  # a third pass is cheaper
        targets = targets[targets / HASH_RANGE < size * (gather_rows(0)[1] / total)]
    values, weights = gather_rows(rows.n_columns)
    inclusion = size * (weights / total)
    drawn = targets / HASH_RANGE < inclusion
    weights = np.rint(np.maximum(inclusion[drawn], 1) * ONE_DRAW).astype(np.int64)
    return RowSample(values[drawn], weights, ONE_DRAW, False, total)


def _find_candidates(
    hash_slice: Hasher, size: int | None, chunk: Any
) -> tuple[np.ndarray, bool, int]:
    """Return the hashes that each slice would sample on its own, whether none was dropped, and
    the weight of `chunk`.

    A row's global weight fraction is at most its largest per-slice fraction, so the result is a
    superset of the global sample.
    """
    backend, candidates, is_complete, total = chunk.backend, [], True, 0
    for _, hashes, weights in _hash_slices(hash_slice, chunk):
        hashes, totals = sum_by_key(backend.xp, hashes, weights)
        slice_weight = int(totals.sum())
        total += slice_weight
        if size is not None and len(hashes) > size:
            # The 1e-3 margin keeps rounding from dropping a row at the threshold.
            threshold = (size + 1e-3) * HASH_RANGE / slice_weight
            hashes, is_complete = hashes[hashes < totals * threshold], False
        candidates.append(backend.to_numpy(hashes))
    return np.concatenate(candidates), is_complete, total


def _collect_rows(
    hash_slice: Hasher, targets: np.ndarray, n_columns: int, chunk: Any
) -> list[tuple[np.ndarray, ...]]:
    """Return, per slice, the indices of the `targets` it contains, their weights and values."""
    backend, found = chunk.backend, []
    on_device = backend.asarray(targets)
    shift = 63 - min(len(targets).bit_length() + 2, 18)
    buckets = np.append(0, np.cumsum(np.bincount(targets >> shift, minlength=1 << (63 - shift))))
    buckets = backend.asarray(buckets, np.int32)
    for values, hashes, weights in _hash_slices(hash_slice, chunk):
        totals, last_row = _find_hashes(backend, hashes, weights, on_device, buckets, shift)
        indices = backend.xp.flatnonzero(totals)
        parts = indices, totals.take(indices), values[last_row.take(indices), :n_columns]
        found.append(tuple(map(backend.to_numpy, parts)))
    return found


def _hash_slices(hash_slice: Hasher, chunk: Any) -> Iterator[tuple[Array, Array, Array | None]]:
    step = GPU_SLICE if chunk.backend.on_gpu else CPU_SLICE
    for first in range(0, chunk.shape[0], step):
        rows = slice(first, first + step)
        yield *hash_slice(chunk, rows), None if chunk.weights is None else chunk.weights[rows]


def _find_hashes_reference(hashes: Any, weights: Any, targets: Any, *_: Any) -> tuple[Any, Any]:
    totals, last_row = np.zeros(len(targets), np.int64), np.full(len(targets), -1, np.int32)
    rows = np.flatnonzero(np.isin(hashes, targets) & (weights is None or weights > 0))
    indices = np.searchsorted(targets, hashes[rows])
    np.add.at(totals, indices, 1 if weights is None else weights[rows])
    np.maximum.at(last_row, indices, rows)
    return totals, last_row


@with_reference(_find_hashes_reference)
def _find_hashes(
    backend: Backend,
    hashes: Array,
    weights: Array | None,
    targets: Array,
    buckets: Array,
    shift: int,
) -> tuple[Array, Array]:
    xp, n = backend.xp, len(hashes)
    totals, last_row = xp.zeros(len(targets), np.int64), xp.full(len(targets), -1, np.int32)
    backend.launch("find_hashes", n, hashes, n, weights, targets, buckets, shift, totals, last_row)
    return totals, last_row
