"""The mixture and method="auto": accuracy on real tables, single clusters, and speed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.mixture import GaussianMixture

from bench.harness import Run, register_case
from bench.numeric_suite import compute_ari, compute_best_ari, load_numeric_suite
from bench.table_shapes import SINGLE_CLUSTERS, generate_groups, generate_single_cluster
from bench.tables import fit_with_command, load_labeled_tables
from gpuclust import MixtureClustering, TableClustering
from gpuclust.io.frames import convert_array

UCI_TABLES = ("ecoli", "ionosphere", "wdbc", "wine", "yeast", "pendigits")
SUBSAMPLE_SEEDS, SUBSAMPLE_FRACTION = (1, 2), 0.8
# The number of seeds for each row count; each seed is run at each of the DIMENSIONS.
SEED_COUNTS = {300: 5, 3000: 4, 30_000: 2, 1_000_000: 1}
DIMENSIONS = (2, 4, 10)
GROUP_COUNT = 5


def _load_real_tables(data: Path) -> Iterator[tuple[str, pa.Table, list[np.ndarray]]]:
    for directory in ("tables", "mixed"):
        for name, table, classes in load_labeled_tables(data / directory):
            yield name, table, [classes]
    for name, X, references in load_numeric_suite(data):
        if name.removeprefix("uci/") in UCI_TABLES:
            yield name, convert_array(X), references


@register_case(needs_data=True)
def measure_real_tables(run: Run) -> None:
    """The 19 labeled tables through the command, on two subsamples."""
    scores = []
    for name, table, references in _load_real_tables(run.data):
        for seed in SUBSAMPLE_SEEDS:
            row_count = run.scale_size(int(SUBSAMPLE_FRACTION * len(table)))
            rows = np.random.default_rng(seed).permutation(len(table))[:row_count]
            classes = [reference[rows] for reference in references]
            k = len(np.unique(classes[0][classes[0] >= 0]))
            fit = partial(fit_with_command, run, table.take(rows))
            scores.append(
                [compute_best_ari(labels, classes) for labels in (fit(), fit("-k", str(k)))]
            )
        found, given = np.mean(scores[-len(SUBSAMPLE_SEEDS) :], axis=0)
        run.report_figure(name, f"{found:.3f} automatic, {given:.3f} given n_clusters")
    found, given = np.mean(scores, axis=0)
    run.report_figure("mean ARI", found, minimum=0.58)
    run.report_figure("mean ARI given n_clusters", given, minimum=0.61)


@register_case()
def measure_single_clusters(run: Run) -> None:
    """How often method="auto" returns one cluster for a table that has one."""
    for name in SINGLE_CLUSTERS:
        tables = (
            generate_single_cluster(name, run.scale_size(row_count), dimension, seed)
            for row_count, seed_count in SEED_COUNTS.items()
            for dimension in DIMENSIONS
            for seed in range(100, 100 + (1 if run.quick else seed_count))
        )
        counts = np.array([TableClustering(device=run.device).fit(t).n_clusters_ for t in tables])
        title = f"{name}, fraction of {len(counts)} runs"
        run.report_figure(title, float(np.mean(counts == 1)), minimum=0.97)


@register_case()
def measure_speed(run: Run) -> None:
    """Finding k in 1M x 10, against one scikit-learn fit that is given k."""
    for distance in (4, 8):
        X, groups = generate_groups(run.scale_size(1_000_000), GROUP_COUNT, 10, distance)
        title = f"{GROUP_COUNT} groups {distance} apart"
        model = MixtureClustering(device=run.device)
        peer = GaussianMixture(GROUP_COUNT, random_state=0)
        calls, peers = {"gpuclust": partial(model.fit, X)}, {"scikit-learn": partial(peer.fit, X)}
        run.compare_times(title, calls, peers, min_speedup=5)
        score = compute_ari(model.labels_, groups)
        run.report_figure(f"{title}, ARI", score)
        difference = round(score - compute_ari(peer.predict(X), groups), 3)
        run.report_figure(
            f"{title}, ARI minus scikit-learn's, to 3 decimals", difference, minimum=0
        )


@register_case(on_gpu_host=True)
def measure_large_fit(run: Run) -> None:
    """100M x 16 in float32, from device memory; a hundredth of that on the CPU."""
    backend = run.backend
    block, groups = generate_groups(run.scale_size(1_000_000), 8, 16, 5)
    X = backend.xp.tile(backend.asarray(block, np.float32), (100 if backend.on_gpu else 1, 1))
    X[:, 0] += backend.xp.linspace(0, 0.01, len(X), dtype=np.float32)  # makes the rows distinct
    model = MixtureClustering(device=run.device)
    seconds = run.time_call(partial(model.fit, X))
    run.report_figure(f"{len(X):,} x 16", seconds, "s", maximum=1, requires_gpu=True)
    labels = backend.to_numpy(model.labels_[: len(groups)])
    run.report_figure("ARI", compute_ari(labels, groups), minimum=0.85)
