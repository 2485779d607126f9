"""Stability of a clustering under resampling, and the scores of alternative cluster counts."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from gpuclust.selection import select_clustering

N_RESAMPLES = 8
RESAMPLE_FRACTION = 0.8
# Alternative cluster counts within this distance of the fitted count are scored.
MAX_K_DISTANCE = 2
# Minimum mean adjusted Rand index with the resamples for the ratings "stable" and "doubtful".
STABLE, DOUBTFUL = 0.9, 0.6
# A cluster is unstable if the mean Jaccard index of its best match is below this threshold.
MIN_STABLE_JACCARD = 0.75
NATURAL_SCORE, EVIDENCE = "natural score", "evidence (log odds)"
NO_STRUCTURE = "no cluster structure here"


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of `TableClustering.assess`. Prints as text.

    Attributes
    ----------
    rating : {"stable", "doubtful", "unstable", "no cluster structure here"}
    n_clusters : int
        Number of fitted clusters.
    stability : float
        Mean adjusted Rand index between the labels and those of each resample.
    cluster_stability : list of n_clusters floats
        Mean Jaccard index of each cluster's best match.
    resampled_k : list of int
        Number of clusters in each resample.
    scores : dict of int to float
        Natural score, or evidence in log odds for categorical data, per number of clusters.
    score_name : str
        Name of the score in `scores`.
    runner_up : int or None
        The best-scoring alternative number of clusters.
    """

    rating: str
    n_clusters: int
    stability: float
    cluster_stability: list[float]
    resampled_k: list[int]
    scores: dict[int, float]
    score_name: str
    runner_up: int | None

    def __repr__(self) -> str:
        counts = Counter(self.resampled_k).most_common()
        found = ", ".join(f"k = {k} ({count}x)" for k, count in counts)
        resamples = f"{len(self.resampled_k)} refits on {RESAMPLE_FRACTION:.0%} of the rows"
        if self.rating == NO_STRUCTURE:
            forced = f" The {self.n_clusters} clusters are an arbitrary partition."
            return (
                f"{NO_STRUCTURE.capitalize()}: without n_clusters, the method finds one group."
                f"{forced if self.n_clusters > 1 else ''} {resamples} give {found}."
            )
        text = (
            f"{self.rating.capitalize()}: {resamples} agree with these {self.n_clusters} clusters "
            f"at a mean ARI of {self.stability:.2f}, and give {found}."
        )
        unstable = [
            str(c) for c, match in enumerate(self.cluster_stability) if match < MIN_STABLE_JACCARD
        ]
        if unstable:
            text += f" Unstable clusters: {', '.join(unstable)}."
        if self.runner_up is not None:
            text += f" The runner-up is k = {self.runner_up}."
        return text


def assess_stability(
    estimator: Any, X: np.ndarray, weights: np.ndarray, can_score: bool
) -> Verdict:
    """Refit clones of the fitted `estimator` on subsamples of X and with adjacent `n_clusters`."""
    X, labels, weights = (array[weights > 0] for array in (X, estimator.labels_, weights))
    k = estimator.n_clusters_

    def refit_clone(rows: Any, **parameters: Any) -> Any:
        copy = clone(estimator).set_params(verbose=False, **parameters)
        return copy.fit(X[rows], sample_weight=None if (weights == 1).all() else weights[rows])

    agreements, matches, resampled_k = [], [], []
    rng = np.random.default_rng(0)
    for _ in range(N_RESAMPLES):
        rows = np.sort(rng.permutation(len(X))[: int(np.ceil(RESAMPLE_FRACTION * len(X)))])
        resample = refit_clone(rows)
        resampled_k.append(resample.n_clusters_)
        # The noise threshold varies between fits, so compare only rows that both fits cluster.
        both = (labels[rows] >= 0) & (resample.labels_ >= 0)
        agreements.append(adjusted_rand_score(labels[rows][both], resample.labels_[both]))
        matches.append(_compute_best_jaccard(labels[rows][both], resample.labels_[both], k))

    all_rows = slice(None)
    automatic = (
        estimator if estimator.n_clusters is None else refit_clone(all_rows, n_clusters=None)
    )
    if hasattr(automatic, "evidence_"):
        score_name = EVIDENCE
        scores = get_evidence_by_k(automatic)
    elif not can_score:
        score_name, scores = NATURAL_SCORE, {}
    else:
        score_name = NATURAL_SCORE
        largest = min(k + MAX_K_DISTANCE, len(estimator.points_))
        other_ks = [other for other in range(max(2, k - MAX_K_DISTANCE), largest + 1) if other != k]
        labelings = {k: labels} | {r: refit_clone(all_rows, n_clusters=r).labels_ for r in other_ks}
        choice = select_clustering(
            X,
            labelings,
            sample_weight=weights,
            metric=estimator.metric,
            device=estimator.device,
            n_jobs=estimator.n_jobs,
        )
        scores = dict(sorted(choice.scores.items()))

    stability = float(np.mean(agreements))
    rating = (
        "stable" if stability >= STABLE else "doubtful" if stability >= DOUBTFUL else "unstable"
    )
    return Verdict(
        rating=rating if min(k, automatic.n_clusters_) > 1 else NO_STRUCTURE,
        n_clusters=k,
        stability=stability,
        cluster_stability=np.mean(matches, axis=0).tolist(),
        resampled_k=resampled_k,
        scores=scores,
        score_name=score_name,
        runner_up=max(scores.keys() - {k}, key=scores.__getitem__, default=None),
    )


def get_evidence_by_k(estimator: Any) -> dict[int, float]:
    """Return the log odds against one cluster for each k that an AutoKModes fit evaluated."""
    evidence = estimator.evidence_
    return dict(sorted(zip(evidence["k"].tolist(), evidence["log_odds"].tolist(), strict=True)))


def _compute_best_jaccard(labels: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    best = np.zeros(k)
    if len(labels):
        overlap = contingency_matrix(labels, others, sparse=True).tocoo()
        sizes, other_sizes = (np.asarray(overlap.sum(axis=axis)).ravel() for axis in (1, 0))
        union = sizes[overlap.row] + other_sizes[overlap.col] - overlap.data
        np.maximum.at(best, np.unique(labels)[overlap.row], overlap.data / union)
    return best
