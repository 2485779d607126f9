"""Step 8's separation test for two adjacent clusters.

docs/internals/peaks.md gives the formulas. The weights are fitted on labeled and generated
data; a separation is not a p-value.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.cluster_graph import ClusterGraph
from gpuclust.peaks import cluster_edges
from gpuclust.peaks.cluster_edges import Moments
from gpuclust.peaks.density import NeighborCounts

# The terms of the separation. A narrow bottleneck and a high peak raise it. Elongation lowers it,
# because sampling noise cuts a filament more easily than a disk.
HEIGHT_WEIGHT, ELONGATION_WEIGHT = 1.7, -2.0
MASS_WEIGHT, MAX_MASS = 0.54, 100
# Borders form at random density dips, which biases the bottleneck and the height upward.
DIP_WEIGHT = -1.0
# The threshold rises with the number of points (multiple comparisons), and falls with the
# dimension, in which random cuts are rarer.
THRESHOLD, LOG_SIZE_WEIGHT, SIZE_RANGE, LOG_DIM_WEIGHT = 5.7, 0.8, (150, 3000), -0.6
# From this mass on, two biases exceed the sampling noise: the maximum of many noisy densities
# drifts up, and an elongated cluster curves, so that the centroid distance understates its length.
LARGE_MASS, PEAK_DRIFT, CURVATURE = 1000, 0.1, 0.5
# In high dimensions a fragment of a cluster adjoins many others, each by a narrow bottleneck. A
# cluster is merged if its conductance, the fraction of its relations that leave it, exceeds this.
MAX_CONDUCTANCE = 0.3
# Makes the elongation of a round cluster about 0.
ELONGATION_OFFSET = 1.2
# Floors that keep the logarithms finite for a single point, and for a cluster of outliers.
MIN_SPREAD, MIN_MASS = 1e-3, 1e-9
# Values are summed in fixed point, which gives the same total in any order.
_FIXED_POINT = 1000
MAX_OUTFLOW = _FIXED_POINT * MAX_CONDUCTANCE

# The typical prominence of a random peak, once the smaller ones are merged.
NULL_PROMINENCE = 0.4
# A higher peak of this mass is significant if its neighborhood's mean prominence exceeds this.
JOINT_MASS, JOINT_MEAN = 24, 0.64
MAX_JOINT_PROMINENCE = 1.3
JOINT_ELONGATION_WEIGHT = -0.6
# The prior's weight, in peaks. The global mean shrinks toward NULL_PROMINENCE, and a neighborhood's
# mean toward the global mean.
PRIOR_PEAKS = 14


class DataSummary(NamedTuple):
    """The properties of the data set that the test uses."""

    n_points: int
    dim: float
    counts: NeighborCounts
    is_histogram: bool  # the densities of few points then come from their counts, with little noise


class EdgeScores(NamedTuple):
    """Per edge."""

    separation: Array
    bottleneck: Array  # the deficit of crossing relations against uniform data, in standard errors
    prominence: Array  # of the lower peak above the saddle, in log density
    outflows: Array  # per cluster: the mass that crosses its edges, in thousandths
    lighter: Array  # the two clusters, by mass
    heavier: Array


class Features(NamedTuple):
    """Per cluster, in the order of the kernel's parameters."""

    masses: Array
    levels: Array
    peaks: Array  # in log density
    elongations: Array
    centroids: Array


def score_edges(
    backend: Backend, summary: DataSummary, clusters: Moments, graph: ClusterGraph
) -> EdgeScores:
    n_points, dim, counts, is_histogram = summary
    size = min(n_points if is_histogram else max(n_points, SIZE_RANGE[0]), SIZE_RANGE[1])
    features = _compute_features(backend, dim, clusters)
    threshold = (
        THRESHOLD
        + LOG_SIZE_WEIGHT * math.log(size / 1000)
        + LOG_DIM_WEIGHT * math.log(max(dim / 2, 1))
    )
    radius_factor = (counts.edge / counts.density) ** (1 / dim)
    return _compute_scores(backend, features, graph, dim, counts.edge, radius_factor, threshold)


