"""The Parquet reader of the command and the estimators: a file, a directory or an Arrow dataset.

Arrow's dataset discovery would drop a column that only later files have, and read term=007 as 7.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from gpuclust.backend.host import CpuBackend
from gpuclust.io.errors import DataError, wrap_read_errors
from gpuclust.io.parsing import get_value_type, is_text

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Parquet footers without rows, which Spark and Dask write beside the data.
SUMMARY_FILES = ("_metadata", "_common_metadata")
INT32_KEY = re.compile(r"0|-?[1-9][0-9]{0,8}")
TEXT_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
TOO_LARGE_HINT = (
    "Fit some of its files with --model, and label them all with gpuclust predict. In Python, the "
    "three methods' estimators also take a Dask frame."
)

PartitionKeys = dict[str, str | None]


class ParquetFiles:
    """A file or a directory of files, in natural order and under the union of their schemas.

    Partition keys are text. With `integer_keys`, a key is int32 if that changes none of its values.
    With `dictionaries`, text columns keep Parquet's dictionary encoding.
    """

    def __init__(self, path: Path, integer_keys: bool = False, dictionaries: bool = False) -> None:
        self._path = path
        self._files = list_data_files(path) if path.is_dir() else {path: {}}
        key_types = _infer_key_types(self._files.values(), integer_keys)
        self._stored_names: dict[Path, set[str]] = {}
        schemas, self.row_count, self._min_bytes = [], 0, 0
        self.values_per_row = 1  # with each element of a list, in the file that has the most
        for file, keys in self._files.items():
            with _open_file(file) as reader:
                schema, row_count = reader.schema_arrow, reader.metadata.num_rows
                self._stored_names[file] = set(schema.names)
                value_count = _count_values_per_row(reader) + len(keys)
            self.values_per_row = max(self.values_per_row, value_count)
            self.row_count += row_count
            self._min_bytes += row_count * _count_row_bits(schema) // 8
            for key in keys:
                if key not in self._stored_names[file]:
                    schema = schema.append(pa.field(key, key_types[key]))
            schemas.append(schema)
        self.schema = _unify_schemas(schemas)
        self.key_names = set(key_types).difference(*self._stored_names.values())
        self._dictionaries = dictionaries

    def read_all(self) -> pa.Table:
        CpuBackend().require_bytes(self._min_bytes, f"Reading all of {self._path}", TOO_LARGE_HINT)
        tables = list(self.read_tables(self.row_count))
        return pa.concat_tables(tables or [self.schema.empty_table()])

    def read_tables(self, max_rows: int, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield the columns `names` (default: all) in tables of 1 to `max_rows` rows."""
        schema = self.schema if names is None else pa.schema(map(self.schema.field, names))
        text_types = (pa.string(), pa.large_string()) if self._dictionaries else ()
        encoded = {field.name for field in schema if field.type in text_types}
        fields = [f.with_type(TEXT_DICTIONARY) if f.name in encoded else f for f in schema]
        schema = pa.schema(fields, schema.metadata)
        for file, keys in self._files.items():
            with _open_file(file, encoded & self._stored_names[file]) as reader:
                if reader.metadata.num_rows <= max_rows:  # frees the decoder's buffers at once
                    tables: Iterable[pa.Table] = [reader.read(names)]
                else:
                    tables = map(pa.table, reader.iter_batches(max_rows, columns=names))
                yield from (_conform_table(table, keys, schema) for table in tables if len(table))


class ArrowDataset:
    """A dataset that the caller opened, with the interface of `ParquetFiles`."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.schema, self.row_count = dataset, dataset.schema, dataset.count_rows()
        partitioning = getattr(dataset, "partitioning", None)
        keys = set(partitioning.schema.names if partitioning else ())
        # Without partition directories, Arrow reports the whole schema as the partitioning's.
        self.key_names = keys if keys < set(self.schema.names) else set()

    def read_tables(self, max_rows: int, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
        for row_group in self._split_row_groups():
            batches = row_group.to_batches(columns=names, batch_size=max_rows, **options)
            yield from (pa.Table.from_batches([batch]) for batch in batches if len(batch))

    def _split_row_groups(self) -> Iterator[Any]:
        """Yield a dataset per row group: a single scan reads gigabytes ahead of a slow consumer."""
        from pyarrow.dataset import FileSystemDataset, ParquetFileFormat

        file_format = getattr(self._dataset, "format", None)
        try:
            files = list(self._dataset.get_fragments())
        except ValueError:  # a filtered dataset does not expose its files
            file_format = None
        if not isinstance(file_format, ParquetFileFormat):
            yield self._dataset
            return
        for file in files:
            for row_group in file.split_by_row_group():
                yield FileSystemDataset([row_group], self.schema, file_format, file.filesystem)


class ParquetColumns:
    """The columns of a path or an Arrow dataset that an estimator reads.

    `names` defaults to all but a pandas index. Partition keys are among them only if `categorical`.
    """

    def __init__(self, source: Any, names: Sequence[str] | None, categorical: bool = False) -> None:
        self._reader = reader = (
            ParquetFiles(Path(source), integer_keys=True, dictionaries=categorical)
            if isinstance(source, str | os.PathLike)
            else ArrowDataset(source)
        )
        if names is None:
            index = (reader.schema.pandas_metadata or {}).get("index_columns", [])
            excluded = [*index, *(() if categorical else reader.key_names)]
            names = [name for name in reader.schema.names if name not in excluded]
        present = set(reader.schema.names)
        if missing := [name for name in names if name not in present]:
            raise ValueError(f"The Parquet data lacks the column {missing[0]!r}")
        self.names, self.shape = list(names), (reader.row_count, len(names))

    def read_tables(self, max_rows: int) -> Iterator[pa.Table]:
        """Yield tables of 1 to `max_rows` rows. Small files and row groups are concatenated."""
        tables: list[pa.Table] = []
        row_count = 0
        for table in self._reader.read_tables(max_rows, self.names):
            if row_count + len(table) > max_rows:
                yield pa.concat_tables(tables)
                tables, row_count = [], 0
            tables.append(table)
            row_count += len(table)
            if row_count == max_rows:
                yield pa.concat_tables(tables)
                tables, row_count = [], 0
        if tables:
            yield pa.concat_tables(tables)


@contextmanager
def _open_file(path: Path, dictionary_names: Iterable[str] = ()) -> Iterator[Any]:
    path.open("rb").close()  # a file that cannot be opened is a system error, not a data error
    # Pre-buffering would keep every row group that has been read until the file is closed.
    options = {"read_dictionary": list(dictionary_names), "pre_buffer": False}
    with wrap_read_errors("parquet", str(path)), parquet.ParquetFile(path, **options) as reader:
        yield reader


def read_stream(stream: Any) -> pa.Table:
    """Read a file that is already in memory, such as standard input."""
    with parquet.ParquetFile(stream) as reader:
        return _conform_table(reader.read(), {}, reader.schema_arrow)


def _count_values_per_row(reader: Any) -> int:
    """Return the mean number of values in a row of the first row group, with list elements."""
    metadata = reader.metadata
    has_lists = any(map(pa.types.is_nested, reader.schema_arrow.types))
    if not has_lists or metadata.num_rows == 0:
        return metadata.num_columns
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    group = next(group for group in row_groups if group.num_rows)
    value_count = sum(group.column(index).num_values for index in range(group.num_columns))
    return value_count // group.num_rows


def _count_row_bits(schema: pa.Schema) -> int:
    """Return a lower bound on a row's size in memory: a fixed-width value or an offset per cell."""
    types = [data_type for data_type in schema.types if not pa.types.is_null(data_type)]
    return sum(each.bit_width if pa.types.is_primitive(each) else 32 for each in types)


