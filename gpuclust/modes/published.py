"""The patent's twelve steps on all distinct rows (see docs/internals/modes.md)."""

import numpy as np

from gpuclust.backend import Backend
from gpuclust.latent.rows import Rows
from gpuclust.latent.sampling import RowSample
from gpuclust.modes.codebook import Codebook
from gpuclust.modes.cost_table import (
    CostTable,
    FitResult,
    FitSettings,
    find_modal_codes,
    get_cluster_sizes,
)
from gpuclust.modes.decision_graph import build_decision_graph, compute_gap_cutoff


def estimate_published_bytes(n_rows: int, n_columns: int) -> int:
    """Estimate the memory for a histogram, two copies of the codes and scalars per distinct row."""
    return n_rows * (10 * n_columns + 64)


def fit_published(
    backend: Backend,
    rows: Rows,
    codebook: Codebook,
    distinct: RowSample,
    settings: FitSettings,
    density_kernel: str,
    dissimilarity: str,
) -> FitResult:
    n, n_columns = distinct.values.shape
    backend.require_bytes(
        estimate_published_bytes(n, n_columns),
        f"The published variant on {n:,} distinct rows",
        'Raise max_memory, or use variant="refined".',
    )
    with backend.time_stage("decision graph"):  # steps 1 to 6
        unit_weight = distinct.row_weight or int(distinct.weights.min())
        graph = build_decision_graph(
            backend,
            distinct.values,
            distinct.weights,
            unit_weight,
            compute_gap_cutoff,
            density_kernel,
        )
        graph = graph._replace(density=graph.density / unit_weight, score=graph.score / unit_weight)
    k = settings.n_clusters or _find_knee(graph.score[: settings.max_clusters + 1])  # step 7
    centers = distinct.values[graph.rows[:k]]  # step 8

    with backend.time_stage("passes"):
        table = _build_cost_table(codebook, centers, None)
        counts, n_iter = table.count_assignments(rows), 1
        while n_iter < settings.max_iter:
            is_non_empty = get_cluster_sizes(codebook, counts) > 0
            modes = np.where(
                is_non_empty[:, None], find_modal_codes(codebook, counts), centers
            )  # step 11
            if (modes == centers).all():
                break
            centers, cost = modes, table.compute_total_cost(counts)
            frequencies = None if dissimilarity == "hamming" else counts
            table = _build_cost_table(codebook, centers, frequencies)  # step 9
            counts, n_iter = table.count_assignments(rows), n_iter + 1  # step 10
            if cost - table.compute_total_cost(counts) < settings.tol * cost:
                break
    return FitResult(table, counts, n_iter, graph, {})


def _find_knee(scores: np.ndarray) -> int:
    """Return the number of `scores` before the largest drop, ignoring the first drop."""
    drops = -np.diff(scores)[1:]
    return 2 + int(drops.argmax()) if len(drops) else min(2, len(scores))


def _build_cost_table(
    codebook: Codebook, centers: np.ndarray, counts: np.ndarray | None
) -> CostTable:
    """Build the published cost table, in which a mismatch with the center costs 1.

    A match costs 0 if `counts` is None, and otherwise 1 - P(level | cluster) * P(cluster | level).
    """
    k = len(centers)
    costs = np.zeros((codebook.total_levels + 1, k), np.float32)
    costs[:-1][codebook.counts > 0] = 1
    indices, clusters = codebook.start[:-1] + centers, np.arange(k)[:, None]
    if counts is None:
        costs[indices, clusters] = 0
    else:
        matched, sizes = (
            counts[indices, clusters],
            np.maximum(get_cluster_sizes(codebook, counts), 1),
        )
        costs[indices, clusters] = 1 - matched / sizes[:, None] * (
            matched / codebook.counts[indices]
        )
    return CostTable(codebook, costs)
