"""Input that is processed one chunk of rows at a time: arrays, memory maps, frames and Parquet.

A method supplies a decoder, which turns a raw chunk into its own representation, and a step.
`gpuclust.partitioned.dask.collections.DaskChunkSource` runs the same pair on Dask's workers.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import scipy.sparse

from gpuclust.backend import Array, Backend, is_device_array, to_host

Decoded = TypeVar("Decoded")
Result = TypeVar("Result")


class Chunk(NamedTuple):
    X: Any
    weights: Any = None
    first_row: int = 0
    partition: int | None = None  # of a Dask collection, whose row numbers may be unknown


Decoder = Callable[[Backend, Chunk], Decoded]
Step = Callable[[Backend, Decoded], Result]


class ChunkSource(Protocol):
    def map_chunks(self, decode: Decoder[Decoded], step: Step[Decoded, Result]) -> Iterable[Result]:
        """Make one pass: return the result of `step` for each non-empty chunk, in order."""

    def map_rows(
        self, decode: Decoder[Decoded], step: Step[Decoded, Array], dtype: type, *row_shape: int
    ) -> Array:
        """Concatenate the results of a `step` that returns an array of `row_shape` per row."""


@dataclass
class LocalChunkSource:
    """`X` is read again in every pass. With `prefetch`, a thread decodes the next chunk."""

    backend: Backend
    X: Any
    chunk_rows: int
    weights: Any = None
    prefetch: bool = False

    def map_chunks(self, decode: Decoder[Decoded], step: Step[Decoded, Result]) -> Iterator[Result]:
        raw_chunks = iterate_row_chunks(self.X, self.chunk_rows, self.weights)
        chunks: Iterator[Decoded] = (decode(self.backend, chunk) for chunk in raw_chunks)
        if self.prefetch and not is_device_array(self.X):
            chunks = self.backend.prefetch_items(chunks)
        for chunk in chunks:
            yield step(self.backend, chunk)
            del chunk  # frees it before the next is decoded

    def map_rows(
        self, decode: Decoder[Decoded], step: Step[Decoded, Array], dtype: type, *row_shape: int
    ) -> Array:
        xp = self.backend.xp if is_device_array(self.X) else np
        results, start = xp.empty((self.X.shape[0], *row_shape), dtype), 0
        for result in self.map_chunks(decode, step):
            results[start : start + len(result)] = to_host(result) if xp is np else result
            start += len(result)
        return results


def is_chunkable(X: Any) -> bool:
    return len(getattr(X, "shape", ())) == 2 and 0 not in X.shape and not scipy.sparse.issparse(X)


def open_parquet(source: Any, names: Any, categorical: bool = False) -> Any:
    """Return `ParquetColumns`. Only Parquet input pays for the import of Arrow."""
    from gpuclust.io.parquet import ParquetColumns

    return ParquetColumns(source, names, categorical)


def iterate_row_chunks(X: Any, n_rows: int, weights: Any = None) -> Iterator[Chunk]:
    """Yield at most `n_rows` rows at a time, with their weights. Arrays and frames give views."""
    row_count, start = X.shape[0], 0
    if weights is not None:
        weights = np.asanyarray(to_host(weights))  # keeps a mask, for the decoder to reject
        if weights.shape not in ((), (row_count,)):
            raise ValueError(f"sample_weight must have shape ({row_count},); got {weights.shape}")
    if hasattr(type(X), "read_tables"):
        tables = X.read_tables(n_rows)
    else:
        tables = (getattr(X, "iloc", X)[i : i + n_rows] for i in range(0, row_count, n_rows))
    for table in tables:
        stop = start + len(table)
        if stop <= row_count:
            is_scalar = weights is None or weights.ndim == 0
            yield Chunk(table, weights if is_scalar else weights[start:stop], start)
        start = stop
    if start != row_count:
        raise RuntimeError(f"The data changed from {row_count:,} rows while it was read.")
