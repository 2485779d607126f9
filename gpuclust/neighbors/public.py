"""The public neighbor search."""

from numbers import Integral
from typing import Any

from gpuclust.backend import get_exporter, select_backend
from gpuclust.neighbors.search import find_neighbors
from gpuclust.primitives.validation import check_point_pair


def knn(
    X: Any,
    k: int,
    *,
    queries: Any = None,
    metric: str = "euclidean",
    device: str = "auto",
    n_jobs: int | None = None,
) -> tuple[Any, Any]:
    """Find the exact `k` nearest rows of `X` for each row of `X` or of `queries`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite values, on the host or on a GPU.
    k : int
        Number of neighbors, from 1 to 128, and at most the number of candidate rows.
    queries : array-like of shape (n_queries, n_features), optional
        If None, each row of `X` is a query and is excluded from its own neighbors.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The cosine distance is 1 minus the cosine similarity.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Where the search runs. "auto" uses a GPU if one is available.
    n_jobs : int, optional
        Number of CPU threads. None uses all cores.

    Returns
    -------
    distances : array of shape (n_queries, k)
        Ascending in each row. Both results are on the GPU if `X` is.
    indices : int32 array of shape (n_queries, k)
        Row indices into `X`. Equal distances are ordered by index.

    Examples
    --------
    >>> from gpuclust import knn
    >>> distances, indices = knn([[0.0], [1.0], [3.0]], k=1)
    >>> distances.ravel().tolist(), indices.ravel().tolist()
    ([1.0, 1.0, 2.0], [1, 0, 1])
    """
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a positive integer; got {k!r}")
    backend = select_backend(device, X, n_jobs)
    points, queries = check_point_pair(backend, X, queries, metric)
    distances, indices = find_neighbors(backend, points, int(k), queries)
    if metric == "cosine":
        distances *= distances * 0.5  # between unit vectors, 1 - cos = d^2 / 2
    elif metric == "haversine":
        distances = 2 * backend.xp.arcsin(backend.xp.minimum(distances / 2, 1))  # chord to angle
    export = get_exporter(X)
    return export(distances), export(indices)
