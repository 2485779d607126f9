"""The fit of a numeric method on a distance matrix: metric="precomputed"."""

from typing import Any

import numpy as np

from gpuclust.backend import Backend
from gpuclust.estimators.fitting import expand_to_rows, scatter_indices
from gpuclust.estimators.method import Method, renumber_clusters
from gpuclust.graph.partitions import PointPartitions
from gpuclust.primitives.validation import check_distance_matrix, check_weights

MATRIX_HINT = "Pass the coordinates instead."


def fit_distance_matrix(
    backend: Backend, method: Method, X: Any, sample_weight: Any
) -> dict[str, Any]:
    """Return the fitted attributes. A row of weight 0 gets the label of its nearest other row."""
    xp, matrix = backend.xp, check_distance_matrix(backend, X)
    row_count, nearest = len(matrix), None
    weights: Any = check_weights(
        backend, 1.0 if sample_weight is None else sample_weight, row_count
    )
    kept = xp.flatnonzero(weights).astype(np.int32)
    points = PointPartitions(backend, len(kept))
    if points.n < row_count:
        subject = f"Removing the rows of weight 0 from a {row_count:,}-row matrix"
        backend.require_bytes(2 * matrix.nbytes, subject, MATRIX_HINT)
        matrix = matrix.take(kept, axis=1)
        nearest = matrix.argmin(axis=1).astype(np.int32)
        nearest[kept], matrix = points.ids, matrix.take(kept, axis=0)
    weights = weights.take(kept)
    fitted = renumber_clusters(
        points, weights, method.cluster_matrix(backend, matrix, weights, kept)
    )
    point_of_row = scatter_indices(backend, points.ids, kept, row_count)
    return expand_to_rows(backend, fitted, method.fill_values, point_of_row, nearest)
