"""Rank external neighbor candidates by the distances of the exact search."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.backend.host import ReferenceBackend
from gpuclust.neighbors.search import HEADROOM, Neighbors, find_neighbors
from gpuclust.neighbors.summation import get_type_arguments
from gpuclust.primitives.scaling import scale_by_exponent


class Candidates(NamedTuple):
    """Row r's candidates are indices[firsts[r]:lasts[r]]. Negative entries are skipped."""

    indices: Array  # int32
    firsts: Array  # int64
    lasts: Array  # int64


def convert_to_candidates(backend: Backend, indices: Array) -> Candidates:
    n, width = indices.shape
    firsts = backend.xp.arange(n, dtype=np.int64) * width
    return Candidates(backend.asarray(indices, np.int32).ravel(), firsts, firsts + width)


def _rerank_candidates_reference(points: np.ndarray, candidates: Candidates, k: int) -> Neighbors:
    results, all_rows = [], np.arange(len(points), dtype=np.int32)
    for point, (first, last) in enumerate(zip(candidates.firsts, candidates.lasts, strict=True)):
        others = np.setdiff1d(all_rows, point)
        subset = np.intersect1d(candidates.indices[first:last], others).astype(np.int32)
        subset = subset if len(subset) >= k else others.astype(np.int32)
        results += [find_neighbors(ReferenceBackend(), points[subset], k, points[[point]], subset)]
    return Neighbors(*map(np.concatenate, zip(*results, strict=True)))


@with_reference(_rerank_candidates_reference)
def rerank_candidates(backend: Backend, points: Array, candidates: Candidates, k: int) -> Neighbors:
    """Each point's k nearest candidates. Falls back to the exact search below k candidates.

    The coordinates of `points` must be in (-1, 1).
    """
    xp, (n, dim), shift = backend.xp, points.shape, HEADROOM[points.dtype]
    result = Neighbors(xp.empty((n, k), points.dtype), xp.empty((n, k), np.int32))
    is_incomplete = xp.empty(n, bool)
    backend.launch(
        f"rerank_candidates<{get_type_arguments(points)}>", n,
        scale_by_exponent(points, shift), n, dim, *candidates, k, 2.0**-shift,
        *result, is_incomplete,
    )  # fmt: skip
    rows = xp.flatnonzero(is_incomplete).astype(np.int32)
    exact = find_neighbors(backend, points, k, points.take(rows, axis=0), query_ids=rows)
    result.distances[rows], result.indices[rows] = exact
    return result
