"""Detection of the header of a text file or a sheet, and of the title rows above it.

If the cells are ambiguous, the error names the option that resolves the ambiguity.
"""

import re
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuclust.io.errors import DataError, quote_cell
from gpuclust.io.parsing import MISSING_MARKERS

# The rows and columns that are compared with a candidate header.
PROBE_ROWS = 1000
PROBE_COLUMNS = 32
MAX_TITLE_ROWS = 20
# Enough non-missing cells to tell whether most of a column is numbers.
TYPE_PROBE_CELLS = 100
# The minimum number of rows from which a column's range and notation are inferred.
MIN_EVIDENCE_ROWS = 10
# Six independent values are in monotonic order with probability 2 / 6! = 0.3%.
MIN_MONOTONIC_COLUMNS = 6

NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}$€£]*[.,]?\d[\d.,'\s]*(e[+-]?\d+)?[%$€£]?|[+-]?(nan|inf|infinity)", re.I
)
INTEGER = re.compile(r"-?\d{1,18}")
FRACTION = re.compile(r"-?\d+[.,]\d+([eE][+-]?\d+)?")

Rows = Sequence[Sequence[str]]


class _Column(NamedTuple):
    first: str  # the cell in the candidate header
    below: list[str]  # the non-empty cells under it
    is_numeric: bool


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell.strip()) is not None


def get_probe_rows(grid: pa.Table) -> Rows:
    """Return the top left cells of a table of text, with "" for null."""
    columns = grid[: PROBE_ROWS + 1].columns[:PROBE_COLUMNS]
    return list(zip(*(column.fill_null("").to_pylist() for column in columns), strict=True))


