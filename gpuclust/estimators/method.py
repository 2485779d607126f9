"""The interface between a numeric method and the functions that run its fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuclust.backend import Array, Backend
from gpuclust.graph.neighbor_graph import GraphRequest, NeighborGraph
from gpuclust.graph.partitions import PointPartitions
from gpuclust.graph.point_set import PointSet
from gpuclust.partitioned.memory import Footprint


class Clustering(NamedTuple):
    """The result of a method."""

    labels: Array  # per point, int32, in -1..n_labels-1; not every label need occur
    n_labels: int
    attributes: dict[str, Any]  # further fitted attributes, by name
    per_label: tuple[str, ...] = ()  # the attributes that have one entry per label


class Method(NamedTuple):
    """A numeric method, with the estimator's parameters bound."""

    footprint: Footprint
    # The attributes that the method returns per point and the estimator stores per row, each with
    # its value for a row of weight 0. Attributes that stay per point are named `point_*`.
    fill_values: dict[str, Any]
    request_graph: Callable[[PointSet], GraphRequest]
    # The graph has at least one point, and at least `n_clusters`.
    cluster_graph: Callable[[NeighborGraph], Clustering]
    # Takes a distance matrix, positive weights and the input row of each of its rows.
    cluster_matrix: Callable[[Backend, Array, Array, Array], Clustering]
    # Returns the attributes in which near-duplicates differ from their group's representative. It
    # takes the attributes per point, and the input row of each point's representative.
    link_members: Callable[[PointSet, dict[str, Any], Array], dict[str, Any]] | None = None


def validate_cluster_count(n_clusters: int | None, point_count: int, row_count: int) -> None:
    if n_clusters is not None and n_clusters > point_count:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {point_count} distinct rows of X "
            f"(n_samples={row_count})"
        )


def renumber_clusters(
    points: PointPartitions, weights: Array, clustering: Clustering
) -> dict[str, Any]:
    """Return the fitted attributes per point, with the clusters numbered by descending weight."""
    labels, n_labels, fitted, per_label = clustering
    numbers, n_clusters = points.rank_by_weight(labels, weights, n_labels)
    for name in per_label:
        order = numbers[:-1].argsort(kind="stable")[n_labels - n_clusters :]
        fitted[name] = fitted[name].take(order, axis=0)
    return fitted | {"labels_": points.take_entries(numbers, labels), "n_clusters_": n_clusters}
