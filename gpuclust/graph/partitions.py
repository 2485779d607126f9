"""The operations on points through which a pipeline runs on one partition or on many.

A partition owns some points, and has copies of the others in their neighbor lists: its ghost
points. A per-point value is one array per partition, over both kinds in ID order. A kernel may
therefore index it by the lists, and break ties by position. A ghost point lists only itself, so a
value derived from the lists is valid on ghost points only after an exchange.

Outside a step, a per-point value exposes only `shape` and `dtype`. All other arrays (per cluster,
per cell, samples) are ordinary arrays. Values may be nested in tuples, and may be None.

This class implements one partition, with direct calls. `gpuclust.partitioned` implements many.
"""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.cluster_graph import ClusterGraph
from gpuclust.primitives import groups, pointer_jumping
from gpuclust.primitives.groups import Groups
from gpuclust.primitives.sorting import count_sorted_keys, find_distinct_rows

P = ParamSpec("P")
R = TypeVar("R")
Step = Callable[Concatenate[Backend, P], R]

# Global statistics are estimated from at least this many evenly spaced points.
SAMPLE_SIZE = 16_384


class PointPartitions:
    """n points, whose IDs 0..n-1 are their ranks in lexicographic order."""

    def __init__(self, backend: Backend, n: int) -> None:
        self.backend, self.n = backend, n

    @property
    def ids(self) -> Array:
        """The int32 ID of each point."""
        return self.backend.xp.arange(self.n, dtype=np.int32)

    def map_step(self, step: Step[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return the per-point values that `step(backend, ...)` computes on each partition.

        A step must not modify its arguments. It is pickled, so it is no closure or method.
        """
        return step(self.backend, *args, **kwargs)

    def collect_results(self, step: Step[P, R], /, *args: P.args, **kwargs: P.kwargs) -> list[R]:
        """Return a small summary per partition. `step` gets no ghost points, so no valid lists."""
        return [step(self.backend, *args, **kwargs)]

    def exchange_ghosts(self, values: R) -> R:
        """Return `values`, with each ghost point's value copied from its owner."""
        return values

    def reduce_minima(self, values: Array) -> Array:
        """Return each point's minimum over all partitions. Ghost points are not updated."""
        return values

    def take_entries(self, table: Array, positions: Array) -> Array:
        """Return `table[positions]`, for per-point positions."""
        return self.backend.take(table, positions)

    def gather_values(self, values: Array, ids: Array) -> Array:
        """Return the values of the points `ids`, as an ordinary array."""
        return values.take(ids, axis=0)

    def gather_to_host(self, values: Array, ids: np.ndarray) -> np.ndarray:
        """Return the values of the distinct, ascending host `ids`, on the host."""
        if len(ids) < self.n:
            values = self.gather_values(values, self.backend.asarray(ids))
        return self.backend.to_numpy(values)

    def put_values(self, values: Array, ids: Array, new: Array) -> Array:
        """Return `values` with `new` at the distinct points `ids`. May modify `values`."""
        values[ids] = new
        return values

    def find_ids(self, mask: Array) -> Array:
        """Return the IDs of the points where `mask` is true, in ascending order."""
        return self.backend.xp.flatnonzero(mask).astype(np.int32)

    def sample_values(self, values: Array, columns: Any = ...) -> Array:
        """Return `columns` of the values of evenly spaced points, as an ordinary array."""
        return values[:: max(1, self.n // SAMPLE_SIZE), columns]

    def count_values(self, keys: Array) -> tuple[Array, Array]:
        """Return the distinct int64 keys, ascending, and their counts. May sort `keys`."""
        self.backend.sort(keys)
        return count_sorted_keys(self.backend, keys)

    def label_trees(self, parents: Array) -> tuple[Array, Array]:
        """Return the tree of each point and ghost, and the root IDs. `parents` are positions."""
        return pointer_jumping.label_trees(self.backend, parents)

    def group_by(self, labels: Array, n_groups: int) -> Groups:
        """Group the points. Callers may read only `labels`, `n_groups` and `sizes`."""
        return groups.group_by(self.backend, labels, n_groups)

    def group_equal_keys(self, keys: Array) -> Groups:
        """Group the points by equal rows of `keys`, in lexicographic order of those rows."""
        return Groups(*find_distinct_rows(self.backend, keys)[1:])

    def sum_groups(self, grouped: Groups, values: Array) -> Array:
        return groups.sum_groups(self.backend, grouped, values)

    def find_group_maxima(self, grouped: Groups, values: Array) -> Array:
        return groups.find_group_maxima(self.backend, grouped, values)

    def summarize_groups(self, step: Callable[..., R], grouped: Groups, *args: Any) -> R:
        """Return `step(backend, grouped, *args)`: arrays with one row per group, computed from
        its members only. Groups should be small, as those that span partitions are gathered.
        """
        return step(self.backend, grouped, *args)

    def accumulate_edges(
        self, step: Callable[..., ClusterGraph], grouped: Groups, *args: Any
    ) -> ClusterGraph:
        """Return the cluster graph, of which `step` computes one partition's edges."""
        return step(self.backend, grouped, *args)

    def rank_by_weight(self, labels: Array, weights: Array, n_labels: int) -> tuple[Array, int]:
        return groups.rank_by_weight(self.backend, labels, weights, n_labels)
