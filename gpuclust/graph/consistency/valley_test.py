"""The valley test on a border: its constants, and the reference of its two measurements."""

import math
from typing import NamedTuple

import numpy as np

# As in kernels/consistency/valley_test.cuh.
STEP_COUNT, RADIUS_NEIGHBOR_COUNT, PAIR_COUNT, MAX_UNION_SIZE = 8, 10, 128, 1024


class Thresholds(NamedTuple):
    """The kernel reads these as one float64 array, in this order."""

    # The null hypothesis: the valley holds at least exp(-null) of the lower flank. The method
    # draws its own borders where the points are sparsest, so those get a larger allowance.
    internal_null: float = 0.05
    external_null: float = 0.1
    # A new border needs at least this z (one-sided 1%), however few points there are.
    split_z: float = 2.33
    # A border of the method's stays above this z (one-sided 10%), or if a valley of half the
    # flank's height is within one standard error.
    keep_z: float = 1.28
    max_log_ratio: float = math.log(2)
    # A piece is tested against at most this many times its points, and is then a fragment.
    size_ratio: float = 8
    # A smaller piece cannot be tested.
    min_size: float = 8
    # A midpoint is sparse at this deficit of log density. A union is convex below these fractions
    # of sparse midpoints: a true valley has some, but a merge needs nearly none.
    log_deficit: float = 0.5
    max_sparse_internal: float = 0.3
    max_sparse_external: float = 0.08
    # A cell ascends to the densest of this many nearest adjacent cells.
    ascent_count: float = 4
    # A point whose log radius exceeds its cell's mean by this is an outlier, and is left out.
    outlier_drop: float = math.log(8)


THRESHOLDS = Thresholds()


class Union(NamedTuple):
    """The sample points of a border's two sides, A and B."""

    points: np.ndarray
    weights: np.ndarray
    a_count: int  # the first points are those of A


class Valley(NamedTuple):
    log_ratio: float  # of the weight in the lower flank to that in the valley
    error: float  # its standard error
    size: float  # the effective number of points in both


def measure_valley(union: Union, extra: Union | None = None) -> Valley:
    """Count the points in seven overlapping slabs across Fisher's direction from A to B.

    The points of `extra` are counted too, but do not affect the direction.
    """
    points, weights, a_count = union
    is_b = np.arange(len(points)) >= a_count
    origin, target = (np.average(points[s], axis=0, weights=weights[s]) for s in (~is_b, is_b))
    if (origin == target).all():
        return Valley(0.0, 2.0, 1.0)
    scatter = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))
    regularized = scatter / np.trace(scatter) + np.eye(len(scatter)) / len(points)
    direction = np.linalg.solve(regularized, target - origin)
    if extra is not None:
        points, weights = np.vstack([points, extra.points]), np.append(weights, extra.weights)
    positions = (points - origin) @ direction / ((target - origin) @ direction)

    steps = np.clip(positions * (STEP_COUNT - 2) + 2, 0, STEP_COUNT + 1).astype(int)
    totals = np.array([np.bincount(steps, w, STEP_COUNT + 2)[1:-1] for w in (weights, weights**2)])
    sums, squares = totals[:, :-1] + (totals[:, 1:] + 0.5)
    flank = min(sums[:2].argmax(), 5 + sums[5:].argmax(), key=sums.__getitem__)
    valley = 2 + sums[2:5].argmin()
    counts = (sums**2 / squares)[[flank, valley]]
    log_ratio, error = math.log(sums[flank] / sums[valley]), math.sqrt((1 / counts).sum())
    return Valley(log_ratio, error, counts.sum())


def is_convex(union: Union, saddle: np.ndarray | None, dimension: float) -> bool:
    """Whether few midpoints between A and B are sparser than their endpoints and `saddle`."""
    points, _, a_count = union
    thinned = points[:: (len(points) - 1) // MAX_UNION_SIZE + 1]
    neighbor_count = min(RADIUS_NEIGHBOR_COUNT, len(thinned) - 1)

    def measure_radii(queries: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(queries[:, None] - thinned, axis=2)
        distances[distances == 0] = np.inf
        return np.sort(distances, axis=1)[:, :neighbor_count].sum(axis=1)

    pairs = np.arange(PAIR_COUNT)
    a = points[pairs * 49471 % 65536 * a_count >> 16]
    b = points[a_count + (pairs * 37345 % 65536 * (len(points) - a_count) >> 16)]
    bounds, max_sparse = (
        np.maximum(measure_radii(a), measure_radii(b)),
        THRESHOLDS.max_sparse_external,
    )
    if saddle is not None:
        bounds = np.maximum(bounds, measure_radii(saddle[None]))
        max_sparse = THRESHOLDS.max_sparse_internal
    radii = math.exp(-THRESHOLDS.log_deficit / dimension) * measure_radii((a + b) / 2)
    return bool((radii > bounds).mean() < max_sparse)
