"""Step 7: select the number of clusters from the evidence along a path of merged partitions."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import entr

from gpuclust.latent.histograms import pad_cluster_count
from gpuclust.latent.merging import CLUSTERS_PER_MERGE
from gpuclust.modes.em import Partition, SoftEM

# The first path uses one seed per ROWS_PER_SEED rows, clipped to INITIAL_SEED_RANGE.
ROWS_PER_SEED = 16
INITIAL_SEED_RANGE = (16, 32)
# The seed count suffices if the evidence peaks below this fraction of it.
MAX_PEAK_FRACTION = 0.6
# Each refinement around the peak divides the step size by this factor.
REFINEMENT_FACTOR = 4
# The knee constants were tuned on public and synthetic tables; the score is flat around them.
# The evidence peak is sharp if evidence / entropy**ENTROPY_EXPONENT peaks at the same k.
ENTROPY_EXPONENT = 1 / 3
# Gain in nats per row that is added to all gains, so that ratios of tiny gains stay near 1.
GAIN_FLOOR = 0.003
# Gains always fall fastest at small k, so a knee's vote is scaled by k to this power.
VOTE_EXPONENT = 0.5


class CandidateModel(NamedTuple):
    k: int
    evidence: float
    labels: np.ndarray
    counts: np.ndarray
    zeta: np.ndarray


class ModelPath(NamedTuple):
    candidates: list[CandidateModel]  # by ascending k, from 1
    is_still_rising: bool  # the evidence still rises after the last candidate, at a falling rate


def _evaluate_candidate(search: SoftEM, partition: Partition) -> CandidateModel:
    return CandidateModel(
        partition.k, *search.evaluate_partition(partition), partition.counts, partition.zeta
    )


def get_seed_count(k: int) -> int:
    """Return the seed count for `k` clusters; with only k seeds, some class usually gets none."""
    return pad_cluster_count(k + min(k + 8, 512))


def _get_initial_seed_count(search: SoftEM) -> int:
    return int(np.clip(len(search.weights) // ROWS_PER_SEED, *INITIAL_SEED_RANGE))


def fit_candidate(search: SoftEM, ranking: np.ndarray, k: int) -> tuple[CandidateModel, bool]:
    """Merge until `k` clusters remain. Also return whether up to `k` clusters have evidence.

    The path starts no lower than that of `build_model_path`, which could otherwise be better.
    """
    seed_count = max(get_seed_count(k), _get_initial_seed_count(search))
    partition = search.seed_partition(ranking[:seed_count])
    while partition.k > k:
        max_merges = min(partition.k - k, max(1, partition.k // CLUSTERS_PER_MERGE))
        partition = search.merge_clusters(partition, max_merges)
    candidate = _evaluate_candidate(search, partition)
    evidence = candidate.evidence
    while evidence <= 0 and partition.k > 2:
        partition = search.merge_clusters(partition, max(1, partition.k // CLUSTERS_PER_MERGE))
        evidence = search.evaluate_partition(partition)[0]
    return candidate, evidence > 0


def build_model_path(search: SoftEM, ranking: np.ndarray, max_clusters: int) -> ModelPath:
    """Build a model path, doubling the seed count until the path contains the evidence peak."""
    max_seeds = min(get_seed_count(max_clusters), len(ranking))
    n_seeds = _get_initial_seed_count(search)
    curve: dict[int, float] = {}
    while True:
        n_seeds = min(n_seeds, max_seeds)
        path = _trace_path(
            search, search.seed_partition(ranking[:n_seeds]), n_seeds < max_seeds, curve
        )
        if path is not None:
            return path._replace(candidates=[r for r in path.candidates if r.k <= max_clusters])
        n_seeds *= 2


def _trace_path(
    search: SoftEM, partition: Partition, can_grow: bool, curve: dict[int, float]
) -> ModelPath | None:
    """Merge down to one cluster; return None as soon as more seeds are required.

    `curve` maps k to the best evidence of earlier paths and is updated in place.
    """
    n_seeds, before_best = partition.k, partition
    best = _evaluate_candidate(search, partition)
    candidates, max_k = {n_seeds: best}, n_seeds
    while partition.k > 1:
        previous, partition = (
            partition,
            search.merge_clusters(partition, max(1, partition.k // CLUSTERS_PER_MERGE)),
        )
        candidate = candidates[partition.k] = _evaluate_candidate(search, partition)
        curve[candidate.k] = max(candidate.evidence, curve.get(candidate.k, -np.inf))
        if candidate.evidence >= best.evidence:
            best, before_best = candidate, previous
        needs_seeds = best.k > MAX_PEAK_FRACTION * n_seeds and best.evidence > 0
        if can_grow and needs_seeds and partition.k <= n_seeds // 2 < previous.k:
            max_k = n_seeds // 2
            if n_seeds <= INITIAL_SEED_RANGE[1] or not _has_diminishing_gains(curve, max_k):
                return None

    # Refine the path around the peak with progressively smaller merge steps.
    step = before_best.k // CLUSTERS_PER_MERGE
    while best.k <= max_k and step > 1:
        partition, stop, step = before_best, best.k - step, -(-step // REFINEMENT_FACTOR)
        while partition.k - step > stop:
            previous, partition = partition, search.merge_clusters(partition, step)
            candidate = _evaluate_candidate(search, partition)
            if (
                candidate.k not in candidates
                or candidate.evidence > candidates[candidate.k].evidence
            ):
                candidates[candidate.k] = candidate
            if candidate.evidence >= best.evidence:
                best, before_best = candidate, previous
    return ModelPath([candidates[k] for k in sorted(candidates) if k <= max_k], max_k < n_seeds)


def _has_diminishing_gains(curve: dict[int, float], max_k: int) -> bool:
    """Return whether the last doubling of k up to `max_k` gained less than the earlier average.

    Gains per doubling diminish when a continuum is discretized, but not for distinct classes.
    """
    ks = sorted(curve)
    at_half, at_max = np.interp([max_k / 2, max_k], ks, [curve[k] for k in ks])
    return bool(at_max - at_half < at_half / np.log2(max_k / 2))


def select_candidate(path: ModelPath, weights: np.ndarray, n_columns: int) -> CandidateModel:
    """Return the evidence maximum if it is sharp, and otherwise the knee of the evidence curve."""
    peak = int(np.argmax([candidate.evidence for candidate in path.candidates]))
    candidates = path.candidates[1 : peak + 1]
    if len(candidates) <= 1:
        return path.candidates[peak]
    evidence = np.array([candidate.evidence for candidate in candidates])
    entropies = np.array([_compute_entropy(candidate.labels, weights) for candidate in candidates])
    normalized = evidence / np.maximum(entropies, 1e-9) ** ENTROPY_EXPONENT
    if not path.is_still_rising and normalized.argmax() == len(candidates) - 1:
        return candidates[-1]

    ks = np.array([candidate.k for candidate in candidates])
    steps = np.diff(ks, prepend=1)
    slopes = np.diff(evidence, prepend=0) / steps
    gains = isotonic_regression(slopes, weights=steps, increasing=False).x
    gains = np.append(gains, gains[-1] if path.is_still_rising else 0)
    gains += n_columns + GAIN_FLOOR * weights.sum()
    drops = (gains[:-1] / gains[1:] - 1) * ks**VOTE_EXPONENT
    knees = [candidate for candidate, drop in zip(candidates, drops, strict=True) if drop > 0]
    return _select_consensus(knees, drops[drops > 0], weights) if knees else candidates[-1]


def _select_consensus(
    knees: list[CandidateModel], votes: np.ndarray, weights: np.ndarray
) -> CandidateModel:
    """Return the knee with the highest vote-weighted adjusted Rand index to all `knees`."""
    agreement = np.eye(len(knees))
    for i, j in combinations(range(len(knees)), 2):
        agreement[i, j] = agreement[j, i] = _compute_adjusted_rand(knees[i], knees[j], weights)
    return knees[int(np.argmax(agreement @ votes))]


def _compute_entropy(labels: np.ndarray, weights: np.ndarray) -> float:
    fractions = np.bincount(labels, weights) / weights.sum()
    return float(entr(fractions).sum())


def _compute_adjusted_rand(a: CandidateModel, b: CandidateModel, weights: np.ndarray) -> float:
    table = np.bincount(a.labels * b.k + b.labels, weights, a.k * b.k).reshape(a.k, b.k)
    both, in_a, in_b = ((x * x).sum() for x in (table, table.sum(axis=1), table.sum(axis=0)))
    expected = in_a * in_b / table.sum() ** 2
    max_excess = (in_a + in_b) / 2 - expected
    return float((both - expected) / max_excess) if max_excess > 0 else 1.0
