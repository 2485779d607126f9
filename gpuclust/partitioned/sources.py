"""Local input that is processed in chunks. `dask.source` has the equivalent for Dask."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import Backend, get_exporter, is_device_array, is_parquet
from gpuclust.backend.base import MAX_UNCHECKED_BYTES
from gpuclust.backend.host import ReferenceBackend
from gpuclust.io.sources import Chunk, LocalChunkSource, iterate_row_chunks, open_parquet
from gpuclust.neighbors.classifier import NearestNeighborClassifier
from gpuclust.partitioned.executor import DiskExecutor, Executor
from gpuclust.partitioned.sampling import Sample, merge_samples, sample_chunk
from gpuclust.primitives.chunks import read_points

# Larger chunks are no faster.
MAX_CHUNK_BYTES = 2**27
# Labeling or sampling a chunk takes about this many float64 copies of it, and these bytes per row.
CHUNK_COPIES, CHUNK_BYTES_PER_ROW = 6, 64
# The maximum fraction of the budget for a chunk and for a partition. Results take the remainder.
CHUNK_FRACTION, PARTITION_FRACTION = 1 / 3, 2 / 3


def get_chunk_rows(backend: Backend, n_features: int) -> int:
    n_bytes = min(MAX_CHUNK_BYTES, CHUNK_FRACTION * backend.get_available_bytes())
    return max(1, int(n_bytes / estimate_chunk_bytes(1, n_features)))


def estimate_chunk_bytes(row_count: int, n_features: int) -> int:
    return row_count * (CHUNK_COPIES * 8 * n_features + CHUNK_BYTES_PER_ROW)


def is_single_chunk(backend: Backend, row_count: int, n_features: int) -> bool:
    n_bytes = estimate_chunk_bytes(row_count, n_features)
    is_small = n_bytes <= MAX_UNCHECKED_BYTES and backend.can_allocate(n_bytes)  # needs no query
    return is_small or row_count <= get_chunk_rows(backend, n_features)


@dataclass
class PointSource:
    """A local array, memory map or data frame. `predict_labels` also reads Parquet."""

    backend: Backend
    X: Any
    weights: Any
    metric: str
    n_features: int
    names: Sequence[str] | None
    is_local = True

    @contextmanager
    def open_executor(self) -> Iterator[Executor]:
        partition_bytes = int(PARTITION_FRACTION * self.backend.get_available_bytes())
        with closing(DiskExecutor(self.backend, partition_bytes)) as executor:
            yield executor

    def get_blocks(self, executor: Executor, row_count: int) -> Iterable[Chunk]:
        """Return the input as task arguments: blocks of `row_count`, or its own partitions."""
        return iterate_row_chunks(self.X, row_count, self.weights)

    def export_array(self, values: Any) -> Any:
        return get_exporter(self.X)(values)

    def create_classifier(self, points: Any, labels: Any, radii: Any) -> Any:
        return NearestNeighborClassifier(points, labels, radii)

    def draw_sample(self, size: int) -> Sample | None:
        backend, sample, row_count = self.backend, None, min(size, self.X.shape[0])
        subject, hint = f"A sample of {row_count:,} rows", "Choose a smaller sample_size."
        backend.require_bytes(estimate_chunk_bytes(row_count, self.n_features), subject, hint)
        for chunk in iterate_row_chunks(
            self.X, get_chunk_rows(backend, self.n_features), self.weights
        ):
            drawn = sample_chunk(backend, chunk, self.metric, size)
            sample = merge_samples(backend, [sample, drawn], size)
        return sample

    def predict_labels(self, classifier: Any) -> Any:
        X = open_parquet(self.X, self.names) if is_parquet(self.X) else self.X
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} columns; the fit had {self.n_features}")
        chunk_rows = get_chunk_rows(self.backend, self.n_features)
        source = LocalChunkSource(self.backend, X, chunk_rows, prefetch=True)
        decode = partial(decode_points, metric=self.metric)
        return self.export_array(source.map_rows(decode, classifier.predict, np.int32))


def decode_points(backend: Backend, chunk: Chunk, metric: str) -> Any:
    """Validate host rows on the host, so that a prefetching thread launches no kernel."""
    if is_device_array(chunk.X):
        return read_points(backend, chunk, metric)
    return backend.asarray(read_points(ReferenceBackend(), chunk, metric))
