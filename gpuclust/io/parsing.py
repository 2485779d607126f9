"""Parsing of a column's cells as numbers, dates or levels, identically for every source."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io.errors import CellError, DataError, quote_cell

# The missing-value markers of databases, R, spreadsheets and the UCI files.
# They apply to numbers and dates only: as a category, NA may mean North America.
MISSING_MARKERS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N")

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity)$"
# Numbers with a unit or in accounting notation, which cannot be parsed: 12.5 kg, (3.20), 3.20-.
DECORATED_NUMBER = r"^\(?-?\d+[.,]\d+\)?-? ?[\pL°/]{0,4}$"
UNIT_SIGN = r"[$€£¥₹%]"

ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
NON_ISO_DATE = (
    r"^(\d\d?[-/]\d\d?[-/]\d{2,4}|\d{4}[-/]\d\d?[-/]\d\d?"
    r"|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"  # but 1.2.10 is a version
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})( |$)"
)
DATE_FORMATS = tuple(
    day + time
    for day in (
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y-%m-%d"),
        *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"),
        *("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"),
    )
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
)
SECOND_FRACTION = r"(?P<time>\d:\d\d:\d\d)(?P<fraction>\.\d+)"
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# %Y also parses 24 as the year 24, so a date before the year 1000 indicates another format.
MIN_PARSED_SECONDS = -30_610_224_000

# The number of cells cast before the entire column is, because a failing cast is slow.
PROBE_CELLS = 256
SCAN_BLOCK_BYTES = 1 << 18


def is_text(dtype: pa.DataType) -> bool:
    return pa.types.is_string(dtype) or pa.types.is_large_string(dtype)


def is_number(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype)


def is_date(dtype: pa.DataType) -> bool:
    return pa.types.is_date(dtype) or pa.types.is_timestamp(dtype)


def get_value_type(dtype: pa.DataType) -> pa.DataType:
    """Return `dtype` without dictionary encoding."""
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def decode_dictionary(column: pa.ChunkedArray, convert: Callable[..., Any]) -> pa.ChunkedArray:
    """Return the cells of a dictionary column, with `convert` applied once to each dictionary."""
    chunks = [convert(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks]
    empty = convert(pa.chunked_array([], column.type.value_type))
    return pa.chunked_array([part for chunk in chunks for part in chunk.chunks], empty.type)


def normalize_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast dictionary, view, decimal and extension types to ones that Arrow's kernels accept."""
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return decode_dictionary(column, normalize_type)
    if isinstance(dtype, pa.BaseExtensionType):
        return normalize_type(column.cast(dtype.storage_type))
    if pa.types.is_duration(dtype):
        return pa.chunked_array([pa.array(_count_seconds(column), from_pandas=True)])
    if pa.types.is_float16(dtype):
        return column.cast(pa.float32())
    # A decimal is converted through text, to give the same float as a CSV file.
    as_text = pa.types.is_string_view, pa.types.is_decimal, pa.types.is_time, pa.types.is_null
    return column.cast(pa.large_string()) if any(test(dtype) for test in as_text) else column


def truncate_to_seconds(column: pa.ChunkedArray, has_dates: bool) -> pa.ChunkedArray:
    """Return durations, timestamps and, if `has_dates`, text without fractions of a second."""
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("s"), safe=False)
    column = normalize_type(column)
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("s", column.type.tz), safe=False)
    if has_dates and is_text(column.type):
        return pc.replace_substring_regex(column, SECOND_FRACTION, r"\1")
    return column


def match_regex(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return _get_mask(pc.match_substring_regex(text, pattern))


def sample_cells(column: pa.ChunkedArray, size: int) -> pa.ChunkedArray:
    """Return about `size` evenly spaced cells. Arrow's strided slice would concatenate chunks."""
    step = len(column) // size + 1
    if step == 1:
        return column
    return pa.chunked_array([chunk[::step] for chunk in column.chunks], column.type)


def get_text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the offsets of the cells of `text`, and of the bytes that they index."""
    _, offsets, data = text.buffers()
    dtype = np.int64 if pa.types.is_large_string(text.type) else np.int32
    offsets = np.frombuffer(offsets, dtype, text.offset + len(text) + 1)
    return offsets[text.offset :], np.frombuffer(data or b"", np.uint8)


def contains_any(text: pa.ChunkedArray, marks: Sequence[str]) -> bool:
    """Return whether any cell contains one of `marks`, by a scan of the column's bytes."""
    encoded = [mark.encode() for mark in marks]
    for offsets, data in map(get_text_buffers, filter(len, text.chunks)):
        for start in range(offsets[0], offsets[-1], SCAN_BLOCK_BYTES):
            # Blocks overlap, since a mark has up to four bytes.
            block = data[: offsets[-1]][start : start + SCAN_BLOCK_BYTES + 3].tobytes()
            if any(mark in block for mark in encoded):
                return True
    return False


def mask_values(text: pa.ChunkedArray, markers: Sequence[str]) -> pa.ChunkedArray:
    """Return `text` stripped of whitespace, with null for cells that are in `markers`."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(markers, text.type)), None, text)


def strip_unit_signs(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `text` without currency and percent signs, and with an ASCII minus sign."""
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, rf"^(-?){UNIT_SIGN}[\s\pZ]?", r"\1")
    return pc.replace_substring_regex(text, rf"[\s\pZ]?{UNIT_SIGN}$", "")


