"""Rows grouped by label, and sums over the groups that are the same on every run and device."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference

_SUM, _MAXIMUM = 0, 1  # the Reductions of kernels/primitives/groups.cu
# A large group is reduced in chunks of this many rows, so that no single thread processes all of
# it.
CHUNK = 512
MAX_BINS = 129  # as in kernels/primitives/groups.cu


class Groups(NamedTuple):
    labels: Array  # (n,) int32, in 0..n_groups-1; or n_groups for a row in no group
    order: Array  # (n,) int32: the rows by label, then by index
    starts: Array  # (n_groups + 1,) int64: where each group begins in `order`

    @property
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]


def group_by(backend: Backend, labels: Array, n_groups: int) -> Groups:
    """Group rows by their labels in 0..n_groups-1. A group may be empty. Needs no sync."""
    labels = backend.xp.ascontiguousarray(labels, dtype=np.int32)
    return Groups(labels, *_sort_labels(backend, labels, 0, n_groups))


def _sort_labels_reference(
    labels: np.ndarray, first_label: int, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(labels, kind="stable").astype(np.int32)
    return order, labels[order].searchsorted(first_label + np.arange(n_groups + 1))


@with_reference(_sort_labels_reference)
def _sort_labels(
    backend: Backend, labels: Array, first_label: int, n_groups: int
) -> tuple[Array, Array]:
    """Return `order` and `starts` of the groups whose labels begin at `first_label`."""
    xp, n = backend.xp, len(labels)
    keys = xp.empty(n, np.uint64)
    backend.launch("pack_labels", n, labels, n, first_label, keys)
    backend.sort(keys)
    order, starts = xp.empty(n, np.int32), xp.empty(n_groups + 1, np.int64)
    backend.launch("unpack_groups", max(n, n_groups + 1), keys, n, n_groups, order, starts)
    return order, starts


def _measure_groups_reference(groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    first_rows = np.full(groups.n_groups, -1, np.int32)
    first_rows[groups.sizes > 0] = groups.order[groups.starts[:-1][groups.sizes > 0]]
    return first_rows, groups.sizes.astype(np.float64)


@with_reference(_measure_groups_reference)
def measure_groups(backend: Backend, groups: Groups) -> tuple[Array, Array]:
    """Return each group's first row (int32; -1 if it is empty) and its size as float64."""
    n = groups.n_groups
    first_rows, sizes = backend.xp.empty(n, np.int32), backend.xp.empty(n)
    backend.launch("measure_groups", n, groups.order, groups.starts, n, first_rows, sizes)
    return first_rows, sizes


def sum_groups(backend: Backend, groups: Groups, values: Array) -> Array:
    """The float64 sum over each group of the float `values`, (n,) or (n, width)."""
    return _reduce_groups(backend, groups, values, _SUM)


def find_group_maxima(backend: Backend, groups: Groups, values: Array) -> Array:
    """As `sum_groups`, for the largest value; an empty group gets -inf."""
    return _reduce_groups(backend, groups, values, _MAXIMUM)


def _reduce_groups_reference(groups: Groups, values: np.ndarray, reduction: int) -> np.ndarray:
    combine, identity = (np.add, 0.0) if reduction == _SUM else (np.maximum, -np.inf)
    out = np.full((groups.n_groups, *values.shape[1:]), identity)
    members = values[groups.order[: groups.starts[-1]]].astype(np.float64)
    combine.at(out, np.repeat(np.arange(groups.n_groups), groups.sizes), members)
    return out


