"""The backend interface, and the kernel launcher that validates arguments."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from itertools import islice
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from gpuclust.backend.arguments import Call, check_call
from gpuclust.backend.memory import format_bytes
from gpuclust.backend.stages import StageLog

Array: TypeAlias = Any  # a NumPy or a CuPy array, whichever the backend uses
P = ParamSpec("P")
R = TypeVar("R")
Function: TypeAlias = Callable[..., R]
Step: TypeAlias = Callable[Concatenate["Backend", P], R]

DEFAULT_BLOCK = 128
# Allocations up to this size skip the free-memory query, which would dominate their cost.
MAX_UNCHECKED_BYTES = 2**24


class DeviceError(RuntimeError):
    """A device is unusable. The message gives the `cause` and a `hint` to fix it."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause}. {hint}" if hint else cause)
        self.cause = cause
        self.hint = hint


class VariantCalls(NamedTuple):
    """Two computations of the same arrays from one small input."""

    variant: Callable[[], Sequence[Array]]
    per_item: Callable[[], Sequence[Array]]


class Backend(StageLog):
    """One call's array module, kernel launcher, thread count and stage log."""

    name: str
    xp: Any
    on_gpu = False
    host_build: str | None = None
    supports_variants = False  # whether the device can run the cooperative kernels
    max_memory: int | None = None  # the caller's budget, in bytes
    # The relative error that a float32 matrix product adds by rounding its inputs.
    product_input_roundoff = 0.0

    def __init__(self, n_workers: int = 1, verbose: bool = False) -> None:
        super().__init__(verbose)
        self.n_workers = n_workers

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """Host or device values as a C-ordered array of this backend, copied only if necessary."""
        raise NotImplementedError

    def prefetch_items(self, items: Iterator[R]) -> Iterator[R]:
        """Yield `items`, producing the next one and its host-to-device copies on another thread."""

        def fetch_item() -> list[R]:
            with self._use_copy_stream():
                return list(islice(items, 1))

        with ThreadPoolExecutor(1) as reader:
            future = reader.submit(fetch_item)
            while fetched := future.result():
                future = reader.submit(fetch_item)
                yield fetched[0]
                self.synchronize()  # or a later copy could reuse memory that kernels still read

    def _use_copy_stream(self) -> AbstractContextManager[Any]:
        """A context in which another thread can call `asarray` while this one's kernels run."""
        return nullcontext()

    def to_numpy(self, array: Array) -> np.ndarray:
        raise NotImplementedError

    def get_free_device_bytes(self) -> int:
        raise NotImplementedError

    def get_available_bytes(self) -> int:
        """Return the free memory in bytes, capped at `max_memory`."""
        free = self.get_free_device_bytes()
        return min(free, self.max_memory or free)

    def can_allocate(self, n_bytes: float) -> bool:
        if n_bytes <= min(MAX_UNCHECKED_BYTES, self.max_memory or MAX_UNCHECKED_BYTES):
            return True
        return n_bytes <= self.get_available_bytes()

    def require_bytes(self, n_bytes: float, description: str, hint: str) -> None:
        """Raise MemoryError with `description` and `hint` unless `n_bytes` are available."""
        if not self.can_allocate(n_bytes):
            available = self.get_available_bytes()
            location = "under max_memory" if available == self.max_memory else f"on the {self.name}"
            needed, free = format_bytes(n_bytes), format_bytes(available)
            message = f"{description} needs {needed}, and {free} is available {location}. {hint}"
            raise MemoryError(message)

    def sort(self, keys: Array) -> None:
        """Sort a vector in place."""
        keys.sort()

    def map_rows(self, function: Function[Array], *arrays: Array) -> Array:
        """Return `function(*arrays)`: an array whose row i depends only on input row i.

        The CPU backend processes long arrays in blocks, in parallel.
        """
        return function(*arrays)

    def take(self, values: Array, indices: Array) -> Array:
        """The rows of `values` at `indices`; -1 is the last."""
        return self.map_rows(lambda block: values.take(block, axis=0), indices)

    def run_jobs(self, job: Callable[["Backend", int], None], job_indices: range) -> None:
        """Call `job(backend, index)` for each index, in any order; concurrently on the CPU."""
        for job_index in job_indices:
            job(self, job_index)

    def limit_blas_threads(self) -> AbstractContextManager[Any]:
        """A context in which matrix products are limited to this backend's thread count."""
        return nullcontext()

    def run_step(
        self, step: Function[R], reference: Function[R], rtol: float, *args: Any, **kwargs: Any
    ) -> R:
        """Run a function marked with `with_reference`."""
        return step(self, *args, **kwargs)

    def is_variant_enabled(self, name: str, create_calls: Callable[[], VariantCalls]) -> bool:
        """Whether the cooperative variant `name` has passed its check on this device."""
        raise NotImplementedError

    def get_max_shared_bytes(self) -> int:
        """The shared memory, static and dynamic, that one block can have."""
        raise NotImplementedError

    def start_compiling(self, names: Iterable[str]) -> None:
        """Compile these instantiations in parallel, ahead of their launches."""

    def launch(
        self,
        name: str,
        n_threads: int,
        *args: Any,
        block: int = DEFAULT_BLOCK,
        shared_bytes: int = 0,
    ) -> None:
        """Run a kernel on at least `n_threads` threads; on the GPU, on whole blocks.

        A template's bare name selects the instantiation that matches the array dtypes. None is
        passed as a null pointer. `shared_bytes` is a cooperative kernel's dynamic shared memory.
        """
        call = check_call(name, self.host_build, self.xp.ndarray, args)
        if call.kernel.run is None:
            if not self.on_gpu:
                raise NotImplementedError(f"{call.kernel.name} is cooperative, and requires a GPU")
            call = call._replace(shared_bytes=shared_bytes)
        if n_threads > 0:
            self._run_kernel(call, operator.index(n_threads), args, block)

    def _run_kernel(self, call: Call, n_threads: int, args: Sequence[Any], block: int) -> None:
        raise NotImplementedError


def with_reference(
    reference: Function[Any], *, rtol: float = 0.0
) -> Callable[[Step[P, R]], Step[P, R]]:
    """Pair a step that launches kernels with its NumPy reference implementation.

    `reference` takes the step's arguments without the backend, and `device="numpy"` runs it
    instead. Float results may differ by `rtol`, relative to each value or to its array's maximum.
    """

    def decorate_step(step: Step[P, R]) -> Step[P, R]:
        @wraps(step)
        def dispatch_step(backend: Backend, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return backend.run_step(step, reference, rtol, *args, **kwargs)

        return dispatch_step

    return decorate_step
