"""Steps 8 to 11 on the sample: soft EM with agglomerative merging.

kernels/modes/em.cu documents the array layouts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax, xlogy

from gpuclust.backend import Array, Backend, with_reference
from gpuclust.latent.histograms import LANES, allocate_histogram, pad_cluster_count
from gpuclust.latent.levels import estimate_prior_strengths
from gpuclust.modes import evidence
from gpuclust.modes.hamming import compute_hamming_distances

UNIT = 2**14  # memberships and masses are multiples of 1 / UNIT, so their sums are exact
MAX_ITER = 30
# Iteration limit after a merge that leaves k > LANES: surplus clusters never converge.
MAX_ITER_LARGE_K = 10
# EM has converged when an iteration moves less than this fraction of the weight, or half a row.
CONVERGENCE_TOLERANCE = 1e-3
MIN_CLUSTER_WEIGHT = 0.5  # a cluster with less weight, in rows, is empty


def estimate_search_bytes(n_rows: int, n_columns: int, n_seeds: int) -> int:
    """Estimate the memory for the codes, level indices and four live membership matrices."""
    return n_rows * (5 * n_columns + 16 * pad_cluster_count(n_seeds))


class Partition(NamedTuple):
    memberships: Array  # (n_rows, pad_cluster_count(k)), on the backend
    counts: np.ndarray  # C: weight per level index and cluster
    zeta: np.ndarray
    squared_sums: np.ndarray  # sum of weight * membership^2 per cluster

    @property
    def k(self) -> int:
        return self.counts.shape[1]


class SoftEM:
    """EM on weighted rows of codes, with count tables restricted to the observed levels."""

    def __init__(self, backend: Backend, codes: np.ndarray, weights: np.ndarray) -> None:
        self.backend, self.weights = backend, weights
        self.total = float(weights.sum())
        self.codes = backend.asarray(codes)

        offsets = np.append(0, np.cumsum(codes.max(axis=0).astype(np.int64) + 1))
        indices = offsets[:-1] + codes
        counts = np.bincount(indices.ravel(), np.repeat(weights, codes.shape[1]))
        observed = np.flatnonzero(counts)
        start = np.searchsorted(observed, offsets).astype(np.int32)
        self.levels = evidence.Levels(start, counts[observed] / self.total)
        self.level_codes = observed - offsets[self.levels.columns]
        self.rows = EMInput(
            backend.asarray((np.cumsum(counts > 0, dtype=np.int32) - 1)[indices]),
            backend.asarray(weights, np.float32),
            backend.asarray(start),
            backend.asarray(self.levels.frequency),
            backend.asarray(1 / self.levels.frequency, np.float32),
        )

    def seed_partition(self, centers: np.ndarray) -> Partition:
        """Assign each row to its nearest seed among `centers`, splitting ties, and run EM."""
        backend, k = self.backend, len(centers)
        backend.require_bytes(
            estimate_search_bytes(len(self.codes), self.codes.shape[1], k),
            f"Searching {len(self.codes):,} rows from {k:,} seeds",
            "Raise max_memory, or lower sample_size or the number of clusters.",
        )
        seeds = self.codes.take(backend.asarray(centers), axis=0)
        distances = compute_hamming_distances(backend, seeds, self.codes)
        is_nearest = distances == distances.min(axis=0)
        fractions = ((UNIT // is_nearest.sum(axis=0)) / UNIT).astype(np.float32)
        memberships = backend.xp.zeros((len(self.codes), pad_cluster_count(k)), np.float32)
        memberships[:, :k] = (is_nearest * fractions).T
        return self._run_em(memberships, k, MAX_ITER)

    def merge_clusters(self, partition: Partition, max_merges: int) -> Partition:
        """Merge up to `max_merges` disjoint cluster pairs with the least evidence loss; run EM."""
        backend, old, counts = self.backend, partition.memberships, partition.counts
        # Drop empty clusters first: they are close to all others and would fill the shortlist.
        empty = np.flatnonzero(self.levels.get_sizes(counts) < MIN_CLUSTER_WEIGHT)[:max_merges]
        if len(empty) > 1:
            kept, merged, removed = empty[:0], empty[:0], empty
        else:
            kept, merged = evidence.select_merge_pairs(
                self.levels, counts, partition.zeta, max_merges
            )
            removed = merged
        remaining = np.delete(np.arange(partition.k), removed)
        k = len(remaining)
        memberships = old.take(backend.asarray(np.resize(remaining, pad_cluster_count(k))), axis=1)
        memberships[:, k:] = 0
        targets = backend.asarray(np.searchsorted(remaining, kept))
        memberships[:, targets] += old.take(backend.asarray(merged), axis=1)
        return self._run_em(memberships, k, MAX_ITER if k <= LANES else MAX_ITER_LARGE_K)

    def _run_em(self, memberships: Array, k: int, max_iter: int) -> Partition:
        backend, rows = self.backend, self.rows
        masses = count_memberships(backend, rows, memberships)
        tables = adjust_tables(backend, rows, masses, k)
        for _ in range(max_iter if k > 1 else 0):
            memberships, masses = update_memberships(backend, rows, tables, memberships, k)
            tables = adjust_tables(backend, rows, masses, k)
            if float(masses[-1].sum()) / UNIT < max(0.5, CONVERGENCE_TOLERANCE * self.total):
                break
        table = backend.to_numpy(masses)[:, :k] / UNIT
        return Partition(memberships, table[:-2], backend.to_numpy(tables.zeta), table[-2])

    def evaluate_partition(self, partition: Partition) -> tuple[float, np.ndarray]:
        """Return the evidence of `partition` and each row's most probable cluster."""
        summary = summarize_memberships(self.backend, partition.memberships, partition.k)
        labels, entropies = map(self.backend.to_numpy, summary)
        entropy = float((self.weights * entropies).sum())
        statistics = partition.counts, partition.squared_sums, entropy
        return evidence.compute_log_odds(self.levels, *statistics), labels


