"""The natural K, and natural neighbors: points that are among each other's K nearest."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, get_exporter, select_backend, with_reference
from gpuclust.neighbors.public import knn
from gpuclust.primitives.groups import count_small_values
from gpuclust.primitives.validation import check_points

# The search stops here, because a far outlier has no reverse neighbor for n rounds.
MAX_NATURAL_K = 32


class NaturalNeighbors(NamedTuple):
    """The result of `natural_neighbors`.

    Attributes
    ----------
    k : int
        The natural K.
    distances, indices : arrays of shape (n_samples, k)
        Each row's k nearest other rows, as `knn` returns them.
    is_natural : bool array of shape (n_samples, k)
        Whether the row is also among that neighbor's k nearest.
    """

    k: int
    distances: Any
    indices: Any
    is_natural: Any


def natural_neighbors(
    X: Any, *, metric: str = "euclidean", device: str = "auto", n_jobs: int | None = None
) -> NaturalNeighbors:
    """Find the natural K of X, each row's K nearest rows, and which of those are mutual.

    K grows from 1 until every row has a reverse neighbor, or the number of rows without one stops
    decreasing, or K is 32.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite numbers, on the host or the GPU, with n_samples >= 2.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance metric.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        The device to run on.
    n_jobs : int, optional
        The number of CPU threads. None and -1 use all available CPUs.

    Returns
    -------
    NaturalNeighbors
        `k`, and `distances`, `indices` and `is_natural` of shape (n_samples, k). The arrays are
        CuPy arrays if X is on the GPU.

    Examples
    --------
    >>> from gpuclust import natural_neighbors
    >>> result = natural_neighbors([[0.0], [1.0], [5.0], [6.0]])
    >>> result.k, result.indices.tolist()
    (1, [[1], [0], [3], [2]])
    """
    backend = select_backend(device, X, n_jobs)
    points = check_points(backend, X)
    xp, n = backend.xp, len(points)
    if n < 2:
        raise ValueError(f"X must have at least 2 rows; got {n}")
    neighbors = knn(points, min(MAX_NATURAL_K, n - 1), metric=metric, device=device, n_jobs=n_jobs)
    distances, indices = map(backend.asarray, neighbors)
    k = find_natural_k(count_rounds(backend, find_first_rounds(backend, indices), indices.shape[1]))
    distances, indices = (xp.ascontiguousarray(a[:, :k]) for a in (distances, indices))

    # Distances that differ can round to one value, so ties are resolved by the indices.
    kth_distances = distances[:, -1].take(indices)
    is_natural = distances < kth_distances
    rows, columns = xp.nonzero(distances == kth_distances)
    tied, is_listed = indices[rows, columns], xp.zeros(len(rows), bool)
    for column in range(k):
        is_listed |= indices[:, column].take(tied) == rows
    is_natural[rows, columns] = is_listed
    return NaturalNeighbors(k, *map(get_exporter(X), (distances, indices, is_natural)))


def count_rounds(backend: Backend, rounds: Array, n_neighbors: int) -> Array:
    """Return, on the host, the histogram of `rounds`. The last bin counts unreached points."""
    return count_small_values(backend, rounds, n_neighbors + 1)


def find_natural_k(counts: Array) -> int:
    """The first round after which all points are reached, or in which none is newly reached."""
    is_last = (counts == 0) | (np.cumsum(counts) == counts.sum())
    is_last[min(len(counts) - 1, MAX_NATURAL_K) - 1] = True
    return int(is_last.argmax()) + 1


def _find_first_rounds_reference(indices: np.ndarray) -> np.ndarray:
    n, n_neighbors = indices.shape
    rounds = np.full(n, n_neighbors, np.int32)
    for column in reversed(range(n_neighbors)):
        rounds[indices[indices[:, column] != np.arange(n), column]] = column
    return rounds


@with_reference(_find_first_rounds_reference)
def find_first_rounds(backend: Backend, indices: Array) -> Array:
    """Return the first column in which each point is a neighbor, or the column count if never."""
    n, n_neighbors = indices.shape
    rounds = backend.xp.full(n, n_neighbors, np.int32)
    backend.launch("find_first_rounds", n, indices, n, n_neighbors, rounds)
    return rounds
