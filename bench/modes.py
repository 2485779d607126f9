"""AutoKModes and hamming_matrix: quality, speed against the peers, growth and memory."""

import csv
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.preprocessing import OneHotEncoder

from bench.harness import Run, list_data_files, measure_peak_bytes, register_case
from bench.planted import generate_independent_table, generate_planted_suite, generate_planted_table
from gpuclust import AutoKModes, hamming_matrix

K = 10
COLUMN_COUNT = 32
MIN_MEAN_ARI = {"given n_clusters": 0.60, "automatic": 0.52}


def load_categorical_sets(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in list_data_files(data / "categorical", "*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        table, class_index = np.array(rows), header.index("class")
        yield path.stem, np.delete(table, class_index, axis=1), table[:, class_index]


def _compute_scores(run: Run, X: np.ndarray, classes: np.ndarray, **parameters: Any) -> list[float]:
    """The ARI with and without `n_clusters`."""
    models = (AutoKModes(k, device=run.device, **parameters) for k in (len(set(classes)), None))
    return [adjusted_rand_score(classes, model.fit_predict(X)) for model in models]


@register_case(needs_data=True)
def measure_quality(run: Run) -> None:
    scores: dict[str, list[list[float]]] = {}
    for name, X, classes in load_categorical_sets(run.data):
        X, classes = X[: run.scale_size(len(X))], classes[: run.scale_size(len(X))]
        given_k_ari, automatic_ari = _compute_scores(run, X, classes)
        run.report_figure(
            name, f"{given_k_ari:.3f} given n_clusters, {automatic_ari:.3f} automatic"
        )
        scores.setdefault("refined", []).append([given_k_ari, automatic_ari])
        scores.setdefault("published", []).append(
            _compute_scores(run, X, classes, variant="published")
        )
        for seed in range(1 if run.quick else 5):
            mask = np.random.default_rng(seed).random(len(X)) < 0.8
            scores.setdefault("refined, 80% of rows", []).append(
                _compute_scores(run, X[mask], classes[mask])
            )
        peer = KMeans(len(set(classes)), n_init=10, random_state=0)
        one_hot = OneHotEncoder(sparse_output=False).fit_transform(X)
        scores.setdefault("one-hot k-means", []).append(
            [adjusted_rand_score(classes, peer.fit_predict(one_hot))]
        )
    for method, table in scores.items():
        means = np.mean(table, axis=0)
        for (setting, minimum), mean in zip(MIN_MEAN_ARI.items(), means, strict=False):
            minimum = minimum if method == "refined" else None
            run.report_figure(f"mean ARI, {method}, {setting}", mean, minimum=minimum)


@register_case()
def measure_planted_classes(run: Run) -> None:
    """Seeds from 100 up were held out during development."""
    seeds, count = (range(100, 101), 2) if run.quick else (range(100, 105), 24)
    scores = [
        _compute_scores(run, *table)
        for seed in seeds
        for table in generate_planted_suite(seed, count)
    ]
    given_k_ari, automatic_ari = np.mean(scores, axis=0)
    run.report_figure(f"mean ARI on {len(scores)} tables, given n_clusters", given_k_ari)
    run.report_figure(f"mean ARI on {len(scores)} tables, automatic", automatic_ari, minimum=0.85)
    for k in (5,) if run.quick else (100, 300):
        X, classes = generate_planted_table(
            run.scale_size(200 * k), k, COLUMN_COUNT, signal=0.7, seed=100
        )
        model = AutoKModes(device=run.device).fit(X)
        run.report_figure(
            f"{k} classes",
            f"{model.n_clusters_} found, ARI {adjusted_rand_score(classes, model.labels_):.3f}",
        )
    X, classes = generate_planted_table(run.scale_size(2000), 6, 20, signal=0.45, seed=100)
    run.report_figure("ARI of 20 columns", _compute_scores(run, X, classes)[1])
    run.report_figure(
        "ARI with 3 of them copied", _compute_scores(run, np.hstack([X, X[:, :3]]), classes)[1]
    )


@register_case()
def measure_independent_columns(run: Run) -> None:
    shapes = [(100, 10, 3), (1000, 4, 2), (1000, 20, 5), (2000, 100, 2), (50_000, 8, 4)]
    for copy_count in (1, 5):
        counts = [
            AutoKModes(device=run.device).fit(np.repeat(X, copy_count, axis=0)).n_clusters_
            for n, m, level_count in shapes
            for evenness in (100, 1)
            for seed in range(100, 101 if run.quick else 105)
            for X in [
                generate_independent_table(
                    run.scale_size(n), m, level_count, evenness=evenness, seed=seed
                )
            ]
        ]
        title = f"one cluster, rows x{copy_count}, of {len(counts)} runs"
        run.report_figure(title, counts.count(1), minimum=len(counts))


def _fit_kluster_fudge(X: np.ndarray) -> np.ndarray:
    from kluster_fudge import KModes

    return KModes(K, n_init=1, init_method="cao").fit_predict(X)


def _fit_faster_kmodes(X: np.ndarray) -> np.ndarray:
    from FasterKModes import FasterKModes

    model = FasterKModes(K, n_init=1, init="cao", use_simd=True, print_log=False, random_state=0)
    model.fit(X)
    return model.predict(X)


@register_case()
def measure_speed(run: Run) -> None:
    X, classes = generate_planted_table(run.scale_size(1_000_000), K, COLUMN_COUNT)
    labels: dict[str, np.ndarray] = {}

    def store_labels(name: str, fit: Callable[[np.ndarray], np.ndarray]) -> None:
        labels[name] = fit(X)

    fits = {
        "given n_clusters": AutoKModes(K, device=run.device).fit_predict,
        "automatic": AutoKModes(device=run.device).fit_predict,
    }
    peers = {"kluster-fudge": _fit_kluster_fudge, "FasterKModes": _fit_faster_kmodes}
    run.compare_times(
        f"{len(X):,} x {COLUMN_COUNT}",
        {name: partial(store_labels, name, fit) for name, fit in fits.items()},
        {name: partial(store_labels, name, fit) for name, fit in peers.items()},
        min_speedup={"given n_clusters": 2, "automatic": 1},
    )
    for name, predicted in labels.items():
        run.report_figure(f"ARI, {name}", adjusted_rand_score(classes, predicted))


@register_case()
def measure_other_paths(run: Run) -> None:
    import pyarrow as pa

    model = AutoKModes(device=run.device)
    for n in (200, 20_000):
        X, _ = generate_planted_table(run.scale_size(n), 3, 10, signal=0.7)
        run.report_figure(f"fit, {len(X):,} x 10", run.time_call(partial(model.fit, X)) * 1e3, "ms")
    peer = partial(HDBSCAN(metric="hamming", copy=True).fit, X[:200].astype(float))
    run.report_figure("scikit-learn's HDBSCAN, 200 x 10", run.time_call(peer) * 1e3, "ms")
    X, _ = generate_planted_table(run.scale_size(1_000_000), K, COLUMN_COUNT)
    levels = pa.array([f"level {code}" for code in range(256)])
    forms = {
        "int64": X.astype(np.int64),
        "Arrow strings": pa.table({f"c{i}": levels.take(column) for i, column in enumerate(X.T)}),
    }
    for form, table in forms.items():
        run.report_figure(
            f"fit, {len(X):,} rows of {form}", run.time_call(partial(model.fit, table)), "s"
        )
        run.report_figure(f"predict, {form}", run.time_call(partial(model.predict, table)), "s")
    published = AutoKModes(K, variant="published", device=run.device)
    rows = X[: run.scale_size(50_000)]
    run.report_figure(
        f"published, {len(rows):,} rows", run.time_call(partial(published.fit, rows)), "s"
    )
    rows = X[: run.scale_size(10_000)]
    run.compare_times(
        f"Hamming matrix of {len(rows):,} rows",
        {"gpuclust": partial(hamming_matrix, rows, device=run.device)},
        {"scikit-learn": partial(pairwise_distances, rows, metric="hamming", n_jobs=-1)},
    )


def _prepare_fit(n: int) -> Callable[[], Any]:
    X, model = generate_planted_table(n, K, COLUMN_COUNT)[0], AutoKModes(device="cpu")
    model.fit(X[:300])
    return partial(model.fit, X)


@register_case()
def measure_growth(run: Run) -> None:
    small, large = run.scale_size(1_000_000), run.scale_size(10_000_000)
    seconds = {n: run.time_call(_prepare_fit(n)) for n in (small, large)}
    run.report_figure(f"automatic, {large:,} x {COLUMN_COUNT}", seconds[large], "s")
    run.report_figure(
        f"time over {small:,} rows'", seconds[large] / seconds[small], "x", maximum=11
    )
    peak = measure_peak_bytes(_prepare_fit, large) / (large * COLUMN_COUNT)
    run.report_figure("peak memory over the byte codes", peak, "x", maximum=4)


@register_case(on_gpu_host=True)
def measure_from_device_memory(run: Run) -> None:
    backend, on_gpu = run.backend, run.device == "cuda"
    n = run.scale_size(100_000_000 if on_gpu else 2_000_000)
    block_size = run.scale_size(5_000_000) if on_gpu else n
    source = backend.asarray(generate_planted_table(block_size, K, COLUMN_COUNT)[0])
    # Generating all rows on the host is too slow. Repeated blocks differ in their first column.
    X = backend.xp.tile(source, (n // block_size, 1))
    X[:, 0] = backend.xp.arange(len(X), dtype=np.int32) // block_size
    for k in (K, None):
        model = AutoKModes(k, device=run.device)
        seconds = run.time_call(partial(model.fit, X))
        run.report_figure(
            f"{len(X):,} x {COLUMN_COUNT}, n_clusters={k}",
            seconds,
            "s",
            maximum=1,
            requires_gpu=True,
        )
        run.report_figure("stages", {name: round(s, 3) for name, s in model.stage_seconds_.items()})

    rows = source[: run.scale_size(1_000_000 if on_gpu else 50_000)]
    published = AutoKModes(K, variant="published", device=run.device)
    seconds = min(published.fit(rows).stage_seconds_["decision graph"] for _ in range(2))
    title = f"published all-pairs steps, {len(rows):,} rows"
    run.report_figure(title, seconds, "s", maximum=2, requires_gpu=True)
