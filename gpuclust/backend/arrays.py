"""Detection and conversion of input array types, and conversion of results."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

_DLPACK_CUDA_DEVICES = (2, 13)  # device memory and managed memory
_TORCH_ONLY_FLOATS = ("torch.bfloat16", "torch.float8")


def import_cupy() -> Any:
    return import_module("cupy")


def is_device_array(values: Any) -> bool:
    """Whether `values` is an array or a frame in GPU memory."""
    if hasattr(type(values), "__arrow_c_array__") and not hasattr(type(values), "to_cupy"):
        return False  # Arrow's `__dlpack_device__` raises for nulls and for nested types
    if hasattr(type(values), "__dlpack_device__"):
        return values.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(type(values), "to_cupy") or hasattr(values, "__cuda_array_interface__")


def is_dask(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__")


def collect_lazy_frame(values: Any) -> Any:
    """Return the result of a Polars LazyFrame, and other values unchanged."""
    is_lazy = hasattr(type(values), "collect_schema") and hasattr(type(values), "collect")
    return values.collect() if is_lazy else values


def is_series(values: Any) -> bool:
    """Whether `values` is a pandas or Polars series, or an Arrow array or chunked array."""
    package = type(values).__module__.partition(".")[0]
    if package == "pyarrow":
        return hasattr(values, "null_count")
    return package in ("pandas", "polars") and type(values).__name__ == "Series"


def is_parquet(values: Any) -> bool:
    """Whether `values` is the path of a Parquet file or directory, or an Arrow data set."""
    is_path = isinstance(values, str | os.PathLike)
    return is_path or type(values).__module__.startswith("pyarrow._dataset")


def to_device(values: Any) -> Any:
    """`values` as a CuPy array. A device array is not copied."""
    cupy = import_cupy()
    if isinstance(values, cupy.ndarray):
        return values
    if not is_device_array(values):
        return cupy.asarray(_convert_host_tensor(values))
    if hasattr(type(values), "to_cupy"):
        return values.to_cupy()
    if hasattr(values, "detach"):
        values = _detach_tensor(values)
    # DLPack comes first because it orders the producer's stream before the current stream.
    return cupy.from_dlpack(values) if hasattr(values, "__dlpack__") else cupy.asarray(values)


def to_host(values: Any) -> Any:
    """A device array or a host tensor as a NumPy array. Other values are returned unchanged."""
    return to_device(values).get() if is_device_array(values) else _convert_host_tensor(values)


def _detach_tensor(tensor: Any) -> Any:
    """Return a PyTorch tensor without its gradient, in a dtype that NumPy and CuPy have."""
    if str(getattr(tensor, "dtype", "")).startswith(_TORCH_ONLY_FLOATS):
        return tensor.detach().float()
    return tensor.detach()


def _convert_host_tensor(values: Any) -> Any:
    """Return a PyTorch, JAX or TensorFlow tensor as a NumPy array, and other values unchanged."""
    if not hasattr(type(values), "__dlpack__") or not hasattr(values, "dtype"):
        return values
    if hasattr(values, "detach"):
        return _detach_tensor(values).numpy(force=True)
    array = np.asanyarray(values)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def get_exporter(user_input: Any) -> Callable[[Any], Any]:
    """The function that turns a result into CuPy for device input, and NumPy for host input."""
    return to_device if is_device_array(user_input) else to_host
