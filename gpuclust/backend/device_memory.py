"""Free GPU memory, with what the allocator's pool holds and does not use."""

import sys
from typing import Any

# The result is then within 1/32 of the pool's size.
BISECTION_STEPS = 5


def count_free_bytes(cupy: Any) -> int:
    device_bytes = cupy.cuda.runtime.memGetInfo()[0]
    # Importing cuDF or cuML replaces CuPy's allocator with RMM's.
    if "rmm" in sys.modules and "rmm" in getattr(cupy.cuda.get_allocator(), "__name__", ""):
        return device_bytes + _measure_free_rmm_bytes(cupy, device_bytes)
    return device_bytes + cupy.get_default_memory_pool().free_bytes()


def _measure_free_rmm_bytes(cupy: Any, device_bytes: int) -> int:
    """The largest free block of RMM's pool, found by allocation: RMM reports only the total.

    Only sizes above `device_bytes` are tried, because a smaller one could grow the pool.
    """
    resource = sys.modules["rmm"].mr.get_current_device_resource()
    while resource is not None and not hasattr(resource, "pool_size"):
        resource = getattr(resource, "upstream_mr", None)
    low, high = device_bytes, resource.pool_size() if resource is not None else 0
    for _ in range(BISECTION_STEPS if low < high else 0):
        size = (low + high + 1) // 2
        try:
            cupy.cuda.alloc(size)
            low = size
        except MemoryError:
            high = size
    return low if low > device_bytes else 0
