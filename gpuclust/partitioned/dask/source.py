"""A Dask array or data frame as the input of a numeric method."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np

from gpuclust.backend import is_dask, to_host
from gpuclust.io.sources import Chunk
from gpuclust.neighbors.classifier import NearestNeighborClassifier
from gpuclust.partitioned.dask.classifier import PartitionedClassifier, read_block
from gpuclust.partitioned.dask.collections import (
    DaskChunkSource,
    get_block_lengths,
    get_row_blocks,
    join_blocks,
)
from gpuclust.partitioned.dask.executor import DaskExecutor, Device
from gpuclust.partitioned.executor import Executor
from gpuclust.partitioned.sampling import Sample, merge_samples, sample_chunk
from gpuclust.partitioned.sources import PointSource, decode_points
from gpuclust.primitives.validation import fill_masked

# Samples are merged this many at a time, which bounds the memory of a task.
SAMPLES_PER_MERGE = 4


class DaskPointSource(PointSource):
    is_local = False

    def __init__(self, *arguments: Any, device: str, n_jobs: int | None) -> None:
        super().__init__(*arguments)
        self.device = Device(device, n_jobs)

    @contextmanager
    def open_executor(self) -> Iterator[Executor]:
        yield DaskExecutor(self.device, self.backend.max_memory)

    def get_blocks(self, executor: Any, row_count: int) -> Iterable[Chunk]:
        blocks, weights = zip(*self._get_weighted_blocks(), strict=True)
        pairs = zip(executor.submit_values(blocks), executor.submit_values(weights), strict=True)
        return [Chunk(*pair, 0, index) for index, pair in enumerate(pairs)]

    def export_array(self, values: Any) -> Any:
        return values

    def draw_sample(self, size: int) -> Sample | None:
        samples = [
            dask.delayed(_sample_block)(self.device, block, weights, index, self.metric, size)
            for index, (block, weights) in enumerate(self._get_weighted_blocks())
        ]
        while len(samples) > 1:
            groups = range(0, len(samples), SAMPLES_PER_MERGE)
            merge = dask.delayed(_merge_samples)
            samples = [merge(self.device, size, *samples[i:][:SAMPLES_PER_MERGE]) for i in groups]
        return samples[0].compute()

    def create_classifier(self, points: Any, labels: Any, radii: Any) -> Any:
        return PartitionedClassifier(points, labels, radii, self.device.device, self.device.n_jobs)

    def predict_labels(self, classifier: Any) -> Any:
        if isinstance(classifier, PartitionedClassifier):
            read = dask.delayed(read_block)
            blocks = [read(X, index, self.metric) for index, X in enumerate(get_row_blocks(self.X))]
            labels = [classifier.predict_delayed(self.device, rows) for rows in blocks]
            return join_blocks(labels, get_block_lengths(self.X), np.int32)
        model = map(to_host, (classifier.points, classifier.labels, classifier.radii))
        decode = partial(decode_points, metric=self.metric)
        device = self.device  # the task must not capture `self`, which holds X
        chunks = DaskChunkSource(self.X, lambda _: device.get_backend())
        return chunks.map_rows(decode, NearestNeighborClassifier(*model).predict, np.int32)

    def _get_weighted_blocks(self) -> list[tuple[Any, Any]]:
        blocks, weights, lengths = get_row_blocks(self.X), self.weights, get_block_lengths(self.X)
        weights = fill_masked(to_host(weights))
        if not is_dask(weights) and np.ndim(weights) == 0:
            return [(block, weights) for block in blocks]
        if not np.isnan(sum(lengths)) and (not is_dask(weights) or hasattr(weights, "rechunk")):
            weights = dask.array.asarray(weights if is_dask(weights) else np.asarray(weights))
            if weights.shape == (sum(lengths),):
                weights = weights.rechunk((tuple(lengths),))
            elif not np.isnan(weights.size):
                raise ValueError(
                    f"sample_weight must have shape ({sum(lengths)},); got {weights.shape}"
                )
        if not is_dask(weights) or weights.npartitions != len(blocks):
            raise ValueError("sample_weight must be a Dask array or series, partitioned like X")
        return list(zip(blocks, get_row_blocks(weights), strict=True))


def _sample_block(
    device: Device, X: Any, weights: Any, index: int, metric: str, size: int
) -> Sample | None:
    return sample_chunk(device.get_backend(), Chunk(X, weights, 0, index), metric, size)


def _merge_samples(device: Device, size: int, *samples: Sample | None) -> Sample | None:
    return merge_samples(device.get_backend(), list(samples), size)
