"""NumPy output. A column that no NumPy type holds exactly is written as text."""

import zipfile
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io.conversion import decode_column, format_as_text
from gpuclust.io.errors import DataError
from gpuclust.io.parsing import is_date

CHARACTER_BYTES = 4
# NumPy pads every cell of a text column to the longest. Padded text may take this multiple of the
# table's size, or the fixed allowance, so that the output stays linear in the input.
MAX_PADDING_RATIO = 16
PADDING_ALLOWANCE_BYTES = 4 << 20


def write_numpy(table: pa.Table, sink: BinaryIO, as_archive: bool) -> None:
    """Write one array for each column if `as_archive`, else one matrix or structured array."""
    names = table.column_names
    columns = list(map(_convert_column, names, table.columns))
    _validate_text(pa.table(columns, names))
    arrays = [column.to_numpy() for column in columns]
    arrays = [array.astype(str) if array.dtype.hasobject else array for array in arrays]
    if not as_archive:
        np.lib.format.write_array(sink, _combine_arrays(names, arrays), allow_pickle=False)
        return
    with zipfile.ZipFile(sink, "w") as archive:
        for name, array in zip(names, arrays, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _convert_column(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = decode_column(column)
    dtype = column.type
    is_naive_date = is_date(dtype) and getattr(dtype, "tz", None) is None
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        if column.null_count == 0:
            return column
        if pa.types.is_integer(dtype):
            with suppress(pa.ArrowInvalid):  # beyond 2**53
                return column.cast(pa.float64())
    elif pa.types.is_floating(dtype) or pa.types.is_duration(dtype) or is_naive_date:
        return column
    return format_as_text(name, column).fill_null("")


def _validate_text(table: pa.Table) -> None:
    widths = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_large_string(column.type):
            widths[name] = pc.max(pc.utf8_length(column)).as_py() or 0
            if pc.any(pc.ends_with(column, "\0")).as_py():
                raise DataError(f"column {name!r} has a trailing NUL character, which NumPy drops")
    padded_bytes = CHARACTER_BYTES * len(table) * sum(widths.values())
    if padded_bytes > max(PADDING_ALLOWANCE_BYTES, MAX_PADDING_RATIO * table.nbytes):
        name = max(widths, key=widths.__getitem__)
        raise DataError(
            f"column {name!r} has a cell of {widths[name]:,} characters, and NumPy would pad every "
            f"row to that length ({padded_bytes:,} bytes); write .parquet or .csv instead"
        )


def _combine_arrays(names: list[str], arrays: list[np.ndarray]) -> np.ndarray:
    """Return a matrix if that loses nothing, else a structured array."""
    if all(array.dtype.kind in "iuf" for array in arrays):
        matrix = np.column_stack(arrays)
        with np.errstate(invalid="ignore"):  # the largest integers round out of their range
            if all(
                np.array_equal(copy.astype(array.dtype), array, equal_nan=True)
                for copy, array in zip(matrix.T, arrays, strict=True)
            ):
                return matrix
    fields = [(name, array.dtype) for name, array in zip(names, arrays, strict=True)]
    return np.rec.fromarrays(arrays, dtype=fields)
