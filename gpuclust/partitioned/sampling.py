"""A sample of distinct rows that depends only on their values, not on their order or chunks."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Backend, to_host
from gpuclust.graph.point_set import merge_duplicates
from gpuclust.io.sources import Chunk
from gpuclust.primitives.chunks import read_weighted_points

_MIXERS = (
    0xBF58476D1CE4E5B9,
    0x94D049BB133111EB,
    0x9E3779B97F4A7C15,
)  # the multipliers of SplitMix64


class Sample(NamedTuple):
    """The distinct rows with the lowest hashes, each with the total weight of its duplicates."""

    rows: np.ndarray
    weights: np.ndarray


def sample_chunk(backend: Backend, chunk: Chunk, metric: str, size: int) -> Sample | None:
    _, _, rows, weights = read_weighted_points(backend, chunk, metric)
    if rows is None:
        return None
    weights = np.ones(len(rows)) if weights is None else to_host(weights)
    return merge_samples(backend, [Sample(to_host(rows), weights)], size)


def merge_samples(backend: Backend, samples: list[Sample | None], size: int) -> Sample | None:
    nonempty = [sample for sample in samples if sample]
    if not nonempty:
        return None
    rows, weights = map(np.concatenate, zip(*nonempty, strict=True))
    hashes = _hash_rows(rows)
    lowest = np.unique(hashes)[:size]
    kept = hashes <= lowest[-1]
    merged = merge_duplicates(backend, backend.asarray(rows[kept]), backend.asarray(weights[kept]))
    return Sample(to_host(merged.rows), to_host(merged.weights))


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        hashes += (column.astype(np.float64) + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0
        for mixer in _MIXERS:
            hashes ^= hashes >> 31
            hashes *= np.uint64(mixer)
    return hashes
