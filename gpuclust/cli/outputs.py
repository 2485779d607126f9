"""The outputs of a run: validated before the input is read, and published together."""

import os
import warnings
from argparse import Namespace
from collections.abc import Collection, Hashable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpuclust.io import formats
from gpuclust.io.atomic import STANDARD_OUTPUT, STANDARD_STREAM, AtomicWriter, find_descriptor
from gpuclust.io.conversion import infer_types
from gpuclust.io.errors import UsageError
from gpuclust.io.options import Source
from gpuclust.io.permissions import InputAccess
from gpuclust.io.writers import get_output_format, open_table_writer

SQLITE_FILE_SUFFIXES = ("", "-journal", "-wal", "-shm")


class Outputs:
    """Every output of a run. Validated on creation, published when `stack` exits without error."""

    def __init__(self, stack: ExitStack, arguments: Namespace) -> None:
        is_fit = arguments.command == "fit"  # which writes the model that predict reads
        extra_inputs = [] if is_fit else [arguments.model]
        extra_outputs = [arguments.model, arguments.report] if is_fit else []
        self._arguments = arguments
        output = arguments.output
        to_database = output is not None and formats.is_url(output)
        if to_database != (arguments.output_table is not None):
            raise UsageError("-o with a database URL and --output-table NAME require each other")
        paths = [path for path in extra_outputs if path is not None]
        if output is not None and not to_database:
            get_output_format(output)
            paths.insert(0, output)
        input_files = _list_files(arguments.input)
        _validate_destinations(arguments, paths, input_files, extra_inputs)

        is_server = formats.is_url(arguments.input) and not input_files
        access = InputAccess([*input_files, *map(Path, extra_inputs)], is_private=is_server)
        files = stack.enter_context(AtomicWriter(access))
        self.temp_files = {path: files.create_temp_file(path) for path in paths}
        self.uses_standard_output = STANDARD_OUTPUT in map(find_descriptor, paths)
        self._stack, self._to_database = stack, to_database
        self._writer: Any = None
        if to_database:
            from gpuclust.io.sql import create_table

            table = create_table(output, arguments.output_table, arguments.overwrite, access)
            self._writer = stack.enter_context(table)

    def check_new_columns(self, source: Source, names: list[str]) -> None:
        if len(set(names)) < len(names):
            raise UsageError("--column and --flag-column must differ")
        for name in names:
            is_written = self._arguments.output is not None
            if is_written and name in source.values.column_names and not self._arguments.overwrite:
                raise UsageError(
                    f"the input already has a column {name!r}: pass --column to name another, "
                    "or --overwrite to replace it"
                )

    def write_rows(
        self, source: Source, new_columns: Mapping[str, Any], numbers: Collection[str]
    ) -> None:
        """Add the input's rows, or the next batch of them, with the new columns at the end."""
        output = self._arguments.output
        is_text = not self._to_database and get_output_format(output) in formats.TEXT_FORMATS
        rows = source.rows if is_text else infer_types(source, numbers)
        names = source.values.column_names
        rows = rows.select([index for index, name in enumerate(names) if name not in new_columns])
        for name, column in new_columns.items():
            rows = rows.append_column(name, pa.array(column))
        if self._writer is None:
            path, escape = self.temp_files[output], self._arguments.escape_formulas
            writer = open_table_writer(rows, path, output, source.delimiter, escape)
            self._writer = self._stack.enter_context(writer)
        self._writer.write_table(rows)

    def report_escaped_formulas(self) -> int:
        """Warn of the cells that were escaped so far, and return their count."""
        count = getattr(self._writer, "escaped_count", 0)
        if count:
            warnings.warn(
                f"{count:,} cell{'s' * (count != 1)} that a spreadsheet would run as a formula "
                "got a leading apostrophe; --no-escape-formulas writes them unchanged",
                stacklevel=1,
            )
        return count


def _validate_destinations(
    arguments: Namespace, paths: list[str], input_files: list[Path], extra_inputs: list[str]
) -> None:
    """Reject outputs that are the same file as each other or as an input."""
    print_count = arguments.json + getattr(arguments, "explain", False)
    if list(map(find_descriptor, paths)).count(STANDARD_OUTPUT) + print_count > 1:
        raise UsageError("only one of --json, --explain and a file named - can be printed")
    destinations = [
        (path, Path("/dev/stdout" if path == STANDARD_STREAM else path))
        for path in paths + [STANDARD_STREAM] * print_count
    ]
    if arguments.output_table is not None:
        destinations += [(arguments.output, file) for file in _list_files(arguments.output)]

    inputs = set(map(_get_identity, input_files))
    other_inputs = {_get_identity(Path(path)) for path in extra_inputs}
    input_directories = set()
    if os.path.isdir(arguments.input):
        directories = {Path(arguments.input), *(file.parent for file in input_files)}
        input_directories = {directory.resolve() for directory in directories}
    from_database = formats.is_url(arguments.input)
    seen = set()
    for location, file in destinations:
        if file.is_char_device() or (file.is_fifo() and location == STANDARD_STREAM):
            continue
        identity = _get_identity(file)
        if identity in seen:
            raise UsageError(f"two outputs have the same path, {file}")
        seen.add(identity)
        is_input = identity in inputs or not input_directories.isdisjoint(file.resolve().parents)
        is_rows = location == arguments.output and from_database == formats.is_url(location)
        if location == STANDARD_STREAM and identity not in inputs:
            is_input = False  # the shell has already created it
        if identity in other_inputs or (is_input and not is_rows and identity in inputs):
            raise UsageError(
                f"writing {file} would destroy an input, which even --overwrite does not allow: "
                "choose another path"
            )
        if is_input and not (arguments.overwrite or (from_database and is_rows)):
            raise UsageError(
                f"writing {file} would change the input: choose another path, or pass --overwrite"
            )


def _get_identity(path: Path) -> Hashable:
    """Return a key that is equal for all names of a file, whether or not it exists."""
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino


def _list_files(location: str) -> list[Path]:
    """Return the local files that hold the table at `location`."""
    if formats.is_url(location):
        from gpuclust.io.sql import get_sqlite_file

        file = get_sqlite_file(location)
        return [Path(f"{file.resolve()}{end}") for end in SQLITE_FILE_SUFFIXES] if file else []
    if os.path.isdir(location):
        from gpuclust.io.parquet import list_data_files

        return list(list_data_files(Path(location)))
    if location == STANDARD_STREAM:
        return [Path("/dev/stdin")] if os.path.isfile("/dev/stdin") else []
    return [Path(location)]
