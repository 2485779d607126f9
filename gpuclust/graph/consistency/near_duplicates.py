"""Find groups of near-duplicate points, such as replicates of one measurement.

The number of occupied boxes of a grid grows as the boxes shrink, except over the range of sides
between the size of such groups and their spacing. One pass looks for that plateau.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.consistency.sample import (
    HASH_MULTIPLIER,
    MAX_COLUMN_COUNT,
    mix_bits,
    select_sample_ids,
)
from gpuclust.graph.neighbor_graph import NeighborGraph
from gpuclust.graph.point_set import PointSet
from gpuclust.neighbors import find_neighbors
from gpuclust.primitives.pointer_jumping import label_trees

# Fewer groups than this are clusters.
MIN_GROUP_COUNT = 50
# The median group is at most this wide, relative to the distance to the nearest other.
MAX_RELATIVE_DIAMETER = 0.1
# A halved side multiplies the box count by 2 on a curve, and by less than this on a plateau.
MAX_GROWTH = 4 / 3
# The sides are LEVEL_COUNT powers of two, from this multiple of the median neighbor distance.
FIRST_SIDE_FACTOR, LEVEL_COUNT = 8, 18
DISTANCE_SAMPLE_SIZE = 256
# A HyperLogLog sketch with 2^REGISTER_BITS registers has a standard error of 5%.
REGISTER_BITS = 9
_MAX_BOX_INDEX = 4e18  # as in kernels/consistency/box_counts.cu


class NearDuplicates(NamedTuple):
    point_groups: Array  # per point, int32
    centers: Array  # per group, in the units and type of `points.points`
    weights: Array  # per group: the mean, since its points are one observation
    rows: Array  # per group, int32: the input row of its first point
    median_size: float


def find_near_duplicates(graph: NeighborGraph) -> NearDuplicates | None:
    """Return the groups, or None if most points are in no tight group."""
    points, backend = graph.points, graph.points.backend
    if points.dim > MAX_COLUMN_COUNT or points.n < 2 * MIN_GROUP_COUNT:
        return None
    ids = select_sample_ids(points.n, DISTANCE_SAMPLE_SIZE)
    distances = np.sort(points.gather_to_host(graph.neighbors.distances, ids)[:, 0])
    side = FIRST_SIDE_FACTOR * float(distances[len(distances) // 2])
    if side == 0:
        return None
    origin = backend.asarray(points.gather_to_host(points.points, ids[:1])[0].astype(np.float64))
    sketches = points.collect_results(_sketch_boxes, points.points, origin, side)
    counts = _estimate_counts(reduce(np.maximum, map(backend.to_numpy, sketches)))
    growth = np.where(counts[1:] >= MIN_GROUP_COUNT, counts[:-1] / counts[1:], np.inf)
    level = int(growth.argmin())
    return _group_boxes(points, origin, side * 2**level) if growth[level] < MAX_GROWTH else None


def _estimate_counts(registers: np.ndarray) -> np.ndarray:
    """HyperLogLog's estimate for each row (Flajolet et al., 2007), with linear counting."""
    size = registers.shape[1]
    estimates = 0.7213 * size**2 / np.ldexp(1.0, -registers).sum(axis=1)
    empty_counts = np.maximum(size - np.count_nonzero(registers, axis=1), 1)
    return np.where(estimates < 2.5 * size, size * np.log(size / empty_counts), estimates)


