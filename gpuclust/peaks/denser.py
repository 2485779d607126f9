"""Step 5 beyond the neighbor lists: each local peak's nearest denser peak."""

import math

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.neighbors.tree import build_tree, sort_kd_order
from gpuclust.primitives.sorting import argsort_keys, invert_order

# Up to this many peaks, comparing all pairs takes less time than the launches that build a tree.
MAX_PEAKS_WITHOUT_TREE = 64


def link_peaks(backend: Backend, points: Array, density: Array) -> tuple[Array, Array]:
    """Each of these points' nearest denser one, and the distance to it.

    Ties in density go to the lower index. The densest gets itself, and infinity.
    """
    order = argsort_keys(backend, -density)
    ranks = invert_order(backend, order)
    nearest, squared = _find_nearest_earlier(backend, points.take(order, axis=0).astype(np.float64))
    return order.take(nearest).take(ranks), backend.xp.sqrt(squared).take(ranks)


def _find_nearest_earlier_reference(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nearest, squared = np.zeros(len(points), np.int32), np.full(len(points), np.inf)
    for row in range(1, len(points)):
        earlier = np.cumsum(np.square(points[:row] - points[row]), axis=1)[:, -1]
        nearest[row], squared[row] = earlier.argmin(), earlier.min()
    return nearest, squared


@with_reference(_find_nearest_earlier_reference)
def _find_nearest_earlier(backend: Backend, points: Array) -> tuple[Array, Array]:
    """Each row's nearest among the rows before it, and the squared distance."""
    n, dim = points.shape
    nearest, squared = backend.xp.empty(n, np.int32), backend.xp.empty(n)
    if n <= MAX_PEAKS_WITHOUT_TREE:
        backend.launch("scan_earlier_points", n, points, n, dim, nearest, squared)
        return nearest, squared
    rows, ids = sort_kd_order(backend, points.copy())
    tree = build_tree(backend, rows, ids)
    backend.launch("find_nearest_lower_id", n, *tree, rows, n, nearest, squared)
    return nearest, squared


def _measure_max_distance_reference(points: np.ndarray, target: np.ndarray) -> float:
    return math.sqrt(np.square(points - target).cumsum(axis=1)[:, -1].max(initial=0))


@with_reference(_measure_max_distance_reference)
def measure_max_distance(backend: Backend, points: Array, target: Array) -> float:
    """Return the largest distance from `target` to any of `points`, or 0 if there are none."""
    n, dim = points.shape
    squared = backend.xp.empty(n)
    backend.launch("measure_squared_distances", n, points, n, dim, target, squared)
    return math.sqrt(float(squared.max())) if n else 0.0