@with_reference(_reduce_groups_reference, rtol=1e-9)
def _reduce_groups(backend: Backend, groups: Groups, values: Array, reduction: int) -> Array:
    xp, n_groups = backend.xp, groups.n_groups
    out = xp.empty((n_groups, *values.shape[1:]))
    if out.size == 0:
        return out
    values = xp.ascontiguousarray(values)
    width, n_chunks, partials = math.prod(values.shape[1:]), len(values) // CHUNK, None
    if n_chunks:
        partials = xp.empty((n_chunks, width))
        backend.launch(
            "reduce_chunks", n_chunks * width,
            values, width, groups.labels, groups.order, n_chunks, CHUNK, reduction, partials,
        )  # fmt: skip
    backend.launch(
        "reduce_groups", n_groups * width,
        values, width, groups.order, groups.starts, n_groups, partials, CHUNK, reduction, out,
    )  # fmt: skip
    return out


def _compute_label_maxima_reference(
    labels: np.ndarray, values: np.ndarray, n_labels: int, is_selected: np.ndarray | None = None
) -> np.ndarray:
    out, selected = np.full(n_labels, -np.inf), ... if is_selected is None else is_selected
    np.maximum.at(out, labels[selected], values[selected])
    return out


@with_reference(_compute_label_maxima_reference)
def find_label_maxima(
    backend: Backend, labels: Array, values: Array, n_labels: int, is_selected: Array | None = None
) -> Array:
    """Return each label's maximum, with no sort. CuPy's `maximum.at` would round to float32."""
    out, n = backend.xp.full(n_labels, -np.inf), len(labels)
    labels, values = backend.asarray(labels, np.int32), backend.asarray(values, np.float64)
    backend.launch("raise_maxima", n, labels, values, is_selected, n, out)
    return out


def _flag_labels_reference(
    labels: np.ndarray, mask: np.ndarray, value: bool, n_labels: int
) -> np.ndarray:
    return np.bincount(labels[mask == value], minlength=n_labels) > 0


@with_reference(_flag_labels_reference)
def flag_labels(backend: Backend, labels: Array, mask: Array, value: bool, n_labels: int) -> Array:
    """Return whether each label in 0..n_labels-1 has a row whose `mask` equals `value`."""
    is_present = backend.xp.zeros(n_labels, bool)
    backend.launch("flag_labels", len(labels), labels, mask, value, len(labels), is_present)
    return is_present


def _count_small_values_reference(values: np.ndarray, n_bins: int) -> np.ndarray:
    return np.bincount(values, minlength=n_bins).astype(np.int32)


@with_reference(_count_small_values_reference)
def count_small_values(backend: Backend, values: Array, n_bins: int) -> np.ndarray:
    """Return, on the host, the histogram of int32 `values` in 0..n_bins-1."""
    assert n_bins <= MAX_BINS
    counts, n = backend.xp.zeros(n_bins, np.int32), len(values)
    backend.launch("count_small_values", -(-n // CHUNK), values, n, CHUNK, n_bins, counts)
    return backend.to_numpy(counts)


def rank_by_weight(
    backend: Backend, labels: Array, weights: Array, n_labels: int
) -> tuple[Array, int]:
    """The new value of each label in 0..n_labels-1, and how many of them are in use.

    Labels in use get 0, 1, ... by descending weight, ties going to the one whose first row comes
    first; the rest get -1. So does one more entry at the end, so that indexing the result with
    `labels` renumbers them and keeps noise (-1) as it is. Weights are positive.
    """
    labels = backend.xp.ascontiguousarray(labels, dtype=np.int32)
    groups = Groups(labels, *_sort_labels(backend, labels, -1, n_labels + 1))
    totals = backend.to_numpy(sum_groups(backend, groups, weights))
    first_rows = backend.to_numpy(measure_groups(backend, groups)[0])
    return rank_by_total(backend, totals[1:], first_rows[1:])


def rank_by_total(
    backend: Backend, totals: np.ndarray, first_rows: np.ndarray
) -> tuple[Array, int]:
    """As `rank_by_weight`, from host arrays of each label's weight and first row."""
    n_used = int(np.count_nonzero(totals))
    new_labels = np.full(len(totals) + 1, -1, np.int32)
    new_labels[np.lexsort((first_rows, -totals))[:n_used]] = np.arange(n_used)
    return backend.asarray(new_labels), n_used
