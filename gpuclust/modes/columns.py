"""Dictionary-encode the columns of an array or data frame.

Each column becomes its distinct values (`levels`) and one index into them per row (`slots`). The
slot `len(levels)` denotes a missing value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from gpuclust.backend import Array, Backend, is_device_array
from gpuclust.latent.columns import check_shape, find_column_indices, get_column_names

BYTE_VALUES = 256
KERNEL_INTEGERS = (np.uint8, np.int8, np.int16, np.int32, np.int64)
TRANSPOSE_BLOCK_SIZE = 2**18  # values transposed per step, sized for the CPU cache

Column = tuple[np.ndarray, Array]  # (levels, slot per row)


@dataclass
class Block:
    """Columns stored in one C-ordered integer matrix; slot = value - `low`."""

    values: Array
    low: int
    columns: list[int]


@dataclass
class Columns:
    n_rows: int
    levels: list[np.ndarray]
    blocks: list[Block]

    def get_slots(self, column: int) -> Array:
        block = next(block for block in self.blocks if column in block.columns)
        return block.values[:, block.columns.index(column)].astype(np.int64) - block.low


def read_columns(backend: Backend, X: Any, names: Sequence[Any] | None = None) -> Columns:
    """Encode an array or a data frame. `names` selects and orders the columns of a frame."""
    present = get_column_names(X)
    if present is None:
        return _read_array(backend, X)
    positions = list(range(len(present))) if names is None else find_column_indices(present, names)
    if is_device_array(X):
        return _read_array(backend, X.iloc[:, positions])
    check_shape((len(X), len(positions)))
    columns = []
    for position in positions:
        try:
            columns.append(_read_frame_column(X, position))
        except (TypeError, NotImplementedError) as error:
            raise _build_type_error(present[position], error) from error
    return _stack_columns(backend, np, columns)


def _build_type_error(name: Any, error: Exception) -> TypeError:
    return TypeError(
        f"Column {name!r} cannot be read as categories: each argument must be a string, a number "
        f"or another hashable value ({error})."
    )


def _read_array(backend: Backend, X: Any) -> Columns:
    on_device = is_device_array(X)
    xp = backend.xp if on_device else np
    X = backend.asarray(X) if on_device else _convert_to_array(X)
    check_shape(X.shape)

    if X.dtype.kind == "b" or X.dtype in KERNEL_INTEGERS:
        low, high = int(X.min()), int(X.max())
        if high - low < BYTE_VALUES:  # small integer range: kernels read X without a copy
            levels = (low + np.arange(high - low + 1)).astype(X.dtype)
            values = xp.ascontiguousarray(X.astype(np.uint8) if X.dtype.kind == "b" else X)
            block = Block(backend.asarray(values), low, list(range(X.shape[1])))
            return Columns(X.shape[0], [levels] * X.shape[1], [block])

    columns = []
    for position in range(X.shape[1]):
        column = X[:, position]
        try:
            columns.append(_read_on_device(backend, column) if on_device else _read_vector(column))
        except TypeError as error:
            raise _build_type_error(position, error) from error
    return _stack_columns(backend, xp, columns)


def _convert_to_array(X: Any) -> np.ndarray:
    if np.ma.is_masked(X):
        X = np.where(X.mask, None, X.data)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "USf":
        X = np.array(X, dtype=object)  # NumPy would stringify NaN and round large integers
    return np.asarray(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))


def _stack_columns(backend: Backend, xp: Any, columns: list[Column]) -> Columns:
    """Stack `columns` into at most two blocks, one uint8 and one int32."""
    blocks, n_rows = [], len(columns[0][1])
    for dtype in (np.uint8, np.int32):
        selected = [i for i, (_, slots) in enumerate(columns) if slots.dtype == dtype]
        if selected:
            values = xp.empty((n_rows, len(selected)), dtype)
            step = n_rows if xp is not np else max(TRANSPOSE_BLOCK_SIZE // len(selected), 4096)
            for first in range(0, n_rows, step):
                rows = slice(first, first + step)
                values[rows] = xp.stack([columns[i][1][rows] for i in selected]).T
            blocks.append(Block(backend.asarray(values), 0, selected))
    return Columns(n_rows, [levels for levels, _ in columns], blocks)


def _narrow_slots(levels: np.ndarray, slots: Array) -> Column:
    return levels, slots.astype(np.uint8 if len(levels) < BYTE_VALUES else np.int32, copy=False)


def _read_on_device(backend: Backend, column: Array) -> Column:
    """Encode a device column without copying its rows to the host."""
    if column.dtype.kind not in "biuf":
        raise TypeError(f"{column.dtype} is not supported on the device")
    xp = backend.xp
    present = column == column
    levels = xp.unique(column[present])
    slots = xp.where(present, xp.searchsorted(levels, column), len(levels))
    return _narrow_slots(backend.to_numpy(levels), slots)


def _read_frame_column(frame: Any, position: int) -> Column:
    if hasattr(frame, "iloc"):
        return _read_pandas(frame.iloc[:, position])
    if hasattr(frame, "to_series"):
        series = frame.to_series(position)
        if series.dtype.is_object():  # to_arrow() would export object addresses
            return _read_objects(series.to_list())
        return _read_arrow(series.to_arrow())
    return _read_arrow(frame.column(position))


def _read_pandas(series: Any) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biu":
        return _read_vector(series.to_numpy())
    if series.dtype == "category":
        slots, distinct = series.cat.codes.to_numpy(np.int32), series.cat.categories
    else:
        slots, distinct = series.factorize()
    levels = np.asarray(distinct.values)
    return _narrow_slots(levels, np.where(slots < 0, len(levels), slots))


def _read_vector(column: np.ndarray) -> Column:
    if column.dtype.kind in "OT":
        return _read_objects(column.tolist())
    column = np.ascontiguousarray(column, column.dtype.newbyteorder("="))
    if column.dtype.kind in "iu":
        low, high = column.min(), column.max()
        if (span := int(high) - int(low)) < BYTE_VALUES - 1:
            # The subtraction may overflow, but its low byte is correct.
            return low + np.arange(span + 1).astype(column.dtype), (column - low).astype(np.uint8)
    import pyarrow as pa

    return _read_arrow(pa.array(column, from_pandas=True))


def _read_objects(values: list[Any]) -> Column:
    distinct = dict.fromkeys(values)
    present = [value for value in distinct if not _is_missing(value)]
    slot_map = dict.fromkeys(distinct, len(present))
    slot_map.update(zip(present, range(len(present)), strict=True))
    slots = np.fromiter(map(slot_map.__getitem__, values), np.int32, len(values))
    return _narrow_slots(np.fromiter(present, object, len(present)), slots)


def _is_missing(value: Any) -> bool:
    """Return whether `value` is None or not equal to itself (NaN, NaT, pandas.NA)."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _read_arrow(column: Any) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())  # combined chunks may exceed 2 GB
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage

    if pa.types.is_dictionary(column.type):
        # The dictionary itself may contain duplicates and nulls.
        levels, slot_map = _read_arrow(column.dictionary)
        if len(levels) == len(slot_map):
            return _narrow_slots(levels, _get_indices(column))
        slot_map = np.append(slot_map, slot_map.dtype.type(len(levels)))
        return levels, slot_map.take(_get_indices(column))
    if pa.types.is_null(column.type):
        return np.empty(0, object), np.zeros(len(column), np.uint8)
    if pa.types.is_floating(column.type):
        numbers = pc.add(column.cast(pa.float64()), 0.0)  # -0.0 becomes 0.0
        column = pc.if_else(pc.is_nan(numbers), None, numbers)
    encoded = column.dictionary_encode()
    return _narrow_slots(encoded.dictionary.to_numpy(zero_copy_only=False), _get_indices(encoded))


