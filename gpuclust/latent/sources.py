"""Row sources: memory, a memory map, Parquet or Dask, read at once or in chunks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import (
    Array,
    Backend,
    is_dask,
    is_device_array,
    is_parquet,
    select_backend,
    to_host,
)
from gpuclust.io import sources
from gpuclust.latent.columns import check_shape, find_column_indices, get_column_names
from gpuclust.latent.rows import Rows, T, Weighting, quantize_weights
from gpuclust.latent.sampling import CPU_SLICE, GPU_SLICE
from gpuclust.primitives.validation import check_weights

# A chunk that is read from disk holds at most this many cells, and at least this many rows.
CPU_CHUNK_CELLS = 2**24
GPU_CHUNK_CELLS = 2**28
MIN_CHUNK_ROWS = 1024
# Measured bytes: per row to hash, sort and count a slice; per row for float and integer weights;
# per cell for a Parquet batch.
SORTING_BYTES = 42
WEIGHT_BYTES = 16
PARQUET_BYTES = 8
GPU_CHUNKS_AT_ONCE = 2  # the one in use, and the next


class RowDecoder(NamedTuple):
    """A method's representation of rows: a chunk with `backend`, `shape` and `weights`."""

    decode: Callable[[Backend, sources.Chunk, Any], Any]  # the last argument is the column names
    estimate_cell_bytes: Callable[[Backend, Any], int]  # for the input X
    is_categorical: bool


@dataclass
class RowsInMemory:
    chunk: Any
    weighting: Weighting
    names: list[Any] | None
    n_columns: int

    def map_chunks(self, step: Callable[[Any], T]) -> Iterable[T]:
        return [step(self.chunk)]

    def map_rows(self, step: Callable[[Any], Array], dtype: type, *row_shape: int) -> Array:
        return step(self.chunk)


@dataclass
class StreamedRows:
    """Rows that are decoded again in every pass, on this machine or on Dask's workers."""

    source: sources.ChunkSource
    decoder: RowDecoder
    weighting: Weighting
    names: list[Any] | None
    n_columns: int

    def map_chunks(self, step: Callable[[Any], T]) -> Iterator[T]:
        is_empty = True
        for result in self.source.map_chunks(*self._bind_step(step)):
            is_empty = False
            yield result
        if is_empty:  # the length of a Dask frame is unknown until it is read
            check_shape((0, self.n_columns))

    def map_rows(self, step: Callable[[Any], Array], dtype: type, *row_shape: int) -> Array:
        return self.source.map_rows(*self._bind_step(step), dtype, *row_shape)

    def _bind_step(self, step: Callable[[Any], T]) -> tuple[Any, Any]:
        return partial(_decode_chunk, self.decoder, self.names), partial(_apply_step, step)


def _decode_chunk(decoder: RowDecoder, names: Any, backend: Backend, raw: sources.Chunk) -> Any:
    chunk = decoder.decode(backend, raw, names)
    chunk.weights = None if raw.weights is None else backend.asarray(raw.weights)
    return chunk


def _apply_step(step: Callable[[Any], T], backend: Backend, chunk: Any) -> T:
    return step(chunk)


@dataclass
class MemoryEstimate:
    """The memory that a call requires in addition to its input, in bytes."""

    fixed: float  # independent of the chunk size
    per_chunk_row: float
    slice_rows: int

    def get_bytes(self, chunk_rows: int) -> float:
        sorting = SORTING_BYTES * min(chunk_rows, self.slice_rows)
        return self.fixed + self.per_chunk_row * chunk_rows + sorting


def estimate_call_memory(
    backend: Backend,
    X: Any,
    decoder: RowDecoder,
    shape: tuple[int, int],
    result_bytes: int,
    is_weighted: bool,
) -> MemoryEstimate:
    """`result_bytes` is the size of the result per row."""
    n_rows, n_columns = shape
    per_cell = decoder.estimate_cell_bytes(backend, X) + PARQUET_BYTES * is_parquet(X)
    is_result_resident = is_device_array(X) or not backend.on_gpu
    fixed = n_rows * (
        result_bytes * is_result_resident + WEIGHT_BYTES * is_weighted * is_result_resident
    )
    # Probabilities pass through arrays of about twice their size.
    per_row = per_cell * n_columns + 2 * (result_bytes - 4) + 4 * (not is_result_resident)
    return MemoryEstimate(fixed, per_row, GPU_SLICE if backend.on_gpu else CPU_SLICE)


