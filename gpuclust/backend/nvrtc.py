"""Compile kernels to cubins, once for each machine.

NVRTC is called directly, and not through CuPy's RawModule, whose cache ignores header changes and
which flushes denormal numbers to zero.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from gpuclust.backend import kernel_cache
from gpuclust.backend.base import DeviceError
from gpuclust.backend.library import Kernel, get_source_directory, list_gpu_kernels

# Without fused multiply-adds the GPU rounds as the host does, so ties break identically.
OPTIONS = ("--std=c++17", "--fmad=false", "--ptxas-options=-v")
INSTALL_HINT = (
    "Install gpuclust with the extra for your driver: pip install '.[cuda13]' or '.[cuda12]' "
    "(nvidia-smi shows the CUDA version)."
)


class Compiled(NamedTuple):
    cubin: bytes
    symbols: dict[str, str]  # each kernel's name in the cubin
    log: str  # registers, stack and spills of each kernel


class CompilationUnit(NamedTuple):
    """The arguments of `ensure_cubin` for one kernel."""

    file: str
    arch: str
    names: tuple[str, ...]


_compilations: dict[CompilationUnit, Future[Any]] = {}
os.register_at_fork(after_in_child=_compilations.clear)


def _import_nvrtc() -> Any:
    return import_module("cupy_backends.cuda.libs.nvrtc")


def get_version() -> tuple[int, int]:
    try:
        return _import_nvrtc().getVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError("NVRTC, the kernel compiler, cannot be loaded", INSTALL_HINT) from error


def validate_architecture(arch: str) -> None:
    compiler = ".".join(map(str, get_version()))
    supported = [str(number) for number in _import_nvrtc().getSupportedArchs()]
    if arch not in supported:
        raise DeviceError(
            f"NVRTC {compiler} cannot compile for compute capability {arch}; "
            f"it supports {', '.join(supported)}",
            "Install the extra [cuda12] for a GPU below 75, [cuda13] for a new one, "
            "or use device cpu.",
        )


def _list_names(file: str) -> tuple[str, ...]:
    return tuple(kernel.name for kernel in list_gpu_kernels() if kernel.file == file)


def compile_file(file: str, arch: str, names: tuple[str, ...] = ()) -> Compiled:
    """Compile the instantiations `names`, by default all of `file`, for `sm_<arch>`.

    Requires no GPU.
    """
    validate_architecture(arch)
    nvrtc, names, path = _import_nvrtc(), names or _list_names(file), get_source_directory() / file
    options = (f"-arch=sm_{arch}", f"-I{get_source_directory()}", f"-I{path.parent}", *OPTIONS)
    program = nvrtc.createProgram(path.read_text(encoding="utf-8"), path.name, (), ())
    try:
        for name in names:
            nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, options)
        symbols = {name: nvrtc.getLoweredName(program, name) for name in names}
        cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy strips the last byte, as from a string
        return Compiled(cubin, symbols, nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{file} did not compile:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


@cache
def _hash_sources(directory: Path) -> str:
    return compute_digest([path.read_bytes() for path in sorted(directory.rglob("*.cu*"))])


def get_build_directory(arch: str) -> str:
    """The cache's subdirectory for these sources, this compiler and `arch`."""
    build = (OPTIONS, get_version(), _hash_sources(get_source_directory()))
    return f"sm_{arch}-{compute_digest(build)}"


def is_cache_cold(arch: str) -> bool:
    return not kernel_cache.find_files(f"{get_build_directory(arch)}/*.cubin")


def ensure_cubin(file: str, arch: str, names: tuple[str, ...] = ()) -> tuple[Path, dict[str, str]]:
    """The path of a cubin and its kernels' symbols, compiling it if no process has yet."""
    stem = f"{get_build_directory(arch)}/{compute_digest((file, names))}"
    cubins, symbols = (kernel_cache.find_files(stem + suffix) for suffix in (".cubin", ".json"))
    if cubins and symbols:
        return cubins[0], json.loads(symbols[0].read_bytes())
    compiled = compile_file(file, arch, names)
    kernel_cache.store_file(f"{stem}.json", json.dumps(compiled.symbols).encode())
    return kernel_cache.store_file(f"{stem}.cubin", compiled.cubin), compiled.symbols


def get_unit(kernel: Kernel, arch: str) -> CompilationUnit:
    """An instantiation compiles alone. NVRTC always emits a file's other kernels together."""
    if "<" in kernel.name:
        return CompilationUnit(kernel.file, arch, (kernel.name,))
    names = tuple(name for name in _list_names(kernel.file) if "<" not in name)
    return CompilationUnit(kernel.file, arch, names)


def start_compiling(kernels: Iterable[Kernel], arch: str, thread_count: int) -> None:
    """Fill the cache for `kernels` on background threads, in the order given."""
    pool = ThreadPoolExecutor(thread_count)
    for kernel in kernels:
        if (unit := get_unit(kernel, arch)) not in _compilations:
            _compilations[unit] = pool.submit(ensure_cubin, *unit)
    pool.shutdown(wait=False)


def wait_for_cubin(unit: CompilationUnit) -> tuple[Path, dict[str, str]]:
    """As `ensure_cubin`, but does not repeat a compilation that a background thread has begun."""
    compilation = _compilations.pop(unit, None)
    if compilation and not compilation.cancel():
        compilation.result()
    return ensure_cubin(*unit)


def precompile_kernels(arch: str, thread_count: int) -> Path:
    """Compile every kernel that runs on `arch`. Returns the directory that holds them."""
    validate_architecture(arch)
    units = {get_unit(kernel, arch) for kernel in list_gpu_kernels() if kernel.supports_arch(arch)}
    with ThreadPoolExecutor(thread_count) as pool:  # on an error, `map` cancels the other units
        paths = [path for path, _ in pool.map(wait_for_cubin, units)]
    directory = kernel_cache.list_directories()[0]
    if not all(path.is_relative_to(directory) for path in paths):
        raise DeviceError(
            f"The kernels could not be stored in {directory}",
            "Set GPUCLUST_CACHE_DIR to a writable directory.",
        )
    return directory
