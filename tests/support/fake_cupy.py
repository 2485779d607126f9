"""A fake CuPy for a machine with no GPU.

Its arrays wrap NumPy's, and its kernels are the host build. Names and signatures are checked
against the real CuPy, and any operation that CuPy rejects or silently computes differently, raises
UnsupportedByCupy.
"""

import contextlib
import inspect
import struct
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np

from gpuclust.backend.library import find_instantiations
from tests.support import cupy_costs, emulator

# What the code under test has cost so far: "syncs", "launches" (of the product's kernels) and
# "bytes to host". `cupy_costs.launches` counts CuPy's own launches too.
traffic = Counter()

SYNCING_FUNCTIONS = {
    "nonzero",
    "flatnonzero",
    "argwhere",
    "unique",
    "bincount",
    "nanmin",
    "nanmax",
    "item",
}
METHOD_KEYWORDS = {
    "axis",
    "dtype",
    "out",
    "keepdims",
    "copy",
    "order",
    "kind",
    "ddof",
    "min",
    "max",
}
SCATTERING_UFUNCS = {"add", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor"}
SHAPE_FUNCTIONS = {"empty", "zeros", "ones", "full"}


class UnsupportedByCupy(BaseException):
    """Not an Exception, so that no handler in the product can swallow it."""


def unwrap_arrays(value):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray):
        raise UnsupportedByCupy("a host array was mixed into a device operation")
    if type(value) in (list, tuple):
        return type(value)(map(unwrap_arrays, value))
    return value


def wrap_arrays(value):
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufc":
            raise UnsupportedByCupy(f"CuPy has no {value.dtype} arrays")
        return ndarray(np.asarray(value))
    return type(value)(map(wrap_arrays, value)) if type(value) in (list, tuple) else value


def reject_unsupported(name, args, keywords):
    if name == "unique" and keywords.get("axis") is not None:
        raise UnsupportedByCupy("unique(axis=) is a Python loop in CuPy")
    if name == "lexsort" and not isinstance(args[0], ndarray):
        raise UnsupportedByCupy("lexsort takes one 2-D array")
    if name == "argsort" and keywords.get("kind") != "stable":
        raise UnsupportedByCupy(
            "argsort needs kind='stable', or the devices break ties differently"
        )
    if name == "sort" and keywords.get("kind") not in (None, "stable"):
        raise UnsupportedByCupy("CuPy has no such kind of sort")
    if name == "bincount" and (len(args) > 1 or keywords.get("weights") is not None):
        weights = unwrap_arrays(args[1] if len(args) > 1 else keywords["weights"])
        if weights is not None and (weights != np.round(weights)).any():
            raise UnsupportedByCupy("bincount adds fractional weights in no fixed order")
    shape = args[0] if args and isinstance(args[0], tuple) else args[:1]
    if name in SHAPE_FUNCTIONS and any(isinstance(size, ndarray) for size in shape):
        raise UnsupportedByCupy("a device scalar is used as a shape; call int()")
    if {"where", "initial", "stable"} & set(keywords) or (name == "take" and "mode" in keywords):
        raise UnsupportedByCupy(f"{name} does not take {sorted(keywords)} in CuPy")


def call_function(name, function, args, keywords, receiver=()):
    reject_unsupported(name, args, keywords)
    traffic["syncs"] += name in SYNCING_FUNCTIONS or (
        name == "repeat" and isinstance(args[-1], ndarray)
    )
    with np.errstate(all="ignore"):
        result = function(
            *unwrap_arrays(args), **{key: unwrap_arrays(v) for key, v in keywords.items()}
        )
    if name in ("empty", "empty_like"):
        result.fill(np.nan if result.dtype.kind == "f" else 113)
    operands = (*receiver, *unwrap_arrays(args))
    cupy_costs.record_launches(*cupy_costs.list_call_kernels(name, operands, result))
    return wrap_arrays(result)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, host):
        self._host = host

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get()")

    def __iter__(self):
        raise UnsupportedByCupy("a Python loop runs over a device array")

    def __index__(self):
        raise UnsupportedByCupy("a device scalar is used as an index; call int()")

    def __len__(self):
        return len(self._host)

    def __repr__(self):
        return f"device {self._host!r}"

    def get(self):
        if not self._host.flags.c_contiguous:
            cupy_costs.record_launches(cupy_costs.format_kernel("copy", self._host, self._host))
        traffic.update({"syncs": 1, "bytes to host": self._host.nbytes})
        return self._host.copy()

    def tolist(self):
        return self.get().tolist()

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real_cupy.ndarray, name):
            raise AttributeError(f"cupy.ndarray has no {name}")
        attribute = getattr(self._host, name)
        if not callable(attribute):
            return wrap_arrays(attribute)

        def call_method(*args, **keywords):
            if not set(keywords) <= METHOD_KEYWORDS:
                raise UnsupportedByCupy(f"{name} does not take {sorted(keywords)} in CuPy")
            return call_function(name, attribute, args, keywords, (self._host,))

        return call_method

    @staticmethod
    def _unwrap_index(key):
        key = unwrap_arrays(key if isinstance(key, tuple) else (key,))
        traffic["syncs"] += any(getattr(part, "dtype", None) == np.bool_ for part in key)
        return key

    def __getitem__(self, key):
        key = self._unwrap_index(key)
        cupy_costs.record_launches(*cupy_costs.list_indexing_kernels(self._host, key))
        return wrap_arrays(self._host[key])

    def __setitem__(self, key, value):
        key, value = self._unwrap_index(key), unwrap_arrays(value)
        cupy_costs.record_launches(*cupy_costs.list_indexing_kernels(self._host, key, value))
        value = np.array(value)
        self._host[key] = value
        stored = self._host[key]
        expected = np.empty_like(stored)
        expected[...] = value
        if not np.array_equal(stored, expected, equal_nan=True):
            raise UnsupportedByCupy(
                "repeated indices are given different values; the result is undefined"
            )


