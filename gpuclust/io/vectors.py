"""Conversion between matrices and columns that have a vector of numbers in each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.backend import to_host
from gpuclust.io import parsing
from gpuclust.io.errors import CellError

# A vector as text: what pandas, JSON, pgvector and PostgreSQL write. Two numbers may be a range.
VECTOR_TEXT = r"^\s*[\[{]\s*([-+.\deE]+[,\s]+){2,}[-+.\deE]+\s*[\]}]\s*$"
# Lists of integers are vectors only if more than this fraction of the rows share one length.
MIN_EQUAL_LENGTH_FRACTION = 0.9


def is_number_list(arrow_type: pa.DataType) -> bool:
    is_list = hasattr(arrow_type, "value_field")  # each of Arrow's list types
    element_type = arrow_type.value_type if is_list else pa.null()
    return parsing.is_number(element_type) or pa.types.is_decimal(element_type)


def is_vector_column(column: pa.ChunkedArray) -> bool:
    """Return whether `column`, a result of `parsing.normalize_type`, has one vector per row.

    Lists of integers that often differ in length are tags or tokens. Lists of floats count as
    vectors at any length, so that a ragged embedding column is an error and is not ignored.
    """
    if parsing.is_text(column.type):
        probe = column[: parsing.PROBE_CELLS].drop_null()
        is_vector = parsing.match_regex(probe, VECTOR_TEXT)
        if 2 * is_vector.sum() <= len(probe):
            return False
        has_floats = bool(parsing.match_regex(probe, r"\.").any())
        column = _split_text(probe)
    elif is_number_list(column.type):
        has_floats = not pa.types.is_integer(column.type.value_type)
    else:
        return False
    row_counts = np.bincount(_count_elements(column))[2:]  # by length; a vector has at least 2
    min_fraction = 0 if has_floats else MIN_EQUAL_LENGTH_FRACTION
    return bool(row_counts.max(initial=0) > min_fraction * len(column))


def read_vectors(name: str, column: pa.ChunkedArray, n_dimensions: int | None = None) -> np.ndarray:
    """Return the vectors as a finite (n_rows, n_dimensions) matrix of floats.

    A float32 or float64 column in one chunk is not copied. `n_dimensions` defaults to the most
    common length. Raises CellError for the first null, ragged or non-finite vector.
    """
    if parsing.is_text(column.type):
        column = _split_text(column)
    elif not is_number_list(column.type) and column.null_count < len(column):
        row = pc.index(column.is_valid(), True).as_py()
        raise CellError(row, name, f"expected a vector of numbers; got {column.type}")
    if column.null_count:
        raise _build_error(pc.index(column.is_null(), True).as_py(), name, "the vector is null")
    if len(column) == 0:
        return np.empty((0, n_dimensions or 0), np.float32)
    lengths = _count_elements(column)
    n_dimensions = n_dimensions or int(np.bincount(lengths, lengths > 0).argmax())
    if (is_ragged := lengths != max(n_dimensions, 1)).any():
        row = int(is_ragged.argmax())
        expected = n_dimensions or "at least 1"
        raise _build_error(row, name, f"the vector has length {lengths[row]}; expected {expected}")

    elements = parsing.normalize_type(pc.list_flatten(column))
    if parsing.is_text(elements.type):
        try:
            elements = pa.chunked_array([parsing.read_numbers(name, elements, ["nan"])])
        except CellError as error:
            row, index = divmod(error.row, n_dimensions)
            raise _build_error(row, name, f"element {index} is not a finite number") from None
    values = elements.to_numpy()  # a null becomes NaN
    matrix = values.astype(np.result_type(np.float32, values), copy=False).reshape(-1, n_dimensions)
    if not np.isfinite([matrix.min(), matrix.max()]).all():
        row, index = divmod(int(np.isfinite(matrix).argmin()), n_dimensions)
        value = "null or NaN" if np.isnan(matrix[row, index]) else matrix[row, index]
        raise _build_error(row, name, f"element {index} of the vector is {value}")
    return matrix


def build_vector_column(matrix: np.ndarray) -> pa.FixedSizeListArray:
    """Return each row of `matrix` as a list. Masked elements become nulls."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def join_vectors(cells: Sequence[Any]) -> pa.Array | None:
    """Return arrays, tensors or lists of mixed dtypes as a list column; None for other cells."""
    vectors = [np.ma.asarray(to_host(cell)) if hasattr(cell, "__len__") else None for cell in cells]
    present = [vector for vector in vectors if vector is not None]
    if not present or any(v.ndim != 1 or v.dtype.kind not in "iuf" for v in present):
        return None
    offsets = np.cumsum([0, *(0 if vector is None else len(vector) for vector in vectors)])
    is_null = pa.array([vector is None for vector in vectors])
    return pa.LargeListArray.from_arrays(
        offsets, pa.array(np.ma.concatenate(present)), mask=is_null
    )


def _split_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.replace_substring(pc.utf8_trim(text, "[]{} \t\r\n"), ",", " ")
    return pc.ascii_split_whitespace(parsing.mask_values(text, parsing.MISSING_MARKERS))


def _count_elements(column: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy()


def _build_error(row: int, name: str, problem: str) -> CellError:
    return CellError(
        row, name, f"{problem}; correct the row, or pass --ignore {name!r} (in Python, roles=)"
    )
