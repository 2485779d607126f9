"""The k-nearest-neighbor graph that both numeric methods take as input."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.graph.density import estimate_dimension
from gpuclust.graph.high_dimensional import HighDimensionalGraph, analyze_dimension
from gpuclust.graph.point_set import PointSet
from gpuclust.neighbors import Neighbors
from gpuclust.neighbors.strategies import MIN_GIVEN_NEIGHBORS, STRATEGIES, SearchStrategy

# Data with a lower intrinsic dimension lies on a curve.
CURVE_DIMENSION = 1.1


class NeighborGraph(NamedTuple):
    """An immutable graph. Compute per-point values on `points`, whose layout the lists index."""

    points: PointSet
    neighbors: Neighbors  # per point, its nearest other points
    recall: float | None  # estimated; None unless the search is approximate
    dimension: float = math.nan  # the intrinsic dimension; NaN unless it was requested
    high_dimensional: HighDimensionalGraph | None = None  # likewise, and only for such data

    @property
    def n_neighbors(self) -> int:
        return self.neighbors.indices.shape[1]


class GraphRequest(NamedTuple):
    """A method's requirements on its graph, as numbers of neighbors per point."""

    n_neighbors: int  # reduced to n - 1 if there are fewer points
    dimension_neighbors: int = 0  # for the estimate of the intrinsic dimension; 0 skips it
    curve_neighbors: int = 0  # the minimum if the data lies on a curve; less than n
    accepts_short_lists: bool = False  # on high-dimensional data, a given graph's as they are

    def is_satisfied_by(self, graph: NeighborGraph) -> bool:
        is_curve = graph.dimension < CURVE_DIMENSION and not graph.high_dimensional
        return not (is_curve and graph.n_neighbors < self.curve_neighbors)


def build_neighbor_graph(
    points: PointSet,
    request: GraphRequest,
    strategy: SearchStrategy = STRATEGIES["exact"],
    has_memory_for: Callable[[int], bool] = lambda k: True,
) -> NeighborGraph:
    """Search the neighbors of each point, and estimate the intrinsic dimension.

    If a curve requires more neighbors than `has_memory_for` allows, the result does not satisfy
    `request`, and the caller must plan the fit again.
    """
    k = min(request.n_neighbors, points.n - 1)
    if request.accepts_short_lists and MIN_GIVEN_NEIGHBORS <= strategy.max_neighbors < k:
        graph = _search_graph(points, strategy.max_neighbors, strategy)
        if statistics := analyze_dimension(points, graph.neighbors):
            return graph._replace(high_dimensional=statistics)
    graph = _search_graph(points, k, strategy)
    if not request.dimension_neighbors or points.n == 1:
        return graph
    k = request.dimension_neighbors
    dimension = estimate_dimension(graph.points, graph.neighbors.distances, points.dim, k)
    statistics = analyze_dimension(graph.points, graph.neighbors)
    graph = graph._replace(dimension=dimension, high_dimensional=statistics)
    if request.is_satisfied_by(graph) or not has_memory_for(request.curve_neighbors):
        return graph
    del graph  # frees the shorter lists before the second search
    return _search_graph(points, request.curve_neighbors, strategy)._replace(dimension=dimension)


def _search_graph(points: PointSet, k: int, strategy: SearchStrategy) -> NeighborGraph:
    if k == 0:
        empty = (points.backend.xp.empty((1, 0), t) for t in (points.points.dtype, np.int32))
        return NeighborGraph(points, Neighbors(*empty), None)
    with points.backend.time_stage("neighbours"):
        return NeighborGraph(*points.search_neighbors(k, strategy))
