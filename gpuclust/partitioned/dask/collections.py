"""Dask arrays and data frames as lists of row blocks, and back."""

from collections.abc import Callable, Sequence
from typing import IO, Any

import dask.array
import numpy as np
from dask.task_spec import Task

from gpuclust.backend import Array, Backend, is_dask, to_host
from gpuclust.io.sources import Chunk, Decoded, Decoder, Result, Step


class DaskChunkSource:
    """A `ChunkSource` whose chunks are the partitions of `X`. A pass is one task per partition."""

    def __init__(self, X: Any, get_backend: Callable[[Any], Backend]) -> None:
        self.blocks, self.lengths = get_row_blocks(X), get_block_lengths(X)
        self.weights: list[Any] = [None] * len(self.blocks)
        self._get_backend = get_backend  # called on the worker, with the partition

    def compute_lengths(self) -> list[Any]:
        self.lengths = list(dask.compute(*map(dask.delayed(len), self.blocks)))
        return self.lengths

    def map_chunks(self, decode: Decoder[Decoded], step: Step[Decoded, Result]) -> list[Result]:
        tasks = self._create_tasks(_run_step, decode, step)
        return [result for results in dask.compute(*tasks) for result in results]

    def map_rows(
        self, decode: Decoder[Decoded], step: Step[Decoded, Array], dtype: type, *row_shape: int
    ) -> Any:
        tasks = self._create_tasks(_run_row_step, decode, step, np.empty((0, *row_shape), dtype))
        return join_blocks(tasks, self.lengths, dtype, row_shape)

    def _create_tasks(self, run: Callable[..., Any], *arguments: Any) -> list[Any]:
        # One key for all tasks: each worker receives the step, and builds what it caches, once.
        shared = dask.delayed([self._get_backend, *arguments], traverse=False)
        return [
            dask.delayed(run)(block, weights, index, shared)
            for index, (block, weights) in enumerate(zip(self.blocks, self.weights, strict=True))
        ]


def _run_step(block: Any, weights: Any, partition: int, shared: list[Any]) -> list[Any]:
    """Return the step's result in a list, which is empty if the partition is."""
    if len(block) == 0:
        return []
    get_backend, decode, step = shared
    backend = get_backend(block)
    return [step(backend, decode(backend, Chunk(block, weights, 0, partition)))]


def _run_row_step(block: Any, weights: Any, partition: int, shared: list[Any]) -> Any:
    *arguments, empty_result = shared
    results = _run_step(block, weights, partition, arguments)
    return to_host(results[0]) if results else empty_result


def get_row_blocks(X: Any) -> list[Any]:
    """Return one delayed array or frame per row partition."""
    # Dask's optimizer would fuse a frame's partitions, and release an array's persisted ones.
    if not isinstance(X, dask.array.Array):
        return X.simplify().to_delayed(optimize_graph=False)  # reads only the selected columns
    rows = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
    return list(rows.to_delayed(optimize_graph=False).ravel())


def get_header(X: Any) -> Any:
    """Return an array or a frame with the columns of X and no rows."""
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"X must be a matrix with a known, positive column count; got {X.shape}")
    return np.empty((0, X.shape[1]), X.dtype) if isinstance(X, dask.array.Array) else X._meta


def get_block_lengths(X: Any) -> list[float]:
    """Return the row count of each partition, or NaN where it is unknown."""
    return list(X.chunks[0]) if isinstance(X, dask.array.Array) else [np.nan] * X.npartitions


def join_blocks(
    blocks: Sequence[Any], lengths: Sequence[float], dtype: Any, row_shape: tuple[int, ...] = ()
) -> dask.array.Array:
    """Return the lazy array whose partitions are `blocks`: delayed arrays or futures."""
    name = f"gpuclust-{dask.base.tokenize([block.key for block in blocks])}"
    trailing_index = (0,) * len(row_shape)
    layer: dict[Any, Any] = {}
    for index, block in enumerate(blocks):
        key = (name, index, *trailing_index)
        # A future is a task's argument: Dask's optimizer drops one that is a graph's value.
        layer[key] = block.key if is_dask(block) else Task(key, np.asarray, block)
    delayed = list(filter(is_dask, blocks))
    graph = dask.highlevelgraph.HighLevelGraph.from_collections(name, layer, delayed)
    chunks = (tuple(lengths), *((size,) for size in row_shape))
    return dask.array.Array(graph, name, chunks, meta=np.empty((0, *row_shape), dtype))


def write_array(stream: IO[bytes], values: dask.array.Array) -> None:
    """Write a lazy array in NumPy's format, one partition at a time."""
    if np.isnan(values.shape[0]):
        values = values.persist().compute_chunk_sizes()
    descr = np.lib.format.dtype_to_descr(values.dtype)
    np.lib.format.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": tuple(map(int, values.shape))}
    )
    for block in get_row_blocks(values):
        stream.write(np.asarray(block.compute(), values.dtype).tobytes())
