"""The graph between clusters: accumulated from neighbor lists, and contracted as clusters merge."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.primitives.groups import CHUNK, Groups
from gpuclust.primitives.sorting import argsort_keys, scan_flags

# Points per thread: the size of a few initial clusters, so that few span two threads.
POINTS_PER_THREAD = 64
MAX_WIDTH = 64  # the kernel marks a point's inter-cluster edges in one word


class ClusterGraph(NamedTuple):
    """One edge for each pair of adjacent clusters, with low < high, sorted by (low, high)."""

    low: Array  # (n_edges,) int32
    high: Array  # (n_edges,) int32
    sums: Array  # (n_edges, n_sums) float64: values that add up when edges fuse
    maxima: Array  # (n_edges, n_maxima) float64: values that keep their largest

    def take_edges(self, indices: Array) -> "ClusterGraph":
        return ClusterGraph(*(values.take(indices, axis=0) for values in self))


def fuse_edges(
    backend: Backend, a: Array, b: Array, sums: Array, maxima: Array, n_clusters: int
) -> ClusterGraph:
    """The graph of edges a-b, given in any direction and any number of times. Loops are dropped."""
    a, b = (backend.asarray(ends, np.int32) for ends in (a, b))
    sums, maxima = (backend.asarray(values, np.float64) for values in (sums, maxima))
    return _fuse_edges(backend, a, b, sums, maxima, None, n_clusters)


def contract_graph(
    backend: Backend, graph: ClusterGraph, merged_into: Array, n_merged: int
) -> ClusterGraph:
    """The graph after cluster c has become part of cluster merged_into[c] in 0..n_merged-1."""
    return _fuse_edges(backend, *graph, merged_into, n_merged)


def _fuse_edges_reference(
    a: np.ndarray,
    b: np.ndarray,
    sums: np.ndarray,
    maxima: np.ndarray,
    merged_into: np.ndarray | None,
    n_clusters: int,
) -> ClusterGraph:
    if merged_into is not None:
        a, b = merged_into[a], merged_into[b]
    keys = np.minimum(a, b).astype(np.int64) * n_clusters + np.maximum(a, b)
    pairs, inverse = np.unique(keys[a != b], return_inverse=True)
    fused_sums = np.zeros((len(pairs), sums.shape[1]))
    fused_maxima = np.full((len(pairs), maxima.shape[1]), -np.inf)
    np.add.at(fused_sums, inverse, sums[a != b])
    np.maximum.at(fused_maxima, inverse, maxima[a != b])
    low, high = (ends.astype(np.int32) for ends in np.divmod(pairs, n_clusters))
    return ClusterGraph(low, high, fused_sums, fused_maxima)


@with_reference(_fuse_edges_reference, rtol=1e-9)
def _fuse_edges(
    backend: Backend,
    a: Array,
    b: Array,
    sums: Array,
    maxima: Array,
    merged_into: Array | None,
    n_clusters: int,
) -> ClusterGraph:
    xp, (n_edges, n_sums), n_maxima = backend.xp, sums.shape, maxima.shape[1]
    if not n_edges:
        return ClusterGraph(a, b, sums, maxima)
    key_bound, index_bits = n_clusters**2 + 1, n_edges.bit_length()
    if key_bound << index_bits > 2**64:
        index_bits = 0
    keys, order = xp.empty(n_edges, np.uint64), None
    backend.launch(
        "pack_edge_keys", n_edges, a, b, merged_into, n_edges, n_clusters, index_bits, keys
    )
    if index_bits:
        backend.sort(keys)
    else:
        order = argsort_keys(backend, keys, key_bound)
        keys = backend.take(keys, order)

    edges = (keys, order, n_edges, index_bits, n_clusters, CHUNK, sums, n_sums, maxima, n_maxima)
    is_start = xp.empty(n_edges, np.int32)
    partials = xp.empty((n_edges // CHUNK, n_sums + n_maxima)) if n_edges >= CHUNK else None
    backend.launch("mark_edge_runs", n_edges, *edges, is_start, partials)
    run_counts, n_runs = scan_flags(is_start)
    fused = _allocate_edges(backend, n_runs, n_sums, n_maxima)
    if n_runs:
        backend.launch("reduce_edge_runs", n_edges, *edges, run_counts, partials, *fused)
    return ClusterGraph(*fused)


def _allocate_edges(
    backend: Backend, n_edges: int, n_sums: int, n_maxima: int
) -> tuple[Array, Array, Array, Array]:
    empty = backend.xp.empty
    a, b = empty(n_edges, np.int32), empty(n_edges, np.int32)
    return a, b, empty((n_edges, n_sums)), empty((n_edges, n_maxima))


def accumulate_edges(
    backend: Backend,
    kernel: str,
    clusters: Groups,
    neighbors: Array,
    width: int,
    n_sums: int,
    n_maxima: int,
    *kernel_args: Any,
) -> ClusterGraph:
    """Return the graph of the first `width` neighbor relations between different clusters.

    `kernel` computes a relation's values, and passes them to the device function of this name. Call
    this from a step whose reference lists all the relations and gives them to `fuse_edges`.
    """
    xp, (n, stride) = backend.xp, neighbors.shape
    assert width <= MAX_WIDTH
    n_threads = -(-n // POINTS_PER_THREAD)
    shared = (clusters.labels, clusters.order, n, neighbors, stride, width, POINTS_PER_THREAD)
    counts = xp.empty(n_threads, np.int64)
    backend.launch(kernel, n_threads, *shared, counts, None, None, None, None, *kernel_args)
    offsets = counts.cumsum()
    edges = _allocate_edges(backend, int(offsets[-1]), n_sums, n_maxima)
    if len(edges[0]):
        backend.launch(kernel, n_threads, *shared, offsets, *edges, *kernel_args)
    return _fuse_edges(backend, *edges, None, clusters.n_groups)
