"""A model of the launches and compilations that CuPy 14 makes for each array operation.

CuPy compiles one kernel for each operation and combination of argument types. Sorts (Thrust),
most scans and whole-array reductions (CUB), matrix products and memsets come precompiled, so they
count only as launches. Real CuPy also specializes on memory layout, so the counts are lower bounds.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

# Launches by (call site, kernel). The kernel is None if it needs no compilation by CuPy.
launches = Counter()

METADATA_OPERATIONS = {
    "empty", "empty_like", "item", "view", "transpose", "squeeze", "swapaxes", "diagonal",
    "broadcast_to", "expand_dims", "atleast_1d", "atleast_2d", "split", "array_split", "moveaxis",
    "result_type", "promote_types", "shape", "ndim", "can_cast",
}  # fmt: skip
COPYING_OPERATIONS = {"astype", "copy", "asarray", "ascontiguousarray", "ravel", "reshape"}
CUB_REDUCTIONS = {"sum", "prod", "min", "max", "argmin", "argmax"}
CONCATENATIONS = {"concatenate", "stack", "column_stack", "hstack", "vstack", "append"}
OPERATOR_NAMES = {
    "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "neg": "negative", "abs": "absolute",
}  # fmt: skip


def get_compiled_kernels():
    return {kernel for _, kernel in launches if kernel}


def find_call_site():
    frame = sys._getframe(1)
    while frame and not frame.f_globals["__name__"].startswith("gpuclust."):
        frame = frame.f_back
    while frame and frame.f_globals["__name__"].startswith("gpuclust.backend."):
        frame = frame.f_back
    if frame is None:
        return "outside gpuclust"
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_code.co_name}"


def record_launches(*kernels):
    call_site = find_call_site()
    launches.update((call_site, kernel) for kernel in kernels)


def format_kernel(name, *operands):
    types = (str(a.dtype) if isinstance(a, np.ndarray) else "scalar" for a in operands)
    return f"{name}({', '.join(types)})"


def list_nonzero_kernels(mask):
    comparison = [] if mask.dtype == bool else [format_kernel("ne", mask, 0)]
    return [*comparison, "scan(bool)", "nonzero(bool)"]


def list_call_kernels(name, args, result):
    """The kernels of the function or method `name`. A method's array is `args[0]`."""
    first = args[0] if args else None
    if name in METADATA_OPERATIONS or getattr(result, "size", 1) == 0 == getattr(first, "size", 0):
        return []
    if name in COPYING_OPERATIONS:
        return [] if np.may_share_memory(first, result) else [format_kernel("copy", first, result)]
    if name in ("zeros", "zeros_like", "matmul", "dot"):
        return [None]
    if name in ("ones", "ones_like", "full", "full_like", "fill"):
        return [format_kernel("fill", first if name == "fill" else result)]
    if name == "arange":
        return [format_kernel(name, result)]
    if name in ("nonzero", "flatnonzero", "argwhere"):
        return list_nonzero_kernels(first)
    if name in CONCATENATIONS:
        parts = args[:2] if name == "append" else first
        return [format_kernel("copy", part, result) for part in parts]
    if name == "sort" and result is None:
        return [None]
    if name in ("sort", "argsort", "lexsort", "cumsum"):
        return [format_kernel("copy", first, result if name == "cumsum" else first), None]
    if name == "bincount":  # the check for negative values, the maximum, a memset and the count
        return [format_kernel("lt", first, 0), "any(bool)", None, None, format_kernel(name, *args)]
    if name in CUB_REDUCTIONS and first.flags.c_contiguous and np.size(result) == 1:
        is_cast = name in ("sum", "prod") and first.dtype != result.dtype
        return [format_kernel(name, first, result) if is_cast else None]
    is_ufunc = isinstance(getattr(np, name, None), np.ufunc) or name in ("where", "clip")
    operands = args if is_ufunc else [a for a in args if isinstance(a, np.ndarray)]
    return [format_kernel(name, *operands)]


def list_operator_kernels(method_name, array, others):
    name, operands = method_name.strip("_"), [array, *others]
    if name[0] == "r" and name != "rshift":
        name, operands = name[1:], operands[::-1]
    elif name[0] == "i" and name != "invert":
        name = name[1:]
    if name == "matmul":
        return [None]
    return [format_kernel(OPERATOR_NAMES.get(name, name), *operands)] if array.size else []


def list_indexing_kernels(array, key, value=None):
    """The kernels of `array[key]` or, given a `value`, of `array[key] = value`."""
    indices = [part for part in key if isinstance(part, np.ndarray)]
    name = "take" if value is None else "scatter"
    if indices and indices[0].dtype == bool:
        return ["scan(bool)", format_kernel(f"masked_{name}", array)]
    if indices:
        combining = [format_kernel("combine_indices", index) for index in indices[1:]]
        return [*combining, format_kernel(name, array, indices[0])]
    if value is None:
        return []
    target = array[(*key, ...) if Ellipsis not in key else key]
    if not target.size:
        return []
    if not isinstance(value, np.ndarray):
        return [None if target.flags.c_contiguous and value == 0 else format_kernel("fill", array)]
    is_memcpy = (value.dtype, value.shape) == (target.dtype, target.shape)
    is_memcpy = is_memcpy and value.flags.c_contiguous and target.flags.c_contiguous
    return [None if is_memcpy else format_kernel("copy", value, target)]
