"""Revise a method's clusters with the valley test, on a bounded sample.

A method's labels are constant on its leaves, the small clusters that it starts from. Leaves are
grouped into cells, and the test assigns a new label to each cell.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.cluster_graph import ClusterGraph, contract_graph, fuse_edges
from gpuclust.graph.consistency.dequantization import add_jitter
from gpuclust.graph.consistency.pieces import CellSample, merge_pieces
from gpuclust.graph.consistency.sample import MAX_COLUMN_COUNT, get_host_backend, select_sample_ids
from gpuclust.graph.consistency.valley_test import THRESHOLDS
from gpuclust.graph.point_set import PointSet

# A cell then has about 32 sample points, which average out the noise of their densities.
# Every cluster with enough sample points for a test gets one more.
MAX_CELL_COUNT = 512


class Leaves(NamedTuple):
    point_leaves: Array  # per point, int32
    centroids: Array  # per leaf, float64
    graph: ClusterGraph


class PointDensity(NamedTuple):
    values: Array  # per point: `sign` times this is the negative log radius
    sign: int
    weights: Array | None  # per point, damped
    dimension: float


def revise_borders(
    points: PointSet, leaves: Leaves, density: PointDensity, labels: Array, label_count: int
) -> tuple[Array, int]:
    """Return each leaf's int32 label and the label count; `labels` itself if nothing changes."""
    backend = points.backend
    if points.dim > MAX_COLUMN_COUNT or len(labels) == 1:
        return labels, label_count
    ids = select_sample_ids(points.n)
    point_cells = points.gather_to_host(leaves.point_leaves, ids)
    leaf_cells, graph = None, leaves.graph
    if len(labels) > MAX_CELL_COUNT:
        leaf_cells, cell_labels = _create_cells(backend, leaves, labels, point_cells)
        point_cells = backend.to_numpy(leaf_cells.take(backend.asarray(point_cells)))
        graph = contract_graph(backend, graph, leaf_cells, len(cell_labels) + label_count)
    else:
        cell_labels = backend.to_numpy(labels)
    low, high = backend.to_numpy(graph.low), backend.to_numpy(graph.high)
    host, rows = get_host_backend(backend), points.gather_to_host(points.points, ids)
    rows = rows.astype(np.float64, copy=False)
    if points.jitter.sample is not None:  # or the slabs would alias with the rounding step
        rows = add_jitter(host, rows, ids, points.jitter.sample)
    weights = None if density.weights is None else points.gather_to_host(density.weights, ids)
    levels = density.sign * points.gather_to_host(density.values, ids)
    if leaf_cells is not None:  # a cluster with no seed is too small for the sample
        is_sampled, is_edge = point_cells < len(cell_labels), high < len(cell_labels)
        rows, levels, point_cells = (a[is_sampled] for a in (rows, levels, point_cells))
        weights = None if weights is None else weights[is_sampled]
        low, high = low[is_edge], high[is_edge]
    sample = CellSample(
        rows, weights, levels, point_cells, cell_labels, low, high, density.dimension,
        len(ids) / points.n,
    )  # fmt: skip
    pieces = merge_pieces(host, sample)
    if ((pieces[low] == pieces[high]) == (cell_labels[low] == cell_labels[high])).all():
        return labels, label_count

    if leaf_cells is not None:
        # A cluster with no seed stays one piece. A cell with no leaves must not count as a cluster.
        is_used = np.append(np.bincount(point_cells, None, len(pieces)), np.ones(label_count)) > 0
        is_used[len(pieces) + cell_labels] = False
        pieces = np.append(pieces, len(pieces) + np.arange(label_count))
        pieces[~is_used] = pieces[point_cells[0]]
    names, new_labels = np.unique(pieces, return_inverse=True)
    table = backend.asarray(new_labels.astype(np.int32))
    return table if leaf_cells is None else backend.take(table, leaf_cells), len(names)


def _create_cells(
    backend: Backend, leaves: Leaves, labels: Array, sample_leaves: np.ndarray
) -> tuple[Array, np.ndarray]:
    """Return each leaf's cell, and on the host the label of each cell that has a seed."""
    sample_labels = backend.to_numpy(labels.take(backend.asarray(sample_leaves)))
    _, firsts, sizes = np.unique(sample_labels, return_index=True, return_counts=True)
    indices = select_sample_ids(len(sample_leaves), MAX_CELL_COUNT)
    indices = np.append(indices, firsts[sizes >= THRESHOLDS.min_size])
    keys = np.unique(sample_labels[indices].astype(np.int64) << 32 | sample_leaves[indices])
    seed_labels, seeds = (keys >> 32).astype(np.int32), keys.astype(np.int32)
    seed_centroids = leaves.centroids.take(backend.asarray(seeds), axis=0)
    cells = _assign_cells(
        backend, leaves.centroids, labels, seed_centroids, backend.asarray(seed_labels)
    )
    return cells, seed_labels


def _assign_cells_reference(
    centroids: np.ndarray, labels: np.ndarray, seed_centroids: np.ndarray, seed_labels: np.ndarray
) -> np.ndarray:
    distances = np.square(centroids[:, None] - seed_centroids).cumsum(axis=2)[:, :, -1]
    is_same = labels[:, None] == seed_labels
    nearest = np.where(is_same, distances, np.inf).argmin(axis=1)
    return np.where(is_same.any(axis=1), nearest, len(seed_labels) + labels).astype(np.int32)


@with_reference(_assign_cells_reference)
def _assign_cells(
    backend: Backend, centroids: Array, labels: Array, seed_centroids: Array, seed_labels: Array
) -> Array:
    cells = backend.xp.empty(len(labels), np.int32)
    backend.launch(
        "assign_cells", len(labels),
        centroids, labels, len(labels), centroids.shape[1], seed_centroids, seed_labels,
        len(seed_labels), cells,
    )  # fmt: skip
    return cells


def select_internal_edges(backend: Backend, graph: ClusterGraph, labels: Array) -> ClusterGraph:
    """Return the edges of `graph` whose ends have equal `labels`."""
    high = _loop_external_edges(backend, graph.low, graph.high, labels)
    return fuse_edges(backend, graph.low, high, graph.sums, graph.maxima, len(labels))


def _loop_external_edges_reference(
    low: np.ndarray, high: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    return np.where(labels[low] == labels[high], high, low)


@with_reference(_loop_external_edges_reference)
def _loop_external_edges(backend: Backend, low: Array, high: Array, labels: Array) -> Array:
    ends = backend.xp.empty_like(high)
    backend.launch("loop_external_edges", len(low), low, high, len(low), labels, ends)
    return ends
