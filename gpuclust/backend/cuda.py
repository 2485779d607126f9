"""The GPU backend: CuPy's arrays and kernels, on the caller's current device and stream."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from gpuclust.backend import arrays, nvrtc, variants
from gpuclust.backend.arguments import Call
from gpuclust.backend.base import Array, Backend, DeviceError, VariantCalls
from gpuclust.backend.device_memory import count_free_bytes
from gpuclust.backend.library import MIN_COOPERATIVE_ARCH, Kernel, find_instantiations


class NoGpuError(DeviceError):
    """No GPU is present, as opposed to one that is present but fails."""


def load_cupy() -> Any:
    """Return the CuPy module. Raise DeviceError if it has no GPU or no NVRTC."""
    try:
        cupy = arrays.import_cupy()
    except ImportError as error:
        cls = NoGpuError if error.name == "cupy" else DeviceError
        raise cls(f"CuPy cannot be imported ({str(error).strip()})", nvrtc.INSTALL_HINT) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise NoGpuError(
            f"CUDA finds no usable GPU ({error})",
            "Check nvidia-smi, the driver's version and CUDA_VISIBLE_DEVICES, or use device cpu.",
        ) from error
    nvrtc.get_version()
    return cupy


@cache
def _get_properties(cupy: Any, device_id: int) -> dict[str, Any]:
    return cupy.cuda.runtime.getDeviceProperties(device_id)


@cache
def _load_unit(cupy: Any, unit: nvrtc.CompilationUnit, device_id: int) -> dict[str, Any]:
    cubin, symbols = nvrtc.wait_for_cubin(unit)
    module = cupy.RawModule(path=str(cubin))
    return {name: module.get_function(symbol) for name, symbol in symbols.items()}


@cache
def _load_function(cupy: Any, kernel: Kernel, arch: str, device_id: int, shared_bytes: int) -> Any:
    function = _load_unit(cupy, nvrtc.get_unit(kernel, arch), device_id)[kernel.name]
    if shared_bytes:
        function.max_dynamic_shared_size_bytes = shared_bytes
    return function


@cache
def _get_stream(cupy: Any, device_id: int) -> Any:
    """Return the copy stream. One per device: the memory pool keeps free blocks by stream."""
    return cupy.cuda.Stream(non_blocking=True)


class CudaBackend(Backend):
    name = "cuda"
    on_gpu = True

    def __init__(self, n_workers: int = 1, verbose: bool = False) -> None:
        super().__init__(n_workers, verbose)
        self.xp = load_cupy()
        device = self.xp.cuda.Device()
        self.device_id, self.arch = device.id, device.compute_capability
        nvrtc.validate_architecture(self.arch)
        self.supports_variants = int(self.arch) >= MIN_COOPERATIVE_ARCH
        if int(os.environ.get("CUPY_TF32", "0")):
            self.product_input_roundoff = 2.0**-9  # both factors keep ten bits

    def get_gpu_name(self) -> str:
        return _get_properties(self.xp, self.device_id)["name"].decode()

    def get_max_shared_bytes(self) -> int:
        return _get_properties(self.xp, self.device_id)["sharedMemPerBlockOptin"]

    def is_variant_enabled(self, name: str, create_calls: Callable[[], VariantCalls]) -> bool:
        return variants.check_variant(self, self.get_gpu_name(), self.arch, name, create_calls)

    def start_compiling(self, names: Iterable[str]) -> None:
        kernels = [kernel for name in names for kernel in find_instantiations(name)]
        nvrtc.start_compiling(kernels, self.arch, self.n_workers)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        array = arrays.to_device(values)
        if array.device.id != self.device_id:
            raise DeviceError(
                f"The array is on GPU {array.device.id}, but GPU {self.device_id} is current",
                f"Make the call inside `with cupy.cuda.Device({array.device.id}):`.",
            )
        return self.xp.asarray(array, dtype=dtype, order="C")

    @contextmanager
    def _use_copy_stream(self) -> Iterator[None]:
        with self.xp.cuda.Device(self.device_id), _get_stream(self.xp, self.device_id) as stream:
            yield
            stream.synchronize()

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.get()

    def get_free_device_bytes(self) -> int:
        return count_free_bytes(self.xp)

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def _run_kernel(self, call: Call, n_threads: int, args: Sequence[Any], block: int) -> None:
        kernel, shared_bytes = call.kernel, call.shared_bytes
        function = _load_function(self.xp, kernel, self.arch, self.device_id, shared_bytes)
        # CuPy passes a Python number as 64 bits whatever the parameter, so each gets its own type.
        values = [
            arg if is_array else dtype.type(arg)
            for (is_array, _, dtype), arg in zip(kernel.parameters, args, strict=True)
        ]
        for index in call.nulls:
            values[index] = np.uint64(0)
        function((-(-n_threads // block),), (block,), tuple(values), shared_mem=shared_bytes)
