"""The installed kernels: their host builds, their sources and their signatures."""

import struct
from ctypes import CDLL, POINTER, Structure, addressof, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.signatures import parse_signatures

HOST_BUILDS = ("baseline", "avx2", "avx512")
MIN_COOPERATIVE_ARCH = 80  # cp.async and the warp reductions


class Parameter(NamedTuple):
    is_array: bool
    is_written: bool
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class Kernel:
    """One instantiation, as declared by a `KERNEL(...)` line."""

    name: str
    file: str  # relative to get_source_directory()
    parameters: tuple[Parameter, ...]
    slots: struct.Struct  # packs the arguments for `run`
    run: Any  # None for a cooperative kernel, which has no host build
    address: int

    def supports_arch(self, arch: str) -> bool:
        return self.run is not None or int(arch) >= MIN_COOPERATIVE_ARCH


class _HostKernel(Structure):
    _fields_ = [(field, c_char_p) for field in ("name", "file", "signature")]


def get_c_type(dtype: np.dtype) -> str:
    """A float type's name in a `KERNEL(...)` line."""
    return "float" if dtype == np.float32 else "double"


def get_native_directory() -> Path:
    return Path(next(iter(import_module("gpuclust_kernels").__path__)))


def get_source_directory() -> Path:
    return get_native_directory() / "source"


@cache
def _load_library(build: str) -> CDLL:
    library = CDLL(str(get_native_directory() / f"{build}.so"))
    library.get_kernel.restype = POINTER(_HostKernel)
    library.run_kernel.restype = c_int64
    library.run_kernel.argtypes = [c_void_p, c_char_p, c_int64, c_int64, c_int64, c_int]
    return library


def list_usable_builds() -> tuple[str, ...]:
    """The host builds that this CPU can run, the fastest last."""
    return HOST_BUILDS[: 1 + _load_library("baseline").get_cpu_level()]


def _describe_host_kernel(entry: _HostKernel, library: CDLL) -> Kernel:
    file = entry.file.decode().rpartition("kernels/")[2]
    name, signature = entry.name.decode(), entry.signature.decode()
    return _create_kernel(name, file, signature, library.run_kernel, addressof(entry))


def _create_kernel(name: str, file: str, signature: str, run: Any, address: int) -> Kernel:
    codes = (signature[start : start + 3] for start in range(0, len(signature), 3))
    parameters = tuple(Parameter(c[0] != "v", c[0] == "w", np.dtype(c[1:])) for c in codes)
    slots = "".join(
        "Q" if is_array else f"{dtype.char}{8 - dtype.itemsize}x"
        for is_array, _, dtype in parameters
    )
    return Kernel(name.replace(" ", ""), file, parameters, struct.Struct(slots), run, address)


@cache
def load_host_kernels(build: str | None = None) -> dict[str, Kernel]:
    """Every per-item kernel by name, from the widest host build up to `build` that has it."""
    builds = list_usable_builds()
    kernels = {}
    for library in map(_load_library, builds[: builds.index(build or builds[-1]) + 1]):
        for entry in takewhile(bool, map(library.get_kernel, count())):  # ends at a null pointer
            kernel = _describe_host_kernel(entry.contents, library)
            kernels[kernel.name] = kernel
    return kernels


@cache
def list_cooperative_kernels() -> tuple[Kernel, ...]:
    return tuple(
        _create_kernel(name, f"cooperative/{path.name}", signature, None, 0)
        for path in sorted(get_source_directory().glob("cooperative/*.cu"))
        for name, signature in parse_signatures(path.read_text(encoding="utf-8"))
    )


def list_gpu_kernels() -> tuple[Kernel, ...]:
    return (*load_host_kernels().values(), *list_cooperative_kernels())


@cache
def find_instantiations(name: str, build: str | None = None) -> tuple[Kernel, ...]:
    """The kernel of that full name, or all that instantiate the template of that name."""
    name = name.replace(" ", "")
    for list_kernels in (load_host_kernels(build).values, list_cooperative_kernels):
        if found := [k for k in list_kernels() if name in (k.name, k.name.partition("<")[0])]:
            return tuple(found)
    raise LookupError(f"no kernel is named {name}; is the host library out of date?")
