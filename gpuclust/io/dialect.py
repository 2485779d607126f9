"""The decimal mark and the grouping marks of numbers in text.

If the cells are ambiguous, the error names the option that resolves the ambiguity.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io import parsing
from gpuclust.io.errors import CellError, quote_cell
from gpuclust.io.frames import record_decimal_mark

# The number of cells sampled to infer a column's number format.
PROBE_ROWS = 1000

GROUPING_MARKS = (",", " ", "'", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}")
COMMA_DECIMAL = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+|[1-9]\d{0,2}([\pZ']\d{3})+),\d+([eE][+-]?\d+)?$"
COMMA_GROUPED = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
POINT_GROUPED = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"
SPACE_GROUPED = r"^[+-]?[1-9]\d{0,2}([\pZ']\d{3})+(\.\d+)?$"


def normalize_decimal_marks(table: pa.Table, decimal: str | None) -> pa.Table:
    """Return `table` with the numbers in its text columns formatted as 1234.5.

    The schema metadata records the decimal mark that was applied.
    """
    candidates = _find_candidates(table, GROUPING_MARKS)
    if decimal is None and any(parsing.contains_any(text, ",") for text in candidates.values()):
        decimal = _infer_decimal_mark(candidates)
    if decimal == ",":  # then 1.234 is an integer
        candidates = _find_candidates(table, (*GROUPING_MARKS, "."))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name, text in candidates.items():
        patterns = [COMMA_DECIMAL, POINT_GROUPED] if decimal == "," else [COMMA_GROUPED]
        is_formatted = pc.match_substring_regex(text, "|".join([*patterns, SPACE_GROUPED]))
        if decimal == ",":
            _reject_decimal_points(name, text)
        grouping = r"[.\pZ']" if decimal == "," else r"[,\pZ']"
        number = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), ",", ".")
        columns[name] = pc.if_else(is_formatted.fill_null(False), number, columns[name])
    return record_decimal_mark(pa.table(columns), decimal)


def _find_candidates(table: pa.Table, marks: tuple[str, ...]) -> dict[str, pa.ChunkedArray]:
    """Return the mostly numeric text columns that contain one of `marks`, without unit signs."""
    return {
        name: _strip_cells(column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if parsing.is_text(column.type)
        and _is_mostly_numeric(column)
        and parsing.contains_any(column, marks)
    }


def _strip_cells(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return parsing.strip_unit_signs(parsing.mask_values(text, parsing.MISSING_MARKERS))


def _is_mostly_numeric(column: pa.ChunkedArray) -> bool:
    probe = parsing.sample_cells(column, PROBE_ROWS)
    if parsing.try_cast_numbers(probe) is not None:
        return True
    probe = _strip_cells(probe).drop_null()
    patterns = parsing.NUMBER, COMMA_DECIMAL, COMMA_GROUPED, POINT_GROUPED, SPACE_GROUPED
    return bool(2 * parsing.match_regex(probe, "|".join(patterns)).sum() >= len(probe))


def _infer_decimal_mark(columns: dict[str, pa.ChunkedArray]) -> str:
    """Return "," if some cell is valid only with a decimal comma, else ".". Raise if ambiguous."""
    ambiguous = None
    for name, text in columns.items():
        as_decimal = parsing.match_regex(text, COMMA_DECIMAL)
        as_grouped = parsing.match_regex(text, COMMA_GROUPED)
        if (as_grouped & ~as_decimal).any():
            return "."
        if (as_decimal & ~as_grouped).any():
            # Among decimal points, a single 1,5 is a typo, which `read_numbers` reports.
            return "," if as_decimal.sum() > _has_decimal_point(text).sum() else "."
        if as_decimal.any() and ambiguous is None:
            ambiguous = int(as_decimal.argmax()), name, text
    if ambiguous is None:
        return "."
    row, name, text = ambiguous
    problem = f"the comma in {quote_cell(text[row].as_py())} could mark decimals or thousands"
    raise CellError(row, name, f"{problem}: pass --decimal ',' or --decimal '.'")


def _has_decimal_point(text: pa.ChunkedArray) -> np.ndarray:
    has_point = parsing.match_regex(text, parsing.NUMBER) & parsing.match_regex(text, r"\.")
    return has_point & ~parsing.match_regex(text, POINT_GROUPED)


def _reject_decimal_points(name: str, text: pa.ChunkedArray) -> None:
    if (has_point := _has_decimal_point(text)).any():
        row = int(has_point.argmax())
        problem = f"{quote_cell(text[row].as_py())} has a decimal point among decimal commas"
        raise CellError(row, name, f"{problem}: correct it, or pass --decimal '.'")
