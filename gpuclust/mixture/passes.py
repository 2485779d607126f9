"""Passes over all rows: they refine the sample's model, and label the rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array
from gpuclust.latent.rows import Rows
from gpuclust.mixture.em_pass import (
    Components,
    Sums,
    accumulate_sums,
    assign_labels,
    compute_memberships,
    compute_unit,
)
from gpuclust.mixture.features import Features
from gpuclust.mixture.model import Family, Model, Statistics
from gpuclust.mixture.sampling import NumberChunk

# Below this many nats a row, memberships are so certain that better estimates change few labels.
MIN_ENTROPY = 0.005
# Student-t tails give a row small memberships in all components, which would triple a pass's cost.
MIN_MEMBERSHIP = 0.02


class Classifier(NamedTuple):
    """A fitted mixture, with the label of each component."""

    features: Features
    components: Components
    component_labels: np.ndarray

    def assign_labels(self, chunk: NumberChunk) -> Array:
        return assign_labels(chunk.backend, chunk.X, *self)

    def compute_memberships(self, chunk: NumberChunk) -> Array:
        return compute_memberships(chunk.backend, chunk.X, *self)


def refine_components(
    rows: Rows, total_weight: int, features: Features, components: Components, max_iter: int
) -> tuple[Classifier, int]:
    """Run EM on all rows while it leaves no component empty. Return the number of passes too.

    The labels are numbered by the weight that the last pass assigned.
    """
    unit = compute_unit(components, total_weight)
    draws_per_unit = 1 / (unit * rows.weighting.unit_weight)

    def run_pass(components: Components, is_last: bool) -> Sums:
        min_membership = np.inf if is_last else MIN_MEMBERSHIP  # the last pass only counts labels
        step = partial(_accumulate_chunk, features, components, unit, min_membership)
        results = list(rows.map_chunks(step))
        return Sums(*(np.sum(parts, axis=0) for parts in zip(*results, strict=True)))

    if len(components.means) == 1:
        return Classifier(features, components, np.zeros(1, np.int32)), 0
    sums, pass_count = run_pass(components, max_iter == 1), 1
    while pass_count < max_iter and sums.entropies.sum() > MIN_ENTROPY * unit * total_weight:
        statistics = Statistics.from_sums(sums, components, draws_per_unit)
        candidate = Model(statistics, features, Family()).components
        pass_count += 1
        candidate_sums = run_pass(candidate, pass_count == max_iter)
        if not candidate_sums.assigned_weights.all():
            break
        components, sums = candidate, candidate_sums
    order = np.lexsort((*components.means.T[::-1], -sums.assigned_weights))
    return Classifier(features, components, np.argsort(order).astype(np.int32)), pass_count


def _accumulate_chunk(
    features: Features,
    components: Components,
    unit: float,
    min_membership: float,
    chunk: NumberChunk,
) -> Sums:
    return accumulate_sums(
        chunk.backend, chunk.X, chunk.weights, features, components, unit, min_membership
    )
