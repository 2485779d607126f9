"""The natural score: input validation and dispatch to the scorer of each variant."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, is_device_array, select_backend, to_host
from gpuclust.estimators.base import VARIANTS
from gpuclust.graph.neighbor_graph import GraphRequest, build_neighbor_graph
from gpuclust.graph.point_set import LocalPointSet
from gpuclust.natural.neighborhoods import MAX_NATURAL_K
from gpuclust.natural.published import PublishedScorer
from gpuclust.natural.spaces import CoordinateSpace, MatrixSpace, require_published
from gpuclust.natural.validity import RefinedScorer
from gpuclust.primitives.chunks import drop_zero_weight
from gpuclust.primitives.sorting import find_distinct_rows
from gpuclust.primitives.validation import (
    check_distance_matrix,
    check_points,
    check_weights,
    fill_masked,
)


def natural_score(
    X: Any,
    labels: Any,
    *,
    variant: str = "refined",
    sample_weight: Any = None,
    metric: str = "euclidean",
    device: str = "auto",
    n_jobs: int | None = None,
) -> float:
    """Score a clustering by its separation relative to its compactness; higher is better.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Points, or an (n_rows, n_rows) distance matrix for `metric="precomputed"`.
    labels : array-like of shape (n_rows,)
        Integers or strings. A negative or missing label denotes noise, which contributes 0.
    variant : {"refined", "published"}, default="refined"
        Variant of the score.
    sample_weight : array-like of shape (n_rows,), optional
        A weight of w is equivalent to w copies of the row.
    metric : {"euclidean", "cosine", "haversine", "precomputed"}, default="euclidean"
        "precomputed" requires `variant="published"`.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Compute backend.
    n_jobs : int, optional
        Number of CPU threads; all cores by default.

    Returns
    -------
    score : float
        0 for fewer than two clusters, so a positive score is better than a single cluster.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from gpuclust import natural_score
    >>> X, moons = make_moons(600, noise=0.05, random_state=0)
    >>> natural_score(X, moons) > natural_score(X, X[:, 0] > 0.5)
    True
    """
    backend = select_backend(device, X, n_jobs)
    return Scorer(backend, X, variant, sample_weight, metric).score_labels(labels)


class Scorer:
    """Scores any number of labelings of X with a single neighbor search."""

    def __init__(
        self, backend: Backend, X: Any, variant: str, sample_weight: Any, metric: str
    ) -> None:
        if variant not in VARIANTS:
            raise ValueError(f"variant must be one of {', '.join(VARIANTS)}; got {variant!r}")
        is_matrix = metric == "precomputed"
        if is_matrix:
            require_published(variant)
        self.backend, self.variant = backend, variant
        X = check_distance_matrix(backend, X) if is_matrix else check_points(backend, X, metric)
        self.rows, weights = X, check_weights(backend, sample_weight, len(X))
        self.kept, rows, weights = drop_zero_weight(backend, X, weights)
        if is_matrix and self.kept is not None:
            rows = rows.take(self.kept, axis=1)
        self.data = (MatrixSpace if is_matrix else LocalPointSet)(backend, rows, weights)

    def score_labels(self, labels: Any) -> float:
        backend, xp = self.backend, self.backend.xp
        codes = _convert_labels(backend, labels, len(self.rows))
        codes = codes if self.kept is None else codes.take(self.kept)
        # Duplicate rows are one point, which takes the largest of their labels.
        point_codes = xp.full(self.data.n, -1, np.int64)
        xp.maximum.at(point_codes, self.data.inverse, codes)
        in_use, classes, _, _ = find_distinct_rows(backend, point_codes[:, None])
        has_noise = int(in_use[0, 0]) < 0
        if (n_classes := len(in_use) - has_noise) < 2:
            return 0.0
        return self._variant_scorer.score_labels(classes - int(has_noise), n_classes)

    @cached_property
    def _variant_scorer(self) -> RefinedScorer | PublishedScorer:
        if isinstance(self.data, MatrixSpace):
            return PublishedScorer(self.backend, self.data)
        if self.variant == "published":
            graph = build_neighbor_graph(self.data, GraphRequest(MAX_NATURAL_K))
            return PublishedScorer(self.backend, CoordinateSpace(graph))
        return RefinedScorer(self.backend, self.data)


def check_host_labels(labels: Any) -> np.ndarray:
    """Return `labels` as a NumPy array, in which a masked label is noise."""
    labels = to_host(labels)
    if np.ma.is_masked(labels) and labels.dtype.kind == "i":
        return labels.filled(-1)
    return np.asarray(fill_masked(labels))


def _convert_labels(backend: Backend, labels: Any, n_rows: int) -> Array:
    """Convert `labels` to int64, with negative values for noise."""
    xp = backend.xp
    values = backend.asarray(labels) if is_device_array(labels) else check_host_labels(labels)
    if values.shape != (n_rows,):
        raise ValueError(f"labels must have shape ({n_rows},); got {values.shape}")
    values = backend.asarray(values if values.dtype.kind in "biuf" else _encode_labels(values))
    if values.dtype.kind == "f":
        values = xp.where(xp.isnan(values), -1.0, values.astype(np.float64))
        is_integer = (values == xp.floor(values)) & (xp.abs(values) < 2.0**63)
        if not bool(is_integer.all()):
            row = int(is_integer.argmin())
            raise ValueError(f"labels must be integers or text; row {row} has {float(values[row])}")
    if values.dtype == np.uint64:
        return find_distinct_rows(backend, values[:, None]).inverse.astype(np.int64)
    return values.astype(np.int64)


def _encode_labels(values: np.ndarray) -> np.ndarray:
    """Map strings to their rank and missing values to -1; numeric objects keep their value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException as error:
        raise ValueError(f"labels must be all integers or all text ({error})") from error
    if pa.types.is_null(column.type):
        return np.full(len(values), -1)
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = pc.index_in(column, column.unique().drop_null().sort())
    return column.fill_null(-1).to_numpy()
