"""The noise rule of the numeric methods: a low-density background, and far outliers.

A point's ratio is its log density ratio, log(maximum density / its density). If the ratios show no
background, the clusters' tails keep their labels. docs/internals/peaks.md gives the steps.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.density import compute_log_radii, find_local_minimum, summarize_weights
from gpuclust.graph.partitions import PointPartitions

# Small, so that an outlier beside a cluster does not inherit the cluster's density.
NOISE_NEIGHBORS = 8
_RATIO_LIMIT = 2**20  # more ratio steps than the float range has
# Density goes as radius^-2 in any dimension from 2 up: a true high power would amplify sampling
# noise. On a line the power is below 1, because a Gaussian's tail decays more slowly.
POWER, CURVE_POWER, MAX_CURVE_DIM = 2.0, 0.75, 1.25
# A cluster's core is this densest fraction of it.
CORE_QUANTILE = 0.25
# A point is low-density if its ratio exceeds its cluster's core ratio by this: a factor of 6.
SPARSE_RATIO = 1.8
# It is a far outlier at this excess, or at the log of the cluster's size if that is larger.
OUTLIER_RATIO = 4.0
# A cluster adjoins far denser ones if this many of its points have neighbors in them, and their
# mean ratio exceeds its median by less than MAX_VALLEY.
MIN_BOUNDARY, MAX_VALLEY = 8, 0.35
# If a larger fraction of the data adjoins denser clusters, those are the exception.
MAX_ADJOINING_FRACTION = 2 / 3
# A background cluster's densest 5% is at most this much denser than the background's start.
PEAK_QUANTILE, MAX_PEAK_RISE = 0.05, 1.0

STEPS_PER_UNIT = 20  # log density ratios are quantized to integer steps
# The slope of a tail is measured over this range of log density ratios.
BAND = 0.8
# A cluster's tail is extrapolated at this fraction of its slope, within these limits. A Gaussian's
# slope is 1, and a cluster with a sharp edge has a steeper one.
SLOPE_FACTOR, SLOPE_LIMITS = 0.5, (0.9, 2.0)
# The weight of each dense point against a background that would include it. A sparse Gaussian
# cluster is never a background while this exceeds its ratio of low-density to dense points, 1/7.
DENSE_PENALTY = 0.2
# In standard errors: the minimum curvature of the tail, and of curvature plus surplus.
MIN_CURVATURE, MIN_EVIDENCE = 1.5, 4.5
# Below this curvature, at most this fraction of the points beyond a background's median may lie a
# further unit beyond it. In a Gaussian's tail that fraction is 1/e.
HIGH_CURVATURE, MAX_TAIL_FRACTION = 4.5, 0.37
# A background begins at most this far before its median; denser points are a cluster's tail.
BACKGROUND_SPREAD = 1.4


class RatioSummary(NamedTuple):
    """Per cluster, on the host: its size, and quantiles of its points' ratios."""

    sizes: np.ndarray
    peaks: np.ndarray  # at PEAK_QUANTILE
    cores: np.ndarray  # at CORE_QUANTILE
    medians: np.ndarray
    maxima: np.ndarray


