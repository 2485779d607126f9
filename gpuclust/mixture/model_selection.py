"""The choice of the components, from the model path of the sample."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuclust.mixture.em_pass import MAX_COMPONENTS, Components
from gpuclust.mixture.features import Features
from gpuclust.mixture.model import Family, Model
from gpuclust.mixture.path import Fit, Sample, build_path
from gpuclust.mixture.screening import compute_label_p_values
from gpuclust.mixture.seeding import select_seeds
from gpuclust.mixture.separation import are_separated, has_multimodal_cluster, has_valley
from gpuclust.mixture.symmetry import compute_symmetry_p_value

MIN_SEED_COUNT = 16
# The search repeats with twice the seeds if it chooses more than this fraction of them, and once
# if a cluster is multimodal.
MAX_CHOSEN_FRACTION = 0.6
# The probability that the symmetry test splits a single cluster. Elliptical clusters with heavy
# tails already fail the comparison of evidence, so there the test only confirms it.
LIGHT_TAIL_SIGNIFICANCE, HEAVY_TAIL_SIGNIFICANCE = 0.005, 0.1
# The probability that a discrete feature is kept although it is independent of the groups.
AGREEMENT_SIGNIFICANCE = 0.01
# Shrunk correlations reward slicing any correlated cluster, so the tests use unshrunk families.
GENERAL_FAMILY, TIED_GAUSSIAN_FAMILY = Family(8, 1, 1), Family(1000, 1, 1000)
MIXTURE_FAMILIES = [GENERAL_FAMILY, TIED_GAUSSIAN_FAMILY, Family(2, 1, 1)]
SINGLE_FAMILIES = [Family(degrees, 1, 1) for degrees in (2, 4, 8, 1000)]
# Nats per draw. A knee whose unshrunk evidence is this far below a coarser knee's is an artifact.
MAX_UNSHRUNK_LOSS = 0.1
# A component beyond the knee must gain the lesser of these, in nats.
SPLIT_GAIN, SPLIT_GAIN_PER_DRAW = 10, 0.03
# With fewer draws for each feature, tied Gaussians win for their few parameters, right or not.
MIN_DRAWS_PER_FEATURE = 64
# A component holds outliers if it has under this fraction of the least size of a major cluster.
OUTLIER_FRACTION = 0.75
MAX_OUTLIER_ROUNDS = 2


class Search(NamedTuple):
    sample: Sample  # without the outliers
    model: Model
    path: dict[int, Fit]


class Selection(NamedTuple):
    features: Features
    components: Components
    log_odds: dict[int, float]  # against one cluster, for each count that was fitted


def select_components(sample: Sample, n_clusters: int | None, max_clusters: int) -> Selection:
    """Search the sample for `n_clusters` components, or for their number."""
    if (n_clusters or 1) > len(sample.X):
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {len(sample.X)} distinct rows of X that "
            f"the search uses (n_samples={len(sample.X)})"
        )
    if n_clusters == 1 or not len(sample.features.columns):
        return Selection(sample.features, _fit_single(sample).model.components, {1: 0.0})

    def search_sample(sample: Sample) -> Search:
        return fit_model(sample, n_clusters) if n_clusters else _find_model(sample, max_clusters)

    is_mixed = sample.features.dimension and sample.features.discrete_count
    sample, model, path = (
        _search_mixed(sample, search_sample) if is_mixed else search_sample(sample)
    )
    components = model.components
    if n_clusters is not None and len(np.unique(sample.assign_labels(components))) < n_clusters:
        components = _center_on_seeds(sample, n_clusters)
    baseline = (path.get(1) or _fit_single(sample)).evidence
    return Selection(
        sample.features, components, {k: path[k].evidence - baseline for k in sorted(path)}
    )


def _fit_single(sample: Sample) -> Fit:
    return sample.run_em(sample.summarize_partition(np.zeros(len(sample.X), int)), Family())


def _search_mixed(sample: Sample, search_sample: Callable[[Sample], Search]) -> Search:
    """Search the continuous features first, so that discrete ones cannot spoil their groups.

    A category that only shifts the measurements within every group, as sex does within species,
    would multiply the clusters. The returned sample lacks such features.
    """
    features = sample.features
    first = search_sample(sample.select_discrete(np.zeros(features.discrete_count, bool)))
    sample = replace(first.sample, features=features)
    labels = first.sample.assign_labels(first.model.components)
    if has_valley(first.sample, labels):
        codes = sample.X[:, features.columns[features.dimension :]]
        agrees = compute_label_p_values(codes, labels, sample.draws) < AGREEMENT_SIGNIFICANCE
        if not agrees.any():
            return first
        sample = sample.select_discrete(agrees)
    second = search_sample(sample)
    if second.model.k < first.model.k and are_separated(first.sample, labels):
        model = sample.run_em(sample.summarize_partition(labels), Family()).model
        return second._replace(model=model)
    return second


def get_min_major_size(sizes: np.ndarray) -> float:
    """Return the size from which a cluster is major: the square root of the mean size."""
    return float(np.sqrt(sizes.mean()))


def count_major_clusters(sizes: np.ndarray) -> int:
    return int((sizes >= get_min_major_size(sizes)).sum())


def fit_model(sample: Sample, n_clusters: int) -> Search:
    """Return the largest components of the coarsest fit that has `n_clusters` major ones."""
    seed_count = min(max(MIN_SEED_COUNT, 2 * n_clusters), MAX_COMPONENTS)
    path = build_path(sample, seed_count, n_clusters)
    counts = [k for k in path if count_major_clusters(path[k].assigned_weights) >= n_clusters]
    fit = path[min(counts or path)]
    largest = np.argsort(-fit.assigned_weights, kind="stable")[:n_clusters]
    return Search(
        sample, fit.model.rebuild_model(fit.model.statistics.select_components(largest)), path
    )


def _center_on_seeds(sample: Sample, n_clusters: int) -> Components:
    """Return equal spherical components on distinct rows, where EM leaves a component empty."""
    d, points = sample.features.dimension, np.c_[sample.points, sample.indicators]
    seeds = select_seeds(points, n_clusters)
    covariances = np.tile(np.eye(d), (n_clusters, 1, 1))
    components = Components(
        Family().degrees, np.zeros(n_clusters), seeds[:, :d], covariances, seeds[:, d:]
    )
    if (count := len(np.unique(sample.assign_labels(components)))) < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters}, but the mixture can tell only {count} rows apart"
        )
    return components


def _find_model(sample: Sample, max_clusters: int) -> Search:
    """Return the chosen model, less its components of outliers."""
    # The evidence overrates components that have far fewer rows than dimensions.
    max_count = min(max_clusters, 2 * sample.draws.sum() / (sample.features.dimension + 2))
    seed_count, outlier_rounds = MIN_SEED_COUNT, 0
    while True:
        path = build_path(sample, seed_count)
        fit = _select_fit(sample, {k: path[k] for k in path if k <= max(max_count, 1)})
        sizes, labels = fit.assigned_weights, sample.assign_labels(fit.model.components)
        is_outlier = sizes < OUTLIER_FRACTION * get_min_major_size(sizes)
        if seed_count < max_count and (
            len(sizes) > MAX_CHOSEN_FRACTION * seed_count
            or (seed_count == MIN_SEED_COUNT and has_multimodal_cluster(sample, labels))
        ):
            seed_count *= 2
        elif is_outlier.any() and outlier_rounds < MAX_OUTLIER_ROUNDS:
            sample = sample.select_rows(~is_outlier[labels])
            outlier_rounds += 1
        else:
            return Search(
                sample,
                fit.model.rebuild_model(fit.model.statistics.select_components(~is_outlier)),
                path,
            )


def _select_fit(sample: Sample, path: dict[int, Fit]) -> Fit:
    """Return the knee of the evidence, a finer fit whose components are all separated, or one."""
    counts = sorted(path)[1:]
    if not counts:
        return path[1]

    @cache
    def get_unshrunk_evidence(k: int) -> float:
        return _refit_best(sample, path[k], MIXTURE_FAMILIES).evidence

    def find_knee(stop: float) -> int:
        scores = {k: (path[k].evidence - path[1].evidence) / np.sqrt(np.log(k)) for k in counts}
        return max((k for k in counts if k < stop), key=scores.__getitem__)

    chosen = find_knee(np.inf)
    while chosen > counts[0] and (
        get_unshrunk_evidence(coarser := find_knee(chosen)) - get_unshrunk_evidence(chosen)
        > MAX_UNSHRUNK_LOSS * sample.draws.sum()
    ):
        chosen = coarser
    min_gain = min(SPLIT_GAIN, SPLIT_GAIN_PER_DRAW * sample.draws.sum())
    peak = max(counts, key=lambda k: path[k].evidence)
    for k in [k for k in counts if chosen < k <= peak]:
        labels = sample.assign_labels(path[k].model.components)
        if are_separated(sample, labels) and (
            get_unshrunk_evidence(k) - get_unshrunk_evidence(chosen) > min_gain * (k - chosen)
        ):
            chosen = k
    single = _refit_best(sample, path[1], SINGLE_FAMILIES)
    if get_unshrunk_evidence(chosen) <= single.evidence or not _has_groups(
        sample, path[chosen], single
    ):
        return path[1]
    return _find_gaussian_peak(sample, path, chosen) or path[chosen]


def _find_gaussian_peak(sample: Sample, path: dict[int, Fit], k: int) -> Fit | None:
    """Return a fit of more than k components if the sample is a mixture of tied Gaussians.

    The knee is for clusters that no component fits, whose evidence rises without end. Where the
    model is right, the evidence rises steeply, then falls, and is higher than the general family's.
    """
    draw_count, feature_count = sample.draws.sum(), len(sample.features.columns)
    if draw_count < MIN_DRAWS_PER_FEATURE * feature_count or k + 1 not in path:
        return None
    min_gain = (feature_count + 1) / 2 * np.log(draw_count)  # one more component's BIC penalty
    peak, evidence = k, _refit_best(sample, path[k], [TIED_GAUSSIAN_FAMILY]).evidence
    while peak + 1 in path:
        gain = _refit_best(sample, path[peak + 1], [TIED_GAUSSIAN_FAMILY]).evidence - evidence
        if gain < min_gain:
            break
        peak, evidence = peak + 1, evidence + gain
    if (
        peak > k
        and gain < 0
        and evidence > _refit_best(sample, path[peak], [GENERAL_FAMILY]).evidence
    ):
        return path[peak]
    return None


def _refit_best(sample: Sample, fit: Fit, families: list[Family]) -> Fit:
    fits = (sample.run_em(fit.model.statistics, family) for family in families)
    return max(fits, key=lambda candidate: candidate.evidence)


def _has_groups(sample: Sample, fit: Fit, single: Fit) -> bool:
    """Return whether the sample has a density valley, or is not centrally symmetric.

    The evidence alone does not tell: a mixture also fits a disc or a cube better than `single`.
    """
    if sample.features.discrete_count:  # screening has shown that they depend on other columns
        return True
    if has_valley(sample, sample.assign_labels(fit.model.components)):
        return True
    p_value = compute_symmetry_p_value(sample.X[:, sample.features.columns], sample.draws)
    is_light_tailed = single.model.family == SINGLE_FAMILIES[-1]
    return p_value < (LIGHT_TAIL_SIGNIFICANCE if is_light_tailed else HEAVY_TAIL_SIGNIFICANCE)
