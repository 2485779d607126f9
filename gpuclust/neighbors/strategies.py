"""The sources of a fit's neighbor lists: exact search, approximate search or a given graph."""

from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.neighbors.approximate import find_approximate_neighbors
from gpuclust.neighbors.precomputed import read_graph
from gpuclust.neighbors.rerank import Candidates, convert_to_candidates, rerank_candidates
from gpuclust.neighbors.search import MAX_NEIGHBORS, Neighbors, find_neighbors

# Scanpy's default graph has 15 entries a row, of which one is the row itself.
MIN_GIVEN_NEIGHBORS = 14

# The lists, and their estimated recall if the search is approximate.
SearchResult = tuple[Neighbors, float | None]


class SearchStrategy:
    """The exact search, and the base of the other strategies."""

    max_neighbors = MAX_NEIGHBORS  # the largest k that the strategy supplies directly

    def find_neighbors(self, backend: Backend, points: Array, k: int) -> SearchResult:
        return find_neighbors(backend, points, k), None


class ApproximateSearch(SearchStrategy):
    def find_neighbors(self, backend: Backend, points: Array, k: int) -> SearchResult:
        neighbors, recall = find_approximate_neighbors(backend, points, k)
        backend.log_message(f"estimated recall: {recall:.3f}")
        return neighbors, recall


class GivenGraphSearch(SearchStrategy):
    """Rerank the entries of `fit(X, graph=...)`.

    `point_of_row` maps each row of X to its point, or to -1 if its weight is 0. `first_rows` maps
    each point to its first row.
    """

    def __init__(self, backend: Backend, graph: Any, point_of_row: Array, first_rows: Array):
        (indices, starts, ends), self._width = read_graph(backend, graph, len(point_of_row))
        # A sparse graph may omit a row's duplicates, whose distance is 0.
        duplicate_count = int(backend.xp.bincount(point_of_row + 1)[1:].max()) - 1
        self.max_neighbors = min(self._width + duplicate_count, MAX_NEIGHBORS)
        points = backend.xp.where(indices < 0, np.int32(-1), point_of_row[indices])
        self._candidates = Candidates(points, starts.take(first_rows), ends.take(first_rows))

    def find_neighbors(self, backend: Backend, points: Array, k: int) -> SearchResult:
        given_count = min(k, self.max_neighbors)
        if given_count < min(k, MIN_GIVEN_NEIGHBORS):
            raise ValueError(
                f"graph lists at most {self._width} neighbors of a row, not counting the row "
                f"itself, and this fit needs {min(k, MIN_GIVEN_NEIGHBORS)}"
            )
        neighbors = rerank_candidates(backend, points, self._candidates, given_count)
        if given_count < k:  # extend each list by its neighbors' nearest neighbors
            lists = neighbors.indices
            second = lists[:, :MIN_GIVEN_NEIGHBORS].take(lists[:, :MIN_GIVEN_NEIGHBORS], axis=0)
            both = backend.xp.concatenate([lists, second.reshape(len(lists), -1)], axis=1)
            neighbors = rerank_candidates(backend, points, convert_to_candidates(backend, both), k)
        return neighbors, None


# By the value of the parameter `neighbors`.
STRATEGIES = {"exact": SearchStrategy(), "approximate": ApproximateSearch()}
