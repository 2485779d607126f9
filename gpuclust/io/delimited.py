"""CSV and TSV input. Every cell is read as text, so pass-through columns are unchanged."""

import codecs
import csv
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import csv as arrow_csv

from gpuclust.io import parsing
from gpuclust.io.errors import DataError, quote_cell
from gpuclust.io.frames import generate_names
from gpuclust.io.header import get_probe_rows, starts_with_header
from gpuclust.io.options import ReadOptions, Source
from gpuclust.io.spreadsheet import create_source
from gpuclust.io.text_layout import Layout, infer_layouts, iterate_lines

PROBE_LINES = 20
# Also the maximum length of a row.
BLOCK_BYTES = 16 << 20


def read_delimited(content: bytes, options: ReadOptions, delimiter: str | None) -> Source:
    """Parse strictly: a ragged row or an unclosed quote is an error with its line number."""
    csv.field_size_limit(BLOCK_BYTES)
    layouts = infer_layouts(_convert_to_utf8(content, options.encoding), options, delimiter)
    (content, delimiter, n_skipped, has_header), grid = _parse_first_layout(layouts)
    if options.delimiter is None and grid.num_columns == 1:
        _reject_unsplit_rows(grid.column(0))

    if has_header is None:
        has_header = starts_with_header(get_probe_rows(grid))
    rows = grid
    if has_header:
        rows = grid[1:].rename_columns([column[0].as_py() for column in grid.columns])
    is_line_per_row = content.count(b"\n") == len(grid)
    first_line = n_skipped + 1 + has_header if is_line_per_row else None
    return create_source(rows, options.decimal, delimiter, first_line)


def _convert_to_utf8(content: bytes, encoding: str) -> bytes:
    try:
        if encoding != "utf-8" or not content.isascii():
            content = content.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"line {line} is not {encoding} text: pass --encoding (Excel saves cp1252, or "
            "utf-16 for Unicode text), or --format if this is not a text file"
        ) from None
    if b"\0" in content:
        raise DataError("the input contains NUL bytes: pass --encoding utf-16-le, or --format")
    return content if content.endswith(b"\n") else content + b"\n"


def _parse_first_layout(layouts: Iterator[Layout]) -> tuple[Layout, pa.Table]:
    """Return the first layout that parses. Only space-delimited text has alternative layouts."""
    errors: list[DataError] = []
    for layout in layouts:
        try:
            return layout, _parse_grid(layout.content, layout.delimiter, layout.skipped_lines)
        except DataError as error:
            errors.append(error)
            if layout.delimiter != " ":
                break
    raise errors[0]


def _parse_grid(content: bytes, delimiter: str, n_skipped: int) -> pa.Table:
    names = generate_names(len(next(csv.reader(iterate_lines(content), delimiter=delimiter))))
    has_quotes = b'"' in content
    try:
        grid = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        _validate_lines(content, delimiter, n_skipped)
        raise DataError(str(error)) from None
    # After an unclosed quote, Arrow reads the following rows into one cell.
    if has_quotes and any(parsing.contains_any(column, "\n\r") for column in grid.columns):
        _validate_lines(content, delimiter, n_skipped)
    return grid


def _validate_lines(content: bytes, delimiter: str, n_skipped: int) -> None:
    reader = csv.reader(iterate_lines(content), delimiter=delimiter, strict=True)
    line = first_line = n_skipped + 1
    width = None
    try:
        for row in reader:
            width = width or len(row)
            if len(row) != width and "".join(row).strip():
                raise DataError(
                    f"line {line} has {len(row)} cells where line {first_line} has {width}: "
                    "correct it, pass --skip-rows N if a title precedes the header, or "
                    f"--delimiter if cells are not separated by {delimiter!r}"
                )
            line = n_skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"line {line} has a quote that is not closed properly ({error})") from None


def _reject_unsplit_rows(column: pa.ChunkedArray) -> None:
    head = column[:PROBE_LINES]
    is_unsplit = parsing.match_regex(head, r"[\t;,|]|\d +[-+]?\d")
    if 2 * is_unsplit.sum() > len(head):
        raise DataError(
            f"{quote_cell(head[int(is_unsplit.argmax())].as_py())} was read as one cell: pass "
            "--delimiter, and --skip-rows N if a title precedes the header"
        )
