"""A partitioned point set. `gpuclust.graph.partitions` documents the methods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, to_host
from gpuclust.graph.cluster_graph import ClusterGraph, fuse_edges
from gpuclust.graph.consistency.dequantization import Jitter
from gpuclust.graph.partitions import SAMPLE_SIZE, PointPartitions
from gpuclust.graph.point_set import PointSet
from gpuclust.neighbors import Neighbors
from gpuclust.neighbors.strategies import SearchStrategy
from gpuclust.partitioned import steps
from gpuclust.partitioned.exchange import Route, concatenate_leaves, take_rows
from gpuclust.partitioned.executor import ArrayHandle, map_leaves, zip_leaves
from gpuclust.partitioned.ghosts import Layout, find_ghosts
from gpuclust.partitioned.kd_partition import build_kd_partitions
from gpuclust.partitioned.range_partition import RangePartitions
from gpuclust.primitives import pointer_jumping
from gpuclust.primitives.groups import Groups, rank_by_total
from gpuclust.primitives.scaling import find_exponent


class PartitionedArray:
    """A per-point value: one array handle per partition."""

    def __init__(self, n: int, pieces: tuple[ArrayHandle, ...]) -> None:
        self.pieces = pieces
        self.shape, self.dtype = (n, *pieces[0].shape[1:]), pieces[0].dtype


class _SharedState(NamedTuple):
    """What all layouts of a point set have in common."""

    backend: Backend
    ranges: RangePartitions
    exponent: int
    jitter: Jitter
    to_ranges: Route
    find_layout: Callable[[int], tuple[Layout, list[Neighbors]]]  # for lists of k neighbors


@dataclass
class PartitionedGroups:
    """Groups of points. Each partition stores the groups that contain its own points."""

    labels: PartitionedArray
    sizes: Array
    n_groups: int
    partitions: list[steps.OwnGroups]


def partition_points(
    backend: Backend, ranges: RangePartitions, count: int, validate_size: Callable[[int], None]
) -> "PartitionedPointSet":
    """Return the rows of `ranges` in `count` k-d partitions, without ghost points."""
    columns = np.flatnonzero(ranges.lows < ranges.highs)
    exponent = find_exponent(ranges.lows[columns], ranges.highs[columns])
    kd, jitter = build_kd_partitions(backend, ranges, columns, exponent, count)
    layout = Layout(kd.members, [None] * count, Route([{}] * count, [{}] * count))
    find_layout = partial(find_ghosts, ranges.executor, kd, validate_size=validate_size)
    shared = _SharedState(backend, ranges, exponent, jitter, kd.to_ranges, find_layout)
    return PartitionedPointSet(shared, layout)


class PartitionedPointSet(PointSet):
    """Per-point values belong to one layout, so a search returns a new point set."""

    def __init__(self, shared: _SharedState, layout: Layout) -> None:
        self._ids, *values = _wrap_pieces(shared.ranges.n, layout.members)
        super().__init__(
            shared.backend, values, shared.exponent, shared.ranges.is_weighted, shared.jitter
        )
        self.executor, self._shared = shared.ranges.executor, shared
        self._own, self._to_ghosts = layout.own, layout.to_ghosts

    @property
    def ids(self) -> Array:
        return self._ids

    def search_neighbors(
        self, k: int, strategy: SearchStrategy
    ) -> tuple[PointSet, Neighbors, None]:
        """The search is exact: `get_partitioning_error` rejects every other strategy."""
        layout, lists = self._shared.find_layout(k)
        return PartitionedPointSet(self._shared, layout), _wrap_pieces(self.n, lists), None

    def move_to_ranges(self, values: Any) -> list[Any]:
        """Return the handles of `values` for each range partition."""
        own = self._run_step(steps.take_own_rows, self._own, self._get_pieces(values))
        return self._shared.to_ranges.move_values(self.executor, own)

    def map_step(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._map_step(steps.apply_call, self._build_calls(step, args, kwargs))

    def collect_results(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
        calls = self._build_calls(step, args, kwargs)
        results = self._run_step(steps.apply_to_own_rows, calls, self._own)
        return steps.copy_to_backend(self.backend, results)

    def exchange_ghosts(self, values: Any) -> Any:
        pieces = self._to_ghosts.update_values(self.executor, self._get_pieces(values))
        return _wrap_pieces(self.n, pieces)

    def reduce_minima(self, values: Array) -> Array:
        to_owners = Route(self._to_ghosts.targets, self._to_ghosts.sources)
        pieces = to_owners.update_values(self.executor, values.pieces, keep_min=True)
        return _wrap_pieces(self.n, pieces)

    def take_entries(self, table: Array, positions: Array) -> Array:
        return self.map_step(steps.take_entries, table, positions)

    def gather_values(self, values: Array, ids: Array) -> Array:
        return self._assemble_rows(self.collect_results(steps.find_values, values, self.ids, ids))

    def gather_to_host(self, values: Array, ids: np.ndarray) -> np.ndarray:
        return to_host(self.gather_values(values, self.backend.asarray(ids)))

    def put_values(self, values: Array, ids: Array, new: Array) -> Array:
        return self.map_step(steps.put_values, values, self.ids, ids, new)

    def find_ids(self, mask: Array) -> Array:
        xp = self.backend.xp
        return xp.sort(xp.concatenate(self.collect_results(steps.select_masked, self.ids, mask)))

    def sample_values(self, values: Array, columns: Any = ...) -> Array:
        arrays = zip(values.pieces, self._ids.pieces, self._own, strict=True)
        calls = [(*args, max(1, self.n // SAMPLE_SIZE), columns) for args in arrays]
        return self._assemble_rows(self.executor.run_tasks(steps.sample_values, calls))

    def count_values(self, keys: Array) -> tuple[Array, Array]:
        results = self.collect_results(steps.count_values, keys)
        values, counts = concatenate_leaves(map_leaves(to_host, results))
        distinct, inverse = np.unique(values, return_inverse=True)
        totals = np.bincount(inverse, counts).astype(np.int64)
        return self.backend.asarray(distinct), self.backend.asarray(totals)

    def label_trees(self, parents: Array) -> tuple[Array, Array]:
        """Within a partition, a path ends at a root or a ghost point. Only these are gathered."""
        columns = parents.pieces, self._ids.pieces, self._own, self._to_ghosts.sources
        trees, ends, links = zip(*self._run_step(steps.follow_parents, *columns), strict=True)
        nodes = np.unique(np.concatenate(ends))
        parent_nodes = np.arange(len(nodes), dtype=np.int32)
        for points, targets in links:
            parent_nodes[np.searchsorted(nodes, points)] = np.searchsorted(nodes, targets)
        joined = pointer_jumping.label_trees(self.backend, self.backend.asarray(parent_nodes))
        labels, roots = map(to_host, joined)
        tables = [labels.take(np.searchsorted(nodes, piece)) for piece in ends]
        tree_labels = self._map_step(steps.take_entries, tables, trees)
        return tree_labels, self.backend.asarray(nodes.take(roots))

    def group_by(self, labels: Array, n_groups: int) -> Any:
        counts = [n_groups] * len(self._own)
        partitions = self._run_step(steps.group_own_points, labels.pieces, self._own, counts)
        sizes = np.zeros(n_groups, np.int64)
        for piece in partitions:
            sizes[piece.present] += piece.sizes
        return PartitionedGroups(labels, self.backend.asarray(sizes), n_groups, partitions)

    def group_equal_keys(self, keys: Array) -> Any:
        inverses, distinct = zip(*self._run_step(steps.dedupe_keys, keys.pieces), strict=True)
        merged = PointPartitions.group_equal_keys(
            self, self.backend.asarray(np.concatenate(distinct))
        )
        tables = np.split(to_host(merged.labels), np.cumsum([len(rows) for rows in distinct[:-1]]))
        labels = self._map_step(steps.take_entries, tables, inverses)
        return self.group_by(labels, merged.n_groups)

    def sum_groups(self, grouped: Any, values: Array) -> Array:
        return self._reduce_groups(steps.sum_groups, np.add, 0.0, grouped, values)

    def find_group_maxima(self, grouped: Any, values: Array) -> Array:
        return self._reduce_groups(steps.find_group_maxima, np.maximum, -np.inf, grouped, values)

    def summarize_groups(self, step: Callable[..., Any], grouped: Any, *args: Any) -> Any:
        sizes, calls = to_host(grouped.sizes), self._build_calls(step, args, {})
        straddles = [piece.sizes < sizes.take(piece.present) for piece in grouped.partitions]
        own_groups = [piece.groups for piece in grouped.partitions]
        keys = self._get_pieces((self.ids, grouped.labels))
        columns = calls, self._own, own_groups, straddles, keys
        summaries, straddlers = zip(*self._run_step(steps.summarize_own, *columns), strict=True)
        rows = [piece.present for piece in grouped.partitions]

        (ids, labels), values = concatenate_leaves(straddlers)
        if len(ids):
            order = np.argsort(ids)
            present, labels = np.unique(labels.take(order), return_inverse=True)
            gathered = PointPartitions.group_by(self, self.backend.asarray(labels), len(present))
            call = calls[0]._replace(values=take_rows(values, order))
            summaries += (map_leaves(to_host, steps.apply_call(self.backend, call, gathered)),)
            rows.append(present)

        def assemble_table(*pieces: np.ndarray) -> Array:
            table = np.empty((grouped.n_groups, *pieces[0].shape[1:]), pieces[0].dtype)
            for present, piece in zip(rows, pieces, strict=True):
                table[present] = piece
            return self.backend.asarray(table)

        return zip_leaves(assemble_table, summaries)

    def accumulate_edges(
        self, step: Callable[..., ClusterGraph], grouped: Any, *args: Any
    ) -> ClusterGraph:
        counts = [grouped.n_groups] * len(self._own)
        columns = self._build_calls(step, args, {}), grouped.labels.pieces, counts
        edges = concatenate_leaves(self._run_step(steps.accumulate_edges, *columns))
        low, high, sums, maxima = map(self.backend.asarray, edges)
        return fuse_edges(self.backend, low, high, sums, maxima, grouped.n_groups)

    def rank_by_weight(self, labels: Array, weights: Array, n_labels: int) -> tuple[Array, int]:
        totals, firsts = np.zeros(n_labels + 1), np.full(n_labels + 1, self.n, np.int32)
        results = self.collect_results(steps.weigh_labels, labels, weights, self.ids, n_labels)
        for present, sums, first_ids in map_leaves(to_host, results):
            totals[present] += sums
            firsts[present] = np.minimum(firsts[present], first_ids)
        return rank_by_total(self.backend, totals[1:], firsts[1:])

    def _assemble_rows(self, found: list[Any]) -> Array:
        """Build one array from each partition's (positions, rows)."""
        found = map_leaves(to_host, found)
        first = found[0][1]
        values = np.empty((sum(len(rows) for _, rows in found), *first.shape[1:]), first.dtype)
        for positions, rows in found:
            values[positions] = rows
        return self.backend.asarray(values)

    def _reduce_groups(
        self, step: Callable[..., Any], combine: Any, start: float, grouped: Any, values: Array
    ) -> Array:
        own_groups: list[Groups] = [piece.groups for piece in grouped.partitions]
        partials = self._run_step(step, own_groups, values.pieces, self._own)
        table = np.full((grouped.n_groups, *values.shape[1:]), start)
        for piece, result in zip(grouped.partitions, partials, strict=True):
            table[piece.present] = combine(table[piece.present], result)
        return self.backend.asarray(table)

    def _run_step(self, step: Callable[..., Any], *columns: Any) -> list[Any]:
        """Each of `columns` has one argument per partition."""
        return self.executor.run_tasks(step, zip(*columns, strict=True))

    def _map_step(self, step: Callable[..., Any], *columns: Any) -> Any:
        return _wrap_pieces(self.n, self._run_step(step, *columns))

    def _get_pieces(self, values: Any) -> list[Any]:
        return [
            map_leaves(lambda a, index=index: a and a.pieces[index], values)  # type: ignore[misc]
            for index in range(len(self._own))
        ]

    def _build_calls(self, step: Callable[..., Any], args: Any, kwargs: Any) -> list[steps.Call]:
        values: list[PartitionedArray] = []

        def replace_with_slot(value: Any) -> Any:
            if not isinstance(value, PartitionedArray):
                return to_host(value)
            values.append(value)
            return steps.Slot(len(values) - 1)

        structure = map_leaves(replace_with_slot, (args, kwargs))
        return [steps.Call(step, structure, pieces) for pieces in self._get_pieces(values)]


def _wrap_pieces(n: int, results: Any) -> Any:
    """Build per-point values from each partition's results, whose other leaves must be equal."""
    return zip_leaves(
        lambda *a: PartitionedArray(n, a) if isinstance(a[0], ArrayHandle) else a[0], results
    )
