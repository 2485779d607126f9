"""Build the input matrix and sample weights of a plan."""

from typing import Any

import numpy as np

from gpuclust.backend import Backend, select_backend, to_host
from gpuclust.io.errors import UsageError
from gpuclust.primitives.validation import check_weights
from gpuclust.tables.column import Column
from gpuclust.tables.encoding import Codes, Coordinates, Encoder, Numbers, Values, Vectors
from gpuclust.tables.geography import find_position_pairs, require_position_pairs
from gpuclust.tables.strategy import Plan


def get_estimator_metric(metric: str) -> str:
    """Return the metric for encoded points, in which positions are on a sphere already."""
    return "euclidean" if metric == "haversine" else metric


def encode_plan(
    plan: Plan,
    values: Values,
    weights: np.ndarray | None,
    scale: bool | str,
    metric: str,
    n_jobs: int | None,
) -> tuple[Encoder, np.ndarray, np.ndarray | None, np.ndarray]:
    """Return the encoder, the matrix, its weights (0 excludes a row) and the blank-row mask."""
    columns = plan.columns
    encoder: Encoder
    if plan.method == "modes":
        encoder = Codes.from_columns(columns)
    elif plan.method == "mixture":
        encoder = Numbers.from_columns(columns)
    elif columns[0].role == "vector":
        if metric == "haversine":
            raise UsageError(
                f"metric='haversine' does not apply to the vectors {columns[0].name!r}"
            )
        encoder = Vectors([column.name for column in columns])
    elif metric == "cosine":  # scaling would change the angles
        encoder = Coordinates.from_columns(columns, scale != "auto" and scale, [])
    else:
        find_pairs = require_position_pairs if metric == "haversine" else find_position_pairs
        encoder = Coordinates.from_columns(columns, scale, find_pairs(columns))
    is_blank = find_blank_rows(columns, values)
    is_counted = ~is_blank if weights is None else ~is_blank & (weights > 0)
    matrix, is_included = encoder.fit_encode(select_host_backend(n_jobs), values, is_counted)
    if not is_included.all():
        weights = is_included * (1.0 if weights is None else weights)
    return encoder, matrix, weights, is_blank


def select_host_backend(n_jobs: int | None) -> Backend:
    """Return the CPU backend: tables are encoded on the host regardless of `device`."""
    return select_backend("cpu", n_jobs=n_jobs)


def check_host_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    return check_weights(select_backend("cpu"), to_host(sample_weight), n_rows)


def find_blank_rows(columns: list[Column], values: Values) -> np.ndarray:
    """Return a mask of the rows in which all `columns` are missing."""
    is_blank = columns[0].is_missing(values[columns[0].name])
    for column in columns[1:]:
        if not is_blank.any():
            break
        is_blank &= column.is_missing(values[column.name])
    return is_blank
