"""Sort blocks of input rows into range partitions of distinct rows, and map results back.

A row's lexicographic rank is its point ID, which is independent of the input's order and blocks.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Backend, to_host
from gpuclust.graph.point_set import merge_duplicates
from gpuclust.io.sources import Chunk
from gpuclust.partitioned.exchange import Route, concatenate_leaves, exchange_messages
from gpuclust.partitioned.executor import ArrayHandle, Executor, Gathered, map_leaves
from gpuclust.primitives.chunks import read_weighted_points
from gpuclust.primitives.validation import check_row_count

# The number of rows sampled per block to choose the partition boundaries.
SAMPLE_PER_BLOCK = 256


class DistinctRows(NamedTuple):
    rows: Any
    weights: Any
    first_rows: Any


class _Block(NamedTuple):
    distinct: DistinctRows
    inverse: Any  # each input row's distinct row; -1 if its weight is 0
    sample: Any


class RangePartitions:
    """`partitions` has the distinct rows of each range, and `first_ids` its first point ID. `lows`
    and `highs` bound each column. `block_lengths` has the row count of each input block.
    """

    def __init__(self, executor: Executor, chunks: Iterable[Chunk], metric: str, size: int) -> None:
        """Read `chunks` into partitions of about `size` rows."""
        self.executor = executor
        results = executor.run_tasks(_read_block, ((chunk, metric) for chunk in chunks))
        self._blocks, self.block_lengths, has_zeros = zip(*results, strict=True)
        self.has_zero_weights = any(has_zeros)
        check_row_count(sum(self.block_lengths))
        if not any(self.block_lengths):
            raise ValueError("X must have at least one row")
        if not any(self._blocks):
            raise ValueError("sample_weight must contain at least one non-zero number")

        boundaries = _choose_boundaries([b for b in self._blocks if b], size, executor.n_slots)
        offsets = np.cumsum([0, *self.block_lengths[:-1]]).tolist()
        calls = zip(self._blocks, offsets, strict=True)
        arguments = [(b and b.distinct, offset, boundaries) for b, offset in calls]
        outboxes = executor.run_tasks(_split_block, arguments)
        inboxes = exchange_messages(executor, outboxes, len(boundaries) + 1, is_large=True)
        merged = executor.run_tasks(_merge_partition, zip(inboxes))
        self.partitions, targets, is_weighted, lows, highs = zip(*merged, strict=True)
        self._to_blocks = Route(list(targets), [{} for _ in self._blocks])
        self.is_weighted = any(is_weighted)
        self.lows, self.highs = np.min(lows, axis=0), np.max(highs, axis=0)
        sizes = [partition.rows.shape[0] for partition in self.partitions]
        *self.first_ids, self.n = np.cumsum([0, *sizes]).tolist()

    def scatter_to_rows(self, values: list[dict[str, ArrayHandle]], fills: dict) -> list[Any]:
        """Map values per range to values per input block. Rows of weight 0 get `fills`."""
        inboxes = self._to_blocks.send_values(self.executor, values, is_large=True)
        last = {n: np.full((1, *a.shape[1:]), fills[n], a.dtype) for n, a in values[0].items()}
        calls = zip(inboxes, self._blocks, self.block_lengths, strict=True)
        arguments = [(inbox, b and b.inverse, n, last) for inbox, b, n in calls]
        return self.executor.run_tasks(_expand_block, arguments)


def _read_block(backend: Backend, chunk: Chunk, metric: str) -> tuple[_Block | None, int, bool]:
    """Return the block (None if all its weights are 0), its length, and whether any weight is 0."""
    n, kept, rows, weights = read_weighted_points(backend, chunk, metric)
    if rows is None:
        return None, n, n > 0
    rows, inverse, first_rows, weights = map(to_host, merge_duplicates(backend, rows, weights))
    if kept is not None:
        kept, kept_inverse = to_host(kept), inverse
        first_rows, inverse = kept.take(first_rows), np.full(n, -1, np.int32)
        inverse[kept] = kept_inverse
    sample = Gathered(rows[:: -(-len(rows) // SAMPLE_PER_BLOCK)].copy())
    return _Block(DistinctRows(rows, weights, first_rows), inverse, sample), n, kept is not None


def _choose_boundaries(blocks: list[_Block], size: int, n_slots: int) -> np.ndarray:
    """Return the first row of each partition except the first. No partition is empty."""
    sample = np.concatenate([block.sample for block in blocks])
    counts = np.array([[block.distinct.rows.shape[0], len(block.sample)] for block in blocks])
    order = np.lexsort(sample.T[::-1])
    ends = np.cumsum(np.repeat(counts[:, 0] / counts[:, 1], counts[:, 1])[order])
    count = max(n_slots, int(np.ceil(ends[-1] / size)))
    starts = sample[order[np.searchsorted(ends, np.arange(count) * ends[-1] / count)]]
    return starts[1:][(starts[1:] != starts[:-1]).any(axis=1)]


def _split_block(
    backend: Backend, block: DistinctRows | None, offset: int, boundaries: np.ndarray
) -> dict[int, DistinctRows]:
    if block is None:
        return {}
    cuts = [bisect_left(block.rows, tuple(boundary), key=tuple) for boundary in boundaries]
    return {
        partition: DistinctRows(block.rows[a:b], block.weights[a:b], block.first_rows[a:b] + offset)
        for partition, (a, b) in enumerate(pairwise([0, *cuts, len(block.rows)]))
        if a < b
    }


def _merge_partition(backend: Backend, inbox: dict[int, DistinctRows]) -> tuple[Any, ...]:
    joined = concatenate_leaves(list(inbox.values()))
    merged = merge_duplicates(backend, *map(backend.asarray, (joined.rows, joined.weights)))
    rows, inverse, firsts, weights = map(to_host, merged)
    ends = np.cumsum([len(piece.rows) for piece in inbox.values()])
    targets = dict(zip(inbox, np.split(inverse, ends[:-1]), strict=True))
    ranges = [Gathered(np.array(list(map(bound, rows.T)))) for bound in (np.min, np.max)]
    partition = DistinctRows(rows, weights, joined.first_rows.take(firsts))
    return partition, targets, bool((weights != 1).any()), *ranges


def _expand_block(
    backend: Backend, inbox: dict[int, Any], inverse: np.ndarray | None, n: int, last: Any
) -> Any:
    positions = np.full(n, -1) if inverse is None else inverse
    return map_leaves(lambda values: values[positions], concatenate_leaves([*inbox.values(), last]))
