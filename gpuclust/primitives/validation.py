"""Input validation and transfer to the backend. Errors name the offending row and column."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust.backend import Array, Backend, is_device_array, to_host
from gpuclust.backend.arrays import collect_lazy_frame, is_dask, is_series
from gpuclust.primitives.sphere import convert_to_unit_vectors

MAX_ROWS = 2**31 - 1  # row numbers are int32
METRICS = ("euclidean", "cosine", "haversine")
# Of the largest distance. A float32 matrix made by a matrix product has about this error.
ROUNDOFF_TOLERANCE = 1e-3
ROWS_PER_CHECK = 256
# Of a latitude and a longitude in radians, with room for float32 rounding.
MAX_ANGLES = np.array([np.pi / 2, 2 * np.pi]) + 1e-6


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}; got {metric!r}")


def check_row_count(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}")


def prepare_input(X: Any) -> Any:
    """Return a lazy frame collected, and a host tensor or a series of vectors as a NumPy array.

    Any other X is returned unchanged.
    """
    if is_device_array(X) or is_dask(X):
        return X
    X = to_host(collect_lazy_frame(X))
    if not is_series(X):
        return X
    from gpuclust.io.frames import convert_to_table
    from gpuclust.io.parsing import normalize_type
    from gpuclust.io.vectors import is_number_list, read_vectors

    table = convert_to_table(X)
    column = normalize_type(table.column(0))
    return read_vectors(table.column_names[0], column) if is_number_list(column.type) else X


def fill_masked(values: Any) -> Any:
    """Return a NumPy masked array with NaN, or None, in place of its masked elements."""
    if not np.ma.is_masked(values):
        return values
    return np.where(values.mask, np.nan if values.dtype.kind in "biuf" else None, values.data)


def _is_sparse(X: Any) -> bool:
    return scipy.sparse.issparse(X) or type(X).__module__.startswith("cupyx.scipy.sparse")


def check_points(
    backend: Backend, X: Any, metric: str = "euclidean", first_row: int = 0, allow_nan: bool = False
) -> Array:
    """X as a finite, C-ordered float matrix, which may share X's memory.

    float32 and float16 become float32, and all else float64. For the cosine metric, rows are
    scaled to unit length; for haversine, they become float64 unit vectors. Errors count the rows
    from `first_row`. With `allow_nan`, NaN passes.
    """
    check_metric(metric)
    X = prepare_input(X)
    if _is_sparse(X):
        raise TypeError(
            "A sparse matrix cannot be clustered as it is. Pass X.toarray(), or reduce it first "
            "with sklearn.decomposition.TruncatedSVD."
        )
    names = getattr(X, "column_names", getattr(X, "columns", None))
    if np.ma.is_masked(X) and X.ndim == 2:
        row, column = divmod(int(X.mask.argmax()), X.shape[1])
        raise ValueError(
            f"X has a masked value in row {first_row + row}, column {column}. TableClustering "
            "accepts missing values."
        )
    points = backend.asarray(X) if is_device_array(X) else _convert_host_input(X, names)
    if points.ndim != 2 or 0 in points.shape or points.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be a matrix of real numbers with at least one row and one column; got shape "
            f"{points.shape} and type {points.dtype}"
        )
    check_row_count(len(points))
    is_short_float = points.dtype.kind == "f" and points.dtype.itemsize <= 4
    points = backend.asarray(points, np.float32 if is_short_float else np.float64)
    _reject_non_finite(backend, points, names, first_row, allow_nan)
    if metric == "haversine":
        return _convert_positions(backend, points, first_row)
    return _normalize_rows(backend, points, first_row) if metric == "cosine" else points


def get_point_dimension(n_features: int, metric: str) -> int:
    """The column count of `check_points`' result."""
    return 3 if metric == "haversine" else n_features


def check_point_pair(backend: Backend, X: Any, Y: Any, metric: str) -> tuple[Array, Array | None]:
    """X and Y, which may be None, as points of one dtype and column count."""
    x = check_points(backend, X, metric)
    if Y is None:
        return x, None
    y = check_points(backend, Y, metric)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"The two inputs have {x.shape[1]} and {y.shape[1]} columns")
    dtype = np.promote_types(x.dtype, y.dtype)
    return backend.asarray(x, dtype), backend.asarray(y, dtype)


