"""Select the best of several clusterings by the natural score."""

import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from gpuclust.backend import Backend, get_exporter, is_device_array, select_backend, to_host
from gpuclust.estimators import Clusterer
from gpuclust.primitives.validation import prepare_input
from gpuclust.selection.presets import generate_default_candidates
from gpuclust.selection.scoring import Scorer, check_host_labels


class Selection(NamedTuple):
    labels: Any  # the selected clustering
    score: float
    name: Any  # its key or index in `candidates`
    estimator: Any  # the fitted clone, or None if the candidate was a labeling
    scores: dict[Any, float]  # of every evaluated candidate, in order


def select_clustering(
    X: Any,
    candidates: Mapping[Any, Any] | Iterable[Any] | None = None,
    *,
    variant: str = "refined",
    threshold: float | None = None,
    sample_weight: Any = None,
    metric: str = "euclidean",
    device: str = "auto",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Selection:
    """Select the candidate with the highest natural score; the first on ties.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Points, or an (n_rows, n_rows) distance matrix for `metric="precomputed"`.
    candidates : list or dict, optional
        Labelings of shape (n_rows,), or estimators with `fit_predict`, which are cloned and fitted.
        Defaults to NaturalClustering, GridDensityPeaks, one cluster, and parameter grids of
        k-means, DBSCAN and HDBSCAN.
    variant : {"refined", "published"}, default="refined"
        Variant of the score.
    threshold : float, optional
        Accept the first candidate with score >= `threshold` and skip the rest.
    sample_weight : array-like of shape (n_rows,), optional
        Row weights, also passed to the estimators that accept them.
    metric : {"euclidean", "cosine", "haversine", "precomputed"}, default="euclidean"
        "precomputed" requires `variant="published"`.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Compute backend.
    n_jobs : int, optional
        Number of CPU threads; all cores by default.
    verbose : bool, default=False
        Log each candidate's score.

    Returns
    -------
    selection : Selection
        A named tuple with the selected candidate's `labels` of shape (n_rows,), `score`, `name`
        and fitted `estimator`, and the `scores` of all evaluated candidates.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from gpuclust import select_clustering
    >>> X, moons = make_moons(600, noise=0.05, random_state=0)
    >>> select_clustering(X, {"halves": X[:, 0] > 0.5, "moons": moons}).name
    'moons'
    """
    if threshold is not None and (not isinstance(threshold, Real) or math.isnan(threshold)):
        raise ValueError(f"threshold must be None or a number; got {threshold!r}")
    if hasattr(candidates, "fit_predict") or isinstance(candidates, str):
        raise TypeError(f"candidates must be a list or a dict; got {candidates!r}")
    X = prepare_input(X)
    backend = select_backend(device, X, n_jobs, verbose)
    scorer = Scorer(backend, X, variant, sample_weight, metric)
    if candidates is None:
        named = generate_default_candidates(scorer, metric=metric, device=device, n_jobs=n_jobs)
    else:
        named = _name_candidates(candidates)

    best, scores = None, dict[Any, float]()
    for name, candidate in named:
        labels, estimator = candidate, None
        if hasattr(candidate, "fit_predict"):
            estimator = clone(candidate, safe=False)
            labels = _fit_candidate(backend, estimator, X, sample_weight)
        try:
            scores[name] = score = scorer.score_labels(labels)
        except ValueError as error:
            raise ValueError(f"Candidate {name!r}: {error}") from error
        backend.log_message(f"{name}: score {score:.3f}")
        if best is None or score > best.score:
            best = Selection(labels, score, name, estimator, scores)
        if threshold is not None and score >= threshold:
            break
    if best is None:
        raise ValueError("candidates is empty; pass None to have them generated")
    labels = best.labels if is_device_array(best.labels) else check_host_labels(best.labels)
    return best._replace(labels=get_exporter(X)(labels) if labels.dtype.kind in "biuf" else labels)


def _name_candidates(candidates: Any) -> Iterator[tuple[Any, Any]]:
    if hasattr(candidates, "items"):
        return iter(candidates.items())
    if is_device_array(candidates):
        return ((index, candidates[index]) for index in range(len(candidates)))
    return enumerate(candidates)


def _fit_candidate(backend: Backend, estimator: Any, X: Any, sample_weight: Any) -> Any:
    """Fit on the device if `estimator` supports it, and with weights if it accepts them."""
    is_cuml = any(base.__module__.split(".")[0] == "cuml" for base in type(estimator).__mro__)
    inputs = {"X": X}
    if sample_weight is not None and has_fit_parameter(estimator, "sample_weight"):
        inputs["sample_weight"] = sample_weight
    if is_cuml and backend.on_gpu:
        # cuML returns the array type of its input, so its labels also stay on the device.
        inputs = {name: backend.asarray(values) for name, values in inputs.items()}
    elif not (is_cuml or isinstance(estimator, Clusterer)):
        inputs = {name: to_host(values) for name, values in inputs.items()}
    return estimator.fit_predict(inputs.pop("X"), **inputs)
