"""The scikit-learn interface of the numeric methods."""

import weakref
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust.backend import Backend, get_exporter, is_dask, is_parquet, to_host
from gpuclust.estimators.base import Clusterer
from gpuclust.estimators.fitting import MODEL_ATTRIBUTES, fit_points, fit_sample
from gpuclust.estimators.method import Method
from gpuclust.estimators.precomputed import fit_distance_matrix
from gpuclust.estimators.validation import OPTIONAL_COUNT, POSITIVE, Options, validate_parameters
from gpuclust.graph.resolution import Hierarchy, relabel_points
from gpuclust.io.sources import is_chunkable
from gpuclust.neighbors.classifier import NearestNeighborClassifier
from gpuclust.neighbors.strategies import STRATEGIES
from gpuclust.partitioned.sources import PointSource, is_single_chunk
from gpuclust.primitives.chunks import reject_parquet
from gpuclust.primitives.validation import (
    METRICS,
    check_distances,
    check_points,
    get_point_dimension,
    prepare_input,
)

METRIC_OPTIONS = Options((*METRICS, "precomputed"))
NEIGHBOR_OPTIONS = Options(STRATEGIES, " (a graph goes to fit(X, graph=...))")

# Each fitted estimator's classifier. It is no attribute, so it is neither saved nor compared.
_classifiers: "weakref.WeakKeyDictionary[PointClusterer, Any]" = weakref.WeakKeyDictionary()


def copy_to_numpy(values: Any) -> np.ndarray:
    """A fitted host, device or Dask array as a NumPy array."""
    return np.asarray(to_host(values))


