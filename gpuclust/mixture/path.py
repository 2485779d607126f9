"""EM on the sample, and the model path: a fit for each component count, from many down to one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Backend
from gpuclust.latent.merging import CLUSTERS_PER_MERGE, select_disjoint_pairs
from gpuclust.mixture.em_pass import (
    Components,
    Sums,
    accumulate_sums,
    assign_labels,
    compute_unit,
)
from gpuclust.mixture.features import Features
from gpuclust.mixture.model import Family, Model, Statistics
from gpuclust.mixture.seeding import generate_partitions

MAX_ITERATIONS = 12
TOLERANCE = 2e-4  # nats per draw
# The integer weight of one draw.
DRAW_WEIGHT = 2**16
# A bad merge cannot be undone, so up to this count EM also starts from a k-means partition.
MAX_COARSE_COUNT = 8
# Finer fits go on converging from one merge to the next.
MAX_FINE_ITERATIONS = 5
# In standard deviations. Outliers must not attract seeds.
MAX_SEED_COORDINATE = 4
# Up to this many components, the path has every count.
MAX_SINGLE_MERGE_COUNT = 32


class Fit(NamedTuple):
    model: Model
    evidence: float  # the log marginal likelihood
    entropy: float  # of the memberships
    assigned_weights: np.ndarray  # the draws for which each component is the likeliest


@dataclass
class Sample:
    """Distinct host rows in the order of their hashes, and the independent draws of each."""

    backend: Backend
    X: np.ndarray
    draws: np.ndarray
    features: Features

    @cached_property
    def weights(self) -> np.ndarray:
        return np.ceil(self.draws * DRAW_WEIGHT).astype(np.int64)

    @cached_property
    def points(self) -> np.ndarray:
        """The standardized continuous features, with 0 where missing."""
        return np.nan_to_num(self.features.standardize_rows(self.X))

    @cached_property
    def indicators(self) -> np.ndarray:
        return self.features.encode_levels(self.X)

    @cached_property
    def seed_points(self) -> np.ndarray:
        return np.c_[self.points.clip(-MAX_SEED_COORDINATE, MAX_SEED_COORDINATE), self.indicators]

    def select_rows(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(self.backend, self.X[rows].copy(), self.draws[rows], self.features)

    def select_discrete(self, is_kept: np.ndarray) -> "Sample":
        return replace(self, features=self.features.select_discrete(is_kept))

    def run_e_step(self, model: Model) -> tuple[Statistics, Sums]:
        """Return the statistics under `model`, and the sums in draws."""
        components = model.components
        unit = compute_unit(components, self.weights.sum())
        sums = accumulate_sums(self.backend, self.X, self.weights, self.features, components, unit)
        scale = 1 / (unit * DRAW_WEIGHT)
        totals = sums._replace(
            log_likelihoods=sums.log_likelihoods * scale,
            entropies=sums.entropies * scale,
            assigned_weights=sums.assigned_weights / DRAW_WEIGHT,
        )
        return Statistics.from_sums(sums, components, scale), totals

    def assign_labels(self, components: Components) -> np.ndarray:
        labels = np.arange(len(components.means))
        return assign_labels(self.backend, self.X, self.features, components, labels)

    def run_em(self, statistics: Statistics, family: Family, max_iter: int = MAX_ITERATIONS) -> Fit:
        previous = -np.inf
        for _ in range(max_iter):
            model = Model(statistics, self.features, family)
            statistics, sums = self.run_e_step(model)
            log_likelihood = sums.log_likelihoods.sum()
            if abs(log_likelihood - previous) < TOLERANCE * model.draw_count:
                break
            previous = log_likelihood
        evidence = log_likelihood - model.compute_penalty()
        return Fit(model, evidence, sums.entropies.sum(), sums.assigned_weights)

    def summarize_partition(self, labels: np.ndarray) -> Statistics:
        """Return the statistics of hard memberships, with tail weights of 1."""
        masses = (np.unique(labels)[:, None] == labels) * self.draws
        z = np.c_[np.ones(len(labels)), self.seed_points[:, : self.features.dimension]]
        moments = np.array([z[mass > 0].T * mass[mass > 0] @ z[mass > 0] for mass in masses])
        diagonal = np.arange(1, z.shape[1])
        moments[:, diagonal, diagonal] += masses @ self.features.get_tie_variances(self.X)
        sizes = masses.sum(axis=1)
        return Statistics(sizes, sizes, moments, masses @ self.indicators)


def build_path(sample: Sample, seed_count: int, min_count: int = 1) -> dict[int, Fit]:
    """Return the fits by component count, from at most `seed_count` down to `min_count`."""
    partitions = generate_partitions(sample.seed_points, sample.draws, seed_count)
    labels = next(partitions)
    statistics, path = sample.summarize_partition(labels), dict[int, Fit]()
    while True:
        k = len(statistics.sizes)
        is_coarse = k <= max(MAX_COARSE_COUNT, min_count)
        fit = sample.run_em(
            statistics, Family(), MAX_ITERATIONS if is_coarse else MAX_FINE_ITERATIONS
        )
        if path and k > 1 and is_coarse:
            while labels.max() >= k:
                labels = next(partitions)
            if labels.max() + 1 == k:
                restart = sample.run_em(sample.summarize_partition(labels), Family())
                fit = max(fit, restart, key=lambda candidate: candidate.evidence)
        path[k] = fit
        if k <= min_count:
            return path
        pair_count = k // CLUSTERS_PER_MERGE if k > MAX_SINGLE_MERGE_COUNT else 1
        statistics = merge_components(fit.model, min(pair_count, k - min_count))


def merge_components(model: Model, max_pair_count: int) -> Statistics:
    """Return the statistics after merging the pairs that lose the least likelihood."""
    left, right = np.triu_indices(model.k, 1)
    costs = model.compute_merge_costs(left, right)
    left, right = select_disjoint_pairs(left, right, costs, max_pair_count)
    others = model.statistics.select_components(np.delete(np.arange(model.k), [*left, *right]))
    unions = model.statistics.select_components(left).add_sums(
        model.statistics.select_components(right)
    )
    return Statistics(*map(np.concatenate, zip(others, unions, strict=True)))
