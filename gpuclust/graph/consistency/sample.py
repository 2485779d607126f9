"""The bounded sample on which the consistency steps decide, on the host for every device."""

from functools import cache

import numpy as np

from gpuclust.backend import Backend
from gpuclust.backend.host import CpuBackend
from gpuclust.graph.partitions import SAMPLE_SIZE

MAX_COLUMN_COUNT = 8  # as in kernels/consistency/
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def get_host_backend(backend: Backend) -> Backend:
    return CpuBackend() if backend.on_gpu else backend


def mix_bits(words: np.ndarray) -> np.ndarray:
    """Hash an array of uint64 values."""
    for _ in range(2):
        words = (words ^ (words >> 32)) * HASH_MULTIPLIER
    return words ^ (words >> 32)


def select_sample_ids(point_count: int, size: int = SAMPLE_SIZE) -> np.ndarray:
    """Return the ascending int32 ids of at most `size` points, one from each run of ids.

    The offset within a run is pseudorandom, since a fixed stride would alias with a lattice.
    """
    if point_count <= size:
        return np.arange(point_count, dtype=np.int32)
    bounds = np.arange(size + 1) * point_count // size
    return (bounds[:-1] + _create_offsets()[:size] % np.diff(bounds)).astype(np.int32)


@cache
def _create_offsets() -> np.ndarray:
    return (mix_bits(np.arange(1, SAMPLE_SIZE + 1, dtype=np.uint64)) >> 33).astype(np.int64)