class PointClusterer(Clusterer):
    """A subclass implements `_create_method` and `_get_hierarchy`.

    A fit on coordinates stores the model that `predict` uses: the distinct training rows
    `points_`, their `point_labels_` and their radii `point_reach_`.
    """

    metric: str
    neighbors: str
    sample_size: int | None
    resolution: float = 1.0

    points_: Any
    point_labels_: Any
    point_reach_: Any
    point_weights_: Any
    row_points_: Any  # for each row of X, its distinct point

    def _create_method(self, n_features: int) -> Method:
        raise NotImplementedError

    def _get_hierarchy(self) -> Hierarchy:
        raise NotImplementedError

    def estimate_memory(self, X: Any) -> int:
        """Estimate the memory of an unpartitioned fit, assuming that all rows are distinct.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Only its shape and dtype are used.

        Returns
        -------
        n_bytes : int
            The peak, excluding X.
        """
        X = prepare_input(X)
        return self._create_method(np.shape(X)[1]).footprint.estimate_fit_bytes(X)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, graph: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A host or device array, a memory map, a data frame or a Dask collection. With
            metric="precomputed", a dense distance matrix of shape (n_samples, n_samples).
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of w counts as w copies of its row. Rows of weight 0 are excluded from the
            fit, and then predicted.
        graph : (distances, indices) or sparse matrix, default=None
            The nearest neighbors of the rows of X, which replace the search. Not supported with
            `sample_size` or metric="precomputed".

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        reject_parquet(X)
        X = prepare_input(X)
        backend = self._start_fit(X)
        _classifiers.pop(self, None)
        if graph is not None and self.sample_size is not None:
            raise ValueError(f"graph requires sample_size=None; got {self.sample_size}")
        if self.resolution != 1 and is_dask(X) and self.sample_size is None:
            raise ValueError(f"resolution={self.resolution} on Dask input requires sample_size")
        is_matrix = self.metric == "precomputed"
        if is_matrix and (graph is not None or self.sample_size is not None or is_dask(X)):
            raise ValueError("metric='precomputed' does not support graph, sample_size or Dask")
        rows = X if is_matrix else self._validate_input(backend, X, reset=True)
        if is_matrix:
            fitted = fit_distance_matrix(backend, self._create_method(0), X, sample_weight)
            validate_data(self, X, skip_check_array=True)
        elif self.sample_size is not None:
            fitted = fit_sample(self, self._open_source(backend, rows, sample_weight))
        else:
            source = self._open_source(backend, rows, sample_weight)
            method = self._create_method(get_point_dimension(source.n_features, self.metric))
            fitted = fit_points(self, method, source, graph)
        self._finish_fit(backend, X, **fitted)
        if self.resolution != 1 and self.sample_size is None:
            self._apply_resolution()
        return self

    def get_labels(self, resolution: float = 1.0) -> Any:
        """Cut the fitted tree at another resolution, with no new search.

        Parameters
        ----------
        resolution : float, default=1.0
            As the parameter of the estimator. The model is not changed.

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            The labels of the training rows. Cuts are nested, and have the same noise.
        """
        check_is_fitted(self)
        validate_parameters(SimpleNamespace(resolution=resolution), resolution=POSITIVE)
        if self.variant != "refined" or not hasattr(self, "row_points_"):
            raise ValueError(
                "get_labels requires a fit by this version with variant='refined' and "
                "sample_size=None; otherwise fit again with the parameter resolution"
            )
        return self._expand_to_rows(self._relabel_points(resolution))

    def _relabel_points(self, resolution: float) -> np.ndarray:
        labels = copy_to_numpy(getattr(self, "point_base_labels_", self.point_labels_))
        weights = copy_to_numpy(self.point_weights_)
        return relabel_points(labels, weights, self._get_hierarchy(), float(resolution))

    def _expand_to_rows(self, point_labels: np.ndarray) -> Any:
        labels = np.append(point_labels, np.int32(-1))[copy_to_numpy(self.row_points_)]
        return get_exporter(self.labels_)(labels)

    def _apply_resolution(self) -> None:
        labels = self._relabel_points(self.resolution)
        self.point_base_labels_ = self.point_labels_
        self.point_labels_, self.n_clusters_ = (
            get_exporter(self.labels_)(labels),
            int(labels.max()) + 1,
        )
        self.labels_ = self._expand_to_rows(labels)

    def predict(self, X: Any) -> Any:
        """Assign each row the label of its nearest training row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
            Any input of `fit`, or a Parquet file or directory. With metric="precomputed", the
            distances to the training rows, of shape (n_rows, n_samples).

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            -1 for a row outside the radius `point_reach_` of its nearest training row.
        """
        check_is_fitted(self)
        X = prepare_input(X)
        backend = self._select_backend(X)
        if self.metric == "precomputed":
            nearest = check_distances(backend, X).argmin(axis=1)
            validate_data(self, X, skip_check_array=True, reset=False)
            return get_exporter(X)(backend.asarray(self.labels_).take(nearest))
        rows = X if is_parquet(X) else self._validate_input(backend, X, reset=False)
        model, cached = [getattr(self, name) for name in MODEL_ATTRIBUTES], _classifiers.get(self)
        if not cached or any(a is not b for a, b in zip(model, cached[0], strict=True)):
            _classifiers[self] = cached = model, self._create_classifier(*model)
        if not (is_parquet(X) or is_dask(X)) and is_single_chunk(backend, *rows.shape):
            return get_exporter(X)(
                cached[1].predict(backend, check_points(backend, rows, self.metric))
            )
        return self._open_source(backend, rows).predict_labels(cached[1])

    def __getstate__(self) -> dict[str, Any]:
        """A pickle outlives the Dask cluster, so it holds the values of lazy arrays."""
        state = super().__getstate__()
        return {name: np.asarray(a) if is_dask(a) else a for name, a in state.items()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        validate_parameters(
            self, metric=METRIC_OPTIONS, neighbors=NEIGHBOR_OPTIONS, sample_size=OPTIONAL_COUNT
        )
        validate_parameters(self, resolution=POSITIVE)
        if self.resolution != 1 and (self.n_clusters is not None or self.variant != "refined"):
            raise ValueError(
                f"resolution={self.resolution} requires n_clusters=None and variant='refined'; got "
                f"{self.n_clusters} and {self.variant!r}"
            )
        if self.metric == "precomputed" and self.variant != "published":
            raise ValueError(
                f"metric='precomputed' needs variant='published'; got {self.variant!r}"
            )

    def _validate_input(self, backend: Backend, X: Any, reset: bool) -> Any:
        """Record (`reset`) or check the columns of X. Return X with a shape and row slicing."""
        rows, header = X, X
        if is_dask(X):
            from gpuclust.partitioned.dask.collections import get_header

            header = get_header(X)
        elif not is_chunkable(X):
            rows = check_points(backend, X)
        if reset and type(X) is np.ndarray:  # scikit-learn's search for column names is slow
            self.n_features_in_ = rows.shape[1]
        else:
            validate_data(self, header, skip_check_array=True, reset=reset)
        return rows

    def _open_source(self, backend: Backend, X: Any, weights: Any = None) -> PointSource:
        names = getattr(self, "feature_names_in_", None)
        arguments = (backend, X, weights, self.metric, self.n_features_in_, names)
        if not is_dask(X):
            return PointSource(*arguments)
        from gpuclust.partitioned.dask.source import DaskPointSource

        return DaskPointSource(*arguments, device=self.device, n_jobs=self.n_jobs)

    def _create_classifier(self, points: Any, labels: Any, radii: Any) -> Any:
        if not is_dask(points):
            return NearestNeighborClassifier(points, labels, radii)
        from gpuclust.partitioned.dask.classifier import PartitionedClassifier

        return PartitionedClassifier(points, labels, radii, self.device, self.n_jobs)
