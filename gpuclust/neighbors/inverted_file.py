"""Quantize rows so that their float32 dot products are exact, and group them by k-means.

An exact product is the same in every order of summation, and in TF32. So no result depends on
the BLAS library, its thread count or the shape of a tile.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.probe import sample_rows
from gpuclust.primitives.groups import group_by, sum_groups
from gpuclust.primitives.scaling import scale_by_exponent

# A row becomes integers of norm below about 2^11, times a power of two. By Cauchy-Schwarz, every
# partial sum of a dot product is then an integer below 2^24, times a power of two.
NORM_BITS = 11
# Norms are kept within 2 to this power of a typical distance, so products fit in float32.
MAX_EXPONENT = 40
NEAREST_CELL_COUNT = 4
TRAINING_ROWS_PER_CELL, KMEANS_ITERATIONS = 24, 3
# By `Backend.on_gpu`. A CPU's batch stays in the cache.
BATCH_VALUES = {False: 1 << 17, True: 1 << 25}
MIN_BATCH_ROWS = 256  # with fewer, a matrix product is inefficient


class InvertedFile(NamedTuple):
    """Quantized rows, sorted by cell. Row i here is point `order[i]`."""

    rows: Array  # (n, dim) float32
    squared_norms: Array  # (n,) float32
    starts: np.ndarray  # (cell_count + 1,), on the host
    order: Array  # (n,) int32
    nearest_cells: Array  # (n, NEAREST_CELL_COUNT) int32; the first is the row's own


def build_inverted_file(
    backend: Backend, points: Array, origin: Array, exponent: int, cell_count: int
) -> InvertedFile:
    """Index (points - origin) / 2^exponent, in which a typical distance should be about 1."""
    xp = backend.xp
    rows, squared_norms = xp.empty(points.shape, np.float32), xp.empty(len(points), np.float32)
    batch_size = max(1, BATCH_VALUES[backend.on_gpu] // points.shape[1])

    def quantize_batch(backend: Backend, first: int) -> None:
        batch = slice(first, first + batch_size)
        with np.errstate(over="ignore"):
            offsets = scale_by_exponent(points[batch] - origin, -exponent)
        rows[batch], squared_norms[batch] = quantize_rows(backend, offsets)

    backend.run_jobs(quantize_batch, range(0, len(points), batch_size))
    centroids = _train_centroids(backend, rows, cell_count)
    nearest_cells = _find_nearest_cells(backend, rows, centroids, NEAREST_CELL_COUNT)
    _, order, starts = group_by(backend, nearest_cells[:, 0], cell_count)
    rows, norms, cells = (backend.take(a, order) for a in (rows, squared_norms, nearest_cells))
    return InvertedFile(rows, norms, backend.to_numpy(starts), order, cells)


def quantize_rows(backend: Backend, rows: Array) -> tuple[Array, Array]:
    """The float32 rows, each rounded to `NORM_BITS` bits of its norm, and their squared norms."""
    xp, limit = backend.xp, 2.0**MAX_EXPONENT
    rows = xp.clip(rows, -limit, limit).astype(np.float32, copy=False)
    norms = xp.maximum(xp.sqrt(xp.square(rows).sum(axis=1, keepdims=True)), 1 / limit)
    steps = xp.ldexp(xp.ones_like(norms), xp.frexp(norms)[1] - NORM_BITS)
    rows = xp.rint(rows / steps) * steps
    return rows, xp.square(rows).sum(axis=1)


def _train_centroids(backend: Backend, rows: Array, cell_count: int) -> Array:
    sample = sample_rows(backend, rows, TRAINING_ROWS_PER_CELL * cell_count)
    centroids = sample[:cell_count]
    for _ in range(KMEANS_ITERATIONS):
        labels = _find_nearest_cells(backend, sample, centroids, 1)[:, 0]
        groups = group_by(backend, labels, cell_count)
        sizes = groups.sizes[:, None]
        means = sum_groups(backend, groups, sample) / backend.xp.maximum(sizes, 1)
        centroids = backend.xp.where(sizes > 0, means, centroids)
    return centroids


def _find_nearest_cells(backend: Backend, rows: Array, centroids: Array, count: int) -> Array:
    xp = backend.xp
    centroids, squared_norms = quantize_rows(backend, centroids)
    nearest = xp.empty((len(rows), count), np.int32)
    batch_size = max(MIN_BATCH_ROWS, BATCH_VALUES[backend.on_gpu] // len(centroids))

    def assign_batch(backend: Backend, first: int) -> None:
        scores = rows[first : first + batch_size] @ centroids.T
        scores -= squared_norms / 2
        for rank in range(count):
            cells = nearest[first : first + batch_size, rank] = scores.argmax(axis=1)
            scores[xp.arange(len(scores)), cells] = -np.inf

    with backend.limit_blas_threads():
        backend.run_jobs(assign_batch, range(0, len(rows), batch_size))
    return nearest
