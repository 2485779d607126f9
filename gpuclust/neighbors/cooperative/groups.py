"""Split points into well-separated groups. A poor split makes the search slower, never wrong.

float16 resolves 2^-11 of a point's distance from the center, so clusters that lie hundreds of
their radii apart, or one far outlier, would make all of a cluster's distances tie.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.cooperative.packets import WARP_SIZE

# The groups are found on the host, in time quadratic in this.
SAMPLE_SIZE = 256
# Sample rows are linked up to this multiple of the median distance to the nearest one.
LINK_RATIO = 3.0
# In high dimensions a row is one radius from its center, and its neighbors are sqrt(2) radii
# from it. A group needs that much clearance for its rows to have no neighbor outside it.
MIN_CLEARANCE_RATIO = 1 + math.sqrt(2)
MIN_SAMPLE_ROWS_PER_GROUP = 3
# If the groups hold less of the sample than this, it has missed others, and one group is used.
MIN_COVERAGE = 0.9
# A row beyond this multiple of its group's sample radius is an outlier, and is searched apart.
OUTLIER_RATIO = 64.0
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Groups(NamedTuple):
    """On the host."""

    centers: np.ndarray  # (group_count, dim) float64
    radius_limits: np.ndarray  # (group_count,)


class Membership(NamedTuple):
    members: list[Array]  # each group's rows, int32, shuffled; then the outliers
    radii: Array  # (row_count,) float64: each row's distance from its nearest center
    clearances: np.ndarray  # each center's distance to the nearest row outside its group


def find_groups(backend: Backend, points: Array, min_radius: float) -> Groups:
    rng = np.random.default_rng(0)
    drawn = rng.choice(len(points), min(SAMPLE_SIZE, len(points)), replace=False)
    sample = backend.to_numpy(backend.take(points, backend.asarray(drawn))).astype(np.float64)
    center = np.median(sample, axis=0, keepdims=True)
    offsets = sample - center
    norms = np.square(offsets).sum(axis=1)
    squared_distances = norms[:, None] + norms - 2 * offsets @ offsets.T
    np.fill_diagonal(squared_distances, np.inf)
    is_linked = squared_distances <= LINK_RATIO**2 * np.median(squared_distances.min(axis=1))
    while True:
        labels = connected_components(is_linked, directed=False)[1]
        sizes = np.bincount(labels)
        large = np.flatnonzero(sizes >= min(MIN_SAMPLE_ROWS_PER_GROUP, sizes.max()))
        is_member = labels == large[:, None]
        centers = np.array([np.median(sample[row], axis=0) for row in is_member])
        distances = cdist(centers, sample)
        radii = np.where(is_member, distances, 0).max(axis=1)
        is_too_close = ~is_member & (distances < MIN_CLEARANCE_RATIO * radii[:, None])
        if not is_too_close.any():
            break
        is_linked[is_member.argmax(axis=1)] |= is_too_close
    if is_member.sum() < MIN_COVERAGE * len(sample):
        centers, radii = center, np.sqrt(np.quantile(norms, [MIN_COVERAGE], method="higher"))
    return Groups(centers, OUTLIER_RATIO * np.maximum(radii, min_radius))


def assign_groups(backend: Backend, rows: Array, groups: Groups) -> Membership:
    xp, (row_count, dim), group_count = backend.xp, rows.shape, len(groups.centers)
    labels, slots, order = (xp.empty(row_count, np.int32) for _ in range(3))
    radii = xp.empty(row_count, np.float64)
    sizes = backend.asarray(np.zeros(group_count + 1, np.int32))
    clearances = backend.asarray(np.full(group_count, np.inf).view(np.uint64))
    backend.launch(
        "assign_groups", row_count * WARP_SIZE,
        rows, row_count, dim, *map(backend.asarray, groups), group_count, labels, slots, radii,
        sizes, clearances,
    )  # fmt: skip
    sizes = backend.to_numpy(sizes).tolist()
    starts, strides = np.cumsum([0, *sizes]), np.array([_find_stride(size) for size in sizes])
    backend.launch(
        "list_group_members", row_count,
        labels, slots, row_count, backend.asarray(starts), backend.asarray(strides), order,
    )  # fmt: skip
    members = [order[start:end] for start, end in pairwise(starts.tolist())]
    return Membership(members, radii, backend.to_numpy(clearances).view(np.float64))


def _find_stride(size: int) -> int:
    """A stride that visits all of `size` positions, and spreads every run of visits evenly."""
    stride = int(size * GOLDEN_RATIO) | 1
    while math.gcd(stride, size) != 1:
        stride += 2
    return stride
