"""Totals, units, footnotes and serial dates in a sheet or its text export."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io import parsing
from gpuclust.io.dialect import normalize_decimal_marks
from gpuclust.io.errors import DataError, quote_cell
from gpuclust.io.frames import convert_to_table
from gpuclust.io.header import is_number
from gpuclust.io.options import Source

# Summary rows and footnotes are searched for among this many final rows, and in the first row.
TAIL_ROWS = 10
# The number of rows sampled to test whether an unlabeled last row may be a total.
PROBE_ROWS = 200
PROBE_COLUMNS = 32
# A total of rounded cells differs from their sum.
SUM_TOLERANCE = 1e-3
TOTAL_LABEL = r"(?i)^(.* )?(sub-?)?(totals?|totale?|totaal|sum|summe|gesamt\w*|somme|suma):?$"
SUMMARY_LABEL = TOTAL_LABEL + r"|^(all|overall|mean|average|avg|median|min|max|mittelwert):?$"

# Day 25569 of a spreadsheet is 1970-01-01. The range is 1927 to 2064.
UNIX_EPOCH_SERIAL = 25_569
SERIAL_RANGE = 10_000, 60_000
DATE_NAME = re.compile(
    r"\b(date|datetime|timestamp|dob|birthday|\w*datum|fecha)\b|ed (at|on)$|^(day|time|month|born"
    r"|created|updated|modified|enrolled|joined|hired|registered|signup|started|ended|expires)$"
)
AMOUNT_NAME = re.compile(r"\b(to date|since|until|per|days|count|id|key)\b")


def create_source(
    rows: pa.Table, decimal: str | None, delimiter: str | None = None, first_line: int | None = None
) -> Source:
    """Return the `Source` for the `rows` of a sheet or a text file."""
    normalized = normalize_decimal_marks(convert_to_table(rows), decimal)
    values = _convert_serial_dates(_mask_summary_rows(normalized))
    return Source(rows, normalized, values, delimiter, first_line)


def _mask_summary_rows(table: pa.Table) -> pa.Table:
    """Return `table` with null in its rows of totals, units and footnotes."""
    if len(table) < 3:
        return table
    stop, footnotes = _find_footnotes(table)
    summaries = _find_summary_rows(table[:stop]) if stop > 2 else []
    if not (rows := [0] * _starts_with_units(table) + summaries + footnotes):
        return table
    warnings.warn(
        "totals, units and footnotes are not clustered, and get the label -1: "
        f"{len(rows):,} of the rows, first row {rows[0] + 1}",
        stacklevel=1,
    )
    is_masked = np.zeros(len(table), bool)
    is_masked[rows] = True
    columns = [pc.if_else(is_masked, None, column) for column in table.columns]
    return pa.table(columns, schema=table.schema)


def _get_cells(table: pa.Table) -> list[list[str]]:
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [["" if cell is None else str(cell).strip() for cell in row] for row in rows]


def _find_footnotes(table: pa.Table) -> tuple[int, list[int]]:
    """Return where the data ends, and the final rows with one cell of text below an empty row."""

    def is_footnote(row: list[str]) -> bool:
        filled = list(filter(None, row))
        return len(filled) <= 1 < len(row) and not any(map(is_number, filled))

    if not is_footnote(_get_cells(table[-1:])[0]):
        return len(table), []
    rows = np.flatnonzero(~parsing.find_blank_rows(table))[-TAIL_ROWS:].tolist()
    end = len(rows)
    for index in range(len(rows) - 1, 0, -1):
        if not is_footnote(_get_cells(table.slice(rows[index], 1))[0]):
            break
        if rows[index] > rows[index - 1] + 1:
            end = index
    return rows[end - 1] + 1 if rows else 0, rows[end:]


def _starts_with_units(table: pa.Table) -> bool:
    """Return whether the first row has a word above every numeric column, and not all the same."""
    top = table[:TAIL_ROWS].select(range(min(table.num_columns, PROBE_COLUMNS)))
    first, *below = _get_cells(top)
    cells = [
        cell
        for cell, *column in zip(first, *below, strict=True)
        if 2 * sum(map(is_number, column)) > len(column)
    ]
    words = set(cells).difference(parsing.MISSING_MARKERS)
    return len(words) > 1 and not any(cell[:1].isdigit() or is_number(cell) for cell in words)


def _find_summary_rows(table: pa.Table) -> list[int]:
    """Return the rows whose numbers aggregate the others', by their label or else by their sums."""
    last = len(table) - 1
    table = table.select(range(min(table.num_columns, PROBE_COLUMNS)))
    outer_rows = _get_cells(table[:1]) + _get_cells(table[-TAIL_ROWS:])
    if not any(re.match(SUMMARY_LABEL, cell) for row in outer_rows for cell in row):
        numeric = [index for index, cell in enumerate(outer_rows[-1]) if is_number(cell)]
        return [last] if numeric and _is_unlabeled_total(table.select(numeric)) else []
    labels = _find_labels(table)
    values = _parse_numbers(table)
    is_data = np.ones(len(table), bool)
    is_data[list(labels)] = False
    if not values.size or 2 * is_data.sum() < len(table):
        return []  # the label is a category
    aggregates, summaries, start = _aggregate_rows(values[is_data]), [], 0
    maxima = np.fmax.reduce(abs(values[is_data]), axis=0)
    for index, label in sorted(labels.items()):
        row, is_total = values[index], re.match(TOTAL_LABEL, label)
        candidates = aggregates[: 1 if is_total else None]
        if is_total and index > start:
            candidates = np.vstack([candidates, np.nansum(values[start:index], axis=0)])
        # The tolerance of a mean is the rounding of its cell.
        match_count = _count_matches(row, candidates, 0 if is_total else 0.5).max()
        half_count = np.isfinite(row).sum() / 2
        if match_count > half_count or (is_total and match_count and (abs(row) > maxima).any()):
            summaries.append(index)
        elif is_total and (abs(row) > 2 * maxima).sum() > half_count:
            raise DataError(
                f"row {index + 1}, {quote_cell(label)}, looks like a totals row, but its numbers "
                "are not the sums of the other rows: delete it, or change its label if it is data"
            )
        start = index + 1
    # Where most rows with such a label are data, the others match by chance.
    return summaries if 2 * len(summaries) >= len(labels) else []