def _forward_operator(name):
    def apply_operator(self, *others):
        if any(isinstance(other, list | tuple) for other in others):
            raise UnsupportedByCupy("a list is used as an operand")
        kernels = cupy_costs.list_operator_kernels(name, self._host, unwrap_arrays(others))
        cupy_costs.record_launches(*kernels)
        with np.errstate(all="ignore"):
            return wrap_arrays(getattr(self._host, name)(*unwrap_arrays(others)))

    setattr(ndarray, name, apply_operator)


def _forward_conversion(kind):
    def convert_scalar(self):
        traffic["syncs"] += 1
        return kind(self._host)

    setattr(ndarray, f"__{kind.__name__}__", convert_scalar)


ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
for _name in ARITHMETIC.split():
    for _side in ("", "r", "i"):
        _forward_operator(f"__{_side}{_name}__")
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"):
    _forward_operator(f"__{_name}__")
for _kind in (bool, int, float):
    _forward_conversion(_kind)


class Function:
    def __init__(self, name):
        self.name, self.real = name, getattr(real_cupy, name)

    def __call__(self, *args, **keywords):
        if inspect.isfunction(self.real):
            inspect.signature(self.real).bind(*args, **keywords)
        if isinstance(self.real, real_cupy.ufunc) and any(isinstance(a, list) for a in args):
            raise UnsupportedByCupy("a list is used as an operand")
        return call_function(self.name, getattr(np, self.name), args, keywords)

    def at(self, target, indices, values):
        if target.dtype.kind == "f":
            raise UnsupportedByCupy(
                "add.at sums floats in no fixed order, and maximum.at rounds them"
            )
        if self.name not in SCATTERING_UFUNCS or target.dtype.itemsize < 4:
            raise UnsupportedByCupy(f"{self.name}.at on {target.dtype} is missing")
        operands = unwrap_arrays((target, indices, values))
        cupy_costs.record_launches(cupy_costs.format_kernel(f"{self.name}.at", *operands))
        getattr(np, self.name).at(*operands)


def asarray(values, dtype=None, order=None):
    if isinstance(values, ndarray):
        return call_function("asarray", np.asarray, (values, dtype), {"order": order})
    if hasattr(values, "__cuda_array_interface__"):
        shared = SimpleNamespace(__array_interface__=values.__cuda_array_interface__, owner=values)
        return wrap_arrays(np.asarray(shared, dtype, order=order))
    return wrap_arrays(np.array(values, dtype, order=order or "K"))


def array(values, dtype=None):
    return asarray(values, dtype).copy()


def from_dlpack(values):
    return wrap_arrays(np.from_dlpack(values))


# The modeled GPU. From 80 on it has the cooperative kernels, which the emulator runs slowly.
gpu = SimpleNamespace(arch="75", max_shared_bytes=227 * 1024)


class RawModule:
    """Launches the host build as CuPy launches a kernel: on whole blocks, with no checks."""

    def __init__(self, *, path):
        self.file = Path(path).as_posix()

    def get_function(self, symbol):
        (kernel,) = find_instantiations(symbol)
        assert kernel.file == self.file

        def launch(grid, block, args, shared_mem):
            assert shared_mem <= launch.max_dynamic_shared_size_bytes <= gpu.max_shared_bytes
            assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
            assert all(isinstance(arg, ndarray | np.generic) for arg in args)
            traffic["launches"] += 1
            cupy_costs.record_launches(None)
            slots = b"".join(
                struct.pack("Q", arg._host.ctypes.data if arg.size else 0)
                if isinstance(arg, ndarray)
                else arg.tobytes().ljust(8, b"\0")
                for arg in args
            )
            if kernel.run is None:
                emulator.launch_kernel(kernel, grid[0], block[0], slots, shared_mem)
            else:
                kernel.run(kernel.address, slots, 0, grid[0] * block[0], block[0], 0)

        launch.max_dynamic_shared_size_bytes = 48 * 1024
        return launch


def ensure_cubin(file, arch, names):
    """Replaces the compiler, which has tests of its own."""
    return file, {name: name for name in names}


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


class Device(SimpleNamespace, contextlib.AbstractContextManager):
    def __init__(self, device_id=0):
        super().__init__(id=device_id, compute_capability=gpu.arch)

    def __exit__(self, *error):
        pass


class Stream(contextlib.AbstractContextManager):
    def __init__(self, *, non_blocking):
        pass

    def __exit__(self, *error):
        pass

    def synchronize(self):
        traffic["side stream syncs"] += 1


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: traffic.update(["syncs"])),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device_id: {
            "name": b"fake GPU",
            "sharedMemPerBlockOptin": gpu.max_shared_bytes,
        },
        memGetInfo=lambda: (8 << 30, 8 << 30),
    ),
)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    real = getattr(real_cupy, name)
    if inspect.ismodule(real):
        raise UnsupportedByCupy(f"cupy.{name} is not modeled")
    return Function(name) if callable(real) and not isinstance(real, type) else real
