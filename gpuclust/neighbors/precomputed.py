"""A neighbor graph passed as `fit(X, graph=...)`."""

from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.rerank import Candidates, convert_to_candidates


def read_graph(backend: Backend, graph: Any, row_count: int) -> tuple[Candidates, int]:
    """Validate a sparse matrix or a pair (distances, indices). Distances only mark padding.

    Returns the candidates by row of X, with -1 for padding, and the maximum entry count of a row,
    with padding and without the row itself.
    """
    if hasattr(graph, "tocsr"):
        candidates = _read_sparse(backend, graph.tocsr(), row_count)
    elif isinstance(graph, tuple | list) and len(graph) == 2:
        candidates = _read_dense(backend, graph[0], graph[1], row_count)
    else:
        raise TypeError(f"graph must be a sparse matrix or (distances, indices); got {type(graph)}")

    xp, (indices, firsts, lasts) = backend.xp, candidates
    entry_rows = xp.repeat(xp.arange(row_count, dtype=np.int32), lasts - firsts)
    cumulative_counts = xp.zeros(len(entry_rows) + 1, np.int64)
    cumulative_counts[1:] = xp.cumsum(indices != entry_rows)
    counts = cumulative_counts.take(lasts) - cumulative_counts.take(firsts)
    # Where most rows have the full length, a shorter one has had zeros eliminated. It lacks its
    # nearest neighbors however many others it lists, so it is emptied.
    is_full = lasts - firsts == (lasts - firsts).max()
    if 2 * int(is_full.sum()) > row_count:
        lasts = xp.where(is_full, lasts, firsts)
    return Candidates(indices, firsts, lasts), int(counts.max())


def _read_sparse(backend: Backend, matrix: Any, row_count: int) -> Candidates:
    if matrix.shape != (row_count, row_count):
        raise ValueError(f"A sparse graph must be {row_count} x {row_count}; got {matrix.shape}")
    indices, starts = backend.asarray(matrix.indices), backend.asarray(matrix.indptr, np.int64)
    is_padding = ~backend.xp.isfinite(backend.asarray(matrix.data))
    indices = _mask_padding(backend, indices, is_padding, row_count)
    return Candidates(indices, starts[:-1], starts[1:])


def _read_dense(backend: Backend, distances: Any, indices: Any, row_count: int) -> Candidates:
    xp, indices = backend.xp, backend.asarray(indices)
    if indices.ndim != 2 or len(indices) != row_count or indices.dtype.kind not in "iu":
        raise ValueError(
            f"graph must be (distances, indices), with {row_count} rows of integer indices; got "
            f"shape {indices.shape} and type {indices.dtype}"
        )
    is_padding = indices < 0
    if np.iinfo(indices.dtype).max >= row_count:
        is_padding |= indices == np.iinfo(indices.dtype).max
        # An index of row_count is padding at the end of a row. Elsewhere, or if no index is 0, it
        # means that the indices start at 1.
        is_past_end = indices == row_count
        is_followed = is_past_end[:, :-1] & ~(is_past_end | is_padding)[:, 1:]
        if bool((indices == 0).any()) and not bool(is_followed.any()):
            is_padding |= is_past_end
    if distances is not None and (distances := backend.asarray(distances)).shape == indices.shape:
        is_padding |= ~xp.isfinite(distances)
    return convert_to_candidates(backend, _mask_padding(backend, indices, is_padding, row_count))


def _mask_padding(backend: Backend, indices: Array, is_padding: Array, row_count: int) -> Array:
    """The int32 indices, with -1 for padding."""
    max_index = int((indices * ~is_padding).max()) if indices.size else 0
    if max_index >= row_count:
        raise ValueError(
            f"graph contains index {max_index}, but X has {row_count} rows; indices start at 0"
        )
    return backend.xp.where(is_padding, np.int32(-1), indices.astype(np.int32))
