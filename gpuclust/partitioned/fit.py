"""A partitioned fit, which gives the same attributes as an unpartitioned one."""

import math
import shutil
import tempfile
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import Backend, to_host
from gpuclust.backend.memory import format_bytes
from gpuclust.graph.point_set import LocalPointSet, PointSet
from gpuclust.neighbors.strategies import STRATEGIES
from gpuclust.partitioned.executor import Executor, map_leaves, return_values
from gpuclust.partitioned.memory import Footprint
from gpuclust.partitioned.point_set import PartitionedPointSet, partition_points
from gpuclust.partitioned.range_partition import RangePartitions
from gpuclust.partitioned.sources import PointSource

# The fill value of an attribute in which a row of weight 0 takes its nearest point's value, or -1.
FROM_NEAREST = object()
SAMPLE_HINT = "Set sample_size, to fit on a sample of the rows and label the others from it."
# With more features, nearly every point is a ghost point of another partition.
MAX_FEATURES = 8
# Every partition must hold more points than the longest neighbor list.
MIN_PARTITION_SIZE = 256
# The planned fraction of a partition's memory. Nonuniform data has more ghost points.
PLANNED_FRACTION = 0.5
# The bounds on the fraction of that memory for owned points, as opposed to ghost points.
MIN_OWNED_FRACTION, MAX_OWNED_FRACTION = 0.25, 0.75
# Disk per byte of an unpartitioned fit: the lists are stored twice while ghost points are added.
DISK_FACTOR = 1.5


def get_partitioning_error(variant: str, n_features: int, has_custom_search: bool) -> str | None:
    """Return the reason why a fit cannot be partitioned, or None."""
    if n_features > MAX_FEATURES:
        return f"A partitioned fit requires n_features <= {MAX_FEATURES}; got {n_features}"
    if variant != "refined":
        return f"A partitioned fit requires variant='refined'; got {variant!r}"
    return (
        "A partitioned fit requires neighbors='exact' and no graph" if has_custom_search else None
    )


class PartitionedFit:
    """Read the input into `points`, and convert per-point results to fitted attributes."""

    strategy = STRATEGIES["exact"]
    points: PointSet

    def __init__(self, source: PointSource, executor: Executor, footprint: Footprint) -> None:
        self._source, self._executor, self._footprint = source, executor, footprint
        backend, available = source.backend, executor.partition_bytes
        point_bytes = footprint.estimate_point_bytes(source.X)
        capacity = PLANNED_FRACTION * available / point_bytes
        fraction = _estimate_owned_fraction(capacity, source.n_features, footprint.n_neighbors)
        size, overhead = int(capacity * fraction), 1 / fraction / PLANNED_FRACTION
        validate_size = partial(_validate_partition_size, point_bytes, available)
        validate_size("The smallest partition", MIN_PARTITION_SIZE * overhead)
        if source.is_local:
            subject = f"The result for {source.X.shape[0]:,} rows"
            backend.require_bytes(source.X.shape[0] * footprint.per_row, subject, SAMPLE_HINT)
        with backend.time_stage("distinct rows"):
            blocks = source.get_blocks(executor, size)
            self._ranges = ranges = RangePartitions(executor, blocks, source.metric, size)
            self._require_memory_and_disk(backend, point_bytes)
            count = -(-ranges.n // (size * executor.n_slots)) * executor.n_slots
            count = max(1, min(count, ranges.n // MIN_PARTITION_SIZE))
            backend.log_message(f"{ranges.n:,} distinct rows in {count} partitions")
            if ranges.n == 1:  # the methods handle a single point without partitions
                arrays = (np.asarray(executor.join_arrays([a])) for a in ranges.partitions[0])
                self.points = LocalPointSet(backend, *map(backend.asarray, arrays))
            else:
                validate_ghosts = partial(validate_size, "A partition with its ghost points")
                self.points = partition_points(backend, ranges, count, validate_ghosts)
        self.row_count, self._planned_size = sum(ranges.block_lengths), ranges.n / count * overhead

    def has_memory_for(self, k: int) -> bool:
        """Return whether the partitions are small enough for lists of `k` neighbors."""
        point_bytes = self._footprint._replace(n_neighbors=k).estimate_point_bytes(self._source.X)
        is_planned = k <= self._footprint.n_neighbors
        return is_planned or self._planned_size * point_bytes <= self._executor.partition_bytes

    def collect_attributes(
        self, points: PointSet, fitted: dict, fill_values: dict
    ) -> dict[str, Any]:
        """Join the per-point values: `point_*` by point ID, those in `fill_values` by input row."""
        source, ranges = self._source, self._ranges
        nearest_names = [name for name, value in fill_values.items() if value is FROM_NEAREST]
        predicted_names = nearest_names if ranges.has_zero_weights else []
        per_point = {n: fitted[n] for n in fitted if n.startswith("point_") or n in predicted_names}
        per_row = {name: fitted[name] for name in fill_values if name not in per_point}
        values = map_leaves(to_host, [per_point, per_row])
        if isinstance(points, PartitionedPointSet):
            by_range = points.move_to_ranges(values)
        else:
            by_range = self._executor.run_tasks(return_values, [(values,)])
        fill_values = fill_values | dict.fromkeys(nearest_names, -1)
        by_block = ranges.scatter_to_rows([row_values for _, row_values in by_range], fill_values)
        pieces = {name: [piece[name] for piece, _ in by_range] for name in per_point}
        pieces |= {name: [block[name] for block in by_block] for name in per_row}
        pieces["points_"] = [partition.rows for partition in ranges.partitions]
        for name, handles in pieces.items():
            fitted[name] = source.export_array(self._executor.join_arrays(handles))
        for name in predicted_names:
            model = (fitted["points_"], fitted[name], fitted["point_reach_"])
            fitted[name] = source.predict_labels(source.create_classifier(*model))
        return fitted

    def _require_memory_and_disk(self, backend: Backend, point_bytes: int) -> None:
        source, n = self._source, self._ranges.n
        subject = f"A partitioned fit of {n:,} distinct rows"
        if not source.is_local:
            backend.max_memory = None  # on Dask, max_memory applies to the workers
            subject = f"On the client, the cluster graph of {n:,} rows"
        gathered_bytes = self._footprint.estimate_gathered_bytes(n, source.n_features)
        backend.require_bytes(gathered_bytes, subject, SAMPLE_HINT)
        disk_bytes = DISK_FACTOR * point_bytes * n
        if source.is_local and disk_bytes > shutil.disk_usage(tempfile.gettempdir()).free:
            raise MemoryError(
                f"{subject} needs {format_bytes(disk_bytes)} of disk, more than is free in "
                f"{tempfile.gettempdir()}. Change TMPDIR, or raise max_memory. {SAMPLE_HINT}"
            )


def _validate_partition_size(point_bytes: int, available: int, subject: str, size: float) -> None:
    if size * point_bytes > available:
        raise MemoryError(
            f"{subject} needs {format_bytes(size * point_bytes)}, and {format_bytes(available)} is "
            f"available per partition. Raise max_memory. {SAMPLE_HINT}"
        )


def _estimate_owned_fraction(point_count: float, dim: int, k: int) -> float:
    """Return the fraction of uniform points in a cube whose k nearest neighbors are all inside."""
    ball_volume = math.pi ** (dim / 2) / math.gamma(dim / 2 + 1)
    margin = (k / ball_volume / max(point_count, 1)) ** (1 / dim)
    return min(max(max(1 - 2 * margin, 0) ** dim, MIN_OWNED_FRACTION), MAX_OWNED_FRACTION)
