"""GridDensityPeaks: its quality, its noise, and classic density peaks against pydpc."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics import f1_score

from bench import quality, shapes
from bench.harness import Run, measure_peak_bytes, register_case
from bench.numeric_suite import compute_ari, compute_best_ari, load_numeric_suite
from gpuclust import GridDensityPeaks, grid_histogram

Classic = partial(GridDensityPeaks, variant="published", grid_scale=None)
# (points in a blob, standard deviations between centers)
LATTICES = ((40, 5), (100, 4.5), (100, 4), (400, 4))
RESAMPLE_COUNT = 50


@register_case(needs_data=True)
def measure_suite_accuracy(run: Run) -> None:
    quality.measure_suite_accuracy(run, GridDensityPeaks, min_ari=0.78, min_given_k_ari=0.82)
    scores = [
        max(
            compute_ari(Classic(y.max() + 1, device=run.device).fit_predict(X), y)
            for y in references
        )
        for _, X, references in load_numeric_suite(run.data)
    ]
    run.report_figure("mean ARI, classic density peaks, given n_clusters", np.mean(scores))


@register_case(needs_data=True)
def measure_noise(run: Run) -> None:
    data_sets = load_numeric_suite(run.data)
    for rule in ("auto", "strict", "halo", "none"):
        f1, flagged, scores = [], [], []
        for _, X, references in data_sets:
            labels = GridDensityPeaks(noise=rule, device=run.device).fit_predict(X)
            scores.append(compute_best_ari(labels, references))
            if noise_masks := [y < 0 for y in references if y.min() < 0]:
                f1.append(max(f1_score(is_noise, labels < 0) for is_noise in noise_masks))
            else:
                flagged.append(100 * (labels < 0).mean())
        min_f1, max_flagged = (0.5, 3) if rule == "auto" else (None, None)
        run.report_figure(f"{rule}, mean ARI", np.mean(scores))
        run.report_figure(
            f"{rule}, F1 on the {len(f1)} sets that mark noise", np.mean(f1), minimum=min_f1
        )
        run.report_figure(f"{rule}, of those with no noise found", f1.count(0))
        run.report_figure(
            f"{rule}, flagged on the others", np.mean(flagged), "%", maximum=max_flagged
        )


@register_case()
def measure_one_cluster(run: Run) -> None:
    quality.measure_one_cluster(run, GridDensityPeaks)


@register_case()
def measure_shapes_in_noise(run: Run) -> None:
    quality.measure_shapes_in_noise(run, GridDensityPeaks)


@register_case()
def measure_hard_shapes(run: Run) -> None:
    for size, spacing in LATTICES:
        X, y = shapes.generate_lattice(size, spacing)
        model, title = (
            GridDensityPeaks(device=run.device).fit(X),
            f"125 blobs of {size}, {spacing} apart",
        )
        nearest_centers = np.clip(np.round(X / spacing), 0, 4) @ [25, 5, 1]
        run.report_figure(f"{title}, clusters", model.n_clusters_)
        run.report_figure(f"{title}, ARI", compute_ari(model.labels_, y))
        run.report_figure(
            f"{title}, ARI of the true centers", compute_ari(nearest_centers.astype(int), y)
        )
    for n in (500, 3000):
        resamples = (
            shapes.resample_rows(shapes.generate_moons(n, seed), seed)
            for seed in range(RESAMPLE_COUNT)
        )
        min_ari = min(
            compute_ari(GridDensityPeaks(device=run.device).fit_predict(X), y) for X, y in resamples
        )
        run.report_figure(
            f"{RESAMPLE_COUNT} bootstrap resamples of {n} points in moons, minimum ARI", min_ari
        )


def _prepare_classic_fit(n: int, device: str) -> Callable[[], object]:
    return partial(Classic(20, device=device).fit, shapes.generate_blobs(n)[0].astype(np.float64))


@register_case(on_gpu_host=True)
def measure_classic(run: Run) -> None:
    n = run.scale_size(10_000)

    def fit_pydpc() -> None:
        import pydpc

        pydpc.Cluster(shapes.generate_blobs(n)[0].astype(np.float64), autoplot=False).assign(1, 3)

    run.compare_times(
        f"{n:,} x 2", {"gpuclust": _prepare_classic_fit(n, run.device)}, {"pydpc": fit_pydpc}
    )
    n = run.scale_size(200_000)
    run.report_figure(f"{n:,} x 2", run.time_call(_prepare_classic_fit(n, run.device)), "s")
    if run.device == "cpu":
        run.report_figure(
            f"{n:,} x 2, memory", measure_peak_bytes(_prepare_classic_fit, n, "cpu") / 1e6, "MB"
        )
        run.report_figure(f"{n:,} x 2, pydpc's matrix alone would take", 8 * n * n / 1e6, "MB")


@register_case(on_gpu_host=True)
def measure_histogram(run: Run) -> None:
    for n, dim in ((200, 2), (20_000, 2), (2_000_000, 2), (500_000, 20)):
        X = np.random.default_rng(0).standard_t(3, (run.scale_size(n), dim))
        run.compare_times(
            f"{len(X):,} x {dim}, heavy tails",
            {"grid_histogram": partial(grid_histogram, X, 0.5, device=run.device)},
            {"numpy.unique": partial(_count_cells_with_numpy, X, 0.5)},
        )


def _count_cells_with_numpy(X: np.ndarray, side: float) -> object:
    return np.unique((X - X.min(axis=0)) // side, axis=0, return_inverse=True, return_counts=True)
