"""The model of `predict`: a row takes the label of its nearest point, if within its radius."""

from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.nearest import find_nearest
from gpuclust.neighbors.search import HEADROOM
from gpuclust.neighbors.task import SearchCache
from gpuclust.primitives.scaling import find_exponent, scale_by_exponent

# A point's radius is this multiple of the distance to its 10th neighbor. Fewer than 1 in 10,000
# new rows from a 2-D Gaussian lie outside.
REACH_FACTOR = 3.0
# Building the search takes this many copies of the points, and these further bytes per point.
SEARCH_COPIES, SEARCH_BYTES = 3, 24


def scale_for_search(backend: Backend, rows: Array, exponent: int) -> Array:
    """Scale `rows` for a search among points below 2^exponent.

    Coordinates are clipped to a limit outside every radius, so that squares cannot overflow.
    """
    diameter = 2 * rows.shape[1] ** 0.5
    limit = (2 + REACH_FACTOR * diameter) * 2.0 ** HEADROOM[rows.dtype]
    with np.errstate(over="ignore"):
        scaled = scale_by_exponent(rows, HEADROOM[rows.dtype] - exponent)
    return backend.xp.clip(scaled, -limit, limit, out=scaled)


class NearestNeighborClassifier:
    """Points with labels and radii. The search is built once per device and dtype.

    Classifiers with the same `exponent`, the magnitude of all their points, return distances in
    the same unit.
    """

    def __init__(self, points: Any, labels: Any, radii: Any, exponent: int | None = None) -> None:
        self.points, self.labels, self.radii = points, labels, radii
        self.exponent = find_exponent(points) if exponent is None else exponent
        self._searches: dict[Any, tuple[Array, Array, Array, SearchCache]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return NearestNeighborClassifier, (self.points, self.labels, self.radii, self.exponent)

    def __sizeof__(self) -> int:
        """Include the search, for the memory accounting of Dask."""
        return self.points.nbytes + self._get_search_bytes(self.points.dtype)

    def _get_search_bytes(self, dtype: np.dtype) -> int:
        return SEARCH_COPIES * self.points.size * dtype.itemsize + SEARCH_BYTES * len(self.points)

    def predict(self, backend: Backend, rows: Array) -> Array:
        return self.find_nearest(backend, rows)[1]

    def find_nearest(self, backend: Backend, rows: Array) -> tuple[Array, Array]:
        """Return each row's distance to its nearest point, in search units, and its label or -1."""
        dtype = np.promote_types(self.points.dtype, rows.dtype)
        key = (backend.name, getattr(backend, "device_id", None), dtype)
        if key not in self._searches:
            subject = f"The search among the model's {len(self.points):,} points"
            backend.require_bytes(
                self._get_search_bytes(dtype), subject, "Fit with a smaller sample_size."
            )
            points, radii = (backend.asarray(a, dtype) for a in (self.points, self.radii))
            points = scale_for_search(backend, points, self.exponent)
            with np.errstate(over="ignore"):
                radii = scale_by_exponent(radii, HEADROOM[dtype] - self.exponent)
            self._searches[key] = points, backend.asarray(self.labels), radii, SearchCache()
        points, labels, radii, cache = self._searches[key]
        rows = scale_for_search(backend, backend.asarray(rows, dtype), self.exponent)
        distances, nearest = (array[:, 0] for array in find_nearest(backend, points, rows, cache))
        is_near = distances <= radii.take(nearest)
        return distances, backend.xp.where(is_near, labels.take(nearest), -1)
