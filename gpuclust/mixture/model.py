"""The M-step and the evidence: parameters and priors as functions of sufficient statistics."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from gpuclust.latent.levels import compute_level_evidence, estimate_prior_strengths
from gpuclust.mixture.em_pass import Components, Sums, get_scales
from gpuclust.mixture.features import Features

# Keeps the estimates of a component with no rows finite.
MIN_SIZE = 1e-9


class Family(NamedTuple):
    """The hyperparameters. The defaults scored best on public tables, given n_clusters."""

    degrees: float = 8.0  # of freedom of the Student-t components
    correlation_factor: float = 0.9  # multiplies every off-diagonal covariance
    prior_factor: float = 3.0  # the pooled covariance counts as prior_factor * (d + 2) rows


class Statistics(NamedTuple):
    """Sums over draws, for each component. r is a membership, and u a tail weight."""

    sizes: np.ndarray  # r
    squared_sizes: np.ndarray  # r^2
    moments: np.ndarray  # (k, d + 1, d + 1): r u (1, x) (1, x)'
    level_counts: np.ndarray  # (k, level_count)

    @classmethod
    def from_sums(cls, sums: Sums, components: Components, draws_per_unit: float) -> Statistics:
        """Convert the kernel's sums, which are relative to `components`."""
        diagonal = np.arange(sums.moments.shape[1])
        moments = sums.moments + sums.moments.mT
        moments[:, diagonal, diagonal] /= 2
        affine = np.zeros(moments.shape)
        affine[:, 0, 0], affine[:, 1:, 0] = 1, components.means
        affine[:, diagonal[1:], diagonal[1:]] = get_scales(components)
        parts = sums.sizes, sums.squared_sizes, affine @ moments @ affine.mT, sums.level_counts
        return cls(*(part * draws_per_unit for part in parts))

    def select_components(self, index: Any) -> Statistics:
        return Statistics(*(part[index] for part in self))

    def add_sums(self, other: Statistics, factor: float = 1.0) -> Statistics:
        return Statistics(*(left + factor * right for left, right in zip(self, other, strict=True)))

    def compute_scatter(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's mean, and its covariance multiplied by its size."""
        moments = self.moments / np.maximum(self.moments[:, :1, :1], MIN_SIZE)
        means = moments[:, 0, 1:]
        covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
        return means, covariances * self.sizes[:, None, None]


class Model:
    """The estimates from `statistics`, under conjugate priors centered on the pooled values."""

    def __init__(self, statistics: Statistics, features: Features, family: Family) -> None:
        self.statistics, self.features, self.family = statistics, features, family
        sizes, counts = statistics.sizes, statistics.level_counts
        self.k, self.draw_count = len(sizes), sizes.sum()
        means, self.scatter = statistics.compute_scatter()
        identity = np.eye(features.dimension)
        self.shrinkage = family.correlation_factor + (1 - family.correlation_factor) * identity
        self.prior_size = family.prior_factor * (features.dimension + 2)
        self.prior_covariance = (self.scatter.sum(axis=0) + identity) / self.draw_count
        self.covariances = self._estimate_covariances(self.scatter, sizes)

        log_lifts = counts
        if features.discrete_count:
            starts = features.level_starts
            columns = np.repeat(np.arange(features.discrete_count), np.diff(starts))
            observed = np.add.reduceat(counts + MIN_SIZE, starts[:-1], axis=1)[:, columns]
            self.frequencies = (counts + MIN_SIZE).sum(axis=0) / observed.sum(axis=0)
            self.strengths = estimate_prior_strengths(
                counts.T, starts, self.frequencies, sizes, statistics.squared_sizes
            )
            strengths = self.strengths[columns]
            log_lifts = np.log((counts / self.frequencies + strengths) / (observed + strengths))
        log_weights = np.log((sizes + 1) / (self.draw_count + self.k))
        self.components = Components(
            family.degrees, log_weights, means, self.covariances * self.shrinkage, log_lifts
        )

    def rebuild_model(self, statistics: Statistics) -> Model:
        return Model(statistics, self.features, self.family)

    def _estimate_covariances(self, scatter: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        total = scatter + self.prior_size * self.prior_covariance
        return total / (sizes + self.prior_size)[:, None, None]

    def _compute_level_evidence(self, counts: np.ndarray) -> np.ndarray:
        """Return each component's log Bayes factor against the overall frequencies."""
        if not self.features.discrete_count:
            return np.zeros(len(counts))
        starts = self.features.level_starts
        evidence = compute_level_evidence(counts, starts, self.frequencies, self.strengths)
        return evidence - counts @ np.log(self.frequencies)

    def compute_penalty(self) -> float:
        """Return the log likelihood at the estimates minus the log marginal likelihood."""
        sizes, counts = self.statistics.sizes, self.statistics.level_counts
        d, means = self.features.dimension, self.components.means
        log_determinants = np.linalg.slogdet(self.covariances)[1]
        degrees = self.prior_size + d + 1
        prior_log_determinant = np.linalg.slogdet(self.prior_size / 2 * self.prior_covariance)[1]
        halves = (degrees - np.arange(d)) / 2
        covariance_terms = (
            degrees / 2 * (log_determinants - prior_log_determinant)
            + d / 2 * (degrees + sizes) * np.log((sizes + self.prior_size) / 2)
            - (np.linalg.inv(self.covariances) * self.scatter).sum(axis=(1, 2)) / 2
            - (gammaln(halves + sizes[:, None] / 2) - gammaln(halves)).sum(axis=1)
        )
        offsets = means - sizes @ means / self.draw_count
        total = self.prior_covariance + offsets.T * sizes @ offsets / self.draw_count
        mean_terms = np.linalg.slogdet(self.covariances + sizes[:, None, None] * total)[1]
        mean_terms += (offsets @ np.linalg.inv(total) * offsets).sum(axis=1) - log_determinants
        level_terms = (counts * self.components.log_lifts).sum(axis=1)
        level_terms -= self._compute_level_evidence(counts)
        weight_term = (self.k - 1) / 2 * np.log(self.draw_count)
        pooled_size = (sizes * self.prior_size / (sizes + self.prior_size)).sum()
        pooled_term = d * (d + 1) / 4 * np.log(pooled_size)
        component_terms = covariance_terms + mean_terms / 2 + level_terms
        return float(component_terms.sum() + weight_term + pooled_term)

    def compute_merge_costs(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the classification log likelihood that merging each pair of components loses."""

        def compute_costs(part: Statistics) -> np.ndarray:
            covariances = self._estimate_covariances(part.compute_scatter()[1], part.sizes)
            log_determinants = np.linalg.slogdet(covariances * self.shrinkage)[1]
            costs = (part.sizes + self.prior_size) / 2 * log_determinants - gammaln(part.sizes + 1)
            return costs - self._compute_level_evidence(part.level_counts)

        costs = compute_costs(self.statistics)
        unions = self.statistics.select_components(left).add_sums(
            self.statistics.select_components(right)
        )
        return compute_costs(unions) - costs[left] - costs[right]