def _get_indices(encoded: Any) -> np.ndarray:
    """Return the indices of a dictionary array, with nulls mapped to len(dictionary)."""
    indices = encoded.indices
    if indices.null_count:
        indices = indices.cast("int32").fill_null(len(encoded.dictionary))
    return indices.to_numpy()


def find_levels(levels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the index of each level in `known`, or -1. Uses Python equality: 1 == 1.0 != "1"."""
    if levels is known:
        return np.arange(len(levels))
    if levels.dtype.kind == known.dtype.kind != "O" and len(known):
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order], levels).clip(max=len(known) - 1)]
        return np.where(known[nearest] == levels, nearest, -1)
    position = {value: i for i, value in enumerate(convert_to_objects(known))}
    return np.array([position.get(value, -1) for value in convert_to_objects(levels)], np.int64)


def convert_to_objects(levels: np.ndarray) -> list[Any]:
    """Convert `levels` to Python objects; nanosecond times are truncated to microseconds."""
    if levels.dtype.kind in "mM" and np.datetime_data(levels.dtype)[0] == "ns":
        levels = levels.astype(f"{levels.dtype.kind}8[us]")
    return levels.tolist()


def argsort_levels(levels: np.ndarray) -> np.ndarray:
    """Return indices that sort `levels` of any dtype, independently of the row order."""
    if levels.dtype.kind != "O":
        return np.argsort(levels)
    keys = list(map(_get_sort_key, levels))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def argmin_levels(levels: np.ndarray) -> int:
    """Return `argsort_levels(levels)[0]` without sorting."""
    if levels.dtype.kind != "O":
        return int(levels.argmin())
    keys = list(map(_get_sort_key, levels))
    return keys.index(min(keys))


def _get_sort_key(value: Any) -> tuple[Any, ...]:
    return (0, value) if isinstance(value, int | float) else (1, str(value), type(value).__name__)