def find_noise(
    parts: PointPartitions,
    distances: Array,
    indices: Array,
    weights: Array | None,
    labels: Array,
    dim: float,
    strict: bool = False,
) -> Array:
    """Which points are noise, given the neighbor lists and int32 labels from 0.

    A cluster that is only part of the background is entirely noise. `weights` is None if all are
    equal, and `dim` is the data's intrinsic dimension. With `strict`, every low-density point is
    noise, whether or not there is a background. The result has no ghost values yet.
    """
    backend = parts.backend
    values = parts.map_step(_compute_negative_log_density, distances, indices, weights, dim)
    minimum = min(parts.collect_results(_find_minimum, values))
    ratios, keys = parts.map_step(_quantize_ratios, values, minimum, labels)
    keys, counts = parts.count_values(keys)
    summary = RatioSummary(*_summarize_ratios(backend, keys, counts).astype(np.int64))

    adjoins, cores = _find_adjoining(parts, summary, indices, labels, ratios)
    sparse_limits = cores + STEPS_PER_UNIT * SPARSE_RATIO
    limits = cores + STEPS_PER_UNIT * np.maximum(np.log(summary.sizes + 1), OUTLIER_RATIO)
    if strict:
        limits = sparse_limits
    n_ratios = int(summary.maxima.max()) + 1
    all_counts, sparse_counts = _count_ratios(backend, keys, counts, sparse_limits, n_ratios)
    start = _find_background_start(all_counts, sparse_counts)
    if start is not None:
        n_background = float(sparse_counts[start:].sum())
        limits = np.minimum(limits, np.maximum(sparse_limits, start - 1))
        limits[_find_background_clusters(summary, adjoins, start, n_background)] = -1
    return parts.map_step(_compare_ratios, ratios, labels, backend.asarray(limits))


def _find_background_start(counts: np.ndarray, sparse_counts: np.ndarray) -> int | None:
    """Return the log density ratio at which a background begins, or None if there is none.

    The arguments are histograms of all points and of the low-density ones. A Gaussian's tail count
    falls by a factor e per unit, and a background is a shoulder on that curve.
    """
    tail, sparse = (c[::-1].cumsum(dtype=np.float64)[::-1] for c in (counts, sparse_counts))
    band_steps = round(BAND * STEPS_PER_UNIT)
    cuts = np.arange(2 * band_steps + 1, len(counts))
    cuts = cuts[sparse[cuts] > 0]
    if not len(cuts):
        return None
    sparse = sparse[cuts]
    one_band, two_bands = (tail[cuts - n * band_steps] - tail[cuts] for n in (1, 2))

    # The low-density points beyond each cut, less the tail that the band before it explains.
    slopes = np.log((two_bands - one_band + 1) / (one_band + 1)) / BAND
    tail_per_band = 1 / np.expm1((SLOPE_FACTOR * slopes).clip(*SLOPE_LIMITS) * BAND)
    surplus = sparse - DENSE_PENALTY * (tail[cuts] - sparse) - tail_per_band * one_band
    if surplus.max() <= 0:
        return None
    surplus_error = np.sqrt(tail[cuts] + tail_per_band**2 * one_band)
    # A heavy tail has a surplus too, but falls as steeply beyond the cut as before it.
    inner, outer = sparse + two_bands, sparse + one_band
    pooled = (sparse + outer) / (outer + inner)
    curvature_error = np.sqrt(pooled * (1 - pooled) * (1 / outer + 1 / inner))
    curvature = (sparse / outer - outer / inner) / np.maximum(curvature_error, 1e-6)

    is_detected = (surplus > 0) & (curvature > MIN_CURVATURE)
    is_detected &= curvature + surplus / surplus_error > MIN_EVIDENCE
    if not is_detected.any():
        return None
    middle = cuts[sparse >= surplus.max() / 2][-1]
    # Noise also curves a heavy tail, but a heavy tail continues where a background ends.
    is_heavy_tail = counts[middle + STEPS_PER_UNIT :].sum() > MAX_TAIL_FRACTION * tail[middle]
    if is_heavy_tail and curvature[is_detected].max() < HIGH_CURVATURE:
        return None
    return int(max(cuts[surplus.argmax()], middle - BACKGROUND_SPREAD * STEPS_PER_UNIT))


def _find_background_clusters(
    summary: RatioSummary, adjoins: np.ndarray, start: int, n_background: float
) -> np.ndarray:
    """Mark the clusters within a background of `n_background` points that begins at `start`."""
    densest = summary.medians[summary.sizes > 0].min()
    has_no_peak = summary.peaks >= start - STEPS_PER_UNIT * MAX_PEAK_RISE
    is_within = (summary.medians >= start) & (summary.medians > densest) & has_no_peak
    # If those that adjoin nothing denser outnumber the rest of the background, they are sparse
    # clusters.
    is_minority = summary.sizes[is_within & ~adjoins].sum() < n_background
    return is_within & (adjoins | is_minority)


