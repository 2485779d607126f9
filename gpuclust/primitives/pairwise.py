"""The matrix of distances between two sets of rows."""

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.primitives.scaling import find_exponent, scale_by_exponent

# In the order of the kernel's Metric. Between unit vectors, 1 - cos is half the squared distance.
METRICS = ("euclidean", "manhattan", "cosine")
_ROWS, _LANES = 4, 16
# Coordinates within 2 to this power of 1 are not rescaled: their squares cannot overflow.
SAFE_EXPONENT = 20


def _fill_distances_reference(x: np.ndarray, y: np.ndarray, metric: str, out: np.ndarray) -> None:
    lengths = np.abs(x[:, None].astype(np.float64) - y)
    if metric == "manhattan":
        out[...] = lengths.sum(axis=2)
    else:
        euclidean = np.hypot.reduce(lengths, axis=2)
        out[...] = euclidean if metric == "euclidean" else euclidean**2 / 2


@with_reference(_fill_distances_reference, rtol=1e-5)
def fill_distances(backend: Backend, x: Array, y: Array, metric: str, out: Array) -> None:
    """Write the distances into `out`. For "cosine", the rows are unit vectors."""
    xp, (n_y, dim), exponent = backend.xp, y.shape, find_exponent(x, y)
    # The factor that undoes the scaling must itself fit the type.
    exponent = min(exponent, np.finfo(x.dtype).maxexp - 1) if abs(exponent) > SAFE_EXPONENT else 0
    if exponent:
        x, y = scale_by_exponent(x, -exponent), scale_by_exponent(y, -exponent)
    n_panels = -(-n_y // _LANES)
    padded = xp.zeros((n_panels * _LANES, dim), y.dtype)
    padded[:n_y] = y
    panels = xp.ascontiguousarray(padded.reshape(n_panels, _LANES, dim).transpose(0, 2, 1))
    backend.launch(
        "compute_distance_matrix", -(-len(x) // _ROWS) * n_panels,
        x, len(x), panels, n_y, dim, METRICS.index(metric), 2.0**exponent, out,
    )  # fmt: skip
