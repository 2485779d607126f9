"""Scaling by powers of two, which is exact and keeps squared distances inside the float range."""

import math

import numpy as np

from gpuclust.backend import Array

_MAX_FLOAT32_EXPONENT = np.finfo(np.float32).maxexp - 2


def find_exponent(*arrays: Array | None) -> int:
    """Return the smallest e with all values in (-2^e, 2^e), or 0 if all are zero."""
    ends = [max(float(a.max()), -float(a.min())) for a in arrays if a is not None and a.size]
    return math.frexp(max(ends, default=0.0))[1]


def scale_by_exponent(values: Array, exponent: int) -> Array:
    """A new array of values * 2^exponent, even where that factor itself would not fit the type."""
    if abs(exponent) <= _MAX_FLOAT32_EXPONENT:
        return values * 2.0**exponent
    limit = np.finfo(values.dtype).maxexp - 2
    step = max(-limit, min(exponent, limit))
    scaled = values * 2.0**step
    return scaled if step == exponent else scale_by_exponent(scaled, exponent - step)
