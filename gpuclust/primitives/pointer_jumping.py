"""Pointer jumping: the roots and trees of a forest of parent pointers."""

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.primitives.sorting import scan_flags

# Each pass shortens every path this many times: 4 passes suffice for 16 million nodes in one chain.
HOPS = 64


def _find_roots_reference(parents: np.ndarray) -> np.ndarray:
    roots = parents.copy()
    while (parents[roots] != roots).any():
        roots = parents[roots]
    return roots


@with_reference(_find_roots_reference)
def find_roots(backend: Backend, parents: Array) -> Array:
    """Each node's root, from int32 parents in which roots point to themselves. Needs no sync."""
    return _shorten_paths(backend, parents, len(parents), 1)


def _shorten_paths(backend: Backend, parents: Array, depth: int, max_depth: int) -> Array:
    """Shorten the paths to the roots from at most `depth` steps to at most `max_depth`."""
    while depth > max_depth:
        ancestors = backend.xp.empty_like(parents)
        backend.launch("jump_pointers", len(parents), parents, len(parents), HOPS, ancestors)
        parents, depth = ancestors, -(-depth // HOPS)
    return parents


def _label_trees_reference(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots, trees = np.unique(_find_roots_reference(parents), return_inverse=True)
    return trees.astype(np.int32), roots


@with_reference(_label_trees_reference)
def label_trees(backend: Backend, parents: Array) -> tuple[Array, Array]:
    """Each node's tree, numbered in the order of the roots' indices, and those roots (int32)."""
    xp, n = backend.xp, len(parents)
    ancestors, is_root = xp.empty(n, np.int32), xp.empty(n, np.int32)
    backend.launch("jump_and_mark_roots", n, parents, n, HOPS, ancestors, is_root)
    ancestors = _shorten_paths(backend, ancestors, -(-n // HOPS), HOPS)
    root_counts, n_trees = scan_flags(is_root)
    trees, roots = xp.empty(n, np.int32), xp.empty(n_trees, np.int32)
    backend.launch("number_trees", n, ancestors, n, HOPS, root_counts, trees, roots)
    return trees, roots
