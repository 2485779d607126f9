"""Check a launch's arguments against the kernel's signature.

A fit makes hundreds of launches, so whatever depends only on the arguments' types is done
once.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.library import Kernel, Parameter, find_instantiations


class Call(NamedTuple):
    """A kernel, and the indices of its arguments by kind."""

    kernel: Kernel
    arrays: tuple[int, ...]
    written: tuple[int, ...]
    nulls: tuple[int, ...]
    integers: tuple[tuple[int, int, int], ...]  # index, minimum, maximum
    shared_bytes: int = 0  # the dynamic shared memory of a cooperative kernel


def check_call(name: str, build: str | None, array_type: Any, args: Sequence[Any]) -> Call:
    """The instantiation of `name` that takes `args`. Raises a TypeError that names a mismatch."""
    types: list[Any] = [arg.dtype if isinstance(arg, array_type) else type(arg) for arg in args]
    call = _plan_call(name, build, *types)
    for index in call.arrays:
        if not args[index].flags.c_contiguous:
            raise _create_error(call.kernel, index, "must be contiguous, in C order")
    for index in call.written:
        if not getattr(args[index].flags, "writeable", True):
            raise _create_error(call.kernel, index, "is written to, but is read-only")
    for index, low, high in call.integers:
        if not low <= args[index] <= high:
            dtype = call.kernel.parameters[index].dtype
            raise _create_error(call.kernel, index, f"must be a host number that fits {dtype}")
    return call


def _create_error(kernel: Kernel, index: int, problem: str) -> TypeError:
    return TypeError(f"argument {index} of {kernel.name} {problem}")


# Typed, because a dtype equals the scalar type that it describes.
@lru_cache(maxsize=None, typed=True)
def _plan_call(name: str, build: str | None, *types: np.dtype | type) -> Call:
    """`types` has the dtype of each array of the backend, and the class of anything else."""
    kernel = _select_kernel(find_instantiations(name, build), types)
    arrays, nulls, integers = list[int](), list[int](), []
    for index, (parameter, arg_type) in enumerate(zip(kernel.parameters, types, strict=True)):
        if problem := _find_mismatch(parameter, arg_type):
            raise _create_error(kernel, index, problem)
        if parameter.is_array:
            (arrays if isinstance(arg_type, np.dtype) else nulls).append(index)
        elif parameter.dtype.kind in "iu":
            limits = np.iinfo(parameter.dtype)
            integers.append((index, limits.min, limits.max))
    written = [index for index in arrays if kernel.parameters[index].is_written]
    return Call(kernel, tuple(arrays), tuple(written), tuple(nulls), tuple(integers))


def _find_mismatch(parameter: Parameter, arg_type: np.dtype | type) -> str | None:
    is_array, _, dtype = parameter
    if not is_array:
        numbers = (int, np.integer) if dtype.kind in "iu" else (int, float, np.number, np.bool_)
        is_valid = isinstance(arg_type, type) and issubclass(arg_type, numbers)
        return None if is_valid else f"must be a host number that fits {dtype}"
    if isinstance(arg_type, np.dtype):
        return None if arg_type == dtype else f"must hold {dtype}, not {arg_type}"
    if arg_type is type(None):
        return None
    return f"must be an array of the current backend, not {arg_type.__module__}.{arg_type.__name__}"


def _select_kernel(kernels: Sequence[Kernel], types: Sequence[np.dtype | type]) -> Kernel:
    first = kernels[0]
    if len(types) != len(first.parameters):
        raise TypeError(f"{first.name} takes {len(first.parameters)} arguments, not {len(types)}")
    if len(kernels) == 1:
        return first
    matches = [k for k in kernels if not any(map(_find_mismatch, k.parameters, types))]
    if len(matches) != 1:
        names = ", ".join(kernel.name for kernel in kernels)
        raise TypeError(f"{len(matches)} of {names} fit the arguments {types}")
    return matches[0]
