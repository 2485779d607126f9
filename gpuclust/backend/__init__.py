"""Array allocation and kernel launches: the only code that distinguishes CuPy from NumPy."""

from gpuclust.backend.arrays import get_exporter, is_dask, is_device_array, is_parquet, to_host
from gpuclust.backend.base import Array, Backend, DeviceError, with_reference
from gpuclust.backend.selection import DEVICES, select_backend

__all__ = [
    "DEVICES",
    "Array",
    "Backend",
    "DeviceError",
    "get_exporter",
    "is_dask",
    "is_device_array",
    "is_parquet",
    "select_backend",
    "to_host",
    "with_reference",
]
