"""The quality checks shared by both numeric methods. `method` is the estimator class."""

import numpy as np

from bench import shapes
from bench.harness import Run
from bench.numeric_suite import compute_ari, compute_best_ari, load_numeric_suite

SUBSAMPLE_COUNT = 5
# (rows, runs). The 16-D search is nearly quadratic, so the largest size gets the fewest runs.
NULL_RUNS = ((300, 100), (1_000, 40), (3_000, 30), (20_000, 20), (200_000, 10))
SHAPE_RUNS = ((2_000, 10), (20_000, 5), (200_000, 2), (1_000_000, 1))


def measure_suite_accuracy(
    run: Run, method: type, min_ari: float, min_given_k_ari: float | None = None
) -> None:
    def score_fit(X, references, **options):
        return compute_best_ari(method(device=run.device, **options).fit_predict(X), references)

    def score_given_k(X, references):
        return max(score_fit(X, [y], n_clusters=len(np.unique(y[y >= 0]))) for y in references)

    data_sets = [(X, references) for _, X, references in load_numeric_suite(run.data)]
    run.report_figure("mean ARI", np.mean([score_fit(*s) for s in data_sets]), minimum=min_ari)
    run.report_figure(
        "mean ARI, published", np.mean([score_fit(*s, variant="published") for s in data_sets])
    )
    given_k_ari = np.mean([score_given_k(*s) for s in data_sets])
    run.report_figure("mean ARI, given n_clusters", given_k_ari, minimum=min_given_k_ari)
    rng, subsample_scores = np.random.default_rng(0), []
    for X, references in data_sets * (1 if run.quick else SUBSAMPLE_COUNT):
        mask = rng.random(len(X)) < 0.8
        subsample_scores.append(score_fit(X[mask], [y[mask] for y in references]))
    run.report_figure("mean ARI on 80% subsamples", np.mean(subsample_scores), minimum=0.78)


def measure_one_cluster(run: Run, method: type) -> None:
    rng = np.random.default_rng(0)
    for dim in (1, 2, 3, 16):
        for name, generate in (("Gaussian", rng.standard_normal), ("uniform", rng.random)):
            cluster_counts = [
                method(device=run.device).fit(generate((run.scale_size(n), dim))).n_clusters_
                for n, run_count in NULL_RUNS
                for _ in range(1 if run.quick or n * dim > 10**6 else run_count)
            ]
            percentage = 100 * cluster_counts.count(1) / len(cluster_counts)
            run.report_figure(
                f"{name}, {dim}-D, {len(cluster_counts)} runs", percentage, "%", minimum=95
            )


def measure_shapes_in_noise(run: Run, method: type) -> None:
    for generate in (shapes.generate_moons, shapes.generate_rings, shapes.generate_unequal_blobs):
        for n, run_count in SHAPE_RUNS:
            scores, correct_count = [], 0
            for seed in range(1 if run.quick else run_count):
                X, y = shapes.add_noise(generate(run.scale_size(n), seed), seed=seed)
                model = method(device=run.device).fit(X)
                scores.append(compute_ari(model.labels_, y))
                correct_count += model.n_clusters_ == y.max() + 1
            title = f"{generate.__name__.removeprefix('generate_')}, {run.scale_size(n):,} rows"
            run.report_figure(
                f"{title}, correct k, of {len(scores)} runs", correct_count, minimum=len(scores)
            )
            run.report_figure(f"{title}, minimum ARI", min(scores), minimum=0.98)
