"""Repartition range partitions into k-d partitions of equal size, at quantiles of a sample."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Backend, to_host
from gpuclust.graph.consistency.dequantization import Jitter, add_jitter, plan_jitter
from gpuclust.graph.consistency.sample import select_sample_ids
from gpuclust.partitioned.exchange import Route, concatenate_leaves, exchange_messages, take_rows
from gpuclust.partitioned.executor import Gathered
from gpuclust.partitioned.range_partition import DistinctRows, RangePartitions
from gpuclust.primitives.scaling import scale_by_exponent

# This many sampled points per partition keep the sizes within a few percent of each other.
SAMPLE_PER_PARTITION = 2048
# A column's range excludes this fraction at each end, so that outliers do not select the column.
TRIMMED_FRACTION = 0.1


class Members(NamedTuple):
    """The points of a partition in ID order, with the per-point attributes of `PointSet`."""

    ids: Any
    points: Any
    weights: Any
    first_rows: Any


class KdPartitions(NamedTuple):
    members: list[Members]
    regions: np.ndarray  # (count, 2, dim): boxes that contain no point of another partition
    bounds: np.ndarray  # (count, 2, dim): the bounding box of each partition's points
    to_ranges: Route


class _Range(NamedTuple):
    """A range partition, with the columns and the scale that convert its rows to points."""

    distinct: DistinctRows
    first_id: int
    columns: np.ndarray
    exponent: int
    jitter: np.ndarray | None = None


class _Split(NamedTuple):
    """Points before (value, id) go left. The ID lets a split separate equal values."""

    column: int
    value: float
    id: int
    left: Any  # a split, or the index of a partition
    right: Any

    def is_left(self, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (values < self.value) | ((values == self.value) & (ids < self.id))


def build_kd_partitions(
    backend: Backend, ranges: RangePartitions, columns: np.ndarray, exponent: int, count: int
) -> tuple[KdPartitions, Jitter]:
    """Return the partitions of the dequantized points, and the jitter that they have."""
    executor = ranges.executor
    blocks = zip(ranges.partitions, ranges.first_ids, strict=True)
    scaled = [_Range(*block, columns, exponent) for block in blocks]

    def gather_members(ids: np.ndarray) -> Members:
        by_range = np.split(ids, ids.searchsorted(ranges.first_ids[1:]))
        return concatenate_leaves(
            executor.run_tasks(_sample_range, zip(scaled, by_range, strict=True))
        )

    jitter = plan_jitter(backend, gather_members(select_sample_ids(ranges.n)).points, ranges.n)
    scaled = [block._replace(jitter=jitter.points) for block in scaled]
    stride = max(1, ranges.n // (count * SAMPLE_PER_PARTITION))
    sample = gather_members(np.arange(0, ranges.n, stride, dtype=np.int32))
    regions: list[np.ndarray] = []
    unbounded = np.repeat([[-np.inf], [np.inf]], len(columns), axis=1)
    splits = _choose_splits(sample.ids, sample.points, count, unbounded, regions)

    assigned = executor.run_tasks(_assign_points, [(r, splits) for r in scaled])
    inboxes = exchange_messages(executor, [outbox for outbox, _ in assigned], count, is_large=True)
    members, spans, bounds = zip(*executor.run_tasks(_join_members, zip(inboxes)), strict=True)
    to_ranges = Route(list(spans), [executor.detach_arrays(sources) for _, sources in assigned])
    return KdPartitions(list(members), np.array(regions), np.array(bounds), to_ranges), jitter


def get_bounds(points: np.ndarray) -> np.ndarray:
    return np.array([(column.min(), column.max()) for column in points.T], np.float64).T


def get_squared_gaps(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return each point's float64 squared distance to the box from bounds[0] to bounds[1]."""
    total = np.zeros(len(points))
    for column, low, high in zip(points.T, *bounds, strict=True):
        total += np.square(column - np.clip(column.astype(np.float64), low, high))
    return total


def _get_members(backend: Backend, block: _Range, ids: np.ndarray) -> Members:
    rows, weights, first_rows = block.distinct
    points = scale_by_exponent(rows.take(block.columns, axis=1), -block.exponent)
    if block.jitter is not None:
        points = to_host(add_jitter(backend, *map(backend.asarray, (points, ids, block.jitter))))
    return Members(ids, points, weights, first_rows)


def _sample_range(backend: Backend, block: _Range, ids: np.ndarray) -> Gathered:
    sampled = block._replace(distinct=take_rows(block.distinct, ids - block.first_id))
    return Gathered(_get_members(backend, sampled, ids))


def _choose_splits(
    ids: np.ndarray, points: np.ndarray, count: int, region: np.ndarray, regions: list[np.ndarray]
) -> _Split | int:
    """Split `region` into `count` boxes, and append them to `regions`."""
    if count == 1:
        regions.append(region)
        return len(regions) - 1
    lows, highs = np.quantile(points, [TRIMMED_FRACTION, 1 - TRIMMED_FRACTION], axis=0)
    column, n_left = int(np.argmax(highs - lows)), count // 2
    order = np.lexsort((ids, points[:, column]))
    left, right = np.split(order, [len(order) * n_left // count])
    below, above = region.copy(), region.copy()
    value = below[1, column] = above[0, column] = float(points[right[0], column])
    sides = [
        _choose_splits(ids[side], points[side], n, subregion, regions)
        for side, n, subregion in ((left, n_left, below), (right, count - n_left, above))
    ]
    return _Split(column, value, int(ids[right[0]]), *sides)


def _assign_points(backend: Backend, block: _Range, splits: Any) -> tuple[dict, dict]:
    """Return the members that go to each k-d partition, and their positions in `block`."""
    first, rows = block.first_id, np.arange(len(block.distinct.rows), dtype=np.int32)
    members, sources, pending = _get_members(backend, block, rows + first), {}, [(splits, rows)]
    while pending:
        split, rows = pending.pop()
        if isinstance(split, _Split):
            is_left = split.is_left(rows + first, members.points[:, split.column][rows])
            pending += [(split.right, rows[~is_left]), (split.left, rows[is_left])]
        elif len(rows):
            sources[split] = rows
    return {target: take_rows(members, rows) for target, rows in sources.items()}, sources


def _join_members(backend: Backend, inbox: dict[int, Members]) -> tuple[Members, Any, Gathered]:
    members = concatenate_leaves(list(inbox.values()))
    ends = np.cumsum([len(piece.ids) for piece in inbox.values()])
    spans = np.split(np.arange(ends[-1], dtype=np.int32), ends[:-1])
    return members, dict(zip(inbox, spans, strict=True)), Gathered(get_bounds(members.points))