def count_title_rows(rows: Rows) -> int:
    """Return how many rows precede an unambiguous header; 0 if there are none, or it is unclear."""
    counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    width = max(counts, default=0)
    for index in range(1, min(len(rows) - 1, MAX_TITLE_ROWS + 1)):
        header, previous = rows[index], rows[index - 1]
        is_separated = counts[index - 1] == 0
        if counts[index] < max(2, width - 1) or len(header) != len(rows[index + 1]):
            continue
        max_count = counts[index] - 1 if is_separated else max(1, counts[index] // 2)
        if all(len(rows[i]) != len(header) or counts[i] <= max_count for i in range(index)):
            may_be_row_names = len(previous) == len(header) - 1 and counts[index - 1] > 1
            if _is_unambiguous_header(_split_columns(rows[index:]), not may_be_row_names):
                return index
    return 0


def _is_unambiguous_header(columns: list[_Column], allow_years: bool) -> bool:
    names = [column.first for column in columns if column.is_numeric and column.first]
    max_count = max(len(column.below) for column in columns)
    filled = [column for column in columns if 2 * len(column.below) > max_count]
    # Only the first column may lack a name, as an index does.
    if any(c.first in c.below for c in columns) or not all(c.first for c in filled[1:]):
        return False
    if not names:  # all text: a name does not recur in its column, whereas categories do
        return any(map(_is_categorical, columns))
    numbers = [name for name in names if is_number(name) or name in MISSING_MARKERS]
    return not numbers or (allow_years and len(numbers) > 2 and _is_arithmetic_sequence(numbers))


def starts_with_header(rows: Rows) -> bool:
    """Return whether the first of `rows` names the columns."""
    columns = _split_columns(rows)
    filled = [column.first for column in columns if column.first]
    if len(columns) > 1 and len(filled) <= 1 and not columns[-1].first and columns[-1].below:
        raise DataError(
            f"the first row, {quote_cell(''.join(filled))}, looks like a title: pass --skip-rows "
            "with the number of lines above the header, or --header if it is the header"
        )
    numeric = [c for c in columns if c.is_numeric and c.first not in MISSING_MARKERS]
    has_header: bool | None
    if not all(is_number(column.first) for column in numeric):
        # Text above numbers is a header, unless it may be an invalid cell: 1.5, abc, 2.5.
        has_header = None if any(FRACTION.fullmatch(c.first) for c in numeric) else True
    elif numeric:
        has_header = _classify_numeric_row(numeric, [c for c in columns if not c.is_numeric])
    elif 2 * sum(column.first in column.below for column in columns) > len(columns):
        has_header = None
    else:
        has_header = len(rows) > 1 or not _is_numeric(filled)
    if has_header is None:
        raise DataError(
            f"the first row, {quote_cell(', '.join(filled))}, could be column names or data: "
            "pass --header or --no-header"
        )
    return has_header


def _classify_numeric_row(numeric: list[_Column], text: list[_Column]) -> bool | None:
    """Return whether numbers above numbers are names (years, doses, wavelengths), or None."""
    cells = [column.first for column in numeric]
    if _is_arithmetic_sequence(cells):
        # 0, 1, 2 or 2019, 2020, 2021 are names above fractions, and may be either above integers.
        return any(re.search("[.,]", cell) for c in numeric for cell in c.below) or None
    if len(set(cells)) < len(cells) or min(len(c.below) for c in numeric) < MIN_EVIDENCE_ROWS:
        return False
    row_count = min(len(column.below) for column in numeric)
    values = np.array([[_parse_float(x) for x in (c.first, *c.below[:row_count])] for c in numeric])
    signs = np.sign(np.diff(values.clip(-1e300, 1e300), axis=0))
    is_monotonic = abs(signs.sum(axis=0)) == len(signs)
    # Columns that differ in scale are in the same order in every row.
    is_ordered = len(numeric) > 1 and is_monotonic[0] and is_monotonic[1:].mean() < 0.6
    differs_in_notation = all(
        INTEGER.fullmatch(c.first) and not any(map(INTEGER.fullmatch, c.below)) for c in numeric
    )
    has_label = any(map(_is_label, text))
    if differs_in_notation and is_ordered and (has_label or len(numeric) > 2):
        return True
    low, high = np.fmin.reduce(values[:, 1:], axis=1), np.fmax.reduce(values[:, 1:], axis=1)
    with np.errstate(all="ignore"):
        is_outlier = np.maximum(values[:, 0] - high, low - values[:, 0]) > high - low
    evidence = [has_label, is_ordered, differs_in_notation, is_outlier.mean() > 0.5]
    is_ambiguous = (
        sum(map(bool, evidence)) > 1
        or (differs_in_notation and len(numeric) > 2)
        or (is_ordered and len(numeric) >= MIN_MONOTONIC_COLUMNS)
    )
    return None if is_ambiguous else False


def _split_columns(rows: Rows) -> list[_Column]:
    columns = []
    for index, first in enumerate(rows[0][:PROBE_COLUMNS]):
        below = [cell for row in rows[1:] if index < len(row) and (cell := row[index].strip())]
        columns.append(_Column(first.strip(), below, _is_numeric(below)))
    return columns


def _is_numeric(cells: list[str]) -> bool:
    present = list(
        islice((cell for cell in cells if cell not in MISSING_MARKERS), TYPE_PROBE_CELLS)
    )
    return 0 < len(present) <= 2 * sum(map(is_number, present))


def _is_categorical(column: _Column) -> bool:
    return 0 < 3 * len(set(column.below)) <= len(column.below)


def _is_label(column: _Column) -> bool:
    """Return whether the first cell is unlike the ids or the categories below it."""
    if not column.below or column.first in column.below:
        return False
    has_digit = re.compile(r"\d").search
    return _is_categorical(column) or (
        not has_digit(column.first) and all(map(has_digit, column.below))
    )


def _parse_float(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _is_arithmetic_sequence(cells: list[str]) -> bool:
    """Return whether the cells are equally spaced increasing integers, like indices or years."""
    if not all(INTEGER.fullmatch(cell) and cell[0] != "-" for cell in cells):
        return False
    values = list(map(int, cells))
    steps = {after - before for before, after in pairwise(values)}
    if len(values) < 3:
        return steps == {1} or values == [0]
    return len(steps) == 1 and min(steps) > 0
