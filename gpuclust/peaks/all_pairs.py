"""Sums and searches over all the pairs within each partition, with no stored distances."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference

# A larger partition's quantile is that of an evenly spaced sample: within about 1%.
MAX_POINTS_FOR_QUANTILE = 2048
_TILE = 16
_EXP_LIMIT = 700  # from here on, the kernel flushes exp(-x) to 0


class Pairs(NamedTuple):
    """Points sorted by partition, and within one by their first coordinate."""

    values: Array  # float64: the points' (dim, n) transpose, or an (n, n) matrix of distances
    n: int
    dim: int  # 0 for a matrix
    partitions: Array  # (n,) int32
    starts: Array  # (n_partitions + 1,) int64

    def measure_squared(self, others: Array) -> Array:
        """The squared distance from each point to its entry of `others`."""
        if self.dim:
            return ((self.values - self.values.take(others, axis=1)) ** 2).sum(axis=0)
        return self.values.take(others[:1], axis=0)[0] ** 2  # one partition, so one other


def _pad_to_tile(backend: Backend, values: Array) -> Array:
    """Pad `values`, so that the last tile can read past their end."""
    return backend.xp.concatenate([values, backend.xp.zeros(_TILE, values.dtype)])


def _iterate_distances(pairs: Pairs) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each point, the other points of its partition, and the squared distances to them."""
    for point, partition in enumerate(pairs.partitions):
        others = np.arange(*pairs.starts[partition : partition + 2])
        others = others[others != point]
        if pairs.dim:
            differences = pairs.values[:, others] - pairs.values[:, point, None]
            yield point, others, np.cumsum(differences**2, axis=0)[-1]
        else:
            yield point, others, pairs.values[point, others] ** 2


def _compute_quantiles_reference(pairs: Pairs, quantile: float, max_points: int) -> np.ndarray:
    steps = -(-np.diff(pairs.starts) // max_points)
    offsets = np.arange(pairs.n) - pairs.starts[pairs.partitions]
    is_sampled = offsets % steps[pairs.partitions] == 0
    samples: list[list[np.ndarray]] = [[] for _ in steps]
    for point, others, squared in _iterate_distances(pairs):
        if is_sampled[point]:
            samples[pairs.partitions[point]].append(squared[(others > point) & is_sampled[others]])
    ordered = (np.sort(np.concatenate(rows)) for rows in samples)
    return np.sqrt([row[int(0.5 + quantile * len(row))] if len(row) else 0.0 for row in ordered])


@with_reference(_compute_quantiles_reference)
def compute_quantiles(backend: Backend, pairs: Pairs, quantile: float, max_points: int) -> Array:
    """Return a small `quantile` of each partition's pairwise distances; 0 for one point."""
    n = len(pairs.starts) - 1
    squared = backend.xp.empty(n)
    backend.launch("compute_pair_quantiles", n, *pairs, n, quantile, max_points, squared, block=32)
    return backend.xp.sqrt(squared)


def _compute_density_reference(
    pairs: Pairs, weights: np.ndarray, cutoffs: np.ndarray
) -> np.ndarray:
    rho = np.empty(pairs.n)
    for point, others, squared in _iterate_distances(pairs):
        exponents = squared / cutoffs[pairs.partitions[point]] ** 2
        rho[point] = (weights[others] * np.exp(-exponents))[exponents < _EXP_LIMIT].sum()
    return rho


@with_reference(_compute_density_reference, rtol=1e-13)
def compute_density(backend: Backend, pairs: Pairs, weights: Array, cutoffs: Array) -> Array:
    """Each point's sum of weight * exp(-(distance / cutoff)^2) over the others of its partition."""
    rho, padded = backend.xp.empty(pairs.n), _pad_to_tile(backend, weights)
    backend.launch("compute_density", pairs.n, *pairs, padded, cutoffs, rho)
    return rho


def _search_by_key_reference(
    pairs: Pairs, keys: np.ndarray, radii: np.ndarray, lower_only: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    nearest, distances = np.full(pairs.n, -1, np.int32), np.full(pairs.n, np.inf)
    for point, others, squared in _iterate_distances(pairs):
        is_valid = keys[others] < keys[point] if lower_only else keys[others] != keys[point]
        is_valid &= np.sqrt(squared) <= np.minimum(radii[point], radii[others])
        if is_valid.any():
            nearest[point] = others[is_valid][squared[is_valid].argmin()]
            distances[point] = np.sqrt(squared[is_valid].min())
    return nearest, distances


@with_reference(_search_by_key_reference)
def search_by_key(
    backend: Backend, pairs: Pairs, keys: Array, radii: Array, lower_only: bool = False
) -> tuple[Array, Array]:
    """Each point's nearest in its partition with another (or a lower) int32 key and within the
    `radii` of both, and the distance to it; or -1 and infinity.
    """
    padded = _pad_to_tile(backend, keys)
    nearest, distances = backend.xp.empty(pairs.n, np.int32), backend.xp.empty(pairs.n)
    backend.launch(
        "search_by_key", pairs.n, *pairs, padded, int(lower_only), radii, nearest, distances
    )
    return nearest, distances
