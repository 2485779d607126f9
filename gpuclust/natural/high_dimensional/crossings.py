"""The crossing ratio of each merge: list entries between its two sides, over those of a null."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.hierarchy import Dendrogram
from gpuclust.graph.high_dimensional import NEAR_NEIGHBORS
from gpuclust.natural.dendrogram import Forest
from gpuclust.primitives.groups import Groups, group_by

LOG_RADIUS_SCALE = 2.0**20  # log radii are summed in fixed point
# A merge's axis is sampled at this many points for each unit of its lighter side's mass, up to a
# limit at which the ratio's sampling error is about 1%.
POINTS_PER_MASS, MAX_SAMPLED_POINTS = 2**13, 800
# Half of a uniform segment has a quarter of its variance.
RELAXATION_FACTOR = 4.0
# In standard errors: for the depth of a valley, and for the one-cluster test.
ERROR_MARGIN = 4.0
MAX_VALLEY_DEPTH = 50.0  # keeps exp in range


class Crossings(NamedTuple):
    """Per merge, on the host."""

    observed: np.ndarray
    expected: np.ndarray

    def compute_ratios(self, margin: float = 0.0) -> np.ndarray:
        return (self.observed + 0.5 + margin * np.sqrt(self.observed)) / self.expected


class PointData(NamedTuple):
    points: Array
    indices: Array  # at least NEAR_NEIGHBORS wide; an entry that names its own point is padding
    log_radii: Array
    is_noise: Array | None
    dimension: float


class NodeRanges(NamedTuple):
    """A `Dendrogram` on the device."""

    starts: Array
    ends: Array
    parents: Array
    children: Array
    centers: Array


def count_crossings(
    backend: Backend, data: PointData, leaves: Array, forest: Forest, tree: Dendrogram
) -> Crossings:
    """`leaves` has each point's leaf of `forest`, which is the one tree that `tree` orders."""
    leaf_count = tree.leaf_count
    starts, ends, children = map(backend.asarray, (tree.starts, tree.ends, tree.children))
    nodes = NodeRanges(starts, ends, forest.parents, children, forest.centers)
    counts, radii = map(backend.to_numpy, _count_entries(backend, data, leaves, nodes))
    observed = counts[leaf_count:]
    inner_counts, inner_radii = (tree.sum_subtrees(a)[tree.children] for a in (counts, radii))
    end_counts = 2 * inner_counts + observed[:, None]

    border_radii = radii[leaf_count:] / np.maximum(observed, 1)
    side_radii = (2 * inner_radii + radii[leaf_count:, None]) / np.maximum(end_counts, 1)
    depths = data.dimension * (border_radii - side_radii.min(axis=1)) / (2 * LOG_RADIUS_SCALE)
    depths = np.clip(depths - ERROR_MARGIN / np.sqrt(observed + 1), 0, MAX_VALLEY_DEPTH)

    by_position = group_by(backend, backend.take(starts, leaves), leaf_count)
    rates = _estimate_relaxation_rates(backend, data, by_position, nodes, tree)
    gaussian_cuts = 2 / np.pi * np.arccos(1 - rates)
    diffusion_cuts = RELAXATION_FACTOR * rates * np.exp(depths)
    # Sides that no entry joins can lie so far apart that any cut would be expected.
    cuts = np.where(observed > 0, np.minimum(gaussian_cuts, diffusion_cuts), 1)
    return Crossings(observed, cuts / (1 / (end_counts + 1)).sum(axis=1))


