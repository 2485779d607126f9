"""Inferring a text file's delimiter, and rewriting what surrounds its table into plain CSV.

That covers Excel's `sep=` line, titles, footnotes, NumPy's `#` lines, R's header without a cell
for the row names, and columns that are aligned with spaces.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuclust.io.errors import DataError
from gpuclust.io.header import MAX_TITLE_ROWS, Rows, count_title_rows, is_number
from gpuclust.io.options import ReadOptions

# In order of preference where several fit: 1,5;2,5 is two numbers, not three.
DELIMITERS = "\t;,|"
PROBE_LINES = 3 * MAX_TITLE_ROWS
# Footnotes are searched for in this many bytes at the end of the file.
MAX_FOOTER_BYTES = 4096

SEP_LINE = re.compile(rb'"?sep=([\t -!#-~])"?[\t;,| ]*(\r\n?|\n)', re.I)
# A first line such as 1,5 2,5 has two cells, not three.
SPACED_DECIMAL_COMMAS = re.compile(rb" *-?\d+,\d+( +-?\d+,\d+)+ *[\r\n]")
# R escapes a quote inside quotes with a backslash.
QUOTED_CELL = rb'"(?:\\"|""|[^"])*"(?!\S)'
# Cells between any spaces or, where a cell may contain a space, between two or more.
ALIGNED_CELLS = re.compile(QUOTED_CELL + rb"|\S+"), re.compile(QUOTED_CELL + rb"|\S+(?: \S+)*")


class Layout(NamedTuple):
    content: bytes  # from the header, or from the first row of data
    delimiter: str
    skipped_lines: int  # that precede `content` in the file
    has_header: bool | None  # None if neither the options nor the layout determine it


def iterate_lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def infer_layouts(content: bytes, options: ReadOptions, delimiter: str | None) -> Iterator[Layout]:
    """Yield the layouts that fit the top rows, best first, and last one that need not fit.

    `delimiter` is the one that the file's name implies. csv.Sniffer is misled by apostrophes.
    """
    sep_line = SEP_LINE.match(content)
    delimiter = options.delimiter or (sep_line[1].decode() if sep_line else delimiter)
    content, skipped_lines = _skip_lines(content, max(options.skip_rows, sep_line is not None))
    if not content or content.isspace():
        raise DataError("the input is empty")
    content, comment, comment_lines = _split_comments(content, options.header)
    skipped_lines += comment_lines

    def fit_layout(text: bytes, delimiter: str, allow_title: bool) -> Iterator[Layout]:
        layout = Layout(_remove_footer(text, delimiter), delimiter, skipped_lines, options.header)
        if fitted := _fit_table(layout, allow_title):
            yield _add_comment_header(fitted, comment)

    delimiters = (delimiter or DELIMITERS).replace(" ", "")
    if delimiter is None and SPACED_DECIMAL_COMMAS.match(content):
        delimiters = delimiters.replace(",", "")
    for allow_title in (False, True):
        for candidate in delimiters:
            yield from fit_layout(content, candidate, allow_title)
    if delimiter == " " or (delimiter is None and _has_aligned_numbers(content)):
        yield from fit_layout(_collapse_spaces(content, ALIGNED_CELLS[0]), " ", True)
        yield from fit_layout(content, " ", True)  # an empty cell between two single spaces
        yield from fit_layout(_collapse_spaces(content, ALIGNED_CELLS[1]), " ", True)
        yield from fit_layout(_split_fixed_width(content), " ", False)
        delimiter = delimiter or " "

    def count_splits(candidate: str) -> int:
        return sum(len(row[1:]) for row in _parse_head(content, candidate)[0]) + (candidate == ",")

    delimiter = delimiter or max(DELIMITERS, key=count_splits)
    yield _add_comment_header(Layout(content, delimiter, skipped_lines, options.header), comment)


def _skip_lines(content: bytes, line_count: int) -> tuple[bytes, int]:
    """Return the content after `line_count` lines and any blank rows, and the lines skipped."""
    offset = skipped = 0
    for line in iterate_lines(content):
        if skipped >= line_count and line.strip(DELIMITERS + ' "\r\n'):
            break
        offset += len(line.encode())
        skipped += 1
    return content[offset:], skipped


def _split_comments(content: bytes, has_header: bool | None) -> tuple[bytes, str, int]:
    """Split off the `# ` lines that numpy.savetxt puts above rows of floats.

    Returns the rest, the last of those lines, and their count. Above other rows, `# of items` is a
    column name.
    """
    comment, line_count = "", 0
    for line in iterate_lines(content):
        if not line.startswith("#"):
            cells = re.split(r"[\s,;|]+", line.strip())
            is_savetxt = all(map(is_number, cells)) and ("." in cells[0] or " " in line.strip())
            if line_count and is_savetxt:
                rest, line_count = _skip_lines(content, line_count)
                return rest, "" if has_header is False else comment, line_count
            break
        comment, line_count = line.lstrip("#").strip(), line_count + 1
    return content, "", 0


def _add_comment_header(layout: Layout, comment: str) -> Layout:
    """Make `comment` the header if it has a name for each column, under any delimiter."""
    if not comment:
        return layout
    width = len(next(iter(_parse_head(layout.content, layout.delimiter)[0]), []))
    for separator in (*DELIMITERS, None):
        if len(names := comment.split(separator)) == width:
            content = _format_rows([names], delimiter=layout.delimiter) + layout.content
            return Layout(content, layout.delimiter, layout.skipped_lines - 1, True)
    return layout


def _parse_head(content: bytes, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the top rows up to any misplaced quote, and the line count after each."""
    reader = csv.reader(iterate_lines(content), delimiter=delimiter, strict=True)
    rows, line_counts = [], []
    try:
        for row in islice(reader, PROBE_LINES):
            rows.append(row if len(row) > 1 or "".join(row).strip() else [])
            line_counts.append(reader.line_num)
    except csv.Error:
        return [], []
    return rows, line_counts