def _compute_features_reference(dim: float, clusters: Moments) -> Features:
    masses, levels, max_levels, centroids, variances = clusters
    peaks = dim * max_levels - PEAK_DRIFT * np.log(np.maximum(masses / LARGE_MASS, 1))
    spreads = np.maximum(variances * np.exp(2 * levels), MIN_SPREAD)
    log_masses = np.log(np.maximum(masses, MIN_MASS))
    elongations = 0.5 * np.log(spreads) - log_masses / max(dim, 2) + ELONGATION_OFFSET
    return Features(masses, levels, peaks, elongations, centroids)


@with_reference(_compute_features_reference, rtol=1e-9)
def _compute_features(backend: Backend, dim: float, clusters: Moments) -> Features:
    """An elongation is the log ratio of a cluster's width to a ball's of equal mass and density."""
    masses, levels, max_levels, centroids, variances = clusters
    n = len(masses)
    peaks, elongations = backend.xp.empty(n), backend.xp.empty(n)
    backend.launch(
        "compute_features", n,
        masses, levels, max_levels, variances, n, dim,
        PEAK_DRIFT, LARGE_MASS, MIN_SPREAD, MIN_MASS, ELONGATION_OFFSET, peaks, elongations,
    )  # fmt: skip
    return Features(masses, levels, peaks, elongations, centroids)


def _compute_scores_reference(
    features: Features,
    graph: ClusterGraph,
    dim: float,
    width: int,
    radius_factor: float,
    threshold: float,
) -> EdgeScores:
    masses, levels, peaks, elongations, centroids = features
    low_is_lighter = masses[graph.low] < masses[graph.high]
    lighter = np.where(low_is_lighter, graph.low, graph.high)
    heavier = np.where(low_is_lighter, graph.high, graph.low)
    mass, elongation = masses[lighter], elongations[lighter]

    radius = graph.maxima[:, cluster_edges.MINUS_FINE_RADIUS] * -radius_factor
    length = np.maximum(np.linalg.norm(centroids[lighter] - centroids[heavier], axis=1), radius)
    length *= np.maximum(mass / LARGE_MASS, 1) ** (CURVATURE * np.clip(elongation, 0, 1))
    expected = mass * radius / (length * math.sqrt(dim))
    observed = graph.sums[:, cluster_edges.FLUX] * radius / width
    bottleneck = np.where(mass > 0, np.sqrt(expected) - np.sqrt(observed), -1.0)

    outflow = np.rint(np.minimum(observed / 2, mass) * _FIXED_POINT)
    outflows = np.bincount(np.append(lighter, heavier), np.tile(outflow, 2), len(masses))
    outflows = outflows.astype(np.uint64)

    saddles = _compute_saddles(dim, graph)
    rises = peaks[lighter] - saddles, peaks[heavier] - saddles
    height, prominence = np.maximum(*rises), np.minimum(*rises)

    relations = graph.sums[:, cluster_edges.RELATIONS]
    edge_level = graph.sums[:, cluster_edges.RELATION_LEVELS] / np.where(
        relations > 0, relations, 1
    )
    dip = np.minimum(levels[lighter], levels[heavier]) - edge_level
    dip = np.where(relations > 0, np.clip(dim * dip, -1, 1), -1.0)

    separation = (
        bottleneck
        + HEIGHT_WEIGHT * height
        + DIP_WEIGHT * dip
        + ELONGATION_WEIGHT * elongation
        + MASS_WEIGHT * np.log(np.clip(mass, 1, MAX_MASS))
        - threshold
    )
    return EdgeScores(separation, bottleneck, prominence, outflows, lighter, heavier)