class EMInput(NamedTuple):
    indices: Array  # (n_rows, n_columns) int32
    weights: Array  # (n_rows,) float32
    start: Array  # (n_columns + 1,) int32
    frequency: Array  # float64, per level index: p
    inverse_frequency: Array  # float32, per level index: 1 / p


class Tables(NamedTuple):
    zeta: Array
    lifts: Array
    sizes: Array


def _quantize_mass(weights: Any, memberships: Any) -> np.ndarray:
    return (weights[:, None] * np.float32(UNIT) * memberships + np.float32(0.5)).astype(np.int32)


def _count_memberships_reference(rows: EMInput, memberships: Any) -> np.ndarray:
    masses = np.zeros((len(rows.frequency) + 2, memberships.shape[1]), np.int32)
    for column in rows.indices.T:
        np.add.at(masses, column, _quantize_mass(rows.weights, memberships))
    masses[-2] = _quantize_mass(rows.weights, memberships**2).sum(axis=0)
    return masses.astype(np.float64)


@with_reference(_count_memberships_reference)
def count_memberships(backend: Backend, rows: EMInput, memberships: Array) -> Array:
    """Return the mass table, accumulated as integers and converted exactly to float64."""
    (n, n_columns), width = rows.indices.shape, memberships.shape[1]
    histogram = allocate_histogram(
        backend, n, n_columns, (len(rows.frequency) + 2, width), np.int32
    )
    args = rows.indices, n, n_columns, len(rows.frequency), rows.weights, memberships, width
    return histogram.launch_kernel(backend, "count_memberships", *args).astype(np.float64)