def _find_adjoining(
    parts: PointPartitions, summary: RatioSummary, indices: Array, labels: Array, ratios: Array
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the clusters that adjoin far denser ones with no density valley in between.

    Also return the core ratios, in which theirs are replaced by the denser clusters'. A background
    that has its own label is thereby tested as part of the cluster that it surrounds.
    """
    backend, sizes, cores = parts.backend, summary.sizes, summary.cores
    if cores.max() - cores.min() <= STEPS_PER_UNIT * SPARSE_RATIO:
        return np.zeros(len(sizes), bool), cores
    core_ratios = backend.asarray(cores.astype(np.int32))
    nearby = parts.map_step(_find_nearby_core, indices, labels, core_ratios)
    partial_totals = parts.collect_results(
        _sum_boundary_points, labels, ratios, nearby, core_ratios
    )
    totals = np.sum([backend.to_numpy(part) for part in partial_totals], axis=0)
    boundary_ratios, nearby_cores = totals[1:] / np.maximum(totals[0], 1)
    adjoins = totals[0] >= MIN_BOUNDARY
    adjoins &= boundary_ratios < summary.medians + STEPS_PER_UNIT * MAX_VALLEY
    adjoins &= sizes[adjoins].sum() <= MAX_ADJOINING_FRACTION * sizes.sum()
    return adjoins, np.where(adjoins, nearby_cores, cores)


def _compute_negative_log_density(
    backend: Backend, distances: Array, indices: Array, weights: Array | None, dim: float
) -> Array:
    """Minus the log of each point's density."""
    k = min(NOISE_NEIGHBORS, distances.shape[1])
    power = POWER if dim > MAX_CURVE_DIM else CURVE_POWER
    totals = None if weights is None else summarize_weights(backend, weights, indices, k)[0]
    return compute_log_radii(backend, distances, k, power, totals, -1.0)


def _find_minimum(backend: Backend, values: Array) -> float:
    return float(values.min()) if len(values) else np.inf


def _find_nearby_core(backend: Backend, indices: Array, labels: Array, core_ratios: Array) -> Array:
    own = backend.take(core_ratios, labels)
    return find_local_minimum(backend, own, indices, min(NOISE_NEIGHBORS, indices.shape[1]))


def _quantize_ratios_reference(
    values: np.ndarray, minimum: float, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    ratios = ((values - minimum) * STEPS_PER_UNIT).astype(np.int32)
    return ratios, labels.astype(np.int64) * _RATIO_LIMIT + ratios


@with_reference(_quantize_ratios_reference)
def _quantize_ratios(
    backend: Backend, values: Array, minimum: float, labels: Array
) -> tuple[Array, Array]:
    """Return each point's integer ratio, and its key in the histogram by (cluster, ratio)."""
    n = len(labels)
    ratios, keys = backend.xp.empty(n, np.int32), backend.xp.empty(n, np.int64)
    backend.launch(
        "quantize_ratios", n,
        values, labels, n, minimum, STEPS_PER_UNIT, _RATIO_LIMIT, ratios, keys,
    )  # fmt: skip
    return ratios, keys


def _summarize_ratios_reference(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    clusters, ratios = np.divmod(np.repeat(keys, counts), _RATIO_LIMIT)
    sizes = np.bincount(clusters)
    ranks = [(q * sizes).astype(np.int64) for q in (PEAK_QUANTILE, CORE_QUANTILE, 0.5)]
    indices = np.cumsum(sizes) - sizes + np.array([*ranks, np.maximum(sizes - 1, 0)])
    return np.vstack([sizes, ratios[indices]]).astype(np.int32)


@with_reference(_summarize_ratios_reference)
def _summarize_ratios(backend: Backend, keys: Array, counts: Array) -> np.ndarray:
    """Return the fields of `RatioSummary` as the rows of a host array."""
    n_clusters = int(keys[-1]) // _RATIO_LIMIT + 1
    summary = backend.xp.empty((len(RatioSummary._fields), n_clusters), np.int32)
    backend.launch(
        "summarize_ratios", n_clusters,
        keys, counts, len(keys), _RATIO_LIMIT, n_clusters,
        PEAK_QUANTILE, CORE_QUANTILE, 0.5, summary,
    )  # fmt: skip
    return backend.to_numpy(summary)


def _count_ratios_reference(
    keys: np.ndarray, counts: np.ndarray, limits: np.ndarray, n_ratios: int
) -> np.ndarray:
    clusters, ratios = np.divmod(keys, _RATIO_LIMIT)
    weights = counts, counts * (ratios > limits[clusters])
    return np.array([np.bincount(ratios, row, n_ratios) for row in weights], np.int32)


@with_reference(_count_ratios_reference)
def _count_ratios(
    backend: Backend, keys: Array, counts: Array, limits: np.ndarray, n_ratios: int
) -> np.ndarray:
    """Return two host rows: the points at each ratio, and those beyond their cluster's limit."""
    totals = backend.xp.zeros((2, n_ratios), np.int32)
    backend.launch(
        "count_ratios", len(keys),
        keys, counts, len(keys), _RATIO_LIMIT, backend.asarray(limits), n_ratios, totals,
    )  # fmt: skip
    return backend.to_numpy(totals)


def _sum_boundary_points_reference(
    labels: np.ndarray, ratios: np.ndarray, nearby: np.ndarray, core_ratios: np.ndarray
) -> np.ndarray:
    is_boundary = core_ratios[labels] - nearby > STEPS_PER_UNIT * SPARSE_RATIO
    weights = (is_boundary * values for values in (1, ratios, nearby))
    return np.array([np.bincount(labels, row, len(core_ratios)) for row in weights], np.uint64)


@with_reference(_sum_boundary_points_reference)
def _sum_boundary_points(
    backend: Backend, labels: Array, ratios: Array, nearby: Array, core_ratios: Array
) -> Array:
    """Return three rows over each cluster's points that adjoin a far denser cluster: their number,
    the sum of their `ratios` and the sum of their `nearby` core ratios.
    """
    n, n_clusters = len(labels), len(core_ratios)
    totals = backend.xp.zeros((3, n_clusters), np.uint64)
    backend.launch(
        "sum_boundary_points", n,
        labels, ratios, nearby, n, core_ratios, n_clusters, STEPS_PER_UNIT * SPARSE_RATIO, totals,
    )  # fmt: skip
    return totals


@with_reference(lambda ratios, labels, limits: ratios > limits[labels])
def _compare_ratios(backend: Backend, ratios: Array, labels: Array, limits: Array) -> Array:
    """Return whether each point's ratio exceeds its cluster's entry of `limits`."""
    exceeds = backend.xp.empty(len(labels), bool)
    backend.launch("compare_ratios", len(labels), ratios, labels, len(labels), limits, exceeds)
    return exceeds


def _mark_noise_reference(
    labels: np.ndarray, is_noise: np.ndarray, is_exempt: np.ndarray | None
) -> np.ndarray:
    return np.where(is_noise if is_exempt is None else is_noise & ~is_exempt, -1, labels)


@with_reference(_mark_noise_reference)
def mark_noise(backend: Backend, labels: Array, is_noise: Array, is_exempt: Array | None) -> Array:
    """Return `labels` with -1 where `is_noise` is set and `is_exempt` is not."""
    marked = backend.xp.empty_like(labels)
    backend.launch("mark_noise", len(labels), labels, is_noise, is_exempt, len(labels), marked)
    return marked