def _is_table(rows: Rows) -> bool:
    widths = {len(row) for row in rows if row}
    return len(widths) == 1 and min(widths) > 1


def _fit_table(layout: Layout, allow_title: bool) -> Layout | None:
    """Return `layout` adjusted so that its top rows are a table; None if they cannot be."""
    content, delimiter, skipped_lines, has_header = layout
    rows, line_counts = _parse_head(content, delimiter)
    if not (_is_table(rows) or (allow_title and any(len(row) > 1 for row in rows))):
        return None
    title_rows = count_title_rows(rows) if has_header is None else 0
    if title_rows and _is_table(rows[title_rows:]):
        content, line_count = _skip_lines(content, line_counts[title_rows - 1])
        return Layout(content, delimiter, skipped_lines + line_count, True)
    if _is_table(rows):
        return layout
    if has_header is not False and _has_row_names(rows, content, delimiter):
        return Layout(delimiter.encode() + content, delimiter, skipped_lines, True)
    return None


def _has_row_names(rows: Rows, content: bytes, delimiter: str) -> bool:
    """Return whether the header lacks only a cell for the row names, as R and pandas write it.

    An unquoted header above commas or semicolons is more likely to have lost a name.
    """
    header, *body = filter(None, rows)
    return (
        _is_table(body)
        and len(header) == len(body[0]) - 1
        and any(row[-1] for row in body)  # or each row merely ends with a delimiter
        and len({row[0] for row in body}) == len(body) > 1
        and (content.startswith(b'"') or (delimiter in " \t" and len(header) > 1))
    )


