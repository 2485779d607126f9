"""The options for reading a table, and the result."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. Each field is the command's option of the same name."""

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool | None = None
    sheet: str | None = None
    query: str | None = None
    table: str | None = None


@dataclass(frozen=True)
class Source:
    """A table as read. `rows` is copied to the output unchanged; `values` is clustered.

    `normalized` is `rows` with normalized column names and decimal marks. `values` is `normalized`
    with null in totals rows and footnotes, and with serial dates converted to dates.
    """

    rows: pa.Table
    normalized: pa.Table
    values: pa.Table
    delimiter: str | None = None  # of a text file
    first_line: int | None = None  # of the first data row, when each row is one line
