"""Decoding a chunk of rows as points."""

from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, is_parquet
from gpuclust.io.sources import Chunk
from gpuclust.primitives.validation import check_points, check_weights


def get_value_bytes(X: Any) -> int:
    """Return the bytes per coordinate after validation. An unknown dtype counts as float64."""
    types = [X.dtype] if hasattr(X, "dtype") else getattr(X, "dtypes", [None])
    return 4 if all(str(kind).lower().endswith(("float16", "float32")) for kind in types) else 8


def read_points(backend: Backend, chunk: Chunk, metric: str) -> Array:
    try:
        return check_points(backend, chunk.X, metric, chunk.first_row)
    except ValueError as error:
        if chunk.partition is None:
            raise
        raise ValueError(f"In partition {chunk.partition}: {error}") from error


def read_weighted_points(
    backend: Backend, chunk: Chunk, metric: str
) -> tuple[int, Array | None, Array | None, Array | None]:
    """The chunk's length, which rows have weight (None: all), those rows, and their weights.

    A chunk may have no such rows, and then gives None for them.
    """
    n = len(chunk.X)
    if n == 0:
        return 0, None, None, None
    rows = read_points(backend, chunk, metric)
    weights = check_weights(backend, chunk.weights, n, chunk.first_row, may_be_all_zero=True)
    kept, rows, weights = drop_zero_weight(backend, rows, weights)
    return n, kept, rows if len(rows) else None, weights


def drop_zero_weight(
    backend: Backend, rows: Array, weights: Array | None
) -> tuple[Array | None, Array, Array | None]:
    """Which rows have weight (None: all), those rows, and their weights."""
    if weights is None or float(weights.min()) > 0:
        return None, rows, weights
    kept = backend.xp.flatnonzero(weights).astype(np.int32)
    return kept, rows.take(kept, axis=0), weights.take(kept)


def reject_parquet(X: Any) -> None:
    if is_parquet(X):
        raise TypeError(
            "fit takes no path. Read the data first, with pyarrow.parquet.read_table or, if it is "
            "large, dask.dataframe.read_parquet."
        )
