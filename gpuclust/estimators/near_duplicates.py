"""Cluster groups of near-duplicates in place of their points."""

from collections.abc import Callable
from typing import Any

from gpuclust.backend import Array
from gpuclust.estimators.method import Method
from gpuclust.graph.consistency.near_duplicates import NearDuplicates, find_near_duplicates
from gpuclust.graph.neighbor_graph import NeighborGraph
from gpuclust.graph.point_set import PointSet
from gpuclust.primitives.scaling import scale_by_exponent

# Groups of this many points are the clusters themselves, unless their centers form clusters.
MIN_CLUSTER_SIZE = 24
# The fitted attributes whose values are indices of input rows.
ROW_INDEX_ATTRIBUTES = ("core_indices_", "centers_", "parent_")


def fit_near_duplicates(
    method: Method,
    graph: NeighborGraph,
    n_clusters: int | None,
    fit_rows: Callable[[Array, Array], dict[str, Any]],
) -> dict[str, Any] | None:
    """Return the fitted attributes per point, or None if the points must be clustered themselves.

    `fit_rows(X, weights)` fits the method, and returns the attributes per row of X.
    """
    with graph.points.backend.time_stage("distinct rows"):
        groups = find_near_duplicates(graph)
    if groups is None or 2 * (n_clusters or 0) > len(groups.rows):
        return None
    fitted = fit_rows(scale_by_exponent(groups.centers, graph.points.exponent), groups.weights)
    if n_clusters is None and fitted["n_clusters_"] < 2 and groups.median_size >= MIN_CLUSTER_SIZE:
        return None
    return _expand_groups(method, graph.points, groups, fitted)


def _expand_groups(
    method: Method, points: PointSet, groups: NearDuplicates, fitted: dict[str, Any]
) -> dict[str, Any]:
    """Give each point the attributes of its group."""
    for name in fitted.keys() & ROW_INDEX_ATTRIBUTES:
        fitted[name] = groups.rows.take(fitted[name])
    fitted["point_reach_"] = fitted["point_reach_"].take(fitted["row_points_"])
    for name in (*method.fill_values, "point_reach_"):
        fitted[name] = points.take_entries(fitted[name], groups.point_groups)
    if method.link_members:
        representatives = points.take_entries(groups.rows, groups.point_groups)
        fitted |= method.link_members(points, fitted, representatives)
    del fitted["points_"]
    own = {"row_points_": points.ids, "point_weights_": points.weights}
    return fitted | own | {"point_labels_": fitted["labels_"]}
