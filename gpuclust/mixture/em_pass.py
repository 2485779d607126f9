"""One pass over rows: the E-step kernel and its reference implementation."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.latent.histograms import allocate_histogram
from gpuclust.mixture.features import Features

# As in kernels/mixture/em_pass.cu.
MAX_COMPONENTS = 256
MAX_ROW_LOG_LIKELIHOOD = 1e4
PITCH_MULTIPLE = 4
TOTAL_COUNT = 5
# Smaller memberships are left out of the sums by default.
MIN_MEMBERSHIP = 1e-4
# The fixed-point sums stay below this, so they also add exactly as float64.
MAX_SUM = 2.0**50
# Bounds the GPU threads' scratch memory for missing values.
MAX_SCRATCH_BYTES = 2**28


class Components(NamedTuple):
    """The parameters of k components, over d standardized features and the levels."""

    degrees: float  # of freedom of the Student-t distributions
    log_weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d) scale matrices
    log_lifts: np.ndarray  # (k, level_count): ln(level's probability / its overall frequency)


class Sums(NamedTuple):
    """Sums over rows in multiples of `unit`, for each component. r is a row's membership, u its
    tail weight, and z is 1 followed by its residual in the component's standard deviations.
    """

    moments: np.ndarray  # (k, d + 1, d + 1): the lower triangle of r u z z'
    sizes: np.ndarray  # r
    squared_sizes: np.ndarray  # r^2
    log_likelihoods: np.ndarray  # of the rows whose likeliest component this is
    entropies: np.ndarray  # likewise
    assigned_weights: np.ndarray  # likewise; these are not in multiples of `unit`
    level_counts: np.ndarray  # (k, level_count)


def compute_unit(components: Components, total_weight: float) -> float:
    """Return the fixed-point value of a weight of 1. No term exceeds `degrees + d` times it."""
    return MAX_SUM / (total_weight * (components.degrees + components.means.shape[1]))


def get_scales(components: Components) -> np.ndarray:
    return np.sqrt(components.covariances.diagonal(axis1=1, axis2=2))


def _compute_log_normalizers(degrees: float, dimension: int) -> np.ndarray:
    """Return the log normalizing constant of a Student-t for each count of observed features."""
    halves = np.arange(dimension + 1) / 2
    return gammaln(degrees / 2 + halves) - gammaln(degrees / 2) - halves * np.log(degrees * np.pi)


def _evaluate_reference(
    X: np.ndarray, features: Features, components: Components
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row_count, k) log joint densities, and the rows' expected u z z'."""
    degrees, log_weights, means, covariances, log_lifts = components
    (k, d), points = means.shape, features.standardize_rows(X)
    ties, scales = features.get_tie_variances(X), get_scales(components)
    scores = log_weights + features.encode_levels(X) @ log_lifts.T
    moments = np.zeros((len(X), k, d + 1, d + 1))
    for is_observed in np.unique(~np.isnan(points), axis=0) if d else np.ones((1, 0), bool):
        rows = np.flatnonzero((np.isnan(points) != is_observed).all(axis=1))
        count = is_observed.sum()
        for index, covariance in enumerate(covariances):
            block = covariance[is_observed][:, is_observed]
            regression = np.linalg.solve(block, covariance[is_observed])
            residuals = (points[rows] - means[index])[:, is_observed] @ regression
            precision = np.linalg.inv(covariance)
            distances = (residuals @ precision * residuals).sum(axis=1)
            distances += ties[rows] @ precision.diagonal()
            decay = (degrees + count) * np.log1p(distances / degrees)
            scores[rows, index] += _compute_log_normalizers(degrees, d)[count]
            scores[rows, index] -= (np.linalg.slogdet(block)[1] + decay) / 2

            z = np.c_[np.ones(len(rows)), residuals]
            terms = z[:, :, None] * z[:, None]
            terms[:, 1:, 1:] += ties[rows, :, None] * np.eye(d)
            terms *= ((degrees + count) / (degrees + distances))[:, None, None]
            terms[:, 1:, 1:] += covariance - covariance[:, is_observed] @ regression
            units = np.append(1, scales[index])
            moments[rows, index] = terms / np.outer(units, units)
    return scores, moments


def _accumulate_sums_reference(
    X: np.ndarray,
    weights: np.ndarray | None,
    features: Features,
    components: Components,
    unit: float,
    min_membership: float = MIN_MEMBERSHIP,
) -> Sums:
    scores, moments = _evaluate_reference(X, features, components)
    weights = np.ones(len(X)) if weights is None else weights
    log_likelihoods = logsumexp(scores, axis=1, keepdims=True)
    memberships = np.exp(scores - log_likelihoods)
    entropies = (memberships * (log_likelihoods - scores)).sum(axis=1, keepdims=True)
    masses = unit * weights[:, None] * memberships * (memberships >= min_membership)
    assigned = weights[:, None] * (scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]))
    terms = (
        np.tril(masses[:, :, None, None] * moments),
        masses,
        masses * memberships,
        unit * assigned * log_likelihoods.clip(-MAX_ROW_LOG_LIKELIHOOD, MAX_ROW_LOG_LIKELIHOOD),
        unit * assigned * entropies,
        1.0 * assigned,
    )
    level_counts = np.rint(masses).T @ features.encode_levels(X)
    return Sums(*(np.rint(term).sum(axis=0) for term in terms), level_counts)  # type: ignore[call-arg]


