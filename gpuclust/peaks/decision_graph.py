"""The decision graph that both variants build, and the steps that they share."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.partitions import PointPartitions
from gpuclust.primitives.groups import Groups, find_label_maxima, group_by, measure_groups
from gpuclust.primitives.pointer_jumping import label_trees
from gpuclust.primitives.sorting import argsort_keys


class DecisionGraph(NamedTuple):
    """Per point, with lengths in the units of the points that were clustered."""

    log_rho: Array  # float64
    delta: Array  # float64, finite
    parent_rows: Array  # int32: the input row of a denser point; for the densest, its own


class Peaks(NamedTuple):
    """The result type of both variants."""

    labels: Array  # (n,) int32: the index of each point's center in `centers`, or -1
    centers: Array  # int32: each cluster's densest point. A cluster may have become noise.
    graph: DecisionGraph
    partitions: Groups
    cutoffs: Array  # (n_partitions,) float64
    halo: Array  # (n,) bool


def follow_parents(backend: Backend, parents: Array, is_center: Array) -> tuple[Array, Array]:
    """Step 6: each point joins the first center above it. Returns the labels and the centers."""
    ids = backend.xp.arange(len(parents), dtype=np.int32)
    return label_trees(backend, backend.xp.where(is_center, ids, parents))


def find_densest(
    backend: Backend, density: Array, members: Array, owners: Array, n_owners: int
) -> Array:
    """Return each owner's densest member, given the members' `density` and `owners`."""
    order = argsort_keys(backend, -density)
    first, _ = measure_groups(backend, group_by(backend, owners.take(order), n_owners))
    return members.take(order.take(first))


def find_halo(
    parts: PointPartitions, density: Array, labels: Array, n_clusters: int, is_border: Array
) -> Array:
    """Step 6: the points that are less dense than their cluster's densest border point."""
    maxima = parts.collect_results(find_label_maxima, labels, density, n_clusters, is_border)
    return parts.map_step(_is_below, density, labels, reduce(parts.backend.xp.maximum, maxima))


@with_reference(lambda density, labels, thresholds: density < thresholds[labels])
def _is_below(backend: Backend, density: Array, labels: Array, thresholds: Array) -> Array:
    is_below = backend.xp.empty(len(labels), bool)
    backend.launch("mark_halo", len(labels), density, labels, len(labels), thresholds, is_below)
    return is_below


def attach_to_cores(
    backend: Backend, labels: Array, is_core: Array, is_sparse: Array, nearest_cores: Array
) -> Array:
    """Step 7: a point that is not core joins its nearest core point within the cutoff.

    With none there (-1), a low-density point is noise and any other keeps its label.
    """
    xp = backend.xp
    reassigned = xp.flatnonzero(~is_core & (nearest_cores >= 0))
    attached = xp.where(is_sparse & ~is_core, -1, labels)
    attached[reassigned] = labels.take(nearest_cores.take(reassigned))
    return attached