def _group_boxes(points: PointSet, origin: Array, side: float) -> NearDuplicates | None:
    """Join the boxes that one group straddles, and return the groups if they are tight."""
    backend, dim = points.backend, points.dim
    keys, bounds = points.map_step(_describe_box_members, points.points, points.ids, origin, side)
    boxes = points.group_equal_keys(keys)
    box_bounds = backend.to_numpy(points.find_group_maxima(boxes, bounds))
    del keys, bounds

    centers = backend.asarray((box_bounds[:, :dim] - box_bounds[:, dim:-1]) / 2)
    found = find_neighbors(backend, centers, min(2**dim, MAX_COLUMN_COUNT))
    distances, nearest = map(backend.to_numpy, found)
    own = np.arange(len(nearest), dtype=np.int32)
    parents = np.minimum(own, np.where(distances < side / 4, nearest, own[:, None]).min(axis=1))
    box_groups, roots = map(backend.to_numpy, label_trees(backend, backend.asarray(parents)))
    bounds = np.full((len(roots), 2 * dim + 1), -np.inf)
    np.maximum.at(bounds, box_groups, box_bounds)

    sizes = np.bincount(box_groups, backend.to_numpy(boxes.sizes))
    if np.count_nonzero(sizes > 1) < MIN_GROUP_COUNT:
        return None
    highs, lows = bounds[:, :dim], -bounds[:, dim:-1]
    centers = backend.asarray(((highs + lows) / 2).astype(points.points.dtype))
    spacings = backend.to_numpy(find_neighbors(backend, centers, 1).distances)[:, 0]
    is_tight = np.linalg.norm(highs - lows, axis=1) < MAX_RELATIVE_DIAMETER * spacings
    if is_tight[sizes > 1].mean() < 0.5:
        return None
    weights = np.bincount(box_groups, backend.to_numpy(points.sum_groups(boxes, points.weights)))
    return NearDuplicates(
        points.take_entries(backend.asarray(box_groups), boxes.labels),
        centers,
        backend.asarray(weights / sizes),
        points.gather_values(points.first_rows, backend.asarray((-bounds[:, -1]).astype(np.int32))),
        float(np.median(sizes)),
    )


def _hash_boxes(points: np.ndarray, origin: np.ndarray, side: float, level: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        boxes = np.clip(np.floor((points - origin) / side), -_MAX_BOX_INDEX, _MAX_BOX_INDEX)
    hashes = np.ones(len(points), np.uint64)
    for column in boxes.astype(np.int64).T:
        hashes = hashes * HASH_MULTIPLIER + (column >> level).astype(np.uint64)
    return mix_bits(hashes)


def _sketch_boxes_reference(points: np.ndarray, origin: np.ndarray, side: float) -> np.ndarray:
    registers = np.zeros((LEVEL_COUNT, 2**REGISTER_BITS), np.int32)
    for level in range(LEVEL_COUNT):
        hashes = _hash_boxes(points, origin, side, level)
        bits = (hashes & np.uint64(2**40 - 1)).astype(np.int64) | 2**40
        ranks = np.frexp(bits & -bits)[1]  # of the lowest set bit, from 1
        np.maximum.at(registers[level], (hashes >> (64 - REGISTER_BITS)).astype(int), ranks)
    return registers


@with_reference(_sketch_boxes_reference)
def _sketch_boxes(backend: Backend, points: Array, origin: Array, side: float) -> Array:
    registers = backend.xp.zeros((LEVEL_COUNT, 2**REGISTER_BITS), np.int32)
    backend.launch(
        "sketch_boxes", len(points),
        points, *points.shape, origin, side, LEVEL_COUNT, REGISTER_BITS, registers,
    )  # fmt: skip
    return registers


def _describe_box_members_reference(
    points: np.ndarray, ids: np.ndarray, origin: np.ndarray, side: float
) -> tuple[np.ndarray, np.ndarray]:
    keys = (_hash_boxes(points, origin, side, 0) >> 12).astype(np.float64)
    return keys[:, None], np.column_stack([points, -points, -ids.astype(np.float64)])


@with_reference(_describe_box_members_reference)
def _describe_box_members(
    backend: Backend, points: Array, ids: Array, origin: Array, side: float
) -> tuple[Array, Array]:
    point_count, dim = points.shape
    keys, bounds = backend.xp.empty((point_count, 1)), backend.xp.empty((point_count, 2 * dim + 1))
    backend.launch(
        "describe_box_members", point_count,
        points, ids, point_count, dim, origin, side, keys, bounds,
    )  # fmt: skip
    return keys, bounds
