"""The step that one partition runs for each method of `PartitionedPointSet`.

`own` has the positions of the partition's own points, or is None if it has no ghost points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, to_host
from gpuclust.graph.partitions import PointPartitions
from gpuclust.partitioned.exchange import take_rows
from gpuclust.partitioned.executor import Gathered, map_leaves
from gpuclust.primitives import groups, pointer_jumping
from gpuclust.primitives.groups import Groups, group_by
from gpuclust.primitives.sorting import argsort_keys, count_sorted_keys, find_distinct_rows


@dataclass(frozen=True)
class Slot:
    """A placeholder for a per-point value in the arguments of a call."""

    position: int


class Call(NamedTuple):
    step: Callable[..., Any]
    structure: Any  # (args, kwargs), with slots
    values: list[Any]


class OwnGroups(NamedTuple):
    groups: Groups  # of the own points; empty groups are omitted
    present: Any  # the global label of each of these groups
    sizes: Any


def copy_to_backend(backend: Backend, values: Any) -> Any:
    return map_leaves(lambda a: backend.asarray(a) if isinstance(a, np.ndarray) else a, values)


def take_own_rows(backend: Backend, own: np.ndarray | None, values: Any) -> Any:
    return values if own is None else take_rows(values, own)


def apply_call(backend: Backend, call: Call, *leading: Any) -> Any:
    filled = map_leaves(
        lambda a: call.values[a.position] if isinstance(a, Slot) else a, call.structure
    )
    args, kwargs = copy_to_backend(backend, filled)
    return call.step(backend, *leading, *args, **kwargs)


def apply_to_own_rows(backend: Backend, call: Call, own: np.ndarray | None) -> Gathered:
    return Gathered(
        apply_call(backend, call._replace(values=take_own_rows(backend, own, call.values)))
    )


def take_entries(backend: Backend, table: Array, positions: Array) -> Array:
    return table[positions]


def select_masked(backend: Backend, values: Array, mask: Array) -> Array:
    return values[mask]


def _match_ids(backend: Backend, ids: Array, query_ids: Array) -> tuple[Array, Array]:
    """Return the indices of the `query_ids` that occur in `ids`, and their positions in `ids`."""
    xp = backend.xp
    slots = xp.flatnonzero((query_ids >= ids[0]) & (query_ids <= ids[-1]))
    positions = xp.searchsorted(ids, query_ids.take(slots).astype(ids.dtype))
    is_here = ids.take(positions) == query_ids.take(slots)
    return slots[is_here], positions[is_here]


def find_values(
    backend: Backend, values: Array, ids: Array, query_ids: Array
) -> tuple[Array, Array]:
    slots, positions = _match_ids(backend, ids, query_ids)
    return slots, values.take(positions, axis=0)


def sample_values(
    backend: Backend, values: np.ndarray, ids: np.ndarray, own: Any, stride: int, columns: Any
) -> Gathered:
    rows = np.flatnonzero(take_own_rows(backend, own, ids) % stride == 0)
    rows = rows if own is None else own.take(rows)
    return Gathered((ids.take(rows) // stride, values[rows, columns]))


def put_values(backend: Backend, values: Array, ids: Array, query_ids: Array, new: Array) -> Array:
    slots, positions = _match_ids(backend, ids, query_ids)
    values = values.copy()
    values[positions] = new.take(slots, axis=0) if getattr(new, "ndim", 0) else new
    return values


def count_values(backend: Backend, keys: Array) -> tuple[Array, Array]:
    return PointPartitions(backend, len(keys)).count_values(keys.copy())


def follow_parents(
    backend: Backend, parents: np.ndarray, ids: np.ndarray, own: Any, sources: dict[int, np.ndarray]
) -> tuple[np.ndarray, Gathered, Gathered]:
    """Return each point's local tree, the root IDs, and (ID, root ID) of each point sent out."""
    local = np.arange(len(parents), dtype=np.int32)
    local[... if own is None else own] = take_own_rows(backend, own, parents)
    trees, ends = map(to_host, pointer_jumping.label_trees(backend, backend.asarray(local)))
    sent, ends = np.concatenate([np.empty(0, np.int32), *sources.values()]), ids.take(ends)
    return trees, Gathered(ends), Gathered((ids.take(sent), ends.take(trees.take(sent))))


def _compact_groups(backend: Backend, labels: Array, n_groups: int) -> tuple[Groups, Array]:
    """Return the nonempty groups and their labels."""
    xp, order = backend.xp, argsort_keys(backend, labels, n_groups)
    present, sizes = count_sorted_keys(backend, labels.take(order).astype(np.int64))
    compact = xp.empty(len(labels), np.int32)
    compact[order] = xp.repeat(xp.arange(len(present), dtype=np.int32), sizes)
    starts = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(sizes)])
    return Groups(compact, order, starts), present.astype(labels.dtype)


def group_own_points(backend: Backend, labels: np.ndarray, own: Any, n_groups: int) -> OwnGroups:
    own_labels = backend.asarray(take_own_rows(backend, own, labels), np.int32)
    grouped, present = _compact_groups(backend, own_labels, n_groups)
    return OwnGroups(grouped, Gathered(present), Gathered(grouped.sizes.astype(np.int32)))


def dedupe_keys(backend: Backend, keys: np.ndarray) -> tuple[Array, Gathered]:
    rows, inverse = find_distinct_rows(backend, backend.asarray(keys))[:2]
    return inverse, Gathered(rows)


def sum_groups(backend: Backend, grouped: Groups, values: np.ndarray, own: Any) -> Gathered:
    args = copy_to_backend(backend, (grouped, take_own_rows(backend, own, values)))
    return Gathered(groups.sum_groups(backend, *args))


def find_group_maxima(backend: Backend, grouped: Groups, values: np.ndarray, own: Any) -> Gathered:
    args = copy_to_backend(backend, (grouped, take_own_rows(backend, own, values)))
    return Gathered(groups.find_group_maxima(backend, *args))


def summarize_own(
    backend: Backend, call: Call, own: Any, grouped: Groups, straddles: np.ndarray, keys: Any
) -> Gathered:
    """Return the summaries of the own groups, and the members of those that span partitions."""
    keys, values = take_own_rows(backend, own, (keys, call.values))
    summary = apply_call(backend, call._replace(values=values), copy_to_backend(backend, grouped))
    members = np.flatnonzero(straddles.take(grouped.labels))
    return Gathered((summary, take_rows((keys, values), members)))


def accumulate_edges(backend: Backend, call: Call, labels: np.ndarray, n_groups: int) -> Gathered:
    return Gathered(apply_call(backend, call, group_by(backend, backend.asarray(labels), n_groups)))


def weigh_labels(
    backend: Backend, labels: Array, weights: Array, ids: Array, n_labels: int
) -> tuple[Array, Array, Array]:
    """Return the labels that occur, plus 1, with the total weight and the first ID of each."""
    grouped, present = _compact_groups(backend, labels + 1, n_labels + 1)
    firsts = ids.take(grouped.order.take(grouped.starts[:-1]))
    return present, groups.sum_groups(backend, grouped, weights), firsts
