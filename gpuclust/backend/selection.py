"""Backend selection from `device` and `n_jobs`."""

import math
import os
import time
import warnings
from functools import lru_cache
from numbers import Integral
from typing import Any

import joblib

from gpuclust.backend import nvrtc
from gpuclust.backend.arrays import is_dask, is_device_array, is_parquet
from gpuclust.backend.base import Backend, DeviceError
from gpuclust.backend.cuda import CudaBackend, NoGpuError
from gpuclust.backend.host import CpuBackend, ReferenceBackend

_BACKENDS = {cls.name: cls for cls in (CudaBackend, CpuBackend, ReferenceBackend)}
DEVICES = ("auto", *_BACKENDS)

# Below this many host values, the CPU finishes before CUDA has initialized.
MIN_VALUES_FOR_GPU = 100_000
# The additional time of a first fit with an empty kernel cache.
COLD_START_SECONDS = 5.0
# One core's time, from docs/benchmarks.md: for each value in a neighbor search and its fit, for
# each product in a search that prunes nothing, and for each value in a method with no search.
SECONDS_PER_VALUE, SECONDS_PER_PRODUCT, SECONDS_PER_SCANNED_VALUE = 1e-6, 2.5e-11, 4e-8
MAX_DIM_FOR_PRUNING = 8
MAX_USEFUL_WORKERS = 8  # a CPU fit's serial parts limit its gain from more


def select_backend(
    device: str | Backend,
    data: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    is_linear: bool = False,
) -> Backend:
    """The backend for one call on `data`. A `Backend` instance is returned unchanged.

    `is_linear` says that the call scans `data`, and compares no pairs of rows.
    """
    if isinstance(device, Backend):
        return device
    if device not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}; got {device!r}")
    n_workers = _count_workers(n_jobs)
    if device != "auto":
        return _BACKENDS[device](n_workers, verbose)
    if is_device_array(data):
        return CudaBackend(n_workers, verbose)

    cpu = CpuBackend(n_workers, verbose)
    if _count_values(data) < MIN_VALUES_FOR_GPU:
        return cpu
    try:
        cuda = CudaBackend(n_workers, verbose)
        cpu_seconds = _estimate_cpu_seconds(data, n_workers, is_linear)
        if cpu_seconds >= COLD_START_SECONDS or not nvrtc.is_cache_cold(cuda.arch):
            return cuda
        cpu.log_message("using the CPU: compiling is slower; see gpuclust doctor --precompile")
    except NoGpuError as error:
        cpu.log_message(f"using the CPU: {error.cause}")
    except DeviceError as error:
        warnings.warn(f"Using the CPU, because the GPU fails: {error}", stacklevel=2)
    return cpu


def _count_values(data: Any) -> float:
    if is_dask(data) or is_parquet(data):
        return math.inf  # counting would read it
    if hasattr(data, "shape"):
        return math.prod(data.shape)
    return len(data) if hasattr(data, "__len__") else 0


def _estimate_cpu_seconds(data: Any, n_workers: int, is_linear: bool) -> float:
    value_count = _count_values(data)
    seconds = value_count * (SECONDS_PER_SCANNED_VALUE if is_linear else SECONDS_PER_VALUE)
    row_count = data.shape[0] if hasattr(data, "shape") and value_count < math.inf else value_count
    if not is_linear and value_count > MAX_DIM_FOR_PRUNING * row_count:
        seconds += value_count * row_count * SECONDS_PER_PRODUCT
    return seconds / min(n_workers, MAX_USEFUL_WORKERS)


def _count_workers(n_jobs: int | None) -> int:
    """None and -1 mean every CPU that affinity and the container's quota allow; -2, all but one."""
    if n_jobs is None:
        n_jobs = -1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}")
    if n_jobs > 0:
        return int(n_jobs)
    return max(1, _count_cpus(os.getpid(), int(time.monotonic())) + 1 + int(n_jobs))


@lru_cache(maxsize=1)
def _count_cpus(process: int, second: int) -> int:
    """Return the CPU count, cached for one second: reading cgroup files slows down small fits."""
    return joblib.cpu_count()
