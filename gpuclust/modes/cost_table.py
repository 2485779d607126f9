"""The fitted cost table, which assigns both training rows and new rows to clusters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.latent.histograms import LANES, allocate_histogram, pad_cluster_count
from gpuclust.latent.rows import Rows
from gpuclust.modes.chunks import Chunk
from gpuclust.modes.codebook import Codebook
from gpuclust.modes.decision_graph import DecisionGraph


@dataclass
class CostTable:
    codebook: Codebook
    # float32, non-negative, one column per cluster. Row i is the cost of level index i (0 for
    # unseen levels), and the last row is each cluster's constant term.
    costs: np.ndarray

    @property
    def k(self) -> int:
        return self.costs.shape[1]

    def validate_arrays(self, label_map: np.ndarray) -> None:
        """Reject inconsistent stored arrays, which would make the kernels index out of bounds."""
        codebook, n_columns = self.codebook, len(self.codebook.levels)
        is_valid = (
            np.array_equal(np.sort(codebook.order), np.arange(n_columns))
            and (codebook.start.shape, codebook.start[0]) == ((n_columns + 1,), 0)
            and self.costs.shape == (codebook.total_levels + 1, len(label_map))
            and len(label_map) > 0
            and bool((self.costs >= 0).all())
            and not np.signbit(self.costs).any()
            and all(
                0 <= codebook.codes[column].min() <= codebook.codes[column].max() <= unseen
                for column, unseen in zip(codebook.order, codebook.n_codes, strict=True)
            )
        )
        if not is_valid:
            raise ValueError("rule_ is damaged: its arrays are inconsistent. Refit the model.")

    def count_assignments(self, rows: Rows) -> np.ndarray:
        """Assign all `rows` in one pass; return the weight per level index and cluster."""
        total = np.zeros((self.codebook.total_levels, self.k), np.int64)
        for counts in rows.map_chunks(self._count_chunk):
            total += counts.T
        return total

    def compute_total_cost(self, counts: np.ndarray) -> float:
        """Return the total dissimilarity of the assignment summarized by `counts`."""
        constants = self.costs[-1] * get_cluster_sizes(self.codebook, counts)
        return float((self.costs[:-1] * counts).sum() + constants.sum())

    def _count_chunk(self, chunk: Chunk) -> np.ndarray:
        backend, codes = chunk.backend, chunk.get_codes(self.codebook)
        return _count_clusters(backend, codes, *self._upload_tables(backend), self.k, chunk.weights)

    def label_rows(self, label_map: np.ndarray, chunk: Chunk) -> Array:
        """Return `label_map[nearest cluster]` per row, or -1 if all its values are unseen."""
        backend, codes = chunk.backend, chunk.get_codes(self.codebook)
        return _label_rows(
            backend, codes, *self._upload_tables(backend), backend.asarray(label_map, np.int32)
        )

    def compute_probabilities(self, label_map: np.ndarray, chunk: Chunk) -> Array:
        """Return softmax(-dissimilarity) per row, with columns ordered by `label_map`."""
        backend, by_label = chunk.backend, chunk.backend.asarray(np.argsort(label_map))
        costs = self.compute_dissimilarities(backend, chunk.get_codes(self.codebook))
        costs = costs.take(by_label, axis=1)
        costs -= costs.min(axis=1, keepdims=True)
        odds = backend.xp.exp(-costs.astype(np.float64))
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def compute_dissimilarities(self, backend: Backend, codes: Array) -> Array:
        return _compute_dissimilarities(backend, codes, *self._upload_tables(backend))[:, : self.k]

    def _upload_tables(self, backend: Backend) -> tuple[Array, Array]:
        costs = np.full((len(self.costs), pad_cluster_count(self.k)), np.inf, np.float32)
        costs[:, : self.k] = self.costs
        return backend.asarray(self.codebook.start), backend.asarray(costs)


class FitSettings(NamedTuple):
    n_clusters: int | None
    max_clusters: int
    max_iter: int
    tol: float


class FitResult(NamedTuple):
    table: CostTable
    counts: np.ndarray  # weight per level index and cluster; clusters may be empty
    n_iter: int
    graph: DecisionGraph
    evidence: dict[int, float]  # by number of clusters


def get_cluster_sizes(codebook: Codebook, counts: np.ndarray) -> np.ndarray:
    return counts[: codebook.start[1]].sum(axis=0)


def find_modal_codes(codebook: Codebook, counts: np.ndarray) -> np.ndarray:
    """Return the modal code per cluster and position, shape (k, n_columns); lowest on ties."""
    bounds = zip(codebook.start[:-1], codebook.start[1:], strict=True)
    return np.array([counts[first:stop].argmax(axis=0) for first, stop in bounds]).T


def _compute_dissimilarities_reference(codes: Any, start: Any, costs: Any) -> np.ndarray:
    sums = np.tile(costs[-1], (len(codes), 1))
    for indices in (start[:-1] + codes).T:
        sums += costs[indices]
    return sums


@with_reference(_compute_dissimilarities_reference)
def _compute_dissimilarities(backend: Backend, codes: Array, start: Array, costs: Array) -> Array:
    (n, n_columns), width = codes.shape, costs.shape[1]
    sums = backend.xp.empty((n, width), np.float32)
    backend.launch("compute_dissimilarities", n, codes, n, n_columns, start, costs, width, sums)
    return sums


def _label_rows_reference(codes: Any, start: Any, costs: Any, label_map: Any) -> np.ndarray:
    labels = label_map[_compute_dissimilarities_reference(codes, start, costs).argmin(axis=1)]
    labels[(codes == np.diff(start) - 1).all(axis=1)] = -1
    return labels


@with_reference(_label_rows_reference)
def _label_rows(
    backend: Backend, codes: Array, start: Array, costs: Array, label_map: Array
) -> Array:
    n, width = len(codes), costs.shape[1]
    labels = backend.xp.empty(n, np.int32)
    backend.launch("label_rows", n, codes, *codes.shape, start, costs, width, label_map, labels)
    return labels


def _count_clusters_reference(
    codes: Any, start: Any, costs: Any, k: int, weights: Any
) -> np.ndarray:
    nearest = _compute_dissimilarities_reference(codes, start, costs).argmin(axis=1)
    counts = np.zeros((k, start[-1]), np.int64)
    increments = 1 if weights is None else weights[:, None]
    np.add.at(counts, (nearest[:, None], start[:-1] + codes), increments)
    return counts


@with_reference(_count_clusters_reference)
def _count_clusters(
    backend: Backend, codes: Array, start: Array, costs: Array, k: int, weights: Array | None
) -> np.ndarray:
    (n, n_columns), width, shape = codes.shape, costs.shape[1], (k, len(costs) - 1)
    histogram = allocate_histogram(backend, n, n_columns * width // LANES, shape, np.int64)
    args = codes, n, n_columns, start, costs, width, k, weights
    return backend.to_numpy(histogram.launch_kernel(backend, "count_clusters", *args))
