"""The fit of a numeric method on coordinates: plan the memory, build the graph and cluster it."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuclust.backend import Array, Backend, is_dask
from gpuclust.estimators.method import Method, renumber_clusters, validate_cluster_count
from gpuclust.estimators.near_duplicates import fit_near_duplicates
from gpuclust.estimators.precompilation import precompile_fit
from gpuclust.graph.neighbor_graph import GraphRequest, NeighborGraph, build_neighbor_graph
from gpuclust.graph.point_set import LocalPointSet, PointSet
from gpuclust.graph.prediction_radius import RADIUS_NEIGHBOR, measure_prediction_radii
from gpuclust.neighbors.classifier import NearestNeighborClassifier
from gpuclust.neighbors.strategies import STRATEGIES, GivenGraphSearch, SearchStrategy
from gpuclust.partitioned.fit import (
    FROM_NEAREST,
    SAMPLE_HINT,
    PartitionedFit,
    get_partitioning_error,
)
from gpuclust.partitioned.memory import Footprint
from gpuclust.partitioned.sources import PointSource
from gpuclust.primitives.chunks import drop_zero_weight
from gpuclust.primitives.validation import check_points, check_row_count, check_weights

MODEL_ATTRIBUTES = ("points_", "point_labels_", "point_reach_")


def fit_points(estimator: Any, method: Method, source: PointSource, given_graph: Any) -> dict:
    """Return the fitted attributes for all rows of `source`, within the memory budget."""
    backend, footprint = source.backend, method.footprint

    def fit_rows(X: Array, weights: Array) -> dict[str, Any]:
        rows = PointSource(backend, X, weights, "euclidean", X.shape[1], None)
        return fit_points(estimator, method, rows, None)

    while True:
        with _open_fit(estimator, source, given_graph, footprint) as fit:
            validate_cluster_count(estimator.n_clusters, fit.points.n, fit.row_count)
            request = method.request_graph(fit.points)
            graph = build_neighbor_graph(fit.points, request, fit.strategy, fit.has_memory_for)
            if request.is_satisfied_by(graph):
                points, fitted = graph.points, None
                if estimator.variant == "refined":
                    fitted = fit_near_duplicates(method, graph, estimator.n_clusters, fit_rows)
                fitted = fitted or _label_points(method, graph, fit.strategy)
                del graph
                with backend.time_stage("labels"):
                    return fit.collect_attributes(points, fitted, method.fill_values)
        # The data lies on a curve, whose longer lists exceed the plan. A second plan suffices.
        del fit, graph
        footprint = footprint._replace(n_neighbors=request.curve_neighbors)


def fit_sample(estimator: Any, source: PointSource) -> dict[str, Any]:
    """Fit a clone of `estimator` on `sample_size` distinct rows, and label all rows with it."""
    with source.backend.time_stage("sample"):
        sample = source.draw_sample(estimator.sample_size)
    if sample is None:
        raise ValueError("X must have at least one row whose weight is not 0")
    # With metric="cosine", the sampled rows already have unit length.
    model = clone(estimator).set_params(sample_size=None, metric="euclidean")
    model.fit(sample.rows, sample_weight=sample.weights)
    source.backend.stage_seconds.update(model.stage_seconds_)
    fitted = {name: source.export_array(getattr(model, name)) for name in MODEL_ATTRIBUTES}
    with source.backend.time_stage("labels"):
        labels = source.predict_labels(NearestNeighborClassifier(*fitted.values()))
    return {**fitted, "labels_": labels, "n_clusters_": model.n_clusters_, "sample_fit_": model}


class LocalFit:
    """An unpartitioned fit, with the interface of `PartitionedFit`."""

    def __init__(self, estimator: Any, source: PointSource, graph: Any, footprint: Footprint):
        backend, self._source, self._footprint = source.backend, source, footprint
        with backend.time_stage("distinct rows"):
            self._rows = rows = check_points(backend, source.X, source.metric)
            precompile_fit(backend, estimator, rows.dtype, rows.shape[1])
            self.row_count, weights = len(rows), check_weights(backend, source.weights, len(rows))
            self._kept, rows, weights = drop_zero_weight(backend, rows, weights)
            # A given graph lists the neighbors of the original values.
            dequantize = estimator.variant == "refined" and graph is None
            self.points = points = LocalPointSet(backend, rows, weights, self._kept, dequantize)
        self._point_of_row = scatter_indices(backend, points.inverse, self._kept, self.row_count)
        self.strategy = STRATEGIES[estimator.neighbors]
        if graph is not None:
            self.strategy = GivenGraphSearch(backend, graph, self._point_of_row, points.first_rows)

    def has_memory_for(self, k: int) -> bool:
        n_bytes = self._footprint._replace(n_neighbors=k).estimate_fit_bytes(self._source.X)
        return k <= self._footprint.n_neighbors or self._source.backend.can_allocate(n_bytes)

    def collect_attributes(
        self, points: PointSet, fitted: dict, fill_values: dict
    ) -> dict[str, Any]:
        backend, rows, nearest = points.backend, self.points.rows, None
        if self._kept is not None:
            classifier = NearestNeighborClassifier(rows, points.ids, fitted["point_reach_"])
            nearest = self._point_of_row.copy()
            dropped = backend.xp.flatnonzero(nearest < 0)
            nearest[dropped] = classifier.predict(backend, self._rows.take(dropped, axis=0))
        fitted["points_"] = rows
        return expand_to_rows(backend, fitted, fill_values, self._point_of_row, nearest)


def scatter_indices(backend: Backend, indices: Array, kept: Array | None, row_count: int) -> Array:
    """Return `indices` at the rows `kept` (None: all rows), and -1 at the other rows."""
    if kept is None:
        return indices
    scattered = backend.xp.full(row_count, -1, np.int32)
    scattered[kept] = indices
    return scattered


def expand_to_rows(
    backend: Backend, fitted: dict, fill_values: dict, point_of_row: Array, nearest: Array | None
) -> dict[str, Any]:
    """Replace the attributes in `fill_values` by their values per row.

    `point_of_row` is -1 for a row of weight 0, where `nearest` has the point that labels it, or
    -1. `nearest` is None if there is no such row.
    """
    for name, fill_value in fill_values.items():
        indices = point_of_row
        if fill_value is FROM_NEAREST and nearest is not None:
            indices, fill_value = nearest, -1
        fitted[name] = backend.take(fitted[name], indices)
        if nearest is not None:
            fitted[name][indices < 0] = fill_value
    return fitted


@contextmanager
def _open_fit(
    estimator: Any, source: PointSource, graph: Any, footprint: Footprint
) -> Iterator[LocalFit | PartitionedFit]:
    backend, X = source.backend, source.X
    if isinstance(X.shape[0], Integral):  # the length of a Dask collection may be unknown
        check_row_count(int(X.shape[0]))
    has_custom_search = graph is not None or estimator.neighbors != "exact"
    if error := get_partitioning_error(estimator.variant, source.n_features, has_custom_search):
        if is_dask(X):
            raise ValueError(f"{error}. {SAMPLE_HINT}")
        subject, hint = f"A fit of {X.shape[0]:,} rows", f"{error}. {SAMPLE_HINT}"
        backend.require_bytes(footprint.estimate_fit_bytes(X), subject, hint)
    if error or (not is_dask(X) and backend.can_allocate(footprint.estimate_fit_bytes(X))):
        yield LocalFit(estimator, source, graph, footprint)
    else:
        with source.open_executor() as executor:
            yield PartitionedFit(source, executor, footprint)


def _label_points(method: Method, graph: NeighborGraph, strategy: SearchStrategy) -> dict[str, Any]:
    """Return the fitted attributes per point."""
    points, clustering = graph.points, method.cluster_graph(graph)
    with points.backend.time_stage("numbering"):
        fitted = renumber_clusters(points, points.weights, clustering)
        if graph.n_neighbors < min(RADIUS_NEIGHBOR, points.n - 1):  # few points, in one partition
            graph = build_neighbor_graph(points, GraphRequest(RADIUS_NEIGHBOR), strategy)
        radii = measure_prediction_radii(points, graph.neighbors.distances)
    if graph.recall is not None:
        fitted["neighbor_recall_"] = graph.recall
    return fitted | {"point_labels_": fitted["labels_"], "point_reach_": radii}