def _remove_footer(content: bytes, delimiter: str) -> bytes:
    """Remove the final lines of prose that start with # or follow an empty line."""
    lines = content[-MAX_FOOTER_BYTES:].splitlines(keepends=True)
    width = len(next(csv.reader(iterate_lines(content), delimiter=delimiter), []))
    footer_bytes = byte_count = 0
    for line in reversed(lines[1:]):
        text = line.decode().strip()
        cells = next(csv.reader([text], delimiter=delimiter), [])
        is_comment = text.startswith("# ") and (delimiter == " " or len(cells) != width)
        is_prose = len(cells) < width and not any(map(is_number, cells))
        if text and not (is_comment or is_prose):
            break
        byte_count += len(line)
        if is_comment or not text:
            footer_bytes = byte_count
    has_text = footer_bytes and content[-footer_bytes:].strip()
    return content[:-footer_bytes] if has_text else content


def _has_aligned_numbers(content: bytes) -> bool:
    """Return whether spaces separate the cells, unlike in one column of names or of 2.5 kg."""
    lines = list(filter(str.strip, islice(iterate_lines(content), PROBE_LINES)))
    if any("\t" in line and re.search(r"\S \S", line) for line in lines):
        return False  # the tabs separate cells, and the spaces are inside them
    rows = [line.split() for line in lines]
    if len(rows[0]) == 1 and max(map(len, rows)) == 2 and not content.startswith(b'"'):
        return False
    is_grouped = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})*([.,]\d+)?").fullmatch
    if all(is_grouped(" ".join(row)) for row in rows[1:]):
        return False
    lower_rows = rows[len(rows) // 2 :]
    is_plain = re.compile(r'"[^"]*"|[^;,|]+|-?\d+,\d+').fullmatch
    return all(
        len(row) > 1
        and (row[0].startswith('"') or (any(map(is_number, row)) and all(map(is_plain, row))))
        for row in lower_rows
    )


def _collapse_spaces(content: bytes, cell_pattern: re.Pattern[bytes]) -> bytes:
    """Return the content with exactly one space between cells, and as many lines."""
    paddings = (b"  ", b"\t", b"\n ", b" \n", b" \r", b'\\"')
    if not content.startswith(b" ") and not any(padding in content for padding in paddings):
        return content

    def quote_cell(cell: bytes) -> bytes:
        if cell.startswith(b'"'):
            return cell[:-1].replace(b'\\"', b'""') + cell[-1:]
        return b'"%s"' % cell.replace(b'"', b'""') if b" " in cell else cell

    lines = map(cell_pattern.findall, content.splitlines())
    return b"".join(b" ".join(map(quote_cell, cells)) + b"\n" for cells in lines)


def _split_fixed_width(content: bytes) -> bytes:
    """Return right-aligned columns, as from DataFrame.to_string, as quoted cells; else b"".

    A column ends where the header and the data both end a word and every line has a space.
    """
    lines = content.decode().rstrip("\r\n").splitlines()
    if len(set(map(len, lines))) != 1 or len(lines) < 2:
        return b""
    is_filled = np.array(lines).view("U1").reshape(len(lines), -1) != " "
    is_end = is_filled[1:].any(axis=0) & ~np.append(is_filled.any(axis=0)[1:], False)
    is_index = is_end & (is_end.cumsum() == 1) & is_filled[1:, 0].all()  # which has no name
    ends = np.flatnonzero((is_end & is_filled[0]) | is_index) + 1
    if not len(ends) or ends[-1] != len(lines[0]):
        return b""
    spans = list(pairwise([0, *ends.tolist()]))
    rows = ([line[start:stop] for start, stop in spans] for line in lines)
    return _format_rows(rows, delimiter=" ", quoting=csv.QUOTE_ALL, lineterminator="\n")


def _format_rows(rows: Iterable[list[str]], **dialect: Any) -> bytes:
    """Return `rows` as CSV, with their cells stripped of whitespace."""
    csv.writer(output := io.StringIO(), **dialect).writerows(map(str.strip, row) for row in rows)
    return output.getvalue().encode()
