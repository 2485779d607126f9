"""Step 8: merge similar clusters, in rounds that are parallel over the edges."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.backend.host import ReferenceBackend
from gpuclust.graph.cluster_graph import ClusterGraph, contract_graph
from gpuclust.neighbors import find_neighbors
from gpuclust.peaks.cluster_edges import MINUS_FINE_RADIUS, Moments, pool_moments
from gpuclust.peaks.separation import (
    MAX_OUTFLOW,
    NULL_PROMINENCE,
    DataSummary,
    EdgeScores,
    find_significant_peaks,
    score_edges,
)
from gpuclust.primitives.groups import find_label_maxima, flag_labels, group_by
from gpuclust.primitives.pointer_jumping import label_trees
from gpuclust.primitives.sorting import argsort_keys

# A cluster joins another without being its first choice if it is this many times lighter, which
# changes little in the other's next test.
HUB_RATIO = 8
# For a given n_clusters, the separation threshold is lowered until enough clusters remain. Below
# MIN_FLOW_THRESHOLD, the bottleneck and the conductance alone no longer cause a merge.
THRESHOLDS, MIN_FLOW_THRESHOLD = (0.0, -0.5, -1.0, -1.5, -2.0, -3.0), -1.5
# Each round then removes this fraction of the excess, light clusters and short edges first.
MERGE_FRACTION, MASS_COST, RADIUS_COST = 1 / 8, 3.0, 2.0


class MergeState(NamedTuple):
    """Clusters and their graph during merging."""

    backend: Backend
    summary: DataSummary
    clusters: Moments
    graph: ClusterGraph
    owners: Array  # int32: the cluster that each of the first clusters is now in
    is_protected: Array | None = None  # two clusters with significant peaks never merge

    @property
    def n_clusters(self) -> int:
        return len(self.clusters.masses)

    def score_edges(self) -> EdgeScores:
        return score_edges(self.backend, self.summary, self.clusters, self.graph)

    def join_pairs(self, sources: Array, targets: Array) -> "MergeState":
        """Merge each of `sources` into its entry of `targets`, which may itself be a source."""
        parents = self.backend.xp.arange(self.n_clusters, dtype=np.int32)
        parents[sources] = targets
        return self.join_trees(parents)

    def join_trees(self, parents: Array) -> "MergeState":
        """Merge each tree of the forest `parents`. Return `self` if all clusters are roots."""
        backend, (merged_into, roots) = self.backend, label_trees(self.backend, parents)
        n_merged, is_protected = len(roots), self.is_protected
        if n_merged == self.n_clusters:
            return self
        return MergeState(
            backend,
            self.summary,
            pool_moments(backend, group_by(backend, merged_into, n_merged), self.clusters),
            contract_graph(backend, self.graph, merged_into, n_merged),
            backend.take(merged_into, self.owners),
            None
            if is_protected is None
            else flag_labels(backend, merged_into, is_protected, True, n_merged),
        )


def _find_first_choices(
    backend: Backend, lighter: Array, heavier: Array, scores: Array, n_clusters: int
) -> tuple[Array, Array]:
    """Whether each edge has the highest score at its lighter end, and at its heavier end."""
    xp, n_edges = backend.xp, len(scores)
    ends, edges = (lighter, heavier), xp.arange(n_edges, dtype=np.int32)
    best = xp.maximum(*(find_label_maxima(backend, end, scores, n_clusters) for end in ends))
    chosen = xp.full(n_clusters, n_edges, np.int32)
    for end in ends:
        xp.minimum.at(chosen, end, xp.where(scores == best.take(end), edges, n_edges))
    return chosen.take(lighter) == edges, chosen.take(heavier) == edges


def merge_similar(state: MergeState, threshold: float = 0.0) -> MergeState:
    """Merge until no adjacent clusters are similar, the peaks of low prominence first."""
    state = _run_merge_rounds(state, threshold, NULL_PROMINENCE)
    if not len(state.graph.low):
        return state
    is_protected = find_significant_peaks(
        state.backend, state.summary.dim, state.clusters, state.graph
    )
    return _run_merge_rounds(state._replace(is_protected=is_protected), threshold, np.inf)


def _run_merge_rounds(state: MergeState, threshold: float, max_prominence: float) -> MergeState:
    """In a round, each cluster chooses the similar cluster with the densest edge."""
    while len(state.graph.low):
        parents = _choose_parents(
            state.backend, state.score_edges(), state.graph.maxima, state.clusters.masses,
            state.is_protected, threshold, max_prominence,
        )  # fmt: skip
        previous, state = state, state.join_trees(parents)
        if state is previous:
            break
    return state


def _choose_parents_reference(
    scores: EdgeScores,
    maxima: np.ndarray,
    masses: np.ndarray,
    is_protected: np.ndarray | None,
    threshold: float,
    max_prominence: float,
) -> np.ndarray:
    lighter, heavier, n = scores.lighter, scores.heavier, len(masses)
    tests_flow = threshold >= MIN_FLOW_THRESHOLD
    is_similar = (scores.separation < threshold) | (tests_flow & (scores.bottleneck <= 0))
    is_similar |= tests_flow & (scores.outflows > MAX_OUTFLOW * masses)[lighter]
    is_similar &= scores.prominence < max_prominence
    if is_protected is not None:
        is_similar &= ~(is_protected[lighter] & is_protected[heavier])

    lighter, heavier = lighter[is_similar], heavier[is_similar]
    heights = maxima[is_similar, MINUS_FINE_RADIUS]
    choices = _find_first_choices(ReferenceBackend(), lighter, heavier, heights, n)
    is_light = masses[lighter] < masses[heavier] / HUB_RATIO
    is_joining = choices[0] & (choices[1] | is_light)
    parents = np.arange(n, dtype=np.int32)
    parents[lighter[is_joining]] = heavier[is_joining]
    return parents


@with_reference(_choose_parents_reference)
def _choose_parents(
    backend: Backend,
    scores: EdgeScores,
    maxima: Array,
    masses: Array,
    is_protected: Array | None,
    threshold: float,
    max_prominence: float,
) -> Array:
    """Return the cluster that each one joins in this round, or itself.

    If any edge is similar, some cluster joins: the highest is the choice at both its ends.
    """
    xp, n, n_edges = backend.xp, len(masses), len(maxima)
    heights, scratch = xp.empty(n_edges, np.uint64), xp.zeros((2, n), np.uint64)
    best_heights, choices, parents = scratch[0], scratch[1], xp.empty(n, np.int32)
    backend.launch(
        "find_similar_edges", n_edges,
        *scores, n_edges, maxima, masses, is_protected, threshold,
        threshold >= MIN_FLOW_THRESHOLD, MAX_OUTFLOW, max_prominence, heights, best_heights,
    )  # fmt: skip
    backend.launch(
        "choose_densest_edges", n_edges,
        scores.lighter, scores.heavier, n_edges, heights, best_heights, choices,
    )  # fmt: skip
    backend.launch(
        "follow_choices", n,
        choices, n, scores.heavier, masses, HUB_RATIO, parents,
    )  # fmt: skip
    return parents


def merge_to_count(state: MergeState, n_clusters: int) -> MergeState:
    """Merge until exactly `n_clusters` are left, from at least that many."""
    attempts = (merge_similar(state, threshold) for threshold in THRESHOLDS)
    merged = next((attempt for attempt in attempts if attempt.n_clusters >= n_clusters), state)
    while merged.n_clusters > n_clusters:
        quota = max(int(MERGE_FRACTION * (merged.n_clusters - n_clusters)), 1)
        step = _merge_cheapest if len(merged.graph.low) else _merge_disconnected
        merged = step(merged, quota)
    return merged


def _merge_cheapest(state: MergeState, quota: int) -> MergeState:
    xp, scores = state.backend.xp, state.score_edges()
    masses = state.clusters.masses
    lighter_masses = masses.take(scores.lighter)
    costs = scores.separation + MASS_COST * xp.log(xp.maximum(lighter_masses, 1))
    costs += RADIUS_COST * xp.log(-state.graph.maxima[:, MINUS_FINE_RADIUS])
    lighter_chose, heavier_chose = _find_first_choices(
        state.backend, scores.lighter, scores.heavier, -costs, state.n_clusters
    )
    is_light = lighter_masses < masses.take(scores.heavier) / HUB_RATIO
    candidates = xp.flatnonzero(lighter_chose & (heavier_chose | is_light))
    joining = candidates.take(argsort_keys(state.backend, costs.take(candidates))[:quota])
    return state.join_pairs(scores.lighter.take(joining), scores.heavier.take(joining))


def _merge_disconnected(state: MergeState, quota: int) -> MergeState:
    """When no clusters are adjacent, the lightest join those of the rest whose centroids are
    nearest.
    """
    by_mass = argsort_keys(state.backend, state.clusters.masses)
    light, rest = by_mass[:quota], by_mass[quota:]
    queries, targets = (state.clusters.centroids.take(subset, axis=0) for subset in (light, rest))
    nearest = find_neighbors(state.backend, targets, 1, queries).indices[:, 0]
    return state.join_pairs(light, rest.take(nearest))