@with_reference(_accumulate_sums_reference, rtol=1e-3)
def accumulate_sums(
    backend: Backend,
    X: Array,
    weights: Array | None,
    features: Features,
    components: Components,
    unit: float,
    min_membership: float = MIN_MEMBERSHIP,
) -> Sums:
    """Return the host sums of the rows X, whose `weights` are integers."""
    k, d = components.means.shape
    pitch = (d + PITCH_MULTIPLE) // PITCH_MULTIPLE * PITCH_MULTIPLE
    totals_start = (d + 1) * pitch
    width = totals_start + TOTAL_COUNT + components.log_lifts.shape[1]
    table = _launch_pass(
        backend,
        X,
        features,
        components,
        weights=weights,
        unit=unit,
        min_membership=min_membership,
        width=width,
    )
    table = backend.to_numpy(table).astype(np.float64)
    moments = np.tril(table[:, :totals_start].reshape(k, d + 1, pitch)[:, :, : d + 1])
    totals = table[:, totals_start : totals_start + TOTAL_COUNT].T
    return Sums(moments, *totals, table[:, totals_start + TOTAL_COUNT :])  # type: ignore[call-arg]


def _assign_labels_reference(
    X: np.ndarray, features: Features, components: Components, component_labels: np.ndarray
) -> np.ndarray:
    scores = _evaluate_reference(X, features, components)[0]
    return component_labels[scores.argmax(axis=1)].astype(np.int32)


@with_reference(_assign_labels_reference)
def assign_labels(
    backend: Backend,
    X: Array,
    features: Features,
    components: Components,
    component_labels: np.ndarray,
) -> Array:
    """Return `component_labels[likeliest component]` for each row of X."""
    labels = backend.xp.empty(len(X), np.int32)
    _launch_pass(backend, X, features, components, component_labels, labels=labels)
    return labels


def _compute_memberships_reference(
    X: np.ndarray, features: Features, components: Components, component_labels: np.ndarray
) -> np.ndarray:
    scores = _evaluate_reference(X, features, components)[0][:, np.argsort(component_labels)]
    return np.exp(scores - logsumexp(scores, axis=1, keepdims=True))


@with_reference(_compute_memberships_reference, rtol=1e-3)
def compute_memberships(
    backend: Backend,
    X: Array,
    features: Features,
    components: Components,
    component_labels: np.ndarray,
) -> Array:
    """Return the (row_count, k) posterior probabilities, in the order of the labels."""
    memberships = backend.xp.empty((len(X), len(component_labels)))
    _launch_pass(backend, X, features, components, component_labels, memberships=memberships)
    return memberships


def _launch_pass(
    backend: Backend,
    X: Array,
    features: Features,
    components: Components,
    component_labels: np.ndarray | None = None,
    *,
    weights: Array | None = None,
    unit: float = 0.0,
    min_membership: float = 0.0,
    width: int = 0,
    labels: Array | None = None,
    memberships: Array | None = None,
) -> Array | None:
    """Launch the kernel. Return its (k, width) table of sums, or None if `width` is 0."""
    degrees, log_weights, means, covariances, log_lifts = components
    (k, d), upload = means.shape, backend.asarray
    factors = np.linalg.inv(np.linalg.cholesky(covariances))
    offsets = log_weights + np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
    work_per_row = 1 + k * (d * d + features.discrete_count) // 16
    histogram = allocate_histogram(backend, len(X), work_per_row, (k, max(width, 1)), np.int64)
    scratch_length = max(1, d * (d + 1))
    worker_count = min(histogram.n_workers, MAX_SCRATCH_BYTES // (8 * scratch_length))
    backend.launch(
        "run_em_pass", worker_count, X, *X.shape, weights,
        d, features.discrete_count, upload(features.columns), upload(features.transforms),
        upload(features.starts), upload(features.known_values), upload(features.tie_variances),
        k, degrees, upload(_compute_log_normalizers(degrees, d), np.float32),
        upload(offsets, np.float32), upload(means, np.float32), upload(factors, np.float32),
        upload(factors.mT @ factors), upload(1 / get_scales(components)),
        upload(log_lifts.T, np.float32),
        None if component_labels is None else upload(component_labels, np.int32),
        worker_count, histogram.n_shards, backend.xp.empty(worker_count * scratch_length), unit,
        min_membership, histogram.shards if width else None, labels, memberships,
        block=histogram.block,
    )  # fmt: skip
    return histogram.sum_shards() if width else None
