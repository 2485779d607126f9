"""The radius around each training point within which `predict` assigns its label."""

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.point_set import PointSet
from gpuclust.neighbors.classifier import REACH_FACTOR
from gpuclust.primitives.scaling import scale_by_exponent

# A training point labels new rows within REACH_FACTOR times the distance to its RADIUS_NEIGHBOR-th
# neighbor.
RADIUS_NEIGHBOR = 10


def measure_prediction_radii(points: PointSet, distances: Array) -> Array:
    """Return each point's prediction radius, in the input's units."""
    if points.n == 1:
        return points.backend.xp.zeros(1, points.points.dtype)
    k = min(RADIUS_NEIGHBOR, points.n - 1)
    return points.map_step(_scale_distances, distances, k, points.exponent)


def _scale_distances(backend: Backend, distances: Array, k: int, exponent: int) -> Array:
    with np.errstate(over="ignore"):
        return backend.map_rows(
            lambda kth: scale_by_exponent(kth * REACH_FACTOR, exponent), distances[:, k - 1]
        )
