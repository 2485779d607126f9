"""Run a step on many partitions, and keep the resulting arrays out of the caller's memory."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from gpuclust.backend import Backend, to_host

# A mapped file stays open, so only a partition's large arrays are mapped. The others are read.
MAX_MAPPED_FILES = 100


@dataclass(frozen=True)
class ArrayHandle:
    """A reference to an array that an executor stores. A step receives the array itself."""

    handle: Any
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Gathered:
    """Marks a small result of a step, which is returned to the caller instead of stored."""

    value: Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `function` applied to each leaf of its nested tuples, lists and dicts."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)


def list_leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def zip_leaves(function: Callable[..., Any], values: Sequence[Any]) -> Any:
    """Like `map_leaves`, for several values with the same structure. None stays None."""
    rows = zip(*map(list_leaves, values), strict=True)

    def combine_leaves(first: Any) -> Any:
        row = next(rows)
        return None if first is None else function(*row)

    return map_leaves(combine_leaves, values[0])


def run_step(
    backend: Backend,
    step: Callable[..., Any],
    args: Sequence[Any],
    load: Callable[[Any], np.ndarray],
    store: Callable[[np.ndarray], Any],
) -> Any:
    """Call `step` with its handles loaded, and store the arrays that it returns."""

    def load_argument(value: Any) -> Any:
        value = load(value.handle) if isinstance(value, ArrayHandle) else value
        if isinstance(value, np.ndarray):
            # A lost result is recomputed from the same arguments, so they are read-only.
            value = value.view(np.ndarray)
            value.flags.writeable = False
        return value

    def store_result(value: Any) -> Any:
        if isinstance(value, Gathered):
            return map_leaves(to_host, value.value)
        value = to_host(value)
        if isinstance(value, np.ndarray):
            return ArrayHandle(store(np.ascontiguousarray(value)), value.shape, value.dtype)
        return value

    return map_leaves(store_result, step(backend, *map_leaves(load_argument, args)))


def return_values(backend: Backend, values: Any) -> Any:
    """The identity step, which stores `values` under new handles."""
    return values


class Executor:
    """Steps receive host arrays, whichever backend they run on."""

    n_slots = 1  # the number of partitions that are processed concurrently
    partition_bytes: int  # the memory available for processing one partition

    def run_tasks(self, step: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> list[Any]:
        """Return `step(backend, *args)` for each entry of `calls`, with handles for its arrays."""
        raise NotImplementedError

    def detach_arrays(self, values: Any) -> Any:
        """Return handles that can be transferred without the other results of their task."""
        return values

    def join_arrays(self, pieces: Sequence[ArrayHandle]) -> Any:
        """Concatenate `pieces` into the array type that users receive."""
        raise NotImplementedError


class _ArrayFile:
    """An array in a file, which is deleted when this object is collected."""

    def __init__(self, path: str, array: np.ndarray, is_mapped: bool) -> None:
        self.path, self.is_mapped = path, is_mapped
        self.shape, self.dtype = array.shape, array.dtype
        weakref.finalize(self, _remove_file, path)
        with open(path, "wb") as file:
            array.tofile(file)

    def load_array(self) -> np.ndarray:
        if self.is_mapped:
            return np.memmap(self.path, self.dtype, "r", shape=self.shape)
        return np.fromfile(self.path, self.dtype).reshape(self.shape)


def _remove_file(path: str) -> None:
    with suppress(FileNotFoundError):  # the directory may already have been removed
        os.remove(path)


class DiskExecutor(Executor):
    """Process one partition at a time. The others are in a temporary directory until `close`."""

    def __init__(self, backend: Backend, partition_bytes: int) -> None:
        self.backend, self.partition_bytes = backend, partition_bytes
        self._directory = tempfile.TemporaryDirectory(prefix="gpuclust-")
        self._file_numbers = count()

    def close(self) -> None:
        self._directory.cleanup()

    def run_tasks(self, step: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> list[Any]:
        return [
            run_step(self.backend, step, args, _ArrayFile.load_array, self._store_array)
            for args in calls
        ]

    def join_arrays(self, pieces: Sequence[ArrayHandle]) -> np.ndarray:
        ends = np.cumsum([piece.shape[0] for piece in pieces])
        joined = np.empty((ends[-1], *pieces[0].shape[1:]), pieces[0].dtype)
        for piece, end in zip(pieces, ends, strict=True):
            joined[end - piece.shape[0] : end] = piece.handle.load_array()
        return joined

    def _store_array(self, array: np.ndarray) -> _ArrayFile:
        path = os.path.join(self._directory.name, str(next(self._file_numbers)))
        return _ArrayFile(path, array, array.nbytes > self.partition_bytes / MAX_MAPPED_FILES)