@with_reference(_compute_scores_reference, rtol=1e-9)
def _compute_scores(
    backend: Backend,
    features: Features,
    graph: ClusterGraph,
    dim: float,
    width: int,
    radius_factor: float,
    threshold: float,
) -> EdgeScores:
    xp, n, (n_clusters, n_columns) = backend.xp, len(graph.low), features.centroids.shape
    measures = xp.empty(n), xp.empty(n), xp.empty(n)
    lighter, heavier = xp.empty(n, np.int32), xp.empty(n, np.int32)
    outflows = xp.zeros(n_clusters, np.uint64)
    backend.launch(
        "score_edges", n,
        *graph, n, *features, n_columns, dim, width, radius_factor, threshold,
        HEIGHT_WEIGHT, DIP_WEIGHT, ELONGATION_WEIGHT, MASS_WEIGHT, MAX_MASS,
        LARGE_MASS, CURVATURE, _FIXED_POINT, *measures, lighter, heavier, outflows,
    )  # fmt: skip
    return EdgeScores(*measures, outflows, lighter, heavier)


def _find_significant_peaks_reference(
    dim: float, clusters: Moments, graph: ClusterGraph
) -> np.ndarray:
    n = len(clusters.masses)
    ends, others = np.append(graph.low, graph.high), np.append(graph.high, graph.low)
    saddles = np.full(n, -np.inf)
    np.maximum.at(saddles, ends, np.tile(_compute_saddles(dim, graph), 2))
    prominences = dim * clusters.max_levels - saddles
    is_counted = (clusters.masses >= JOINT_MASS) & (prominences < np.inf)
    elongations = _compute_features_reference(dim, clusters).elongations
    scores = np.clip(prominences, 0, MAX_JOINT_PROMINENCE)
    scores += JOINT_ELONGATION_WEIGHT * np.maximum(elongations, 0)
    scores = np.rint(_FIXED_POINT * scores) * is_counted

    prior_score = PRIOR_PEAKS * _FIXED_POINT * NULL_PROMINENCE
    overall = (scores.sum() + prior_score) / (is_counted.sum() + PRIOR_PEAKS)
    total = scores + np.bincount(ends, scores[others], n) + PRIOR_PEAKS * overall
    local_mean = total / (1 + np.bincount(ends, is_counted[others], n) + PRIOR_PEAKS)
    return is_counted & (prominences > NULL_PROMINENCE) & (local_mean > _FIXED_POINT * JOINT_MEAN)


@with_reference(_find_significant_peaks_reference)
def find_significant_peaks(
    backend: Backend, dim: float, clusters: Moments, graph: ClusterGraph
) -> Array:
    """Mark the peaks that are significant only jointly with their adjacent peaks.

    Under the pairwise test a few would merge, and their elongated union would absorb the rest.
    """
    xp, n, (low, high, _, maxima) = backend.xp, len(clusters.masses), graph
    saddles, features = xp.full(n, -np.inf), _compute_features(backend, dim, clusters)
    backend.launch("raise_saddles", len(low), low, high, maxima, len(low), dim, saddles)
    scores, is_protected = xp.empty((2, n), np.int64), xp.empty(n, bool)
    backend.launch(
        "rate_peaks", n,
        clusters.masses, clusters.max_levels, features.elongations, saddles, n, dim,
        JOINT_MASS, NULL_PROMINENCE, MAX_JOINT_PROMINENCE, JOINT_ELONGATION_WEIGHT,
        _FIXED_POINT, scores, is_protected,
    )  # fmt: skip
    totals = xp.zeros((2, n), np.int64)
    backend.launch("sum_adjacent_scores", len(low), low, high, len(low), scores, n, totals)
    backend.launch(
        "compare_adjacent_scores", n,
        scores, totals, n, scores[0].sum(keepdims=True), scores[1].sum(keepdims=True), PRIOR_PEAKS,
        PRIOR_PEAKS * _FIXED_POINT * NULL_PROMINENCE, _FIXED_POINT * JOINT_MEAN, is_protected,
    )  # fmt: skip
    return is_protected


def _compute_saddles(dim: float, graph: ClusterGraph) -> np.ndarray:
    """The highest coarse log density at which each edge is crossed."""
    return -dim * np.log(-graph.maxima[:, cluster_edges.MINUS_COARSE_RADIUS])
