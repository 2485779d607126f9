"""Spread rounded and zero-inflated values, whose ties would otherwise look like dense clusters."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.consistency.sample import (
    MAX_COLUMN_COUNT,
    get_host_backend,
    mix_bits,
    select_sample_ids,
)
from gpuclust.graph.partitions import PointPartitions
from gpuclust.neighbors import find_neighbors

# A column is examined if this fraction of its sample values are ties, and a value is an atom if
# it alone holds that fraction and ATOM_RATIO times as many points as any other.
MIN_TIED_FRACTION, ATOM_RATIO = 0.1, 4
# Two or three levels are real gaps. From four equally spaced ones on, they are rounding.
MIN_STEP_COUNT = 3
# Gaps count as equal within this relative tolerance, which covers float32 rounding.
STEP_TOLERANCE = 0.01
# Ties distort the neighbor graph if their spacing exceeds this neighbor's distance at the densest
# MIN_TIED_FRACTION of the points. That quantile is estimated from QUERY_COUNT points.
RESOLUTION_NEIGHBOR, QUERY_COUNT = 6, 256

# The rows of a jitter table, as in kernels/consistency/jitter.cu.
STEP, ATOM, ATOM_WIDTH = range(3)


class Jitter(NamedTuple):
    """Two jitter tables, (3, dim) float64 on the host, each None if it would change nothing."""

    points: np.ndarray | None  # for the points that a method clusters
    sample: np.ndarray | None  # for the other rounded columns, which only the valley test spreads


NO_JITTER = Jitter(None, None)


def dequantize_points(backend: Backend, points: Array) -> tuple[Array, Jitter]:
    """Return all distinct `points` with their jitter added, and that jitter."""
    if points.shape[1] > MAX_COLUMN_COUNT:
        return points, NO_JITTER
    sample = PointPartitions(backend, len(points)).gather_to_host(
        points, select_sample_ids(len(points))
    )
    jitter = plan_jitter(backend, sample, len(points))
    if jitter.points is not None:
        points = add_jitter(backend, points, None, backend.asarray(jitter.points))
    return points, jitter


def plan_jitter(backend: Backend, sample: np.ndarray, point_count: int) -> Jitter:
    """Decide on the jitter from a host sample of the `point_count` distinct points."""
    sample_size, dim = sample.shape
    if sample_size <= RESOLUTION_NEIGHBOR:
        return NO_JITTER
    columns = np.sort(sample.T, axis=1)
    tie_counts = (columns[:, 1:] == columns[:, :-1]).sum(axis=1)
    if tie_counts.max() < MIN_TIED_FRACTION * sample_size:
        return NO_JITTER

    table = np.zeros((3, dim))
    for column in np.flatnonzero(tie_counts >= MIN_TIED_FRACTION * sample_size):
        values = columns[column].astype(np.float64)
        table[:, column] = find_step(values), *_find_atom(values)
    if not table[[STEP, ATOM_WIDTH]].any():
        return NO_JITTER

    queries = np.ascontiguousarray(sample[:: -(-sample_size // QUERY_COUNT)])
    found = find_neighbors(get_host_backend(backend), sample, RESOLUTION_NEIGHBOR + 1, queries)
    resolution = np.sort(found.distances[:, -1])[int(MIN_TIED_FRACTION * len(queries))]
    resolution *= (1 - STEP_TOLERANCE) * (sample_size / point_count) ** (1 / dim)
    fine_steps = np.where(table[STEP] > resolution, 0, table[STEP])
    table[STEP] -= fine_steps
    table[ATOM_WIDTH] = np.where(table[ATOM_WIDTH] > resolution, table[ATOM_WIDTH], table[STEP])
    return Jitter(
        table if table[[STEP, ATOM_WIDTH]].any() else None,
        np.array([fine_steps] * 3) if fine_steps.any() else None,
    )


def find_step(values: np.ndarray) -> float:
    """Return the spacing to which `values` are rounded, or 0. That is the median gap between the
    distinct values, each gap weighted by the smaller count at its ends, if most gaps equal it.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= MIN_STEP_COUNT:
        return 0.0
    gaps, weights = np.diff(distinct), np.minimum(counts[1:], counts[:-1])
    order = np.argsort(gaps, kind="stable")
    step = gaps[order[np.searchsorted(2 * np.cumsum(weights[order]), weights.sum())]]
    is_step = np.abs(gaps - step) < STEP_TOLERANCE * step
    is_rounded = is_step.sum() >= MIN_STEP_COUNT and 2 * weights[is_step].sum() >= weights.sum()
    return float(step) if is_rounded else 0.0


def _find_atom(values: np.ndarray) -> tuple[float, float]:
    """Return an extreme value that is inflated and the width of its jitter, or zeros.

    An atom that a gap separates from the other values is a cluster, and keeps its value.
    """
    distinct, counts = np.unique(values, return_counts=True)
    mode = int(counts.argmax())
    if len(distinct) <= MIN_STEP_COUNT or mode not in (0, len(distinct) - 1):
        return 0.0, 0.0
    if counts[mode] <= max(MIN_TIED_FRACTION * len(values), ATOM_RATIO * np.sort(counts)[-2]):
        return 0.0, 0.0
    offsets = np.sort(np.abs(values[values != distinct[mode]] - distinct[mode]))
    percentile, quartile = offsets[len(offsets) // 100], offsets[len(offsets) // 4]
    return (distinct[mode], 2 * quartile) if 2 * percentile < quartile else (0.0, 0.0)


def _add_jitter_reference(
    points: np.ndarray, ids: np.ndarray | None, table: np.ndarray
) -> np.ndarray:
    point_count, dim = points.shape
    ids = np.arange(point_count) if ids is None else ids
    hashes = mix_bits((ids.astype(np.int64)[:, None] * dim + np.arange(1, dim + 1)).astype("u8"))
    widths = np.where(points == table[ATOM], table[ATOM_WIDTH], table[STEP])
    return (points + widths * ((hashes >> 48) / 65536 - 0.5)).astype(points.dtype)


@with_reference(_add_jitter_reference)
def add_jitter(backend: Backend, points: Array, ids: Array | None, table: Array) -> Array:
    """Return `points` plus uniform jitter that depends only on their `ids` (None: 0..n-1)."""
    jittered = backend.xp.empty_like(points)
    backend.launch("add_jitter", points.size, points, ids, *points.shape, table, jittered)
    return jittered