def _adjust_tables_reference(rows: EMInput, masses: Any, n_clusters: int) -> Tables:
    counts, p, n_levels = masses[:-2] / UNIT, rows.frequency[:, None], np.diff(rows.start)
    sizes, squared_sizes = counts[: rows.start[1]].sum(axis=0), masses[-2] / UNIT
    used = slice(n_clusters)
    zeta = estimate_prior_strengths(
        counts[:, used], rows.start, rows.frequency, sizes[used], squared_sizes[used]
    )
    lifts = counts / p + np.repeat(zeta, n_levels)[:, None]
    smoothed = sizes + np.append(zeta, 1)[:, None]
    return Tables(zeta, lifts.astype(np.float32), smoothed.astype(np.float32))


@with_reference(_adjust_tables_reference, rtol=1e-5)
def adjust_tables(backend: Backend, rows: EMInput, masses: Array, n_clusters: int) -> Tables:
    xp, n_columns, width = backend.xp, rows.indices.shape[1], masses.shape[1]
    tables = Tables(
        xp.empty(n_columns),
        xp.empty((len(rows.frequency), width), np.float32),
        xp.empty((n_columns + 1, width), np.float32),
    )
    backend.launch(
        "adjust_tables", n_columns, masses, n_columns, rows.start, rows.frequency, width,
        n_clusters, *tables,
    )  # fmt: skip
    return tables


def _update_memberships_reference(
    rows: EMInput, tables: Tables, before: Any, n_clusters: int
) -> tuple[Any, Any]:
    own_mass = _quantize_mass(np.minimum(rows.weights, 1), before) / UNIT
    scores = np.log(tables.sizes[-1] - own_mass)
    for indices, sizes in zip(rows.indices.T, tables.sizes, strict=False):
        lifts = tables.lifts[indices] - own_mass * rows.inverse_frequency[indices, None]
        scores += np.log(lifts / (sizes - own_mass))
    scores[:, n_clusters:] = -np.inf
    after = (np.floor(softmax(scores, axis=1) * UNIT + 0.5) / UNIT).astype(np.float32)
    masses = _count_memberships_reference(rows, after)
    masses[-1] = _quantize_mass(rows.weights, np.maximum(after - before, 0)).sum(axis=0)
    return after, masses


@with_reference(_update_memberships_reference, rtol=1e-3)
def update_memberships(
    backend: Backend, rows: EMInput, tables: Tables, before: Array, n_clusters: int
) -> tuple[Array, Array]:
    """E step: return the new memberships and their mass table."""
    xp, (n, n_columns), width = backend.xp, rows.indices.shape, before.shape[1]
    total_levels = len(rows.frequency)
    histogram = allocate_histogram(
        backend, n, n_columns * width // LANES, (total_levels + 2, width), np.int32
    )
    scores = xp.empty((histogram.n_workers, width + 2 * LANES), np.float32)
    powers = xp.empty(scores.shape, np.int32)
    after = xp.empty_like(before)
    backend.launch(
        "update_memberships", histogram.n_workers, rows.indices, n, n_columns,
        total_levels, rows.weights, rows.inverse_frequency, tables.lifts, tables.sizes, width,
        n_clusters, histogram.n_workers, histogram.n_shards, scores, powers, before, after,
        histogram.shards, block=histogram.block,
    )  # fmt: skip
    return after, histogram.sum_shards().astype(np.float64)


def _summarize_memberships_reference(memberships: Any, n_clusters: int) -> tuple[Any, Any]:
    entropies = -xlogy(memberships, memberships).sum(axis=1)
    return memberships.argmax(axis=1).astype(np.int32), entropies


@with_reference(_summarize_memberships_reference, rtol=1e-5)
def summarize_memberships(
    backend: Backend, memberships: Array, n_clusters: int
) -> tuple[Array, Array]:
    """Return each row's most probable cluster and the entropy of its memberships."""
    n, width = memberships.shape
    labels, entropies = backend.xp.empty(n, np.int32), backend.xp.empty(n, np.float32)
    backend.launch("summarize_memberships", n, memberships, n, width, n_clusters, labels, entropies)
    return labels, entropies
