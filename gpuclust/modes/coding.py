"""The passes that build the codebook."""

from functools import partial, reduce

import numpy as np

from gpuclust.latent.rows import Rows
from gpuclust.modes.chunks import Chunk, hash_rows
from gpuclust.modes.codebook import (
    Codebook,
    LevelCounts,
    build_initial_codebook,
    compute_level_keys,
    count_level_weights,
    count_levels,
    has_ties,
    sort_codebook,
)
from gpuclust.modes.columns import convert_to_objects, find_levels

FINGERPRINT_BITS = 20
# A byte also holds the code of the pooled levels and that of unseen levels.
MAX_BYTE_CODES = 254
# Bounds the cost of matching each chunk against all levels in every pass.
MAX_STREAMED_LEVELS = 4_000_000


def count_all_levels(rows: Rows) -> list[LevelCounts]:
    """Count the levels of every column over all chunks, in one pass."""
    chunks = iter(rows.map_chunks(_count_chunk))
    columns = next(chunks)
    for chunk_counts in chunks:
        columns = [merge_levels(*pair) for pair in zip(columns, chunk_counts, strict=True)]
        _check_levels(rows, columns)
    return columns


def _check_levels(rows: Rows, columns: list[LevelCounts]) -> None:
    for position, column in enumerate(columns):
        if len(column.levels) > MAX_STREAMED_LEVELS:
            raise ValueError(
                f"Column {rows.names[position] if rows.names else position!r} has more than "
                f"{MAX_STREAMED_LEVELS:,} levels, the limit for chunked input. "
                "If it is an identifier, drop it."
            )


def _count_chunk(chunk: Chunk) -> list[LevelCounts]:
    return count_levels(chunk.backend, chunk.columns, chunk.weights)


def merge_levels(first: LevelCounts, second: LevelCounts) -> LevelCounts:
    found = find_levels(second.levels, first.levels)
    is_new = found < 0
    found[is_new] = len(first.levels) + np.arange(is_new.sum())
    levels = _concatenate_levels([first.levels, second.levels[is_new]])
    counts = np.zeros(len(levels) + 1, np.int64)
    counts[: len(first.levels)] = first.counts[:-1]
    counts[found] += second.counts[:-1]
    counts[-1] = first.counts[-1] + second.counts[-1]
    return LevelCounts(levels, counts)


def _concatenate_levels(parts: list[np.ndarray]) -> np.ndarray:
    non_empty = [part for part in parts if len(part)] or parts[:1]
    if len({part.dtype.kind for part in non_empty}) == 1:
        return non_empty[0] if len(non_empty) == 1 else np.concatenate(non_empty)
    return np.fromiter((value for part in non_empty for value in convert_to_objects(part)), object)


def build_pooled_codebook(rows: Rows, columns: list[LevelCounts], sample_size: int) -> Codebook:
    """Build a codebook in which the levels that the search cannot learn share a code.

    These are seen once, or are beyond the MAX_BYTE_CODES most frequent and are expected less than
    once in the sample.
    """
    thresholds = []
    for counts in (column.counts for column in columns):
        threshold = rows.weighting.unit_weight
        if len(counts) > MAX_BYTE_CODES:
            first_pooled = np.partition(counts, -MAX_BYTE_CODES - 1)[-MAX_BYTE_CODES - 1]
            threshold = max(threshold, min(first_pooled, (counts.sum() - 1) // sample_size))
        thresholds.append(threshold)
    return _sort_levels(rows, build_initial_codebook(columns, thresholds))


def build_exact_codebook(rows: Rows, columns: list[LevelCounts], unit_weight: int) -> Codebook:
    """Build a codebook with one code per level, except in columns where no level repeats."""
    thresholds = [unit_weight if column.counts.max() <= unit_weight else 0 for column in columns]
    return _sort_levels(rows, build_initial_codebook(columns, thresholds))


def _sort_levels(rows: Rows, codebook: Codebook) -> Codebook:
    """Sort levels by weight; break ties by co-occurrence fingerprints, in one more pass."""
    fractions = codebook.counts / codebook.total
    keys = compute_level_keys(codebook, fractions)
    if has_ties(codebook, keys):
        hash_sums = reduce(np.add, rows.map_chunks(partial(_compute_fingerprints, codebook, keys)))
        keys = compute_level_keys(codebook, fractions, hash_sums // np.maximum(codebook.counts, 1))
    return sort_codebook(codebook, keys)


def _compute_fingerprints(codebook: Codebook, keys: np.ndarray, chunk: Chunk) -> np.ndarray:
    """Return, per level index, the weighted sum of truncated hashes of the rows that have it."""
    backend, codes = chunk.backend, chunk.get_codes(codebook)
    start = backend.asarray(codebook.start)
    hashes = hash_rows(backend, codes, start, backend.asarray(keys))
    hashes >>= 63 - FINGERPRINT_BITS
    if chunk.weights is not None:
        hashes *= chunk.weights
    return count_level_weights(backend, codes, 0, start, codebook.total_levels, hashes)
