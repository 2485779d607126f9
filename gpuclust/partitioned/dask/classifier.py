"""`predict` with a model whose points stay on the workers.

A row queries the partition with the nearest bounding box. It then queries the others whose boxes
are no farther than the point that it found, and takes the nearest result.
"""

from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import get_client

from gpuclust.backend import Array, Backend, to_host
from gpuclust.backend.host import ReferenceBackend
from gpuclust.io.sources import Chunk
from gpuclust.neighbors.classifier import NearestNeighborClassifier, scale_for_search
from gpuclust.partitioned.dask.collections import get_row_blocks
from gpuclust.partitioned.dask.executor import Device
from gpuclust.partitioned.ghosts import RADIUS_FACTOR
from gpuclust.partitioned.kd_partition import get_bounds, get_squared_gaps
from gpuclust.primitives.chunks import read_points
from gpuclust.primitives.scaling import find_exponent


class _Bounds(NamedTuple):
    boxes: np.ndarray  # (n_partitions, 2, n_columns)
    dtype: np.dtype
    exponent: int

    def measure_distances(self, rows: np.ndarray) -> Any:
        """Yield the distances of `rows` to each bounding box, in search units."""
        dtype, host = np.promote_types(self.dtype, rows.dtype), ReferenceBackend()
        rows = scale_for_search(host, rows.astype(dtype), self.exponent)
        for box in self.boxes.astype(dtype):
            bounds = scale_for_search(host, box, self.exponent).astype(np.float64)
            yield np.sqrt(get_squared_gaps(rows, bounds))


class PartitionedClassifier:
    """A `NearestNeighborClassifier` for Dask arrays with equal, nonempty partitions."""

    def __init__(
        self, points: Any, labels: Any, radii: Any, device: str, n_jobs: int | None
    ) -> None:
        self.device = Device(device, n_jobs)
        blocks = [get_row_blocks(values) for values in (points, labels, radii)]
        boxes = np.array(dask.compute(*map(dask.delayed(get_bounds), blocks[0])))
        self._bounds = _Bounds(boxes, points.dtype, find_exponent(boxes))
        create = partial(dask.delayed(NearestNeighborClassifier), exponent=find_exponent(boxes))
        # Futures, not persisted values: a graph keeps alive only those that are task arguments.
        self._classifiers = get_client().compute(list(map(create, *blocks)))

    def predict(self, backend: Backend, rows: Array) -> Array:
        labels = self.predict_delayed(self.device, dask.delayed(to_host(rows), traverse=False))
        return backend.asarray(labels.compute())

    def predict_delayed(self, device: Device, rows: Any) -> Any:
        best: Any = None
        build_queries = dask.delayed(_build_queries, nout=len(self._classifiers))
        for _ in range(2):
            pairs = zip(self._classifiers, build_queries(rows, self._bounds, best), strict=True)
            results = [dask.delayed(_answer_query)(device, *pair) for pair in pairs]
            # Separate arguments: a list would drop the futures.
            best = dask.delayed(_select_nearest)(rows, best, *results)
        return best["label"]


def read_block(X: Any, partition: int, metric: str) -> np.ndarray:
    if len(X) == 0:
        return np.empty(X.shape)
    return read_points(ReferenceBackend(), Chunk(X, None, 0, partition), metric)


def _build_queries(rows: np.ndarray, bounds: _Bounds, best: dict | None) -> list[Any]:
    """Return, for each partition, the positions of the rows that query it, and those rows."""
    box_distances = enumerate(bounds.measure_distances(rows))
    if best is None:
        minima, nearest = np.full(len(rows), np.inf), np.zeros(len(rows), np.int32)
        for index, distances in box_distances:
            nearest[distances < minima], minima = index, np.minimum(distances, minima)
        masks = (nearest == index for index in range(len(bounds.boxes)))
    else:
        radii, queried = best["distance"] * RADIUS_FACTOR, best["partition"]
        masks = ((distances <= radii) & (queried != index) for index, distances in box_distances)
    return [(np.flatnonzero(mask), rows[mask]) for mask in masks]


def _answer_query(device: Device, classifier: NearestNeighborClassifier, query: Any) -> Any:
    """Return the positions, distances and labels of the rows in `query`; None if it has none."""
    positions, rows = query
    if len(rows) == 0:
        return None
    return positions, *map(to_host, classifier.find_nearest(device.get_backend(), rows))


def _select_nearest(rows: np.ndarray, prior: Any, *results: Any) -> dict[str, np.ndarray]:
    """Return each row's nearest result. Ties go to the earlier partition, which has lower IDs."""
    initial = {"distance": np.inf, "partition": np.int32(len(results)), "label": np.int32(-1)}
    best = {name: np.full(len(rows), value) for name, value in (prior or initial).items()}
    for index, result in enumerate(results):
        if result is not None:
            positions, distances, labels = result
            previous = best["distance"][positions]
            wins_tie = (distances == previous) & (index < best["partition"][positions])
            is_best = (distances < previous) | wins_tie
            updated = positions[is_best]
            best["distance"][updated], best["label"][updated] = distances[is_best], labels[is_best]
            best["partition"][updated] = index
    return best
