"""The NumPy-array backends: the host build of the kernels, and the reference implementation."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from copy import copy
from typing import Any

import numpy as np

from gpuclust.backend.arguments import Call
from gpuclust.backend.arrays import to_host
from gpuclust.backend.base import Array, Backend, Function, R
from gpuclust.backend.blas import cap_blas_threads
from gpuclust.backend.memory import get_available_host_bytes

# Below this many keys per thread, thread startup cancels the gain.
MIN_KEYS_PER_THREAD = 100_000
# Temporaries of this many rows stay in the cache and are reused by the allocator. Full-size ones
# would be fresh pages, which the system must zero.
BLOCK_ROWS = 2**15
# With fewer rows per thread, startup dominates; more threads would contend for the GIL.
MIN_ROWS_PER_THREAD, MAX_BLOCKWISE_THREADS = 4 * BLOCK_ROWS, 8
# With fewer, the last jobs would leave most threads idle.
MIN_JOBS_PER_THREAD = 2

_get_address, _as_buffer = ctypes.addressof, ctypes.c_char.from_buffer


class HostBackend(Backend):
    xp = np

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        values = values if type(values) is np.ndarray else to_host(values)
        array = np.asarray(values, dtype, order="C")
        return array if array.flags.aligned else array.copy()

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def get_free_device_bytes(self) -> int:
        return get_available_host_bytes()


class CpuBackend(HostBackend):
    name = "cpu"

    def limit_blas_threads(self) -> AbstractContextManager[Any]:
        return cap_blas_threads(self.n_workers)

    def run_jobs(self, job: Callable[[Backend, int], None], job_indices: range) -> None:
        # One thread per job, including its matrix products. BLAS's own threads spin between
        # products, on the cores that the kernels need.
        if not 1 < self.n_workers <= len(job_indices) // MIN_JOBS_PER_THREAD:
            return super().run_jobs(job, job_indices)
        serial = copy(self)
        serial.n_workers = 1
        with serial.limit_blas_threads(), ThreadPoolExecutor(self.n_workers) as pool:
            list(pool.map(lambda index: job(copy(serial), index), job_indices))

    def sort(self, keys: Array) -> None:
        self._sort_parallel(keys, min(self.n_workers, len(keys) // MIN_KEYS_PER_THREAD))

    def _sort_parallel(self, keys: Array, n_threads: int) -> None:
        if n_threads < 2:
            return keys.sort()
        n_left = n_threads // 2
        middle = len(keys) * n_left // n_threads
        keys.partition(middle)
        with ThreadPoolExecutor(1) as pool:
            left = pool.submit(self._sort_parallel, keys[:middle], n_left)
            self._sort_parallel(keys[middle:], n_threads - n_left)
            left.result()

    def map_rows(self, function: Function[Array], *arrays: Array) -> Array:
        n = len(arrays[0])
        max_threads = n // MIN_ROWS_PER_THREAD
        if not max_threads:
            return function(*arrays)
        first = function(*(a[:1] for a in arrays))
        output = np.empty((n, *first.shape[1:]), first.dtype)

        def fill_blocks(starts: np.ndarray) -> None:
            for start in starts:
                rows = slice(start, start + BLOCK_ROWS)
                output[rows] = function(*(a[rows] for a in arrays))

        n_threads = max(1, min(self.n_workers, max_threads, MAX_BLOCKWISE_THREADS))
        own_starts, *others = np.array_split(np.arange(0, n, BLOCK_ROWS), n_threads)
        with ThreadPoolExecutor(n_threads) as pool:
            # The context carries the caller's np.errstate.
            futures = [pool.submit(copy_context().run, fill_blocks, starts) for starts in others]
            fill_blocks(own_starts)
            for future in futures:
                future.result()
        return output

    def _run_kernel(self, call: Call, n_threads: int, args: Sequence[Any], block: int) -> None:
        kernel, values = call.kernel, list(args)
        for index in call.arrays:
            try:  # a third of the time of .ctypes
                values[index] = _get_address(_as_buffer(args[index]))
            except (TypeError, ValueError):  # it is read-only, or empty
                values[index] = args[index].ctypes.data
        for index in call.nulls:
            values[index] = 0
        slots = kernel.slots.pack(*values)
        done = 0
        while done < n_threads:
            done = kernel.run(kernel.address, slots, done, n_threads, block, self.n_workers)


class ReferenceBackend(HostBackend):
    """Runs each step's brute-force NumPy reference implementation, and no kernel."""

    name = "numpy"

    def run_step(
        self, step: Function[R], reference: Function[R], rtol: float, *args: Any, **kwargs: Any
    ) -> R:
        return reference(*args, **kwargs)

    def _run_kernel(self, call: Call, n_threads: int, args: Sequence[Any], block: int) -> None:
        raise NotImplementedError(f"{call.kernel.name} belongs to a step with no reference")