def _find_labels(table: pa.Table) -> dict[int, str]:
    labels = {}
    for column in table.columns:
        if parsing.is_text(column.type):
            text = pc.utf8_trim_whitespace(column)
            for index in np.flatnonzero(parsing.match_regex(text, SUMMARY_LABEL)).tolist():
                labels[index] = text[index].as_py()
    return labels


def _is_unlabeled_total(table: pa.Table) -> bool:
    probe = abs(_parse_numbers(table[-PROBE_ROWS:]))
    if not (probe[-1] > 2 * np.fmax.reduce(probe[:-1], axis=0)).any():
        return False
    values = _parse_numbers(table)
    match_count = _count_matches(values[-1], np.nansum(values[:-1], axis=0), 0)
    # A single number equals a sum by chance in a short table.
    has_evidence = match_count > 1 or len(table) > TAIL_ROWS
    return bool(has_evidence and match_count > np.isfinite(values[-1]).sum() / 2)


def _aggregate_rows(values: np.ndarray) -> np.ndarray:
    functions = np.nansum, np.nanmean, np.nanmedian, np.nanmin, np.nanmax
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an all-NaN column
        return np.array([function(values, axis=0) for function in functions])


def _count_matches(row: np.ndarray, aggregates: np.ndarray, rounding: float) -> np.ndarray:
    """Count the cells of `row` that equal each aggregate, within `rounding` of a last digit."""
    digits = np.array([len(f"{value:.12g}".partition(".")[2]) for value in row])
    return np.isclose(row, aggregates, SUM_TOLERANCE, rounding * 10.0**-digits).sum(axis=-1)


def _parse_numbers(table: pa.Table) -> np.ndarray:
    """Return a column of floats for each column, with NaN where a cell is no finite number."""
    values = np.full((len(table), table.num_columns), np.nan)
    for index, column in enumerate(table.columns):
        if parsing.is_text(column.type):
            numbers = parsing.try_cast_numbers(pc.if_else(pc.equal(column, ""), None, column))
            if numbers is None:
                text = parsing.strip_unit_signs(pc.utf8_trim_whitespace(column))
                numbers = pc.if_else(parsing.match_regex(text, parsing.NUMBER), text, None)
            column = numbers
        elif not parsing.is_number(column.type):
            continue
        values[:, index] = column.cast(pa.float64(), safe=False).to_numpy()
    return np.where(abs(values) < 1e300, values, np.nan)


def _convert_serial_dates(table: pa.Table) -> pa.Table:
    """Return `table` with ISO dates in columns that are named as dates and hold day numbers.

    A date cell that lost its format is a number such as 45123, and only the column name
    distinguishes it from an amount.
    """
    columns = table.columns
    for index, name in enumerate(table.column_names):
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
        if DATE_NAME.search(words) and not AMOUNT_NAME.search(words):
            columns[index] = _convert_serial_column(columns[index])
    return pa.table(columns, names=table.column_names, metadata=table.schema.metadata)


def _convert_serial_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if np.isnan(_parse_numbers(pa.table({"": column[:PROBE_ROWS]}))).all():
        return column
    days = _parse_numbers(pa.table({"": column}))[:, 0]
    if not SERIAL_RANGE[0] <= np.nanmin(days) <= np.nanmax(days) <= SERIAL_RANGE[1]:
        return column
    milliseconds = np.rint(np.nan_to_num(days - UNIX_EPOCH_SERIAL) * 86_400_000).astype(np.int64)
    dates = pa.array(milliseconds).cast(pa.timestamp("ms"))
    if not (milliseconds % 86_400_000).any():
        dates = dates.cast(pa.date32())
    return pc.if_else(np.isnan(days), column.cast(pa.string()), dates.cast(pa.string()))
