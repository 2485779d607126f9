"""Accuracy and speed on embeddings, single-cell and sensor data, beside the usual tools."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import triu
from sklearn.datasets import make_circles, make_moons
from sklearn.preprocessing import normalize

from bench.embeddings import make_topics
from bench.harness import Run, list_data_files, register_case
from bench.numeric_suite import compute_ari
from gpuclust import GridDensityPeaks, NaturalClustering, knn

SCANPY_NEIGHBORS = 15  # the row itself is one of them
SUBSAMPLE_COUNT = 3
RESOLUTIONS = (0.5, 0.7, 1, 1.4, 2)


def load_data_sets(run: Run) -> Iterator[tuple[str, np.ndarray, np.ndarray, str]]:
    for path in list_data_files(run.data / "high_dimensional", "*.npz"):
        with np.load(path) as archive:
            X, labels, metric = archive["X"].astype("f4"), archive["labels"], str(archive["metric"])
        rows = np.random.default_rng(0).permutation(len(X))[: run.scale_size(len(X))]
        rows.sort()
        yield path.stem, (normalize(X) if metric == "cosine" else X)[rows], labels[rows], metric


def search_as_scanpy(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return knn(X, SCANPY_NEIGHBORS, queries=X)


def prepare_leiden(distances: np.ndarray, indices: np.ndarray) -> Callable[[], Any]:
    """Scanpy's default: two iterations of modularity on UMAP's fuzzy graph."""
    fuzzy_graph = import_module("umap.umap_").fuzzy_simplicial_set(
        indices, SCANPY_NEIGHBORS, None, "euclidean", knn_indices=indices, knn_dists=distances
    )[0]
    edges = triu(fuzzy_graph).tocoo()
    graph = import_module("igraph").Graph(len(indices), np.column_stack([edges.row, edges.col]))
    random.seed(0)
    return partial(graph.community_leiden, "modularity", edges.data.tolist(), n_iterations=2)


def fit_leiden(X: np.ndarray, metric: str) -> np.ndarray:
    distances, indices = search_as_scanpy(X)
    distances = distances**2 / 2 if metric == "cosine" else distances
    return np.array(prepare_leiden(distances, indices)().membership)


def fit_umap_hdbscan(X: np.ndarray, metric: str) -> np.ndarray:
    """BERTopic's default parameters."""
    reducer = import_module("umap").UMAP(15, 5, metric, min_dist=0, random_state=0, n_jobs=1)
    return import_module("hdbscan").HDBSCAN(10).fit_predict(reducer.fit_transform(X))


def fit_evoc(X: np.ndarray, metric: str) -> np.ndarray:
    return import_module("evoc").EVoC(random_state=0).fit_predict(X)


@register_case(needs_data=True)
def measure_accuracy(run: Run) -> None:
    scores, rng = defaultdict(list), np.random.default_rng(0)
    for name, X, labels, metric in load_data_sets(run):
        graph, class_count = knn(X, 32), len(set(labels))
        for method in (NaturalClustering, GridDensityPeaks):
            title, create = method.__name__, partial(method, metric=metric, device=run.device)
            model = create().fit(X, graph=graph)
            scores[title].append(compute_ari(model.labels_, labels))
            run.report_figure(f"{name}, {title}, {model.n_clusters_} clusters", scores[title][-1])
            for variant, actual in {
                "given n_clusters": create(class_count).fit_predict(X, graph=graph),
                "scanpy's graph": create().fit_predict(X, graph=search_as_scanpy(X)),
                "centered": create(metric="euclidean").fit_predict(X - X.mean(axis=0)),
            }.items():
                scores[f"{title}, {variant}"].append(compute_ari(actual, labels))
            best = max(
                compute_ari(model.get_labels(resolution), labels) for resolution in RESOLUTIONS
            )
            scores[f"{title}, best resolution"].append(best)
            for mask in rng.random((SUBSAMPLE_COUNT, len(X))) < 0.8:
                score = compute_ari(create().fit_predict(X[mask]), labels[mask])
                scores[f"{title}, 80% subsamples"].append(score)
    targets = {"NaturalClustering": 0.64, "NaturalClustering, given n_clusters": 0.66}
    for title, values in scores.items():
        run.report_figure(f"mean ARI, {title}", float(np.mean(values)), minimum=targets.get(title))


@register_case(needs_data=True)
def measure_baselines(run: Run) -> None:
    methods = {"Leiden": fit_leiden, "EVoC": fit_evoc, "UMAP and HDBSCAN": fit_umap_hdbscan}
    for title, fit in methods.items():
        scores = [
            compute_ari(fit(X, metric), labels) for _, X, labels, metric in load_data_sets(run)
        ]
        run.report_figure(f"mean ARI, {title}", float(np.mean(scores)))


@register_case()
def measure_generated(run: Run) -> None:
    rng, scores, is_single = np.random.default_rng(1), [], []
    shapes = (make_moons, partial(make_circles, factor=0.5))
    for generate, row_count, extra, seed in product(shapes, (2000, 20_000), (4, 8, 20), range(3)):
        X, labels = generate(run.scale_size(row_count), noise=0.05, random_state=seed)
        X = np.column_stack([X, 0.05 * rng.normal(size=(len(X), extra))])
        scores.append(compute_ari(NaturalClustering(device=run.device).fit_predict(X), labels))
    run.report_figure(
        f"moons and rings with noise columns, least of {len(scores)}", min(scores), minimum=0.95
    )
    row_counts = [300] * 16 + [2000] * 8 + [10_000]
    for draw, dim, row_count in product(
        (rng.standard_normal, rng.random), (6, 16, 64, 384), row_counts
    ):
        X = draw((run.scale_size(row_count), dim), np.float32)
        is_single.append(NaturalClustering(device=run.device).fit(X).n_clusters_ == 1)
    run.report_figure(
        f"one cluster, of {len(is_single)} clouds", 100 * np.mean(is_single), "%", minimum=99
    )


@register_case()
def measure_after_search(run: Run) -> None:
    """A whole fit from a given graph, which includes measuring its distances again."""
    X = make_topics(run.scale_size(100_000), 100)[0]
    graph = search_as_scanpy(X)
    calls = {"NaturalClustering": partial(NaturalClustering(device=run.device).fit, X, graph=graph)}
    run.compare_times(f"topics {len(X):,} x 100", calls, {"Leiden": prepare_leiden(*graph)}, 2)


@register_case(on_gpu_host=True)
def measure_exact_fit(run: Run) -> None:
    X = run.backend.asarray(
        make_topics(run.scale_size(1_000_000 if run.backend.on_gpu else 20_000))[0]
    )
    seconds = run.time_call(partial(NaturalClustering(device=run.device).fit, X))
    run.report_figure(f"topics {len(X):,} x 384", seconds, "s", maximum=2, requires_gpu=True)