def _infer_key_types(files: Iterable[PartitionKeys], integer_keys: bool) -> dict[str, pa.DataType]:
    is_integer: dict[str, bool] = {}
    for keys in files:
        for key, value in keys.items():
            is_lossless = value is None or INT32_KEY.fullmatch(value) is not None
            is_integer[key] = is_integer.get(key, integer_keys) and is_lossless
    return {key: pa.int32() if is_integer[key] else pa.string() for key in is_integer}


def _unify_schemas(schemas: list[pa.Schema]) -> pa.Schema:
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    # Arrow does not unify a dictionary with its value type, and a file may lack any column.
    plain = [pa.schema([(f.name, get_value_type(f.type)) for f in s], s.metadata) for s in schemas]
    try:
        return pa.unify_schemas(plain, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"the directory's files disagree on a column's type: {error}") from None


def _conform_table(table: pa.Table, keys: PartitionKeys, schema: pa.Schema) -> pa.Table:
    """Cast `table` to `schema`. An absent column is filled with its partition key, or with null."""
    _validate_text(table)
    if table.schema == schema:
        return table
    known = {key: pa.repeat(value, len(table)) for key, value in keys.items() if value is not None}
    known |= zip(table.column_names, table.columns, strict=True)
    columns = [
        known[f.name].cast(f.type) if f.name in known else pa.nulls(len(table), f.type)
        for f in schema
    ]
    return pa.table(columns, schema=schema)


def _validate_text(table: pa.Table) -> None:
    """Check that text is UTF-8, which Arrow's reader does not. ASCII needs no check per cell."""
    for column in table.columns:
        for chunk in () if pa.types.is_primitive(column.type) else column.chunks:
            data = chunk.buffers()[2] if is_text(chunk.type) else None
            if data is None or np.frombuffer(data, np.uint8).max(initial=0) > 127:
                chunk.validate(full=True)


def list_data_files(directory: Path) -> dict[Path, PartitionKeys]:
    """Return the data files, part-2 before part-10, each with its key=value directory names."""

    def get_sort_key(path: Path) -> list[str | int]:
        return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(path))]

    files = {}
    for path in sorted(_walk_directory(directory, {}), key=get_sort_key):
        components = path.relative_to(directory).parts
        if any(name.startswith((".", "_")) and "=" not in name for name in components):
            _reject_hidden_data(path)
            continue  # checksums, and markers such as _SUCCESS
        if not path.is_file():
            raise DataError(f"{path} is a broken symbolic link or a special file")
        pairs = (map(unquote, name.split("=", 1)) for name in components[:-1] if "=" in name)
        files[path] = {key: None if value == HIVE_NULL else value for key, value in pairs}
    if not files:
        raise DataError(f"the input is empty: the directory {directory} contains no Parquet files")
    return files


def _walk_directory(directory: Path, visited: dict[Path, Path]) -> Iterator[Path]:
    """Yield all files. Unlike `rglob`, follow symbolic links and raise on an unreadable entry."""
    if (first_path := visited.setdefault(directory.resolve(), directory)) != directory:
        raise DataError(
            f"{first_path} and {directory} are the same directory, whose rows would be read "
            "twice: remove the symbolic link"
        )
    for path in directory.iterdir():
        yield from _walk_directory(path, visited) if path.is_dir() else [path]


def _reject_hidden_data(path: Path) -> None:
    if path.name in SUMMARY_FILES or not path.is_file():
        return
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            raise DataError(
                f"{path} is a Parquet file under a name that starts with '.' or '_', which marks "
                "it as excluded from the dataset: rename it, or move it out of the directory"
            )
