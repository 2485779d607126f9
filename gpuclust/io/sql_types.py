"""Lossless conversion between Arrow columns and SQL values."""

import datetime
import decimal
import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from gpuclust.io import parsing
from gpuclust.io.conversion import FLOAT_DIGITS, decode_column, format_as_text

# psycopg would round JSON numbers, count a month as 30 days, and Arrow would drop a time's zone.
POSTGRESQL_TEXT_TYPES = ("json", "jsonb", "interval", "timetz")
POSTGRESQL_INTERVAL_OID = 1186
POSTGRESQL_JSON_ARRAY_OIDS = (199, 3807)
ISO_INTERVAL = re.compile(
    r"P(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)D)?(?:T(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?[\d.]+)S)?)?"
)


def configure_psycopg(connection: sa.Connection) -> None:
    """Make `connection` return the values of `POSTGRESQL_TEXT_TYPES` as the server's text."""
    from psycopg.types.string import TextLoader

    driver: Any = connection.connection.driver_connection
    for type_name in POSTGRESQL_TEXT_TYPES:
        driver.adapters.register_loader(type_name, TextLoader)
    connection.exec_driver_sql("SET LOCAL intervalstyle = iso_8601")
    connection.exec_driver_sql("SET LOCAL extra_float_digits = 3")


def convert_from_sql(cells: Sequence[Any], type_code: Any) -> Sequence[Any]:
    """Return a result column in values from which Arrow infers a type that holds them all."""
    if type_code == POSTGRESQL_INTERVAL_OID and str in set(map(type, cells)):
        return _parse_intervals(cells)
    types = set(map(type, cells)) - {type(None)}
    if types == {list} and type_code in POSTGRESQL_JSON_ARRAY_OIDS:
        return [None if cell is None else _join_documents(cell) for cell in cells]
    if types & {dict, list}:  # Arrow would force documents and arrays into one shape
        return [None if cell is None else json.dumps(cell, default=str) for cell in cells]
    if bytes in types and len(types) > 1:  # SQLite's columns may mix types
        return [cell.hex() if isinstance(cell, bytes) else cell for cell in cells]
    if types == {decimal.Decimal} and not all(cell is None or cell.is_finite() for cell in cells):
        return [None if cell is None else str(cell) for cell in cells]
    return cells


def _join_documents(value: list[Any] | str | None) -> str:
    """Return one JSON array from an array, of any dimension, of JSON texts."""
    if isinstance(value, list):
        return f"[{', '.join(map(_join_documents, value))}]"
    return "null" if value is None else value


def _parse_intervals(cells: Sequence[str | None]) -> Sequence[Any]:
    """Return durations, or the ISO 8601 text if some interval has months and so no fixed length."""
    durations: dict[str | None, datetime.timedelta] = {}
    for cell in set(filter(None, cells)):
        match = ISO_INTERVAL.fullmatch(cell)
        if match is None or match[1] or match[2]:
            return cells
        days, hours, minutes, seconds = map(decimal.Decimal, match.groups("0")[2:])
        seconds += 60 * (minutes + 60 * (hours + 24 * days))
        durations[cell] = datetime.timedelta(microseconds=int(seconds.scaleb(6)))
    return list(map(durations.get, cells))


def convert_to_sql(name: str, column: pa.ChunkedArray, dialect: str) -> tuple[Any, pa.ChunkedArray]:
    """Return the SQL type for `column`, and the values to bind. Raises ValueError on any loss."""
    column = decode_column(column)
    dtype = column.type
    if pa.types.is_nested(dtype):
        text = format_as_text(name, column)
        if dialect != "sqlite" and parsing.contains_any(text, ["NaN", "Infinity"]):
            for document in text.drop_null().to_pylist():
                json.dumps(json.loads(document), allow_nan=False)  # standard JSON has neither
        return sa.JSON(none_as_null=True), text
    if pa.types.is_interval(dtype) or dtype == pa.uint64() or _is_lossy_in(dialect, dtype):
        return sa.Text, format_as_text(name, column)
    if parsing.is_text(dtype):
        if dialect == "postgresql" and parsing.contains_any(column, "\0"):
            raise ValueError("it contains a NUL character")
        return sa.Text, column
    # Drivers bind microseconds. These casts raise an error rather than truncate.
    if pa.types.is_timestamp(dtype):
        return sa.DateTime(timezone=dtype.tz is not None), column.cast(pa.timestamp("us", dtype.tz))
    if pa.types.is_time(dtype):
        return sa.Time, column.cast(pa.time64("us"))
    if pa.types.is_duration(dtype):
        return sa.Interval, column.cast(pa.duration("us"))
    if pa.types.is_floating(dtype):
        return sa.Double, column.cast(pa.float64())
    for is_of_type, sql_type in (
        (pa.types.is_boolean, sa.Boolean),
        (pa.types.is_integer, sa.BigInteger),
        (pa.types.is_decimal, sa.Numeric),
        (pa.types.is_date, sa.Date),
        (pa.uuid().equals, sa.Uuid),
    ):
        if is_of_type(dtype):
            return sql_type, column
    return sa.LargeBinary, column


def _is_lossy_in(dialect: str, dtype: pa.DataType) -> bool:
    """Return whether the SQL type that corresponds to `dtype` is lossy in `dialect`."""
    if dialect == "postgresql":
        return False
    if pa.types.is_decimal(dtype):  # SQLite stores a float; others default to a scale of 0
        return dialect != "sqlite" or dtype.precision > FLOAT_DIGITS
    has_nanoseconds = getattr(dtype, "unit", None) == "ns"
    return has_nanoseconds or pa.types.is_duration(dtype) or bool(getattr(dtype, "tz", None))