def _estimate_relaxation_rates(
    backend: Backend, data: PointData, by_position: Groups, nodes: NodeRanges, tree: Dendrogram
) -> np.ndarray:
    """The mean squared step of an entry along each merge's axis, over twice the variance."""
    point_starts, merges = backend.to_numpy(by_position.starts), slice(tree.leaf_count, None)
    sizes = point_starts[tree.ends[merges]] - point_starts[tree.starts[merges]]
    limits = np.minimum(1 + POINTS_PER_MASS * tree.masses[:, 1], MAX_SAMPLED_POINTS)
    offsets = np.append(0, np.minimum(sizes, limits).astype(np.int64).cumsum())
    task_merges = np.repeat(np.arange(len(sizes), dtype=np.int32), np.diff(offsets))
    tasks = backend.asarray(task_merges), backend.asarray(offsets)
    sums = backend.to_numpy(_project_samples(backend, data, by_position, nodes, *tasks))
    count, total, squares, step_count, steps = np.add.reduceat(sums, offsets[:-1]).T
    variances = (squares - total**2 / np.maximum(count, 1)) / np.maximum(count, 1)
    rates = steps / np.maximum(2 * variances * step_count, np.finfo(float).tiny ** 0.5)
    return np.where(step_count > 0, np.clip(rates, 1e-9, 2), 1)


def _count_entries_reference(
    data: PointData, leaves: np.ndarray, nodes: NodeRanges
) -> tuple[np.ndarray, np.ndarray]:
    counts, radii = np.zeros((2, len(nodes.starts)), np.int64)
    rounded = (data.log_radii * LOG_RADIUS_SCALE).astype(np.int64)
    for point, listed in enumerate(data.indices[:, :NEAR_NEIGHBORS]):
        for other in listed[listed != point] if _is_kept(data, point) else ():
            a, b = leaves[point], leaves[other]
            while a != b:
                a, b = nodes.parents[min(a, b)], max(a, b)
            counts[a] += 1
            radii[a] += rounded[point] + rounded[other]
    return counts, radii


def _is_kept(data: PointData, point: int) -> bool:
    return data.is_noise is None or not data.is_noise[point]


@with_reference(_count_entries_reference)
def _count_entries(
    backend: Backend, data: PointData, leaves: Array, nodes: NodeRanges
) -> tuple[Array, Array]:
    """Per node, the entries whose ends first meet there, and the sum of the ends' log radii."""
    sums = tuple(backend.xp.zeros(len(nodes.starts), np.int64) for _ in range(2))
    backend.launch(
        "count_entries", len(leaves),
        data.indices, *data.indices.shape, data.log_radii, LOG_RADIUS_SCALE, data.is_noise, leaves,
        nodes.starts, nodes.ends, nodes.parents, *sums,
    )  # fmt: skip
    return sums


def _project_samples_reference(
    data: PointData, by_position: Groups, nodes: NodeRanges, merges: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(merges), 5))
    for task, merge in enumerate(merges):
        node, (a, b) = by_position.n_groups + merge, nodes.children[merge]
        first, end = by_position.starts[[nodes.starts[node], nodes.ends[node]]]
        sample_count = NEAR_NEIGHBORS * (offsets[merge + 1] - offsets[merge])
        for rank in range(NEAR_NEIGHBORS):
            sample = NEAR_NEIGHBORS * (task - offsets[merge]) + rank
            point = by_position.order[first + sample * (end - first) // sample_count]
            other = data.indices[point, rank]
            own, theirs = (data.points[[point, other]] - nodes.centers[a]) @ (
                nodes.centers[b] - nodes.centers[a]
            )
            is_step = other != point and (
                nodes.starts[node] <= by_position.labels[other] < nodes.ends[node]
            )
            if _is_kept(data, point):
                sums[task] += 1, own, own**2, is_step, is_step * (own - theirs) ** 2
    return sums


@with_reference(_project_samples_reference, rtol=1e-9)
def _project_samples(
    backend: Backend,
    data: PointData,
    by_position: Groups,
    nodes: NodeRanges,
    merges: Array,
    offsets: Array,
) -> Array:
    """Per task, of NEAR_NEIGHBORS entries: the moments of the projections and of the steps."""
    sums = backend.xp.empty((len(merges), 5))
    backend.launch(
        "project_samples", len(merges),
        data.points, data.points.shape[1], data.indices, data.indices.shape[1], data.is_noise,
        *by_position, by_position.n_groups, nodes.starts, nodes.ends, nodes.children, nodes.centers,
        merges, offsets, len(merges), sums, block=32,
    )  # fmt: skip
    return sums
