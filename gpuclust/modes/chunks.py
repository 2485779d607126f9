"""Chunks of categorical rows: their decoding, and their hashes."""

from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, is_device_array, with_reference
from gpuclust.io import sources
from gpuclust.latent.sources import GPU_CHUNKS_AT_ONCE, RowDecoder
from gpuclust.modes.codebook import Codebook, mix_bits
from gpuclust.modes.columns import Columns, read_columns


class Chunk:
    """Rows on one backend, with optional integer weights."""

    def __init__(self, backend: Backend, columns: Columns) -> None:
        self.backend = backend
        self.columns = columns
        self.shape = columns.n_rows, len(columns.levels)
        self.weights: Array | None = None
        self._cached_codes: tuple[Codebook, Array] | None = None

    def get_codes(self, codebook: Codebook) -> Array:
        if self._cached_codes is None or self._cached_codes[0] is not codebook:
            self._cached_codes = None  # free the old codes before allocating new ones
            self._cached_codes = codebook, codebook.encode_columns(self.backend, self.columns)
        return self._cached_codes[1]


def _decode_categories(backend: Backend, chunk: sources.Chunk, names: Any) -> Chunk:
    return Chunk(backend, read_columns(backend, chunk.X, names))


def _estimate_cell_bytes(backend: Backend, X: Any) -> int:
    """Return the bytes for a cell's code, and for its copies or level indices."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "iu" and X.flags.c_contiguous:
        return 1 + X.itemsize * GPU_CHUNKS_AT_ONCE * backend.on_gpu  # read in place
    return 1 + (not is_device_array(X)) * (GPU_CHUNKS_AT_ONCE if backend.on_gpu else 1)


CATEGORIES = RowDecoder(_decode_categories, _estimate_cell_bytes, is_categorical=True)


def hash_slice(codebook: Codebook, chunk: Chunk, rows: slice) -> tuple[Array, Array]:
    """Return the codes and the hashes of `rows` of `chunk`. Constant columns change no hash."""
    backend, codes = chunk.backend, chunk.get_codes(codebook)[rows]
    keys = mix_bits(np.arange(codebook.total_levels, dtype=np.uint64))
    keys[codebook.n_codes[codebook.level_positions] <= 1] = 0
    return codes, hash_rows(backend, codes, backend.asarray(codebook.start), backend.asarray(keys))


def _hash_rows_reference(codes: Any, start: Any, keys: Any) -> np.ndarray:
    return (mix_bits(keys[start[:-1] + codes].sum(axis=1)) >> np.uint64(1)).astype(np.int64)


@with_reference(_hash_rows_reference)
def hash_rows(backend: Backend, codes: Array, start: Array, keys: Array) -> Array:
    n, n_columns = codes.shape
    hashes = backend.xp.empty(n, np.int64)
    backend.launch("hash_rows", n, codes, n, n_columns, start, keys, hashes)
    return hashes
