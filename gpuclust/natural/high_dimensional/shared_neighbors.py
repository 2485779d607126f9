"""The overlap graph: each list entry is weighted by its squared count of shared neighbors."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, select_backend, with_reference
from gpuclust.graph.cluster_graph import ClusterGraph, accumulate_edges, fuse_edges
from gpuclust.graph.high_dimensional import MAX_NEIGHBORS
from gpuclust.primitives.groups import Groups


class OverlapGraph(NamedTuple):
    indices: Array  # (point_count, MAX_NEIGHBORS); an entry that names its own point is padding
    weights: Array  # (point_count, MAX_NEIGHBORS) int32; 0 for padding
    volumes: Array  # (point_count,) int32: the weight of a point's entries and of those naming it
    parents: Array  # the other end of each point's heaviest relation; a core is its own parent


def _build_overlap_graph_reference(
    indices: np.ndarray, is_noise: np.ndarray | None
) -> OverlapGraph:
    points = np.arange(len(indices), dtype=np.int32)
    is_noise = np.zeros(len(points), bool) if is_noise is None else is_noise
    lists = np.repeat(points[:, None], MAX_NEIGHBORS, axis=1)
    for point, listed in enumerate(indices):
        kept = listed[~is_noise[listed]][: 1 if is_noise[point] else MAX_NEIGHBORS]
        lists[point, : max(len(kept), 1)] = kept if len(kept) else listed[0]
    closed = [{point, *listed} for point, listed in enumerate(lists.tolist())]
    weights = np.array(
        [[(p != q) * len(closed[p] & closed[q]) ** 2 for q in lists[p]] for p in points], np.int32
    )
    matrix = np.zeros((len(points), len(points)), np.int32)
    matrix[points[:, None], lists] = weights
    matrix += matrix.T.copy()
    picks = matrix.argmax(axis=1).astype(np.int32)
    parents = np.where((picks[picks] == points) & (points < picks), points, picks)
    return OverlapGraph(lists, weights, matrix.sum(axis=1, dtype=np.int32), parents)


@with_reference(_build_overlap_graph_reference)
def build_overlap_graph(backend: Backend, indices: Array, is_noise: Array | None) -> OverlapGraph:
    """Noise points are removed from all lists, and keep one entry so that they join a leaf."""
    xp, count = backend.xp, len(indices)
    lists, weights = (xp.empty((count, MAX_NEIGHBORS), np.int32) for _ in range(2))
    volumes, parents = xp.zeros(count, np.int32), xp.empty(count, np.int32)
    picks = xp.zeros(count, np.uint64)
    backend.launch("remove_noise_entries", count, indices, *indices.shape, is_noise, lists)
    backend.launch("count_shared_neighbors", count, lists, count, weights, volumes, picks)
    backend.launch("link_to_cores", count, picks, count, parents)
    return OverlapGraph(lists, weights, volumes, parents)


def _accumulate_overlaps_reference(
    leaves: Groups, graph: OverlapGraph, unit: float, log_radius: float
) -> ClusterGraph:
    ends = np.repeat(leaves.labels, MAX_NEIGHBORS), leaves.labels[graph.indices.ravel()]
    sums = graph.weights.reshape(-1, 1) * unit * np.array([1, log_radius])
    return fuse_edges(select_backend("numpy"), *ends, sums, sums[:, :0], leaves.n_groups)


@with_reference(_accumulate_overlaps_reference, rtol=1e-9)
def accumulate_overlaps(
    backend: Backend, leaves: Groups, graph: OverlapGraph, unit: float, log_radius: float
) -> ClusterGraph:
    """The graph between the leaves, in the form that `grow` takes. All radii count as equal."""
    return accumulate_edges(
        backend, "accumulate_shared_neighbors", leaves, graph.indices, MAX_NEIGHBORS, 2, 0,
        graph.weights, unit, log_radius,
    )  # fmt: skip
