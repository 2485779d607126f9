"""The refined variant: a latent class model initialized from the decision graph of a sample."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Backend
from gpuclust.latent.redundant_columns import (
    confirm_redundant_columns,
    find_distinct_columns,
    find_redundant_columns,
)
from gpuclust.latent.rows import Rows
from gpuclust.latent.sampling import RowSample
from gpuclust.modes import model_selection
from gpuclust.modes.codebook import Codebook
from gpuclust.modes.cost_table import CostTable, FitResult, FitSettings, get_cluster_sizes
from gpuclust.modes.decision_graph import (
    DecisionGraph,
    build_decision_graph,
    compute_quantile_cutoff,
)
from gpuclust.modes.duplicate_rows import (
    FEW_ROWS,
    MIN_DRAWS,
    count_raw_draws,
    estimate_independent_draws,
)
from gpuclust.modes.em import SoftEM

# The decision graph only ranks seeds, so it uses at most this many sampled rows.
GRAPH_ROWS = 4096


class SearchResult(NamedTuple):
    """The result of model selection on the columns `positions` of the sample."""

    positions: np.ndarray
    search: SoftEM
    graph: DecisionGraph
    candidates: list[model_selection.CandidateModel]
    chosen: model_selection.CandidateModel
    has_structure: bool  # some number of clusters beats one, even if n_clusters does not


def fit_refined(
    backend: Backend, rows: Rows, codebook: Codebook, sample: RowSample, settings: FitSettings
) -> FitResult:
    with backend.time_stage("search"):
        result = _search_sample(backend, sample, settings)
    with backend.time_stage("passes"):
        table, counts, n_iter = _refine_on_all_rows(rows, codebook, result, settings)
        if settings.n_clusters is not None:
            table, counts = _fill_empty_clusters(backend, rows, sample, table, counts)
    evidence = {candidate.k: candidate.evidence for candidate in result.candidates}
    return FitResult(table, counts, n_iter, result.graph, evidence)


def _search_sample(backend: Backend, sample: RowSample, settings: FitSettings) -> SearchResult:
    """Select a model without redundant columns; restore them if no other structure exists."""
    all_columns = np.arange(sample.values.shape[1])
    positions = (
        all_columns if len(sample.values) <= FEW_ROWS else find_distinct_columns(sample.values)
    )
    codes = sample.values[:, positions]
    draws = estimate_independent_draws(backend, sample._replace(values=codes))

    def search_columns(positions: np.ndarray) -> SearchResult:
        return _select_model(backend, sample.values, positions, draws, settings)

    candidates = find_redundant_columns(codes)
    result = search_columns(np.delete(positions, candidates.columns))
    if len(candidates.columns):
        redundant = confirm_redundant_columns(codes, candidates, result.chosen.labels)
        if not result.has_structure:
            result = search_columns(positions)
        elif len(redundant) < len(candidates.columns):
            result = search_columns(np.delete(positions, redundant))
    if settings.n_clusters is not None and not result.has_structure:
        # No structure remains after deduplication, so count duplicate rows and columns in full.
        raw_draws = count_raw_draws(sample)
        if len(positions) < len(all_columns) or (raw_draws != draws).any():
            result = _select_model(backend, sample.values, all_columns, raw_draws, settings)
    return result


def _select_model(
    backend: Backend,
    codes: np.ndarray,
    positions: np.ndarray,
    draws: np.ndarray,
    settings: FitSettings,
) -> SearchResult:
    codes = codes[:, positions]
    unit_weight = round(1 / MIN_DRAWS)
    weights = np.rint(draws[:GRAPH_ROWS] * unit_weight).astype(np.int64)
    graph = build_decision_graph(
        backend, codes[:GRAPH_ROWS], weights, unit_weight, compute_quantile_cutoff
    )
    graph = graph._replace(density=graph.density / unit_weight, score=graph.score / unit_weight)

    search = SoftEM(backend, codes, draws)
    if settings.n_clusters is not None:
        chosen, has_structure = model_selection.fit_candidate(
            search, graph.rows, settings.n_clusters
        )
        return SearchResult(positions, search, graph, [chosen], chosen, has_structure)
    path = model_selection.build_model_path(search, graph.rows, settings.max_clusters)
    chosen = model_selection.select_candidate(path, draws, len(positions))
    return SearchResult(positions, search, graph, path.candidates, chosen, chosen.evidence > 0)


def _refine_on_all_rows(
    rows: Rows, codebook: Codebook, result: SearchResult, settings: FitSettings
) -> tuple[CostTable, np.ndarray, int]:
    """Step 12: run hard EM on all rows while the cost decreases and no cluster becomes empty."""
    search, chosen = result.search, result.chosen
    zeta = np.full(len(codebook.order), np.inf)
    zeta[result.positions] = chosen.zeta
    seed_counts = np.zeros((codebook.total_levels, chosen.k))
    seed_counts[codebook.start[result.positions][search.levels.columns] + search.level_codes] = (
        chosen.counts
    )
    frequency = codebook.counts / codebook.total
    scale = search.total / codebook.total

    table = _build_table(
        codebook, seed_counts, search.levels.get_sizes(chosen.counts), frequency, zeta
    )
    counts = table.count_assignments(rows)
    for n_iter in range(1, settings.max_iter):
        sizes = get_cluster_sizes(codebook, counts)
        new_table = _build_table(codebook, counts * scale, sizes * scale, frequency, zeta)
        cost = table.compute_total_cost(counts)
        if new_table.compute_total_cost(counts) >= cost * (1 - settings.tol):
            return table, counts, n_iter
        new_counts = new_table.count_assignments(rows)
        if (get_cluster_sizes(codebook, new_counts)[sizes > 0] == 0).any():
            return table, counts, n_iter
        table, counts = new_table, new_counts
    return table, counts, settings.max_iter


def _build_table(
    codebook: Codebook,
    counts: np.ndarray,
    sizes: np.ndarray,
    frequency: np.ndarray,
    zeta: np.ndarray,
) -> CostTable:
    """Step 9: build costs as negative logs of the smoothed level probabilities and priors."""
    zeta = zeta[codebook.level_positions]
    is_informative = np.isfinite(zeta) & (frequency > 0)
    z, p = zeta[is_informative, None], frequency[is_informative, None]
    costs = np.zeros((codebook.total_levels + 1, len(sizes)), np.float32)
    costs[:-1][is_informative] = np.abs(np.log((counts[is_informative] + z * p) / (sizes + z)))
    costs[-1] = np.log((sizes.sum() + len(sizes)) / (sizes + 1))
    return CostTable(codebook, costs)


def _fill_empty_clusters(
    backend: Backend, rows: Rows, sample: RowSample, table: CostTable, counts: np.ndarray
) -> tuple[CostTable, np.ndarray]:
    """Assign to each empty cluster one highest-cost row, without emptying another cluster."""
    codebook = table.codebook
    empty = np.flatnonzero(get_cluster_sizes(codebook, counts) == 0)
    if len(empty) == 0:
        return table, counts
    costs = backend.to_numpy(table.compute_dissimilarities(backend, backend.asarray(sample.values)))
    best_first = np.argsort(costs.min(axis=1), kind="stable")
    anchors = np.unique(costs.argmin(axis=1)[best_first], return_index=True)[1]
    movable = np.delete(best_first, anchors)[::-1]

    new_costs = table.costs.copy()
    for cluster, row in zip(empty, movable, strict=False):
        new_costs[:-1, cluster] = np.where(codebook.counts > 0, np.inf, 0)
        new_costs[codebook.start[:-1] + sample.values[row], cluster] = 0
        new_costs[-1, cluster] = 0
    table = CostTable(codebook, new_costs)
    return table, table.count_assignments(rows)
