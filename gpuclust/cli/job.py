"""Input handling and the JSON record, shared by fit, predict and score."""

import json
import platform
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust import __version__
from gpuclust.backend.stages import StageLog
from gpuclust.io import formats
from gpuclust.io.errors import CellError, DataError
from gpuclust.io.options import ReadOptions, Source
from gpuclust.io.readers import read_source


def get_read_options(arguments: Namespace) -> ReadOptions:
    if arguments.jobs:
        pa.set_cpu_count(arguments.jobs)
    return ReadOptions(**{f.name: getattr(arguments, f.name) for f in fields(ReadOptions)})


@contextmanager
def open_input(arguments: Namespace, stages: StageLog) -> Iterator[Source]:
    """Yield the entire input. The block runs under `add_line_numbers`."""
    with stages.time_stage("reading", is_transient=True):
        source = read_source(arguments.input, get_read_options(arguments))
    with add_line_numbers(source):
        yield source


@contextmanager
def add_line_numbers(source: Source) -> Iterator[None]:
    """Add the line number in a text file to a `CellError` raised in the block."""
    try:
        yield
    except CellError as error:
        is_text = source.delimiter is not None
        hint = "; if this row is the header, pass --skip-rows" * (is_text and error.row == 0)
        raise DataError(error.format_message(source.first_line) + hint) from None


def get_roles(arguments: Namespace) -> dict[str, str]:
    return dict.fromkeys(arguments.ignore, "ignore") | dict(arguments.role)


def create_record(arguments: Namespace) -> dict[str, Any]:
    """Return the common fields of a record. The query is omitted: it may contain secrets."""
    import sklearn

    return {
        "command": arguments.command,
        "versions": {
            "gpuclust": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "pyarrow": pa.__version__,
            "scikit-learn": sklearn.__version__,
        },
        "input": formats.redact_url(arguments.input),
    }


def print_record(record: dict[str, Any]) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))
