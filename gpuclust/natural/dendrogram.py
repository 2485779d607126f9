"""The dendrogram as a forest: node statistics, compactness and conversion to a SciPy linkage."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.primitives.pointer_jumping import label_trees
from gpuclust.primitives.sorting import argsort_keys, invert_order

# The rows of a forest's table, as in kernels/natural/dendrogram.cuh. Heights are logs of an area.
VOLUME, LOG_RADIUS, VARIANCE, HEIGHT, N_LEAVES, N_SEEDS = range(6)
N_ROWS = 6


@dataclass
class Forest:
    """Nodes 0..n_leaves-1 are the leaves. Each merge appends a node to the preallocated arrays."""

    table: Array  # (N_ROWS, capacity) float64
    centers: Array  # (capacity, dim) float64
    children: Array  # (capacity, 2) int32
    parents: Array  # (capacity,) int32; a root is its own parent
    n_leaves: int
    n_nodes: int

    @property
    def n_trees(self) -> int:
        return 2 * self.n_leaves - self.n_nodes

    @property
    def nodes(self) -> Array:
        """The table's columns that are in use."""
        return self.table[:, : self.n_nodes]


def _create_forest_reference(
    table: np.ndarray, centers: np.ndarray, nodes: np.ndarray | None = None
) -> Forest:
    if nodes is not None:
        table, centers = table[:, nodes], centers[nodes]
    n_leaves = len(centers)
    parents = np.arange(2 * n_leaves - 1, dtype=np.int32)
    table = np.pad(table, ((0, 0), (0, n_leaves - 1)))
    centers = np.pad(centers, ((0, n_leaves - 1), (0, 0)))
    children = np.zeros((len(parents), 2), np.int32)
    return Forest(table, centers, children, parents, n_leaves, n_leaves)


@with_reference(_create_forest_reference)
def create_forest(
    backend: Backend, table: Array, centers: Array, nodes: Array | None = None
) -> Forest:
    """Create a forest with a leaf for each column of `table`, or for each of `nodes`."""
    xp, n_leaves, dim = backend.xp, len(centers if nodes is None else nodes), centers.shape[1]
    capacity = 2 * n_leaves - 1
    sums = xp.empty((N_ROWS, capacity)), xp.empty((capacity, dim))
    links = xp.empty((capacity, 2), np.int32), xp.empty(capacity, np.int32)
    backend.launch(
        "initialize_forest", capacity,
        table, table.shape[1], centers, nodes, n_leaves, capacity, dim, *sums, *links,
    )  # fmt: skip
    return Forest(*sums, *links, n_leaves, n_leaves)


def create_subforest(backend: Backend, forest: Forest, nodes: Array) -> Forest:
    """Create a forest whose leaves are these nodes."""
    return create_forest(backend, forest.table, forest.centers, nodes)


def label_leaves(backend: Backend, forest: Forest) -> tuple[Array, Array]:
    """Return each leaf's tree index, and each tree's root."""
    trees, roots = label_trees(backend, forest.parents[: forest.n_nodes])
    return trees[: forest.n_leaves], roots


def compute_extent(xp: Any, log_radius: Array, variance: Array) -> Array:
    """Return the merge height of uniform data with each node's variance and density."""
    return 1 + log_radius + xp.log(xp.maximum(variance, xp.exp(2 * log_radius) / 4)) / 2


def compute_compactness(xp: Any, table: Array) -> Array:
    """CP: halfway between the largest path distance inside each node and its extent."""
    return (table[HEIGHT] + compute_extent(xp, table[LOG_RADIUS], table[VARIANCE])) / 2


def _build_linkage_reference(forest: Forest) -> np.ndarray:
    merges = forest.n_leaves + np.argsort(forest.table[HEIGHT, forest.n_leaves :], kind="stable")
    node_ids = np.arange(forest.n_nodes)
    node_ids[merges] = np.arange(forest.n_leaves, forest.n_nodes)
    table = forest.table[:, merges]
    children = node_ids[forest.children[merges]]
    return np.column_stack([children, np.exp(table[HEIGHT] / 2), table[N_LEAVES]])


@with_reference(_build_linkage_reference, rtol=1e-12)
def build_linkage(backend: Backend, forest: Forest) -> Array:
    """A forest of one tree in SciPy's form, with heights as lengths, ascending."""
    n_leaves = forest.n_leaves
    # A parent is no lower than its children and comes after them, which a stable sort keeps.
    ranks = invert_order(backend, argsort_keys(backend, forest.table[HEIGHT, n_leaves:]))
    linkage = backend.xp.empty((n_leaves - 1, 4))
    backend.launch(
        "write_linkage", n_leaves - 1,
        forest.table, forest.n_nodes, forest.children, n_leaves, ranks, linkage,
    )  # fmt: skip
    return linkage
