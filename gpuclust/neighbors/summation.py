"""The type in which squared differences are summed. It defines the order of neighbors."""

import numpy as np

from gpuclust.backend import Array
from gpuclust.backend.library import get_c_type

# With more columns the tree is rarely faster, so it is not considered, and sums are in float64.
# One limit serves all devices, because the neighbors depend on it.
MAX_DIM_FOR_TREE = 24


def get_sum_dtype(points: Array) -> np.dtype:
    """The type in which these points' squared differences are summed."""
    return points.dtype if points.shape[1] <= MAX_DIM_FOR_TREE else np.dtype(np.float64)


def get_type_arguments(points: Array) -> str:
    """The template arguments of a kernel that ranks these points: their type and their sums'."""
    return f"{get_c_type(points.dtype)},{get_c_type(get_sum_dtype(points))}"
