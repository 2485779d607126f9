"""An executor on the workers of a Dask cluster.

Each step is an ordinary task whose inputs are the results of earlier tasks. Dask therefore
transfers and spills the arrays, and recomputes those of a lost worker.
"""

import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from distributed import Future, get_client, wait

from gpuclust.backend import Backend, select_backend
from gpuclust.partitioned.dask.collections import join_blocks
from gpuclust.partitioned.executor import (
    ArrayHandle,
    Executor,
    list_leaves,
    map_leaves,
    return_values,
    run_step,
)

# The maximum fraction of a worker's memory for active partitions. Dask spills the others at 60%.
ACTIVE_FRACTION = 0.3
# A larger table that many tasks read is sent once, not with each task.
MAX_INLINE_BYTES = 2**16


class Device(NamedTuple):
    """The settings from which a task selects its backend. Each worker resolves "auto" itself."""

    device: str
    n_jobs: int | None
    shape: tuple[float] = (np.inf,)  # any input is large enough for a GPU

    def get_backend(self) -> Backend:
        # Dask runs one task per worker thread.
        return select_backend(self.device, self, self.n_jobs or 1)


@dataclass(frozen=True)
class Location:
    """An array among a task's results. `position` is None if the result is the value itself."""

    task: Any
    position: int | None


@dataclass(frozen=True)
class _Call:
    """Dask does not traverse this class, so the arguments arrive unchanged."""

    step: Callable[..., Any]
    device: Device
    args: Any


class _Result:
    def __init__(self, structure: Any, arrays: list[np.ndarray]) -> None:
        self.structure, self.arrays = structure, arrays

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays)


class DaskExecutor(Executor):
    def __init__(self, device: Device, max_memory: int | None) -> None:
        try:
            self.client = get_client()
        except ValueError as error:
            raise RuntimeError(
                "A fit on a Dask collection needs a cluster: create a distributed.Client first"
            ) from error
        self.client.submit(int).result()  # waits for a worker, and wakes an adaptive cluster
        self.device = device
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        self._slots = [name for name in sorted(workers) for _ in range(workers[name]["nthreads"])]
        self.n_slots = len(self._slots)
        free = dict(
            zip(self._slots, self.run_tasks(_get_free_bytes, [()] * self.n_slots), strict=True)
        )
        self.partition_bytes = min(
            int(ACTIVE_FRACTION * min(free[name], worker["memory_limit"] or np.inf))
            // worker["nthreads"]
            for name, worker in workers.items()
        )
        self.partition_bytes = min(self.partition_bytes, max_memory or self.partition_bytes)

    def run_tasks(self, step: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> list[Any]:
        tables: dict[int, ArrayHandle] = {}
        calls = list(calls)
        with warnings.catch_warnings():
            # Unlike scattered data, a table that is part of a task survives the loss of a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            tasks = [
                self._submit_task(step, args, worker, tables)
                for args, worker in zip(calls, cycle(self._slots), strict=False)
            ]
        structures = self.client.gather(
            self.client.map(_get_structure, tasks, pure=False, priority=1)
        )
        return [
            _bind_handles(task, structure)
            for task, structure in zip(tasks, structures, strict=True)
        ]

    def detach_arrays(self, values: Any) -> Any:
        structure, inputs = _number_inputs(values)
        task = self.client.submit(
            _execute_call, _Call(return_values, self.device, (structure,)), *inputs, pure=False
        )
        positions = iter(range(len(list_leaves(values))))
        return map_leaves(lambda a: replace(a, handle=Location(task, next(positions))), values)

    def join_arrays(self, pieces: Sequence[ArrayHandle]) -> Any:
        locations = [piece.handle for piece in pieces]
        blocks = [
            self.client.submit(_get_array, location.task, location.position)
            for location in locations
        ]
        wait(blocks)  # so that the fit's other results are freed by the time it returns
        lengths = [piece.shape[0] for piece in pieces]
        return join_blocks(blocks, lengths, pieces[0].dtype, pieces[0].shape[1:])

    def submit_values(self, values: Sequence[Any]) -> list[Any]:
        """Compute delayed values on any worker, and return handles. Other values are unchanged."""
        return [
            ArrayHandle(Location(value, None), (), np.dtype(object))
            if isinstance(value, Future)
            else value
            for value in self.client.compute(list(values))
        ]

    def _submit_task(
        self, step: Callable[..., Any], args: Any, worker: str, tables: dict[int, ArrayHandle]
    ) -> Future:
        def submit_table(value: Any) -> Any:
            if not isinstance(value, np.ndarray) or value.nbytes <= MAX_INLINE_BYTES:
                return value
            if id(value) not in tables:
                task = self.client.submit(np.asarray, value, pure=False)
                tables[id(value)] = ArrayHandle(Location(task, None), value.shape, value.dtype)
            return tables[id(value)]

        structure, inputs = _number_inputs(map_leaves(submit_table, args))
        return self.client.submit(
            _execute_call,
            _Call(step, self.device, structure),
            *inputs,
            key=f"{step.__name__.strip('_')}-{uuid.uuid4().hex}",
            workers=worker,  # a partition stays on one worker until that is lost
            allow_other_workers=True,
        )


def _number_inputs(values: Any) -> tuple[Any, list[Future]]:
    """Return `values` with each task replaced by its index, and the list of those tasks."""
    numbers: dict[Future, int] = {}

    def number_input(value: Any) -> Any:
        if not isinstance(value, ArrayHandle):
            return value
        number = numbers.setdefault(value.handle.task, len(numbers))
        return replace(value, handle=Location(number, value.handle.position))

    return map_leaves(number_input, values), list(numbers)


def _bind_handles(task: Future, structure: Any) -> Any:
    return map_leaves(
        lambda a: replace(a, handle=Location(task, a.handle)) if isinstance(a, ArrayHandle) else a,
        structure,
    )


def _execute_call(call: _Call, *inputs: Any) -> _Result:
    arrays: list[np.ndarray] = []

    def load_array(location: Location) -> Any:
        return _get_array(inputs[location.task], location.position)

    def store_array(array: np.ndarray) -> int:
        arrays.append(array)
        return len(arrays) - 1

    return _Result(
        run_step(call.device.get_backend(), call.step, call.args, load_array, store_array), arrays
    )


def _get_array(result: Any, position: int | None) -> Any:
    return result if position is None else result.arrays[position]


def _get_structure(result: _Result) -> Any:
    return result.structure


def _get_free_bytes(backend: Backend) -> int:
    return backend.get_available_bytes()
