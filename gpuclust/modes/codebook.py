"""Step 0: map levels to integer codes.

Columns and levels are ordered by their statistics, not by position or string representation, so the
codes are invariant to reordering and renaming.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.latent.histograms import allocate_histogram
from gpuclust.modes.columns import Block, Columns, argsort_levels, find_levels


@dataclass(eq=False)
class Codebook:
    """The codes of all columns.

    A level index is a row of every count table. Position p of an encoded row holds input column
    `order[p]`, whose level indices are `start[p]:start[p + 1]`. The last of them represents any
    level not seen in the fit.
    """

    levels: list[np.ndarray]  # per input column
    codes: list[np.ndarray]  # per input column: the code of each level, then of missing values
    order: np.ndarray
    start: np.ndarray
    counts: np.ndarray  # training weight per level index

    @property
    def total(self) -> int:
        return int(self.counts[: self.start[1]].sum())

    @property
    def total_levels(self) -> int:
        return int(self.start[-1])

    @cached_property
    def n_codes(self) -> np.ndarray:
        """The number of codes per position, excluding the code for unseen levels."""
        return np.diff(self.start) - 1

    @cached_property
    def level_positions(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.order)), np.diff(self.start))

    @property
    def dtype(self) -> type:
        return np.uint8 if self.n_codes.max() <= np.iinfo(np.uint8).max else np.int32

    def encode_columns(self, backend: Backend, columns: Columns) -> Array:
        """Return the codes of `columns`, shape (n_rows, n_columns)."""
        position, unseen, dtype = np.argsort(self.order), self.n_codes, self.dtype
        codes = backend.xp.empty((columns.n_rows, len(self.order)), dtype)
        for block in columns.blocks:
            lookups = []
            for column in block.columns:
                found = find_levels(columns.levels[column], self.levels[column])
                known = np.append(self.codes[column], unseen[position[column]])
                lookups.append(known[np.append(found, -2)])
            lookup = backend.asarray(np.concatenate(lookups), dtype)
            targets = backend.asarray(position[block.columns], np.int32)
            start = backend.asarray(compute_offsets(lookups))
            _recode_block(backend, block, start, lookup, targets, codes)
        return codes


def compute_offsets(parts: list[np.ndarray]) -> np.ndarray:
    """Return the offset of each of `parts` in their concatenation, then the total length."""
    return np.cumsum([0, *map(len, parts)]).astype(np.int32)


def _recode_block_reference(
    block: Block, start: Any, lookup: Any, targets: Any, codes: Any
) -> None:
    codes[:, targets] = lookup[start[:-1] + (block.values.astype(np.int64) - block.low)]


@with_reference(_recode_block_reference)
def _recode_block(
    backend: Backend, block: Block, start: Array, lookup: Array, targets: Array, codes: Array
) -> None:
    args = block.values, *block.values.shape, block.low, start, lookup, targets, codes.shape[1]
    backend.launch("recode_block", len(codes), *args, codes)


def _count_weights_reference(
    values: Any, low: int, start: Any, total_levels: int, weights: Any
) -> np.ndarray:
    counts = np.zeros(total_levels, np.int64)
    indices = start[:-1] + (values.astype(np.int64) - low)
    np.add.at(counts, indices, 1 if weights is None else weights[:, None])
    return counts


@with_reference(_count_weights_reference)
def count_level_weights(
    backend: Backend,
    values: Array,
    low: int,
    start: Array,
    total_levels: int,
    weights: Array | None,
) -> np.ndarray:
    n, width = values.shape
    histogram = allocate_histogram(backend, n, width, (1, total_levels), np.int64)
    args = values, n, width, low, start, weights, total_levels
    return backend.to_numpy(histogram.launch_kernel(backend, "count_levels", *args))[0]


@dataclass
class LevelCounts:
    """The levels of a column and their weights; `counts[-1]` is the weight of missing values."""

    levels: np.ndarray
    counts: np.ndarray


def count_levels(backend: Backend, columns: Columns, weights: Array | None) -> list[LevelCounts]:
    found = {}
    for block in columns.blocks:
        sizes = [len(columns.levels[column]) + 1 for column in block.columns]
        start = np.cumsum([0, *sizes]).astype(np.int32)
        args = block.values, block.low, backend.asarray(start), int(start[-1]), weights
        totals = count_level_weights(backend, *args)
        for column, first, stop in zip(block.columns, start[:-1], start[1:], strict=True):
            levels, counts = columns.levels[column], totals[first:stop]
            if not counts[:-1].all():
                occurs = counts[:-1] > 0
                levels, counts = levels[occurs], counts[np.append(occurs, True)]
            found[column] = LevelCounts(levels, counts)
    return [found[column] for column in range(len(found))]


def build_initial_codebook(columns: list[LevelCounts], rare_thresholds: list[int]) -> Codebook:
    """Number each column's levels by descending weight, then by value.

    Levels with weight <= `rare_thresholds[column]` share one code.
    """
    codes, level_counts = [], []
    for column, threshold in zip(columns, rare_thresholds, strict=True):
        counts = column.counts
        frequent = np.flatnonzero(counts[:-1] > threshold)
        frequent = frequent[argsort_levels(column.levels[frequent])]
        if counts[-1] > threshold:
            frequent = np.append(frequent, len(counts) - 1)
        frequent = frequent[np.argsort(-counts[frequent], kind="stable")]
        shared = counts.sum() - counts[frequent].sum()
        level_counts.append(np.append(counts[frequent], [shared, 0] if shared else [0]))
        code = np.full(len(counts), len(frequent), np.int32)
        code[frequent] = np.arange(len(frequent))
        if counts[-1] == 0:
            code[-1] = len(level_counts[-1]) - 1
        codes.append(code)
    levels = [column.levels for column in columns]
    order, start = np.arange(len(columns)), compute_offsets(level_counts)
    return Codebook(levels, codes, order, start, np.concatenate(level_counts))


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 mixer (Steele, Lea and Flood, 2014) to 64-bit `keys`."""
    keys = keys.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def compute_level_keys(codebook: Codebook, *features: np.ndarray) -> np.ndarray:
    """Return a hash per level index that depends only on the `features` of its column's levels.

    A column with a single code gets zeros, so it does not affect row hashes.
    """
    keys = np.zeros(codebook.total_levels, np.uint64)
    for feature in features:
        keys = mix_bits(keys + feature.view(np.uint64))
    positions = codebook.level_positions
    keys = mix_bits(keys + mix_bits(np.add.reduceat(keys, codebook.start[:-1]))[positions])
    return np.where(codebook.n_codes[positions] > 1, keys, np.uint64(0))


def has_ties(codebook: Codebook, keys: np.ndarray) -> bool:
    """Return whether two observed levels of non-constant columns have equal `keys`."""
    observed = keys[(codebook.counts > 0) & (codebook.n_codes[codebook.level_positions] > 1)]
    return len(np.unique(observed)) < len(observed)


def sort_codebook(codebook: Codebook, keys: np.ndarray) -> Codebook:
    """Reorder `codebook`: columns by their `keys`, codes by descending weight and then key.

    Columns with a single code come last.
    """
    positions = codebook.level_positions
    order = np.lexsort((np.add.reduceat(keys, codebook.start[:-1]), codebook.n_codes == 1))
    new_code = np.empty(codebook.total_levels, np.int32)
    new_code[np.lexsort((keys, -codebook.counts, positions))] = np.arange(codebook.total_levels)
    new_code -= codebook.start[positions]
    codes = [new_code[codebook.start[column] + code] for column, code in enumerate(codebook.codes)]
    start = np.append(0, np.cumsum(np.diff(codebook.start)[order])).astype(np.int32)
    counts = codebook.counts[np.lexsort((new_code, np.argsort(order)[positions]))]
    return Codebook(codebook.levels, codes, order, start, counts)