def check_distances(backend: Backend, X: Any, is_square: bool = False) -> Array:
    """X as a dense matrix of distances. Negative round-off becomes 0, in a copy."""
    if _is_sparse(X):
        raise TypeError(
            "metric='precomputed' requires a dense matrix: a sparse matrix omits distances, and "
            "an omitted distance is not 0. Pass the points as X, and the sparse matrix as "
            "fit(X, graph=...)."
        )
    matrix = check_points(backend, X)
    if is_square and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A distance matrix must be square; got shape {matrix.shape}")
    smallest = float(matrix.min())
    if smallest >= 0:
        return matrix
    if smallest < -ROUNDOFF_TOLERANCE * float(matrix.max()):
        row, column = divmod(int(matrix.argmin()), matrix.shape[1])
        raise ValueError(f"Negative values in data: the distance in row {row}, column {column}")
    return backend.xp.maximum(matrix, 0)


def check_distance_matrix(backend: Backend, X: Any) -> Array:
    """X as a square, symmetric matrix of distances."""
    matrix = check_distances(backend, X, is_square=True)
    tolerance = ROUNDOFF_TOLERANCE * float(matrix.max())
    if float(matrix.diagonal().max()) > tolerance:
        raise ValueError("A distance matrix must have zeros on its diagonal; is this a similarity?")
    for first in range(0, len(matrix), ROWS_PER_CHECK):
        band = slice(first, first + ROWS_PER_CHECK)
        if float(abs(matrix[band, first:] - matrix[first:, band].T).max()) > tolerance:
            raise ValueError("A distance matrix must be symmetric")
    return matrix


def _convert_host_input(X: Any, names: Any) -> np.ndarray:
    if type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size:
        return X
    try:
        numbers = check_array(X, ensure_all_finite=False)
        return numbers.astype(np.float64) if numbers.dtype == object else numbers
    except (TypeError, ValueError) as error:
        for name in () if names is None else names:
            if np.asarray(X[name]).dtype.kind not in "biuf":
                raise ValueError(
                    f"Column {name!r} is not numeric ({error}). TableClustering takes any table."
                ) from error
        raise


def _reject_non_finite(
    backend: Backend, points: Array, names: Any, first_row: int, allow_nan: bool
) -> None:
    is_finite = ~backend.xp.isinf(points) if allow_nan else backend.xp.isfinite(points)
    if bool(is_finite.all()):
        return
    row, column = divmod(int(is_finite.argmin()), points.shape[1])
    value = "NaN" if np.isnan(float(points[row, column])) else "infinity"
    location = column if names is None else repr(list(names)[column])
    raise ValueError(f"X contains {value} in row {first_row + row}, column {location}")


def _convert_positions(backend: Backend, points: Array, first_row: int) -> Array:
    if points.shape[1] != 2:
        raise ValueError(
            f"metric='haversine' requires 2 columns, latitude and longitude; got {points.shape[1]}"
        )
    xp, angles = backend.xp, points.astype(np.float64)
    excess = (xp.abs(angles) - backend.asarray(MAX_ANGLES)).max(axis=1)
    if float(excess.max()) > 0:
        row = int(excess.argmax())
        raise ValueError(
            "metric='haversine' requires latitude and longitude in radians, as in scikit-learn; "
            f"row {first_row + row} is {angles[row].tolist()}. Pass np.radians(X) for degrees."
        )
    return xp.stack(convert_to_unit_vectors(xp, angles[:, 0], angles[:, 1]), axis=1)


def _normalize_rows(backend: Backend, points: Array, first_row: int) -> Array:
    xp = backend.xp
    largest = xp.abs(points).max(axis=1, keepdims=True)
    if float(largest.min()) == 0:
        row = first_row + int(largest.argmin())
        raise ValueError(f"Row {row} is all zeros, so it has no cosine distance")
    directions = points / largest
    directions /= xp.sqrt(xp.square(directions).sum(axis=1, keepdims=True, dtype=np.float64))
    return directions


def check_weights(
    backend: Backend,
    sample_weight: Any,
    n_rows: int,
    first_row: int = 0,
    may_be_all_zero: bool = False,
) -> Array | None:
    """The weights as a float64 vector that is finite, never negative and not all zero."""
    if sample_weight is None:
        return None
    if not is_device_array(sample_weight):
        sample_weight = np.asarray(fill_masked(to_host(sample_weight)), np.float64)
    weights = backend.asarray(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = backend.xp.full(n_rows, float(weights))
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}")
    is_valid = backend.xp.isfinite(weights) & (weights >= 0)
    if not bool(is_valid.all()):
        row = int(is_valid.argmin())
        raise ValueError(
            f"sample_weight must be finite and not negative; row {first_row + row} has "
            f"{float(weights[row])}"
        )
    if not may_be_all_zero and float(weights.max()) == 0:
        raise ValueError("sample_weight must contain at least one non-zero number")
    return weights
