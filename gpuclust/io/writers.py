"""Writing the input's rows with their new columns."""

import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import pyarrow as pa

from gpuclust.io import formats, parsing
from gpuclust.io.conversion import convert_column_errors
from gpuclust.io.delimited_writer import DelimitedWriter
from gpuclust.io.errors import UsageError
from gpuclust.io.numpy_writer import write_numpy

DICTIONARY_PROBE_ROWS = 8192


def get_output_format(destination: str) -> str:
    file_format = formats.get_format(destination)
    if file_format not in formats.OUTPUT_FORMATS:
        suffixes = ", ".join(f".{name}" for name in formats.OUTPUT_FORMATS)
        raise UsageError(f"cannot write {destination!r}: the name must end in one of {suffixes}")
    return file_format


def write_table(table: pa.Table, path: Path, destination: str, delimiter: str | None) -> None:
    with open_table_writer(table, path, destination, delimiter) as writer:
        writer.write_table(table)


@contextmanager
def open_table_writer(
    first_rows: pa.Table,
    path: Path,
    destination: str,
    delimiter: str | None,
    escape_formulas: bool = True,
) -> Iterator[Any]:
    """Yield an object whose `write_table` adds rows to `path`, in the format of `destination`.

    `delimiter` is the input's: a CSV file with semicolons, and so decimal commas, keeps them.
    """
    file_format, schema = get_output_format(destination), first_rows.schema
    with _open_output(path, formats.get_codec(destination)) as sink:
        if file_format in formats.TEXT_FORMATS:
            keeps_delimiter = delimiter == ";" or ".csv" not in destination.lower()
            separator = delimiter if delimiter and keeps_delimiter else ","
            separator = "\t" if file_format == "tsv" else separator
            yield DelimitedWriter(sink, schema.names, separator, escape_formulas)
        elif file_format == "parquet":
            from pyarrow import parquet

            # Dictionary encoding dominates the write time of continuous and id columns.
            probe = zip(schema.names, first_rows[:DICTIONARY_PROBE_ROWS].columns, strict=True)
            encoded = [name for name, column in probe if _has_low_cardinality(column)]
            try:
                writer = parquet.ParquetWriter(sink, schema, use_dictionary=encoded)
            except pa.ArrowException:
                for field in schema:  # Arrow's message names the type, but not the column
                    with convert_column_errors(field.name, "Parquet"):
                        parquet.write_metadata(pa.schema([field]), pa.BufferOutputStream())
                raise
            with writer:
                yield writer
        elif file_format == "arrow":
            # This format allows a column one dictionary, and each batch may bring its own.
            fields = [field.with_type(parsing.get_value_type(field.type)) for field in schema]
            decoded = pa.schema(fields, schema.metadata)
            with pa.ipc.new_file(sink, decoded) as writer:
                yield SimpleNamespace(write_table=lambda t: writer.write_table(t.cast(decoded)))
        else:
            tables: list[pa.Table] = []  # NumPy's header needs every row's type and the count
            yield SimpleNamespace(write_table=tables.append)
            write_numpy(pa.concat_tables(tables), sink, as_archive=file_format == "npz")


def _has_low_cardinality(column: pa.ChunkedArray) -> bool:
    dtype = column.type
    is_countable = parsing.is_text(dtype) or dtype in (pa.int64(), pa.float32(), pa.float64())
    return not is_countable or 2 * len(column.unique()) <= len(column)


def _open_output(path: Path, codec: str | None) -> BinaryIO:
    if codec is None:
        return path.open("wb")
    return lzma.open(path, "wb") if codec == "xz" else pa.output_stream(path, codec)  # type: ignore[return-value]
