"""Conversion of data frames, dicts and arrays to Arrow tables."""

import datetime
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust.backend import is_dask, to_host
from gpuclust.backend.arrays import collect_lazy_frame, is_series
from gpuclust.io.errors import DataError, join_names
from gpuclust.io.vectors import build_vector_column, join_vectors

# Schema metadata of a table with normalized numbers: the decimal mark of its source.
DECIMAL_MARK_KEY = b"gpuclust.decimal_mark"


def convert_to_table(data: Any) -> pa.Table:
    """Convert a pandas, Polars or Arrow frame, a dict or an array, and normalize its names."""
    pandas = sys.modules.get("pandas")
    # A cuDF frame converted to an array would lose its column names and types.
    is_cudf_frame = hasattr(type(data), "to_cupy") and hasattr(data, "columns")
    data = data.to_arrow() if is_cudf_frame else to_host(collect_lazy_frame(data))
    if isinstance(data, pa.Table):
        table = data
    elif pandas is not None and isinstance(data, pandas.DataFrame):
        table = build_table(data.columns, [column for _, column in data.items()])
    elif is_dask(data):
        raise TypeError("pass the table itself, with scheduler=ADDRESS to fit it on a Dask cluster")
    elif hasattr(data, "toarray"):
        raise TypeError("sparse input is not supported; pass a table or a dense array")
    elif isinstance(data, dict):
        table = build_table(data, data.values())
    elif is_series(data):
        table = build_table([getattr(data, "name", None) or "x"], [data])
        if pa.types.is_struct(table.column(0).type):
            table = pa.Table.from_struct_array(table.column(0))
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
    else:
        array = np.asarray(data, dtype=object if isinstance(data, list) else None)
        if isinstance(data, np.ma.MaskedArray):
            array = data
        if array.ndim != 2 and not array.dtype.names:
            raise DataError(f"Reshape your data into rows and columns: got shape {array.shape}")
        if array.ndim == 2 and array.shape[1] == 0:
            raise DataError(f"0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
        table = convert_array(array)
    renamed = table.rename_columns(normalize_names(table.column_names))
    mark = get_decimal_mark(table)
    return renamed if mark is None else record_decimal_mark(renamed, mark)


def record_decimal_mark(table: pa.Table, mark: str | None) -> pa.Table:
    """Return `table` with a record that its numbers were converted from this decimal mark."""
    return table.replace_schema_metadata({DECIMAL_MARK_KEY: mark or ""})


def get_decimal_mark(table: pa.Table) -> str | None:
    """Return the recorded mark: "" if the source showed none, None if nothing was converted."""
    mark = (table.schema.metadata or {}).get(DECIMAL_MARK_KEY)
    return None if mark is None else mark.decode()


def normalize_names(names: Sequence[str]) -> list[str]:
    """Return `names` stripped of whitespace. An empty name becomes `unnamed<index>`."""
    normalized = [name.strip() or f"unnamed{index}" for index, name in enumerate(names)]
    if duplicates := [name for name, count in Counter(normalized).items() if count > 1]:
        raise DataError(f"several columns are named {join_names(duplicates)}; rename them")
    return normalized


def generate_names(n_columns: int, prefix: str = "x") -> list[str]:
    return [f"{prefix}{index}" for index in range(n_columns)]


def convert_array(array: np.ndarray, prefix: str = "x") -> pa.Table:
    """Convert a structured array by field, a matrix to x0, x1, ..., or a vector to one column."""
    if array.dtype.names:
        return build_table(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.ndim == 1:
        return build_table([prefix], [array])
    if array.ndim != 2:
        raise DataError(f"expected rows and columns, got an array of shape {array.shape}")
    return build_table(generate_names(array.shape[1], prefix), array.T)


def build_table(names: Iterable[Any], columns: Iterable[Any]) -> pa.Table:
    return pa.table([_convert_column(cells) for cells in columns], names=list(map(str, names)))


def _convert_column(cells: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "to_arrow"):  # a Polars or cuDF series
        return cells.to_arrow()
    cells = to_host(cells)
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind == "c":
            raise DataError("Complex data not supported")
        cells = cells.astype(cells.dtype.newbyteorder("="), copy=False)
        if cells.ndim == 2 and cells.shape[1] and cells.dtype.kind in "iuf":
            return build_vector_column(cells)
        if np.ma.is_masked(cells) and cells.dtype == object:
            cells = cells.tolist()  # None where masked
    if hasattr(cells, "cat") and cells.cat.categories.inferred_type in ("interval", "period"):
        cells = cells.cat.rename_categories(str)  # the output of pandas.cut
    cell_types = _collect_cell_types(cells)
    # Arrow infers the first cell's type, which would truncate a datetime that follows a date.
    mixes_dates = datetime.date in cell_types and cell_types & {datetime.datetime, int, bool}
    has_masks = np.ma.MaskedArray in cell_types  # Arrow ignores the mask of a cell
    if not (mixes_dates or has_masks):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells)
    has_arrays = any(hasattr(cell_type, "__dlpack__") for cell_type in cell_types)
    if has_arrays and (vectors := join_vectors(cells)) is not None:
        return vectors
    # Spreadsheets, SQLite and object columns may mix types; only text can hold them all.
    # In NumPy object arrays, NaN (`c != c`) denotes a missing string.
    is_null = cells.isna() if hasattr(cells, "isna") else [c is None or c != c for c in cells]
    return pa.array(list(map(format_cell, cells)), pa.string(), mask=np.asarray(is_null, bool))


def _collect_cell_types(cells: Any) -> set[type]:
    """Return the types in a column of Python objects; an empty set for a typed column."""
    has_objects = isinstance(cells, list | tuple) or getattr(cells, "dtype", None) == np.object_
    return set(map(type, cells)) if has_objects else set()


def format_cell(cell: Any) -> str:
    """Return `cell` as text: "" for None, and an integral float without ".0"."""
    if cell is None:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
