"""The arguments that every implementation of the exact search takes."""

from typing import Any, NamedTuple

from gpuclust.backend import Array


class SearchCache:
    """What searches among the same points share. Each field is computed on first use."""

    work: Any = None
    tree: Any = None
    cell_index: Any = None


class SearchTask(NamedTuple):
    """Fill `distances` and `indices`. The inputs are those of `find_neighbors`, scaled."""

    points: Array
    cache: SearchCache
    distances: Array
    indices: Array
    queries: Array | None = None
    ids: Array | None = None
    query_ids: Array | None = None
    distance_scale: float = 1.0  # the factor of the resulting distances
    float32_scale: float = 1.0  # lengths times this have squares that fit in float32

    @property
    def k(self) -> int:
        return self.indices.shape[1]

    def get_queries(self, point_ids: Array | None) -> tuple[Array, Array | None]:
        """Return the queries and the ids that they exclude: in a self-join, `point_ids`."""
        return (self.points, point_ids) if self.queries is None else (self.queries, self.query_ids)
