"""Reading a file, a Parquet directory, standard input or a database into a `Source`."""

import io
import lzma
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpuclust.io import formats
from gpuclust.io.atomic import STANDARD_STREAM
from gpuclust.io.delimited import read_delimited
from gpuclust.io.dialect import normalize_decimal_marks
from gpuclust.io.errors import DataError, UsageError, join_names, offset_rows, wrap_read_errors
from gpuclust.io.excel import read_excel
from gpuclust.io.frames import convert_array, convert_to_table
from gpuclust.io.options import ReadOptions, Source
from gpuclust.io.spreadsheet import create_source

NO_ROWS = "the input is empty: it has no rows of data"
# Peak bytes per cell while a batch is labeled: its raw, parsed, encoded and written copies.
BYTES_PER_CELL = 128
MAX_BATCH_CELLS = 4_000_000


def read_source(location: str, options: ReadOptions) -> Source:
    """Read every row of `location`, in order."""
    if formats.is_url(location):
        from gpuclust.io.sql import read_query

        source = _create_typed_source(read_query(location, options.query, options.table), options)
    elif _get_seekable_format(location, options) == "parquet":
        from gpuclust.io.parquet import ParquetFiles

        source = _create_typed_source(ParquetFiles(Path(location)).read_all(), options)
    else:
        source = _read_file(location, options)
    if source.rows.num_rows == 0 or source.rows.num_columns == 0:
        raise DataError(NO_ROWS)
    return source


def read_batches(location: str, options: ReadOptions, max_bytes: int | None) -> Iterator[Source]:
    """Yield the rows in batches. Parquet and .npy are streamed; other formats are one batch."""
    file_format = None if formats.is_url(location) else _get_seekable_format(location, options)
    if file_format == "parquet":
        from gpuclust.io.parquet import ParquetFiles

        files = ParquetFiles(Path(location))
        tables = files.read_tables(max(1, get_batch_cells(max_bytes) // files.values_per_row))
    elif file_format == "npy":
        with wrap_read_errors(file_format):
            array = np.load(location, mmap_mode="r", allow_pickle=False)
        tables = map(convert_array, split_array(array, max_bytes))
    else:
        yield read_source(location, options)
        return
    n_rows = 0
    for table in filter(len, tables):
        with offset_rows(n_rows):
            source = _create_typed_source(table, options)
        yield source
        n_rows += len(table)
    if n_rows == 0:
        raise DataError(NO_ROWS)


def iterate_batches(X: Any, max_bytes: int | None, options: ReadOptions) -> Iterable[Any]:
    """Return the batches of a path, an array or a memory map. A frame is one batch."""
    if isinstance(X, str | os.PathLike):
        return (source.values for source in read_batches(os.fspath(X), options, max_bytes))
    return split_array(X, max_bytes) if isinstance(X, np.ndarray) else [X]


def get_batch_cells(max_bytes: int | None) -> int:
    if max_bytes is None:
        return MAX_BATCH_CELLS
    return min(MAX_BATCH_CELLS, max_bytes // BYTES_PER_CELL)


def split_array(array: np.ndarray, max_bytes: int | None) -> Iterator[np.ndarray]:
    array = np.atleast_1d(array)
    n_rows = max(1, get_batch_cells(max_bytes) // max(1, array[:1].size))
    return (array[start : start + n_rows] for start in range(0, max(1, len(array)), n_rows))


def _get_seekable_format(location: str, options: ReadOptions) -> str | None:
    """Return the format of a directory or a seekable uncompressed file; None for a stream."""
    if options.query or options.table:
        raise UsageError("--query and --table need a database URL, such as sqlite:///school.db")
    path = Path(location)
    if path.is_dir():
        return "parquet"
    is_seekable = path.is_file() and path.stat().st_size > 0 and not formats.get_codec(location)
    return (options.format or formats.get_format(location)) if is_seekable else None


def _create_typed_source(rows: pa.Table, options: ReadOptions) -> Source:
    values = normalize_decimal_marks(convert_to_table(rows), options.decimal)
    return Source(rows, values, values)


def _read_file(location: str, options: ReadOptions) -> Source:
    file_format = options.format or formats.get_format(location)
    if file_format is None:
        raise UsageError(
            f"cannot infer the format of {location!r}: pass --format "
            f"({', '.join(formats.INPUT_FORMATS)}), or a database as sqlite:///FILE"
        )
    is_text = file_format in formats.TEXT_FORMATS
    file: Path | BinaryIO = Path(location)
    if is_text or _get_seekable_format(location, options) is None:
        if not (content := _read_bytes(location)):
            raise DataError("the input is empty")
        if is_text:
            return read_delimited(content, options, "\t" if file_format == "tsv" else None)
        file = io.BytesIO(content)
    if file_format == "excel":
        return create_source(read_excel(file, options), options.decimal)
    with wrap_read_errors(file_format):
        rows = {"parquet": _read_parquet, "arrow": _read_arrow}.get(file_format, _read_numpy)(file)
    return _create_typed_source(rows, options)


def _read_bytes(location: str) -> bytes:
    is_stdin = location == STANDARD_STREAM
    content = sys.stdin.buffer.read() if is_stdin else Path(location).read_bytes()
    codec = formats.get_codec(location)
    if codec is None:
        return content
    with wrap_read_errors(codec):
        if codec == "xz":
            return lzma.decompress(content)
        return pa.input_stream(pa.py_buffer(content), codec).read()


def _read_parquet(file: Path | BinaryIO) -> pa.Table:
    from gpuclust.io.parquet import read_stream

    return read_stream(file)


def _read_arrow(file: Path | BinaryIO) -> pa.Table:
    with pa.input_stream(file, compression=None) as stream:
        is_file_format = stream.read(6) == b"ARROW1"
        stream.seek(0)
        table = (pa.ipc.open_file if is_file_format else pa.ipc.open_stream)(stream).read_all()
    # The buffers come unchecked from the file, and a corrupt offset would crash a kernel.
    for column in table.columns:
        column.validate(full=column.type != pa.date64())  # writers put times of day in date64
    table.column_names  # noqa: B018 (decodes the names, which may be corrupt too)
    return table


def _read_numpy(file: Path | BinaryIO) -> pa.Table:
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return convert_array(loaded)
    with loaded:
        tables = [convert_array(loaded[name], name) for name in loaded.files]
    if len(set(map(len, tables))) > 1:
        raise ValueError(f"the arrays {join_names(loaded.files)} differ in length")
    names = [name for table in tables for name in table.column_names]
    return pa.table([column for table in tables for column in table.columns], names=names)
