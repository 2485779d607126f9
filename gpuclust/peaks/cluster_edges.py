"""The inputs of step 8: cluster moments, and statistics of the inter-cluster edges."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.backend.host import ReferenceBackend
from gpuclust.graph.cluster_graph import ClusterGraph, accumulate_edges, fuse_edges
from gpuclust.graph.density import MIN_LENGTH
from gpuclust.peaks.density import Density
from gpuclust.primitives.groups import Groups

# The columns of an edge's sums, and of its maxima; see kernels/peaks/cluster_edges.cuh.
FLUX, RELATIONS, RELATION_LEVELS = range(3)
MINUS_FINE_RADIUS, MINUS_COARSE_RADIUS = range(2)


class Moments(NamedTuple):
    """Points, or clusters of them. All but the points' centroids are float64."""

    masses: Array
    levels: Array  # the mean, by mass
    max_levels: Array  # the highest coarse level
    centroids: Array  # (n, dim)
    variances: Array | None  # summed over the columns; None for points


def _pool_moments_reference(groups: Groups, members: Moments) -> Moments:
    def sum_weighted(values: np.ndarray) -> np.ndarray:
        return np.bincount(groups.labels, members.masses * values)

    masses = sum_weighted(np.ones(1))
    divisors = np.where(masses > 0, masses, 1)
    origins = members.centroids[groups.order[groups.starts[:-1]]].astype(np.float64)
    shifts = np.column_stack([*map(sum_weighted, (members.centroids - origins[groups.labels]).T)])
    centroids = origins + shifts / divisors[:, None]
    scatter = np.square(members.centroids - centroids[groups.labels]).sum(axis=1)
    if members.variances is not None:
        scatter += members.variances
    max_levels = np.maximum.reduceat(members.max_levels[groups.order], groups.starts[:-1])
    levels, variances = sum_weighted(members.levels) / divisors, sum_weighted(scatter) / divisors
    return Moments(masses, levels, max_levels, centroids, variances)


@with_reference(_pool_moments_reference, rtol=1e-9)
def pool_moments(backend: Backend, groups: Groups, members: Moments) -> Moments:
    """Combine the moments of each group's members. No group is empty."""
    xp, n, dim = backend.xp, groups.n_groups, members.centroids.shape[1]
    pooled = Moments(xp.empty(n), xp.empty(n), xp.empty(n), xp.empty((n, dim)), xp.empty(n))
    backend.launch("pool_moments", n, groups.order, groups.starts, n, dim, *members, *pooled)
    return pooled


def _accumulate_edges_reference(
    clusters: Groups, density: Density, masses: np.ndarray
) -> ClusterGraph:
    width = density.counts.edge
    distances, q = (values[:, :width].ravel() for values in density.neighbors)
    p = np.repeat(np.arange(len(masses)), width)
    lengths = own = np.maximum(distances.astype(np.float64), MIN_LENGTH)
    if density.weights is not None:
        own = lengths * np.minimum(density.weights[p], density.weights[q]) ** (-1 / density.dim)
    fine, coarse = (
        np.maximum(own, np.exp(-np.minimum(levels[p], levels[q])))
        for levels in (density.levels, density.coarse_levels)
    )
    mass, level = np.minimum(masses[p], masses[q]), (density.levels[p] + density.levels[q]) / 2
    sums = np.column_stack([mass / lengths, mass / fine, mass / fine * level])
    a, b = clusters.labels[p], clusters.labels[q]
    maxima = -np.column_stack([fine, coarse])
    return fuse_edges(ReferenceBackend(), a, b, sums, maxima, clusters.n_groups)


@with_reference(_accumulate_edges_reference, rtol=1e-9)
def accumulate_cluster_edges(
    backend: Backend, clusters: Groups, density: Density, masses: Array
) -> ClusterGraph:
    """Return the graph of the neighbor relations that connect different clusters."""
    xp, (distances, indices) = backend.xp, density.neighbors
    n, weights = len(masses), density.weights
    fine, coarse, scales = xp.empty(n), xp.empty(n), None if weights is None else xp.empty(n)
    backend.launch(
        "convert_levels", n,
        density.levels, density.coarse_levels, weights, n, density.dim, fine, coarse, scales,
    )  # fmt: skip
    return accumulate_edges(
        backend, "accumulate_cluster_edges", clusters, indices, density.counts.edge, 3, 2,
        distances, fine, coarse, density.levels, masses, scales, MIN_LENGTH,
    )  # fmt: skip
