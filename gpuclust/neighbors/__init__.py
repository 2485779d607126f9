"""Nearest-neighbor search."""

from gpuclust.neighbors.search import MAX_NEIGHBORS, Neighbors, find_neighbors

__all__ = ["MAX_NEIGHBORS", "Neighbors", "find_neighbors"]
