"""The memory model of a numeric fit. The benchmark case scale.estimate checks its constants."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.graph.partitions import SAMPLE_SIZE
from gpuclust.neighbors.summation import MAX_DIM_FOR_TREE
from gpuclust.neighbors.tiles import BYTES_PER_CANDIDATE, COORDINATE_COPIES, SPARE_CANDIDATES
from gpuclust.primitives.chunks import get_value_bytes

# The number of copies of the coordinates during the tree search, and after any search.
TREE_SEARCH_COPIES, POST_SEARCH_COPIES = 6, 3
# The dimension estimate holds three copies of ten distances per sampled point.
BYTES_PER_SAMPLED_POINT = 250
# The graph of the initial clusters grows with each feature up to MAX_GRAPH_FEATURES. Above
# DENSE_GRAPH_FEATURES most nearby clusters are adjacent, which adds DENSE_GRAPH_BYTES per feature.
DENSE_GRAPH_FEATURES, MAX_GRAPH_FEATURES, DENSE_GRAPH_BYTES = 4, 8, 30


class Footprint(NamedTuple):
    """A method's measured memory use, in bytes per distinct point."""

    n_neighbors: int  # the length of its neighbor lists
    arrays: int  # at its peak, excluding the lists, the coordinates and the cluster graph
    graph_per_column: int  # the cluster graph, per feature
    gathered: int = 0  # what a partitioned fit gathers, excluding the cluster graph
    per_row: int = 0  # the fitted attributes, per row of X

    def estimate_fit_bytes(self, X: Any) -> int:
        """Return the peak of an unpartitioned fit of X, if all rows are distinct."""
        return len(X) * self.estimate_point_bytes(X)

    def estimate_point_bytes(self, X: Any) -> int:
        k, n_features, item_size = self.n_neighbors, np.shape(X)[1], get_value_bytes(X)
        row_bytes = n_features * item_size
        search = TREE_SEARCH_COPIES * row_bytes
        if n_features > MAX_DIM_FOR_TREE:
            search = COORDINATE_COPIES * row_bytes + BYTES_PER_CANDIDATE * (k + SPARE_CANDIDATES)
        later = POST_SEARCH_COPIES * row_bytes + self.arrays + self._get_graph_bytes(n_features)
        return k * (item_size + 4) + max(search, later)

    def estimate_gathered_bytes(self, n: int, n_features: int) -> int:
        """Return the total for the stages that a partitioned fit of n points runs unpartitioned."""
        sample_bytes = n // max(1, n // SAMPLE_SIZE) * BYTES_PER_SAMPLED_POINT
        return max(n * (self.gathered + self._get_graph_bytes(n_features)), sample_bytes)

    def _get_graph_bytes(self, n_features: int) -> int:
        dim = min(n_features, MAX_GRAPH_FEATURES)
        return self.graph_per_column * dim + DENSE_GRAPH_BYTES * max(dim - DENSE_GRAPH_FEATURES, 0)
