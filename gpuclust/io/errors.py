"""Exceptions for invalid data and invalid options, and helpers for their messages."""

from collections.abc import Iterator
from contextlib import contextmanager

# Enough to identify a cell while keeping the message on one line.
MAX_QUOTED_LENGTH = 60


class DataError(ValueError):
    """The data cannot be read or clustered."""


class UsageError(ValueError):
    """The options conflict with each other or with the data's columns."""


class CellError(DataError):
    """A cell is invalid. `row` is zero-based; the message numbers data rows from 1."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        return self.format_message(first_line=None)

    def format_message(self, first_line: int | None) -> str:
        """Return the message, with a line number if the first data row is on `first_line`."""
        line = "" if first_line is None else f" (line {first_line + self.row})"
        return f"row {self.row + 1}{line}, column {self.column!r}: {self.problem}"


@contextmanager
def offset_rows(first_row: int) -> Iterator[None]:
    """Add `first_row`, the offset of a batch, to the row of a `CellError` raised in the block."""
    try:
        yield
    except CellError as error:
        raise CellError(first_row + error.row, error.column, error.problem) from None


@contextmanager
def wrap_read_errors(format_name: str, subject: str = "the input") -> Iterator[None]:
    """Convert any exception that a decoding library raises for a corrupt file to `DataError`."""
    try:
        yield
    except (DataError, UsageError, MemoryError, ImportError):
        raise
    except BaseException as error:
        # A panic in a Rust extension is a BaseException of a class that cannot be imported.
        is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not is_failure or (isinstance(error, OSError) and error.filename is not None):
            raise  # an interrupt, or a file that cannot be opened
        raise DataError(f"{subject} cannot be read as {format_name}: {error}") from None


def quote_cell(cell: object) -> str:
    """Return `cell` truncated and quoted for a message."""
    text = str(cell)
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "...")


def join_names(names: list[str], limit: int = 8) -> str:
    """Return the first `limit` of `names`, quoted for a message."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(quote_cell, names[:limit])) + rest
