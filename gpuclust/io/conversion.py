"""Lossless conversion of pass-through columns between text and other types."""

import decimal
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io import parsing
from gpuclust.io.errors import DataError
from gpuclust.io.options import Source

INTEGER = r"^(0|-?[1-9]\d{0,17})$"
# Text that no numeric type restores: a leading zero or plus sign, or a long integer.
LOSSY_AS_NUMBER = r"^(\+|-?0\d|-?\d{16,}$)"
FLOAT_DIGITS = np.finfo(np.float64).precision


@contextmanager
def convert_column_errors(name: str, target: str) -> Iterator[None]:
    """Within the block, a failed conversion raises a `DataError` that names the column."""
    try:
        yield
    except (ValueError, OverflowError, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(
            f"column {name!r} cannot be written to {target} unchanged ({error}); "
            "an .arrow output holds every type"
        ) from None


def decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the values of `column` without dictionary, view or extension type, except UUID."""
    dtype = column.type
    if pa.types.is_string_view(dtype) or pa.types.is_null(dtype):
        return column.cast(pa.large_string())
    if pa.types.is_dictionary(dtype):
        return parsing.decode_dictionary(column, decode_column)
    if dtype == pa.bool8():
        return column.cast(pa.int8()).cast(pa.bool_())
    if isinstance(dtype, pa.BaseExtensionType) and dtype != pa.uuid():
        return decode_column(column.cast(dtype.storage_type))
    return column


def is_textual(dtype: pa.DataType) -> bool:
    """Return whether the cells may hold arbitrary text."""
    return not (pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype))


def format_as_text(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as large_string: bytes in hexadecimal, nested values as JSON, nulls kept."""
    with convert_column_errors(name, "text"):
        column = decode_column(column)
        dtype = column.type
        if pa.types.is_float16(dtype):
            column = column.cast(pa.float32())
        if pa.types.is_timestamp(dtype) and dtype.tz and _has_offset_seconds(column):
            column = column.cast(pa.timestamp(dtype.unit, "UTC"))
        has_cast = parsing.is_text(dtype) or not is_textual(dtype)
        if has_cast and not (pa.types.is_duration(dtype) or pa.types.is_interval(dtype)):
            return column.cast(pa.large_string())
        format_value = _format_json if pa.types.is_nested(dtype) else _format_scalar
        values = column.cast(_replace_temporal_types(dtype)).to_pylist()
        cells = [None if value is None else format_value(value) for value in values]
        return pa.chunked_array([cells], pa.large_string())


def _has_offset_seconds(timestamps: pa.ChunkedArray) -> bool:
    """Historical UTC offsets such as -00:44:30 have seconds, which Arrow's formatting drops."""
    utc = timestamps.cast(pa.timestamp(timestamps.type.unit))
    differs = pc.not_equal(pc.second(pc.local_timestamp(timestamps)), pc.second(utc))
    return bool(pc.any(differs).as_py())


def _replace_temporal_types(dtype: pa.DataType) -> pa.DataType:
    """Return `dtype` with text for nested times, since Python's types have no nanoseconds."""
    if pa.types.is_timestamp(dtype) or pa.types.is_time(dtype):
        return pa.string()
    fields = [dtype.field(index) for index in range(dtype.num_fields)]
    replaced = [field.with_type(_replace_temporal_types(field.type)) for field in fields]
    if replaced == fields or pa.types.is_union(dtype):
        return dtype
    if pa.types.is_map(dtype):
        return pa.map_(*replaced[0].type)
    return pa.struct(replaced) if pa.types.is_struct(dtype) else pa.large_list(replaced[0])


def _format_json(value: Any) -> str:
    return json.dumps(value, default=_format_scalar, ensure_ascii=False)


def _format_scalar(value: Any) -> str:
    if isinstance(value, pa.MonthDayNano):
        seconds = decimal.Decimal(value.nanoseconds).scaleb(-9).normalize()
        return f"P{value.months}M{value.days}DT{seconds:f}S"  # ISO 8601
    return value.hex() if isinstance(value, bytes) else str(value)


def infer_types(source: Source, number_columns: Collection[str]) -> pa.Table:
    """Return the rows for a typed format. Text is cast to numbers only if that is lossless."""
    if source.delimiter is None:
        return source.rows
    are_numbers = [name in number_columns for name in source.values.column_names]
    columns = list(map(_infer_type, source.rows.columns, source.normalized.columns, are_numbers))
    return pa.table(columns, names=source.rows.column_names)


def _infer_type(raw: pa.ChunkedArray, values: pa.ChunkedArray, is_number: bool) -> pa.ChunkedArray:
    raw = pc.if_else(pc.equal(raw, ""), None, raw)
    text = parsing.mask_values(values, parsing.MISSING_MARKERS) if is_number else raw
    numbers = parsing.try_cast_numbers(text)
    if numbers is None:
        return raw
    has_point = parsing.contains_any(text, ".")
    if not has_point and pc.all(pc.match_substring_regex(text, INTEGER)).as_py():
        return text.cast(pa.int64())
    if not is_number or parsing.match_regex(text, LOSSY_AS_NUMBER).any():
        return raw
    return raw if _has_significant_zeros(text) or _loses_digits(text, numbers) else numbers


def _has_significant_zeros(text: pa.ChunkedArray) -> bool:
    """Return whether trailing zeros are data, as in 1.9 and 1.10, rather than fixed padding."""
    if not parsing.match_regex(text.filter(pc.ends_with(text, "0")), r"\.\d+0$").any():
        return False
    fractions = text.filter(pc.match_substring_regex(text, r"\.\d+$"))
    decimals = pc.subtract(pc.binary_length(fractions), pc.find_substring(fractions, "."))
    return len(decimals.unique()) > 1


def _loses_digits(text: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Return whether some cell differs from its float, printed to the cell's own precision."""
    magnitudes = np.abs(numbers.to_numpy())
    is_out_of_range = np.isinf(magnitudes) | (magnitudes < np.finfo(np.float64).tiny)
    is_suspect = pc.or_(pc.greater(pc.binary_length(text), FLOAT_DIGITS), is_out_of_range)
    text, numbers = text.filter(is_suspect), numbers.filter(is_suspect)
    with decimal.localcontext(decimal.Context(prec=decimal.MAX_PREC, traps=[])):
        for cell in text.filter(pc.not_equal(numbers.cast(text.type), text)).unique().to_pylist():
            exact, number = decimal.Decimal(cell), float(cell)
            if exact != decimal.Decimal(repr(number)) and (
                exact != decimal.Decimal(number).quantize(exact)
            ):
                return True
    return False
