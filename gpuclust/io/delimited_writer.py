"""CSV and TSV output, with minimal quoting and with spreadsheet formulas escaped."""

import operator
from functools import reduce
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuclust.io import parsing
from gpuclust.io.conversion import format_as_text, is_textual

BATCH_ROWS = 65_536
# The prefixes that OWASP lists. Spreadsheets that trim cells also evaluate them after spaces.
FORMULA = r"^( *[=+@-]|[\t\r]|\s+=)"
MAY_START_FORMULA = np.isin(np.arange(256), list(b"=+-@ \t\r\n"))
# A signed number in any notation, a phone number, or a placeholder such as "-". None of these
# can hold a function call or a cell reference.
NUMBER_OR_PHONE = (
    r"^ *(\++|[+-][$€£¥₹]?[\d\pZ.,'’()/:-]*(\d\.?[eE][+-]?\d+)?\pZ?[$€£¥₹%]?"  # noqa: RUF001
    r"|\+\d[\d ().-]*\d,? ?(?i:x|ext\.?) ?\d+|[+-](?i:inf|infinity|nan)) *$"
)
# The contiguous ASCII range ",-./0123456789".
FIRST_NUMERIC_BYTE, LAST_NUMERIC_BYTE = b",9"


class DelimitedWriter:
    """Writes the header on creation, then rows. Arrow's writer quotes all text or none."""

    def __init__(
        self, sink: BinaryIO, names: list[str], delimiter: str, escape_formulas: bool
    ) -> None:
        self._sink, self._delimiter, self._escape_formulas = sink, delimiter, escape_formulas
        self.escaped_count = 0
        self.write_table(pa.table([[name] for name in names], names))

    def write_table(self, table: pa.Table) -> None:
        for start in range(0, len(table), BATCH_ROWS):
            batch = table[start : start + BATCH_ROWS]
            columns = list(map(self._format_column, batch.column_names, batch.columns))
            quoted = list(map(self._quote_cells, columns))
            if all(map(operator.is_, columns, quoted)):  # twice as fast as the joins below
                options = csv.WriteOptions(
                    include_header=False, delimiter=self._delimiter, quoting_style="none"
                )
                csv.write_csv(pa.table(columns, batch.column_names), self._sink, options)
                continue
            text_type = pa.large_string()
            lines = pc.binary_join_element_wise(*quoted, pa.scalar(self._delimiter, text_type))
            line_list = pa.LargeListArray.from_arrays([0, len(lines)], lines.combine_chunks())
            self._sink.write(pc.binary_join(line_list, pa.scalar("\n", text_type))[0].as_buffer())
            self._sink.write(b"\n")

    def _format_column(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        text = format_as_text(name, column).fill_null("")
        if self._escape_formulas and is_textual(column.type):
            return pa.chunked_array(map(self._escape_cells, filter(len, text.chunks)), text.type)
        return text

    def _quote_cells(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return `text` with quotes where needed, or the same object if no cell needs them."""
        marks = [mark for mark in self._delimiter + '"\r\n' if parsing.contains_any(text, mark)]
        if not marks:
            return text
        needs_quotes = reduce(pc.or_, (pc.match_substring(text, mark) for mark in marks))
        quote, empty = pa.scalar('"', text.type), pa.scalar("", text.type)
        doubled = pc.replace_substring(text, '"', '""') if '"' in marks else text
        quoted = pc.binary_join_element_wise(quote, doubled, quote, empty)
        return pc.if_else(needs_quotes, quoted, text)

    def _escape_cells(self, text: pa.Array) -> pa.Array:
        rows = _find_formulas(text)
        if len(rows) == 0:
            return text
        self.escaped_count += len(rows)
        is_formula = np.zeros(len(text), bool)
        is_formula[rows] = True
        return pc.if_else(is_formula, pc.binary_replace_slice(text, 0, 0, "'"), text)


def _find_formulas(text: pa.Array) -> np.ndarray:
    """Return the indices of the formulas. Byte scans first rule out most cells cheaply."""
    offsets, data = parsing.get_text_buffers(text)
    offsets, data = offsets - offsets[0], data[offsets[0] : offsets[-1]]
    is_other = data - np.uint8(FIRST_NUMERIC_BYTE) > LAST_NUMERIC_BYTE - FIRST_NUMERIC_BYTE
    if np.count_nonzero(is_other) < len(text):  # mostly numbers: check only the other cells
        rows = np.unique(np.searchsorted(offsets, np.flatnonzero(is_other), side="right") - 1)
        rows = rows[MAY_START_FORMULA[data[offsets[rows]]]]
    else:
        rows = np.flatnonzero(MAY_START_FORMULA.take(data.take(offsets[:-1], mode="clip")))
    if len(rows) == 0:
        return rows
    for pattern, expected in ((NUMBER_OR_PHONE, False), (FORMULA, True)):
        rows = rows[parsing.match_regex(pa.chunked_array([text.take(rows)]), pattern) == expected]
    return rows