def open_rows(
    backend: Backend,
    X: Any,
    decoder: RowDecoder,
    names: list[Any] | None,
    settings: tuple[Any, int | None],
    sample_weight: Any = None,
    result_bytes: int = 4,
) -> Rows:
    """Open the rows of X. `names` selects columns of a frame.

    They are read once if they are in memory and fit the budget, and are otherwise streamed.
    `settings` are the device and the thread count for Dask's workers.
    """
    if is_dask(X):
        return _open_dask_rows(X, decoder, names, sample_weight, *settings)
    if is_parquet(X):
        rows = sources.open_parquet(X, names, categorical=decoder.is_categorical)
        names, shape = rows.names, rows.shape
    else:
        rows, present = X, get_column_names(X)
        names = present and (names or present)
        if not sources.is_chunkable(X):
            return _load_rows(
                backend, X, decoder, names, sample_weight
            )  # a list, or an error to report
        shape = X.shape[0], len(names) if names else X.shape[1]
    check_shape(shape)
    n_rows, n_columns = shape

    estimate = estimate_call_memory(
        backend, X, decoder, shape, result_bytes, sample_weight is not None
    )
    chunk_rows = _choose_chunk_rows(backend, X, shape, estimate)
    if chunk_rows == n_rows:
        table = next(rows.read_tables(n_rows)) if is_parquet(X) else X
        return _load_rows(backend, table, decoder, names, sample_weight)
    weight_backend = backend if is_device_array(X) else select_backend("cpu")
    weights, weighting = quantize_weights(
        weight_backend, check_weights(weight_backend, sample_weight, n_rows)
    )
    source = sources.LocalChunkSource(backend, rows, chunk_rows, to_host(weights), backend.on_gpu)
    return StreamedRows(source, decoder, weighting, names, n_columns)


def _open_dask_rows(
    X: Any,
    decoder: RowDecoder,
    names: list[Any] | None,
    sample_weight: Any,
    device: str,
    n_jobs: int | None,
) -> Rows:
    """The client receives only count tables, the sample and any weights."""
    from gpuclust.partitioned.dask.collections import DaskChunkSource

    present = get_column_names(X)
    names = present and (names or present)
    if present and names:
        find_column_indices(present, names)
    row_shape = X.shape[1:] if names is None else (len(names),)
    check_shape((1, *row_shape))
    # A worker already runs a task on each of its threads.
    get_backend = partial(select_backend, device, n_jobs=n_jobs or 1)
    source = DaskChunkSource(X, get_backend)
    weighting = Weighting()
    if sample_weight is not None:
        host, lengths = select_backend("cpu"), source.compute_lengths()
        weights: Any = check_weights(host, sample_weight, sum(lengths))
        weights, weighting = quantize_weights(host, weights)
        if weights is not None:
            source.weights = np.split(weights, np.cumsum(lengths, dtype=np.int64)[:-1])
    return StreamedRows(source, decoder, weighting, names, row_shape[0])


def _choose_chunk_rows(
    backend: Backend, X: Any, shape: tuple[int, int], estimate: MemoryEstimate
) -> int:
    n_rows, n_columns = shape
    is_on_disk = is_parquet(X) or isinstance(X, np.memmap)
    if not is_on_disk and backend.can_allocate(estimate.get_bytes(n_rows)):
        return n_rows
    max_cells = GPU_CHUNK_CELLS if backend.on_gpu else CPU_CHUNK_CELLS
    chunk_rows = min(n_rows, max(MIN_CHUNK_ROWS, min(max_cells // n_columns, estimate.slice_rows)))
    while chunk_rows > MIN_CHUNK_ROWS and not backend.can_allocate(estimate.get_bytes(chunk_rows)):
        chunk_rows //= 2
    backend.require_bytes(
        estimate.get_bytes(chunk_rows),
        f"Labeling {n_rows:,} rows",
        "Raise max_memory, or pass a Dask collection, whose labels stay on its workers.",
    )
    return chunk_rows


def _load_rows(
    backend: Backend, X: Any, decoder: RowDecoder, names: list[Any] | None, sample_weight: Any
) -> Rows:
    chunk = decoder.decode(backend, sources.Chunk(X), names)
    weights = check_weights(backend, sample_weight, chunk.shape[0])
    chunk.weights, weighting = quantize_weights(backend, weights)
    return RowsInMemory(chunk, weighting, names, chunk.shape[1])