def find_blank_rows(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows in which every cell is null or empty."""
    is_blank = np.ones(len(table), dtype=bool)
    for column in sorted(table.columns, key=lambda column: column.null_count):
        is_empty = column.is_null(nan_is_null=True)
        if is_text(column.type):
            is_empty = pc.or_kleene(is_empty, pc.equal(pc.binary_length(column), 0))
        is_blank &= _get_mask(is_empty)
        if not is_blank.any():
            break
    return is_blank


def try_cast_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return `text` as float64, or None if any cell is not a plain number."""
    try:
        probe = text.slice(0, PROBE_CELLS).cast(pa.float64())
        return probe if len(text) <= PROBE_CELLS else text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def read_numbers(name: str, column: pa.ChunkedArray, missing: Sequence[str]) -> np.ndarray:
    """Return floats, with NaN for missing cells. Other text, NaN or infinity is an error."""
    numbers = _parse_numbers(name, column, missing) if is_text(column.type) else column
    if not pa.types.is_floating(numbers.type):
        numbers = numbers.cast(pa.float64(), safe=False)
    values = numbers.to_numpy()
    declared = [float(cell) for cell in missing if re.match(f"{NOT_FINITE}|{NUMBER}", cell)]
    if declared and (is_declared := np.isin(values, declared)).any():
        values = np.where(is_declared, np.nan, values)
    if np.isfinite(values).all():
        return values

    is_invalid = np.isinf(values)
    if not np.isnan(declared).any():
        is_invalid |= _get_mask(pc.is_nan(numbers))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        cell = "NaN" if np.isnan(values[row]) else str(values[row])
        raise CellError(row, name, f"{cell} is not a finite number; {_format_missing_hint(cell)}")
    return values


def _parse_numbers(name: str, text: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    if (numbers := try_cast_numbers(text)) is not None:
        return numbers
    text = mask_values(text, [*MISSING_MARKERS, *missing])
    if (numbers := try_cast_numbers(text)) is not None:
        return numbers
    stripped = strip_unit_signs(text)
    is_numeric = match_regex(stripped, NUMBER) | match_regex(stripped, NOT_FINITE)
    is_invalid = _get_mask(text.is_valid()) & ~is_numeric
    if is_invalid.any():
        row = int(is_invalid.argmax())
        cell = text[row].as_py()
        hint = "for decimal commas, pass --decimal ','; " if re.search(r"\d,\d", cell) else ""
        problem = f"{quote_cell(cell)} is not a number; {hint}{_format_missing_hint(cell)}"
        option = f"--role {quote_cell(name + '=category')} (in Python, roles=)"
        raise CellError(row, name, f"{problem}; for categories, pass {option}")
    return stripped.cast(pa.float64())


def read_dates(
    name: str, column: pa.ChunkedArray, missing: Sequence[str], date_format: str | None
) -> np.ndarray:
    """Return seconds since 1970 (UTC if a zone is given), with NaN for missing cells."""
    if is_date(column.type):
        return _convert_to_seconds(column)
    text = mask_values(column.cast(pa.large_string()), [*MISSING_MARKERS, *missing])
    strings, indices = _factorize_column(text)
    seconds = parse_dates(strings, date_format)
    if np.isnan(seconds).any():
        row = int(np.append(np.isnan(seconds), False)[indices].argmax())
        cell = text[row].as_py()
        problem = f"{quote_cell(cell)} is not a date like the others; {_format_missing_hint(cell)}"
        option = "--date-format (in Python, date_format=)"
        raise CellError(row, name, f"{problem}; for another date format, pass {option}")
    return np.append(seconds, np.nan)[indices]


def infer_date_format(name: str, strings: pa.ChunkedArray) -> str | None:
    """Return the format that parses the most `strings`, or None if it parses under half.

    Raises `DataError` if two such formats disagree, as they do on 01/02/2024.
    """
    parsed = {candidate: parse_dates(strings, candidate) for candidate in DATE_FORMATS}
    counts = {candidate: int(np.isfinite(seconds).sum()) for candidate, seconds in parsed.items()}
    max_count = max(counts.values())
    best, *ties = [candidate for candidate, count in counts.items() if count == max_count]
    if 2 * max_count < len(strings):
        return None
    for other in ties:
        differs = np.nan_to_num(parsed[best]) != np.nan_to_num(parsed[other])
        if differs.any():
            raise DataError(
                f"column {name!r}: {quote_cell(strings[int(differs.argmax())].as_py())} can be read"
                f" in two ways; pass --date-format {best!r} or {other!r} (in Python, date_format=)"
            )
    return best


def parse_dates(strings: pa.ChunkedArray, date_format: str | None) -> np.ndarray:
    """Return seconds for `strings` in `date_format` or ISO 8601, and NaN for the others."""
    seconds = np.full(len(strings), np.nan)
    fractions = pc.struct_field(pc.extract_regex(strings, SECOND_FRACTION), "fraction")
    strings = truncate_to_seconds(strings, has_dates=True)
    if date_format is not None:
        date_format = re.sub(r"%S\.(%f|\d+)", "%S", date_format)  # Arrow has no %f
        parsed = _convert_to_seconds(pc.strptime(strings, date_format, "s", error_is_null=True))
        seconds = np.where(parsed >= MIN_PARSED_SECONDS, parsed, np.nan)
    is_iso = match_regex(strings, ISO_DATE) & np.isnan(seconds)
    has_zone = is_iso & match_regex(strings, r"[T ].*[Z+-]")
    for selected, zone in ((is_iso & ~has_zone, None), (has_zone, "UTC")):
        seconds[selected] = _parse_iso_dates(strings.filter(pa.array(selected)), zone)
    return seconds + fractions.cast(pa.float64()).fill_null(0).to_numpy()


def _parse_iso_dates(text: pa.ChunkedArray, zone: str | None) -> np.ndarray:
    try:
        return _convert_to_seconds(text.cast(pa.timestamp("s", zone)))
    except pa.ArrowInvalid:
        # Arrow does not report which cell is an invalid date, so bisect.
        if len(text) == 1:
            return np.array([np.nan])
        mid = len(text) // 2
        return np.append(_parse_iso_dates(text[:mid], zone), _parse_iso_dates(text[mid:], zone))


def _convert_to_seconds(dates: pa.ChunkedArray) -> np.ndarray:
    is_timestamp = pa.types.is_timestamp(dates.type)
    return _count_seconds(dates if is_timestamp else dates.cast(pa.timestamp("s"), safe=False))


def _count_seconds(times: pa.ChunkedArray) -> np.ndarray:
    """Return timestamps or durations in seconds, with NaN for null."""
    ticks, ticks_per_second = times.cast(pa.int64()), TICKS_PER_SECOND[times.type.unit]
    # Integer division first, so that every unit, and text, gives the same float.
    seconds, remainder = np.divmod(ticks.fill_null(0).to_numpy(), ticks_per_second)
    return np.where(_get_mask(ticks.is_null()), np.nan, seconds + remainder / ticks_per_second)


def read_levels(column: pa.ChunkedArray, missing: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct cells as text ("" for missing), and each row's index into them.

    Representations are normalized: True, TRUE, 1 and 1.0 all become "1".
    """
    distinct, indices = _factorize_column(column)
    text = pc.utf8_normalize(mask_values(distinct.cast(pa.large_string()), missing), "NFC")
    for pattern, canonical in (("(?i)^true$", "1"), ("(?i)^false$", "0"), (r"^(-?\d+)\.0$", r"\1")):
        text = pc.replace_substring_regex(text, pattern, canonical)
    if pa.types.is_floating(column.type):
        text = mask_values(text, ["nan"])
    return np.append(text.fill_null("").to_numpy(), ""), indices


def _factorize_column(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Return the distinct cells and each row's index into them, which for null is their count."""
    chunks = pc.dictionary_encode(column).chunks  # they share one dictionary
    distinct = pa.chunked_array([chunk.dictionary for chunk in chunks[-1:]], column.type)
    indices = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32())
    return distinct, indices.fill_null(len(distinct)).to_numpy()


def _get_mask(flags: pa.ChunkedArray) -> np.ndarray:
    return flags.fill_null(False).to_numpy().astype(bool, copy=False)


def _format_missing_hint(cell: str) -> str:
    return f"if it is a missing value, pass --missing={quote_cell(cell)} (in Python, missing=)"
