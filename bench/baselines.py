"""The accuracy of other clusterers on the numeric benchmark suite."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.neighbors import KNeighborsClassifier

from bench.harness import Run, register_case
from bench.numeric_suite import compute_ari, compute_best_ari, load_numeric_suite


def _assign_noise(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Assign each noise point to the nearest cluster, which the suite's score favors."""
    is_clustered = labels >= 0
    return (
        KNeighborsClassifier(1).fit(X[is_clustered], labels[is_clustered]).predict(X)
        if is_clustered.any()
        else labels
    )


def _is_installed(run: Run, name: str, create_model: Callable[[], object]) -> bool:
    try:
        create_model()
    except ImportError:
        run.report_figure(name, "not installed")
        return False
    return True


@register_case(needs_data=True)
def measure_suite_accuracy(run: Run) -> None:
    data_sets = [(X, references) for _, X, references in load_numeric_suite(run.data)]
    data_sets = data_sets[:2] if run.quick else data_sets
    for name, create_model in {
        "HDBSCAN": partial(HDBSCAN, copy=True),
        "HDBSCAN, minimum size 15": partial(HDBSCAN, 15, copy=True),
        "PLSCAN": lambda: import_module("fast_plscan").PLSCAN(),
    }.items():
        if not _is_installed(run, name, create_model):
            continue
        scores = []
        for X, references in data_sets:
            labels = create_model().fit_predict(X)
            scores.append(
                [compute_best_ari(y, references) for y in (labels, _assign_noise(X, labels))]
            )
        raw_ari, assigned_ari = np.mean(scores, axis=0)
        run.report_figure(name, raw_ari)
        run.report_figure(f"{name}, noise assigned to the nearest cluster", assigned_ari)
    for name, create_model in {
        "Genie": lambda k: import_module("genieclust").Genie(k),
        "k-means": lambda k: KMeans(k, n_init=10, random_state=0),
    }.items():
        if not _is_installed(run, name, partial(create_model, 2)):
            continue
        scores = [
            max(compute_ari(create_model(y.max() + 1).fit_predict(X), y) for y in ys)
            for X, ys in data_sets
        ]
        run.report_figure(f"{name}, given n_clusters", np.mean(scores))
