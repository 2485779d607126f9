"""The inputs of a density estimate: radii, the intrinsic dimension and duplicate weights."""

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.partitions import PointPartitions

# The floor on distances, which can underflow for distinct points. Its square is a normal float64.
MIN_LENGTH = 1e-150
# Below this, the search's float32 squared distances underflow.
MIN_FLOAT32_LENGTH = 1e-35
DIMENSION_NEIGHBORS = 10
# Added to each duplicate count, so that a bootstrap sample's duplicates create no peaks.
PRIOR_DUPLICATES = 4.0


def compute_log_radii_reference(
    distances: np.ndarray,
    k: int,
    factor: float = 1.0,
    weights: np.ndarray | None = None,
    weight_divisor: float = 1.0,
) -> np.ndarray:
    means = np.cumsum(distances[:, :k], axis=1, dtype=np.float64)[:, -1] / k
    scaled = factor * np.log(np.maximum(means, MIN_LENGTH))
    return scaled if weights is None else scaled + np.log(weights) / weight_divisor


@with_reference(compute_log_radii_reference, rtol=1e-14)
def compute_log_radii(
    backend: Backend,
    distances: Array,
    k: int,
    factor: float = 1.0,
    weights: Array | None = None,
    weight_divisor: float = 1.0,
) -> Array:
    """The logarithm of each point's mean distance to its first k neighbors, as float64.

    It is multiplied by `factor`, and log(weights) / weight_divisor is added.
    """
    n, stride = distances.shape
    out = backend.xp.empty(n)
    backend.launch(
        "compute_log_radii", n,
        distances, n, stride, k, MIN_LENGTH, factor, weights, weight_divisor, out,
    )  # fmt: skip
    return out


def reject_underflow(parts: PointPartitions, distances: Array) -> None:
    """Reject data in which one huge value makes most scaled distances underflow."""
    farthest = parts.sample_values(distances, -1).copy()
    min_length = MIN_FLOAT32_LENGTH if distances.dtype == np.float32 else MIN_LENGTH
    if float(farthest.min()) > min_length:
        return
    if float((farthest.astype(np.float64) <= min_length).mean()) > 0.5:
        raise ValueError(
            f"Most distances in X underflow {distances.dtype} relative to its largest values. "
            "Remove the rows with such values, which may mark missing data."
        )


def estimate_dimension(
    parts: PointPartitions, distances: Array, n_features: int, k: int = DIMENSION_NEIGHBORS
) -> float:
    """Estimate the intrinsic dimension with Levina and Bickel's estimator (2004)."""
    nearest = parts.backend.xp.ascontiguousarray(parts.sample_values(distances, slice(k)))
    n, width = nearest.shape
    if width < 2:
        return 1.0
    inverse = float(_sum_log_ratios(parts.backend, nearest).sum()) / (n * (width - 1))
    return 1 / min(1.0, max(inverse, 1 / n_features))


def _sum_log_ratios_reference(distances: np.ndarray) -> np.ndarray:
    logs = np.log(np.maximum(distances.astype(np.float64), MIN_LENGTH))
    return (logs[:, -1:] - logs[:, :-1]).sum(axis=1)


@with_reference(_sum_log_ratios_reference, rtol=1e-9)
def _sum_log_ratios(backend: Backend, distances: Array) -> Array:
    """Return the sum of log(last distance / distance) over each row of `distances`."""
    n, k = distances.shape
    sums = backend.xp.empty(n)
    backend.launch("sum_log_ratios", n, distances, n, k, MIN_LENGTH, sums)
    return sums


def _summarize_weights_reference(
    weights: np.ndarray, indices: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    members = np.column_stack([weights, weights[indices[:, :k]]])
    return np.cumsum(members, axis=1)[:, -1], np.sort(members, axis=1)[:, k // 2]


@with_reference(_summarize_weights_reference)
def summarize_weights(
    backend: Backend, weights: Array, indices: Array, k: int
) -> tuple[Array, Array]:
    """The sum and the lower median of the weights of each point and its first k neighbors."""
    n, stride = indices.shape
    totals, medians = backend.xp.empty(n), backend.xp.empty(n)
    backend.launch("summarize_weights", n, weights, indices, n, stride, k, totals, medians)
    return totals, medians


def _find_local_minimum_reference(values: np.ndarray, indices: np.ndarray, k: int) -> np.ndarray:
    return np.minimum(values, values[indices[:, :k]].min(axis=1))


@with_reference(_find_local_minimum_reference)
def find_local_minimum(backend: Backend, values: Array, indices: Array, k: int) -> Array:
    """The minimum of the int32 values of each point and its first k neighbors."""
    n, stride = indices.shape
    minima = backend.xp.empty(n, np.int32)
    backend.launch("find_local_minimum", n, values, indices, n, stride, k, minima)
    return minima


def damp_weights(parts: PointPartitions, weights: Array, indices: Array, k: int = 6) -> Array:
    """How much each point counts toward density, relative to a typical point.

    A point takes the median weight of its neighborhood, so that a heavy region is dense and one
    heavy row makes no peak. The result has no ghost values yet.
    """
    _, medians = parts.map_step(summarize_weights, weights, indices, min(k, indices.shape[1]))
    sample = parts.backend.xp.sort(parts.sample_values(medians))
    return parts.map_step(_damp_medians, medians, float(sample[(len(sample) - 1) // 2]))


def _damp_medians(backend: Backend, medians: Array, typical: float) -> Array:
    prior = PRIOR_DUPLICATES * min(typical, 1.0)  # weights below 1 are not counts
    return (medians + prior) / (typical + prior)


def find_weight_range(parts: PointPartitions, weights: Array) -> tuple[float, float]:
    """Return the minimum and the maximum of the per-point `weights`."""
    minima, maxima = zip(*parts.collect_results(_find_range, weights), strict=True)
    return min(minima), max(maxima)


def _find_range(backend: Backend, values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if len(values) else (np.inf, -np.inf)
