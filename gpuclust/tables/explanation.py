"""Cluster profiles: size, typical rows and distinguishing columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuclust.tables.column import Column
from gpuclust.tables.encoding import Values, assign_bins, compute_bin_edges

# A large table is sampled to about PROFILED_CELLS values, with a minimum row count per cluster.
PROFILED_CELLS = 200_000
MIN_ROWS_PER_CLUSTER = 200
# Only this many of the largest clusters are profiled; the others report only their size.
MAX_PROFILED_CLUSTERS = 200
N_BINS = 32
MAX_TRAITS = 5
N_TYPICAL_ROWS = 3
# A trait's strength must exceed both MIN_STRENGTH and CHANCE_FACTOR / sqrt(n_rows), approximately
# the 1% critical value of Kuiper's statistic, which is the strength of a number column.
MIN_STRENGTH = 0.15
CHANCE_FACTOR = 2.0
SECONDS_IN_A_DAY = 86_400


class Trait(NamedTuple):
    """A column in which a cluster differs from the other clusters.

    `value` is a level or the cluster's median. `others` is the median of the other clusters, or
    None for a level. `strength`, in [0, 1], is the fraction of the cluster's rows that have the
    level or lie in the most discriminative interval, minus that fraction in the other clusters.
    """

    column: str
    value: Any
    others: Any
    strength: float
    text: str


class Cluster(NamedTuple):
    label: int
    size: int
    share: float
    traits: list[Trait]
    typical_rows: dict[int, dict[str, Any]]  # keyed by zero-based row index in the training table


@dataclass(frozen=True, repr=False)
class Explanation:
    """Cluster profiles, largest cluster first. Prints as text."""

    clusters: list[Cluster]
    n_unclustered: int

    @classmethod
    def from_profile(
        cls, profile: list[dict[str, Any]], labels: np.ndarray, table: pa.Table | None
    ) -> "Explanation":
        n_unclustered, *sizes = np.bincount(labels + 1).tolist()
        clusters = []
        for label, size in enumerate(sizes):
            entry = profile[label] if label < len(profile) else {"traits": [], "typical": {}}
            typical = entry["typical"]
            if table is not None:
                typical = {row: table[row : row + 1].to_pylist()[0] for row in typical}
            traits = [Trait(*trait) for trait in entry["traits"]]
            clusters.append(Cluster(label, size, size / len(labels), traits, typical))
        return cls(clusters, n_unclustered)

    def __repr__(self) -> str:
        lines = []
        for cluster in self.clusters:
            lines.append(f"Cluster {cluster.label}: {cluster.size:,} rows ({cluster.share:.1%})")
            lines += [f"  {trait.column}: {trait.text}" for trait in cluster.traits]
            for row, cells in cluster.typical_rows.items():
                text = ", ".join(f"{name}={format_value(cell)}" for name, cell in cells.items())
                lines.append(f"  typical, row {row + 1}" + (f": {text}" if text else ""))
        if self.n_unclustered:
            lines.append(f"In no cluster: {self.n_unclustered:,} rows")
        return "\n".join(lines)


def format_value(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if 10_000 <= abs(cell) < 1e15 else f"{cell:.5g}"
    return "(missing)" if cell is None or cell == "" else str(cell)


def profile_clusters(
    columns: list[Column],
    values: Values,
    labels: np.ndarray,
    n_clusters: int,
    weights: np.ndarray | None,
) -> list[dict[str, Any]]:
    """Return each cluster's traits and typical rows, as values that a model file can store."""
    used = [column for column in columns if column.is_used and column.role != "vector"]
    vectors = [values[column.name] for column in columns if column.role == "vector"]
    n_columns = len(used) + sum(matrix.shape[1] for matrix in vectors)
    n_profiled = min(n_clusters, MAX_PROFILED_CLUSTERS)
    if n_clusters > n_profiled:
        labels = np.minimum(labels, n_profiled)  # pool the small clusters in one histogram row
    budget = max(MIN_ROWS_PER_CLUSTER, PROFILED_CELLS // (n_columns * max(n_profiled, 1)))
    is_small = len(labels) * n_columns <= PROFILED_CELLS
    rows, mass = sample_by_cluster(labels, len(labels) if is_small else budget)
    mass = mass if weights is None else mass * weights[rows]
    is_kept = (labels[rows] >= 0) & (mass > 0)
    rows, mass = rows[is_kept], mass[is_kept]
    clusters = labels[rows]
    histograms = [_Histogram(c, values[c.name][rows], clusters, mass, n_profiled + 1) for c in used]
    if vectors:
        atypicality = sum(_measure_centroid_distances(matrix, rows, clusters) for matrix in vectors)
    else:
        atypicality = sum(histogram.score_atypicality() for histogram in histograms)

    profile = []
    for label in range(n_profiled):
        members = np.flatnonzero(clusters == label)
        threshold = max(MIN_STRENGTH, CHANCE_FACTOR / np.sqrt(max(len(members), 1)))
        ranked = sorted(histograms, key=lambda histogram: -histogram.strength[label])[:MAX_TRAITS]
        typical = members[np.argsort(np.take(atypicality, members), kind="stable")[:N_TYPICAL_ROWS]]
        profile.append(
            {
                "traits": [
                    tuple(t.build_trait(label)) for t in ranked if t.strength[label] >= threshold
                ],
                "typical": {
                    int(rows[member]): {
                        t.column.name: t.decode_value(t.values[member]) for t in histograms
                    }
                    for member in typical
                },
            }
        )
    return profile


def _measure_centroid_distances(
    matrix: np.ndarray, rows: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """Return the squared distance from each of `rows` to the mean of its cluster's `rows`."""
    distances = np.empty(len(rows))
    for label in np.unique(clusters):
        is_member = clusters == label
        offsets = matrix[rows[is_member]]
        offsets -= offsets.mean(axis=0, dtype=np.float64)
        distances[is_member] = np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64)
    return distances


def sample_by_cluster(labels: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample about `budget` rows per label; return them and their inverse sampling rates."""
    if len(labels) <= budget:
        return np.arange(len(labels)), np.ones(len(labels))
    clusters = labels + 1
    rates = np.minimum(1, budget / np.maximum(np.bincount(clusters), 1)).astype(np.float32)
    draws = np.random.default_rng(0).random(len(labels), dtype=np.float32)
    rows = np.flatnonzero(draws < rates[clusters])
    return rows, 1 / rates[clusters[rows]].astype(np.float64)


class _Histogram:
    """One column's histogram inside and outside each cluster."""

    def __init__(
        self, column: Column, values: np.ndarray, clusters: np.ndarray, mass: np.ndarray, k: int
    ) -> None:
        self.column, self.values, self.clusters, self.mass = column, values, clusters, mass
        if column.role == "category":
            n_bins, self.bins = len(column.levels), values.astype(np.int64)
        else:
            edges = compute_bin_edges(column, N_BINS)
            n_bins, self.bins = len(edges) + 1, assign_bins(values, edges).astype(np.int64)
        # An extra bin collects missing values and is then dropped.
        counts = np.bincount(
            clusters.astype(np.int64) * (n_bins + 1) + self.bins, mass, k * (n_bins + 1)
        )
        counts = counts.reshape(k, -1)[:, :n_bins]
        others = counts.sum(axis=0) - counts
        self.inside, self.outside = (
            table / np.maximum(table.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            for table in (counts, others)
        )
        differences = self.inside - self.outside
        if column.role == "category":
            self.strength = differences.max(axis=1)
        else:
            self.strength = np.ptp(np.cumsum(differences, axis=1), axis=1)
        self.strength *= counts.any(axis=1) & (others > 0).any(axis=1)

    def score_atypicality(self) -> np.ndarray:
        """Return, per row, how atypical its value is for its cluster, in [0, 1]."""
        if self.column.role == "category":
            scores = 1 - self.inside / np.maximum(self.inside.max(axis=1, keepdims=True), 1e-300)
        else:
            scores = np.abs(2 * np.cumsum(self.inside, axis=1) - self.inside - 1)
        return np.pad(scores, ((0, 0), (0, 1)), constant_values=1)[self.clusters, self.bins]

    def build_trait(self, label: int) -> Trait:
        name, strength = self.column.name, float(self.strength[label])
        if self.column.role == "category":
            level = int(np.argmax(self.inside[label] - self.outside[label]))
            value = self.decode_value(level)
            text = (
                f"{format_value(value)} in {self.inside[label, level]:.0%} of rows, "
                f"against {self.outside[label, level]:.0%} elsewhere"
            )
            return Trait(name, value, None, strength, text)
        inside, outside = (self._compute_quartiles(label, side) for side in (True, False))
        template = "about {1} ({0} to {2}), against {4} ({3} to {5}) elsewhere"
        text = template.format(*map(format_value, inside + outside))
        return Trait(name, inside[1], outside[1], strength, text)

    def decode_value(self, value: Any) -> Any:
        """Convert an encoded `value` to its original representation."""
        if self.column.role == "category":
            return self.column.format_level(int(value))
        if np.isnan(value):
            return None
        if self.column.holds_dates:
            unit = "us" if value % SECONDS_IN_A_DAY else "D"
            return np.datetime64(round(value * 1e6), "us").astype(f"datetime64[{unit}]").item()
        return float(value)

    @cached_property
    def _sorted_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The non-missing values in ascending order, with their labels and weights."""
        order = np.argsort(self.values)[: np.count_nonzero(~np.isnan(self.values))]
        return self.values[order], self.clusters[order], self.mass[order]

    def _compute_quartiles(self, label: int, inside: bool) -> list[Any]:
        values, clusters, mass = self._sorted_rows
        selected = np.flatnonzero((clusters == label) == inside)
        cdf = np.cumsum(mass[selected])
        quartiles = selected[np.searchsorted(cdf, cdf[-1] * np.array([0.25, 0.5, 0.75]))]
        return [self.decode_value(value) for value in values[quartiles]]
