"""The public pairwise distance matrix."""

from typing import Any

from gpuclust.backend import get_exporter, is_device_array, select_backend
from gpuclust.backend.arrays import to_device
from gpuclust.primitives.pairwise import METRICS, fill_distances
from gpuclust.primitives.validation import check_point_pair


def pairwise_distances(
    X: Any,
    Y: Any = None,
    *,
    metric: str = "euclidean",
    out: Any = None,
    device: str = "auto",
    n_jobs: int | None = None,
) -> Any:
    """Compute the distance from each row of X to each row of Y.

    Parameters
    ----------
    X : array-like of shape (n_x, n_features)
        Finite numbers, on the host or the GPU.
    Y : array-like of shape (n_y, n_features), optional
        Defaults to X.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        The distance metric.
    out : array of shape (n_x, n_y), optional
        A C-ordered array or memory map of the result's dtype, which is filled and returned.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        The device to run on. With `out`, "auto" selects the device that holds it.
    n_jobs : int, optional
        The number of CPU threads. None and -1 use all available CPUs.

    Returns
    -------
    array of shape (n_x, n_y)
        float32 if both inputs are float32, otherwise float64. A CuPy array if X is on the GPU.

    Raises
    ------
    MemoryError
        If the result exceeds the available memory. Raised before any distance is computed.

    Examples
    --------
    >>> from gpuclust import pairwise_distances
    >>> pairwise_distances([[0.0, 0.0], [3.0, 4.0]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}; got {metric!r}")
    if device == "auto" and out is not None:
        device = "cuda" if is_device_array(out) else "cpu"
    backend = select_backend(device, X, n_jobs)
    x, y = check_point_pair(backend, X, Y, "cosine" if metric == "cosine" else "euclidean")
    y = x if y is None else y
    shape = (len(x), len(y))
    if out is None:
        backend.require_bytes(
            len(x) * len(y) * x.dtype.itemsize,
            f"A {len(x):,} x {len(y):,} matrix",
            "Work on blocks of rows, pass a memory map as `out`, or use knn.",
        )
        result = backend.xp.empty(shape, x.dtype)
    else:
        result = to_device(out) if is_device_array(out) else out
        is_on_device = isinstance(result, backend.xp.ndarray) and result.flags.c_contiguous
        if not is_on_device or (result.shape, result.dtype) != (shape, x.dtype):
            raise ValueError(
                f"out must be a C-ordered {x.dtype} array of shape {shape}, on the {backend.name}"
            )
        if backend.xp.may_share_memory(result, x) or backend.xp.may_share_memory(result, y):
            raise ValueError("out must not share memory with X or Y")
    fill_distances(backend, x, y, metric, result)
    return get_exporter(X)(result) if out is None else out
