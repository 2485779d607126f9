"""Refine the borders between clusters by majority votes on the neighbor graph."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.graph.high_dimensional import NEAR_NEIGHBORS
from gpuclust.primitives.groups import Groups, group_by

VOTE_ROUNDS = 10


class VotingGraph(NamedTuple):
    """An entry that names its own point is padding."""

    indices: Array  # (point_count, NEAR_NEIGHBORS)
    incoming: Groups  # the flat positions in `indices` that name each point


def build_voting_graph(backend: Backend, indices: Array) -> VotingGraph:
    indices = backend.xp.ascontiguousarray(indices[:, :NEAR_NEIGHBORS])
    return VotingGraph(indices, group_by(backend, indices.ravel(), len(indices)))


def refine_borders(backend: Backend, graph: VotingGraph, labels: Array) -> Array:
    for _ in range(VOTE_ROUNDS):
        labels = _count_votes(backend, graph, labels)
    return labels


def refine_all_clusters(
    backend: Backend, graph: VotingGraph, labels: Array, cluster_count: int
) -> Array:
    """As `refine_borders`, but a cluster that would lose half of its points keeps them all."""
    xp, voted = backend.xp, refine_borders(backend, graph, labels)
    sizes = xp.bincount(labels, minlength=cluster_count)
    while (has_shrunk := 2 * xp.bincount(voted, minlength=cluster_count) < sizes).any():
        voted = xp.where(has_shrunk.take(labels), labels, voted)
    return voted


def _count_votes_reference(graph: VotingGraph, labels: np.ndarray) -> np.ndarray:
    voted = labels.copy()
    for point, listed in enumerate(graph.indices):
        incoming = graph.incoming.order[slice(*graph.incoming.starts[point : point + 2])]
        voters = np.concatenate([listed, incoming // NEAR_NEIGHBORS])
        candidates = np.unique(labels[np.append(listed, point)])
        votes = labels[voters[voters != point], None] == candidates
        voted[point] = candidates[votes.sum(axis=0).argmax()]
    return voted


@with_reference(_count_votes_reference)
def _count_votes(backend: Backend, graph: VotingGraph, labels: Array) -> Array:
    """The label, of those in a point's own list, that most of its relations have."""
    voted = backend.xp.empty_like(labels)
    backend.launch(
        "count_votes", len(labels),
        graph.indices, len(labels), graph.incoming.order, graph.incoming.starts, labels, voted,
    )  # fmt: skip
    return voted
