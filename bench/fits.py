"""The speed and memory of the two numeric methods."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import HDBSCAN

from bench import peers
from bench.harness import Run, measure_peak_bytes, register_case
from bench.shapes import generate_blobs, generate_gaussian, generate_moons
from gpuclust import GridDensityPeaks, NaturalClustering

METHODS = {"natural": NaturalClustering, "peaks": GridDensityPeaks}


def create_fit_calls(run: Run, X: np.ndarray) -> peers.Calls:
    X = run.backend.asarray(X)
    return {name: partial(method(device=run.device).fit, X) for name, method in METHODS.items()}


@register_case(on_gpu_host=True)
def measure_from_device_memory(run: Run) -> None:
    """The first fit is reported separately: on a GPU it compiles any uncached kernels."""
    for name, fit in create_fit_calls(run, generate_blobs(run.scale_size(100_000))[0]).items():
        start = time.perf_counter()
        fit()
        run.report_figure(f"first fit, {name}", time.perf_counter() - start, "s")
    max_seconds = {10_000_000: 0.1, 100_000_000: 1.5}  # on an H100
    for n in (1_000_000, *max_seconds) if run.backend.on_gpu else (1_000_000,):
        for name, fit in create_fit_calls(run, generate_blobs(run.scale_size(n))[0]).items():
            title = f"blobs {run.scale_size(n):,} x 2, {name}"
            run.report_figure(title, run.time_call(fit), "s", maximum=max_seconds.get(n))
            for stage, seconds in fit.func.__self__.stage_seconds_.items():
                run.report_figure(f"{title}, {stage}", seconds, "s")


def compare_on_blobs(run: Run, n: int, dim: int) -> None:
    X, _ = generate_blobs(run.scale_size(n), dim)
    run.compare_times(
        f"blobs {len(X):,} x {dim}",
        create_fit_calls(run, X),
        peers.create_density_clustering_calls(X),
        min_speedup=2,
    )


@register_case()
def measure_against_peers(run: Run) -> None:
    for n, dim in ((1_000_000, 2), (1_000_000, 3), (200_000, 8)):
        compare_on_blobs(run, n, dim)


@register_case()
def measure_high_dimensional(run: Run) -> None:
    compare_on_blobs(run, 50_000, 64)


@register_case()
def measure_against_genie(run: Run) -> None:
    X, _ = generate_blobs(run.scale_size(1_000_000))
    run.compare_times(
        f"blobs {len(X):,} x 2",
        create_fit_calls(run, X),
        peers.create_genie_calls(X, 20),
        min_speedup=2,
    )


@register_case()
def measure_small(run: Run) -> None:
    for shape, X in {"moons": generate_moons(200)[0], **generate_untuned_inputs(200)}.items():
        peer_calls = {"scikit-learn HDBSCAN": partial(HDBSCAN(copy=False).fit, X)}
        run.compare_times(f"{shape}, 200 rows", create_fit_calls(run, X), peer_calls, min_speedup=2)


def prepare_fit(name: str, n: int) -> Callable[[], Any]:
    return partial(METHODS[name](device="cpu").fit, generate_blobs(n)[0])


@register_case()
def measure_growth(run: Run) -> None:
    sizes = run.scale_size(1_000_000), run.scale_size(10_000_000)
    for name in METHODS:
        small_seconds, large_seconds = (run.time_call(prepare_fit(name, n)) for n in sizes)
        run.report_figure(f"{name}, {sizes[1]:,} x 2", large_seconds, "s")
        run.report_figure(
            f"{name}, against a tenth of the points", large_seconds / small_seconds, "x", maximum=13
        )
        per_point = measure_peak_bytes(prepare_fit, name, sizes[1]) / sizes[1]
        run.report_figure(f"{name}, peak memory", per_point, "bytes per point", maximum=800)


def generate_untuned_inputs(n: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(7)
    angles = rng.uniform(1, 30, n)
    spiral = np.c_[angles * np.cos(angles), angles * np.sin(angles)] + rng.normal(0, 0.05, (n, 2))
    centers = rng.uniform(0, 20 * np.sqrt(n / 100), (max(2, n // 100), 2))
    X, _ = generate_blobs(n, seed=7)
    return {
        "a curve": spiral,
        "heavy tails": rng.standard_t(2, (n, 3)).astype(np.float32),
        "sorted rows": X[np.argsort(X[:, 0])],
        "many duplicates": np.round(X * 4),
        "a cluster per 100 rows": centers[rng.integers(0, len(centers), n)] + generate_gaussian(n),
        "float64, 5 columns": generate_blobs(n, 5, seed=7)[0].astype(np.float64)
        + generate_gaussian(n, 5) * 1e-3,
    }


@register_case()
def measure_untuned(run: Run) -> None:
    """Fit and predict on inputs that nothing was tuned on, against the fastest peer."""
    for n in (200, 20_000, 2_000_000):
        for shape, X in generate_untuned_inputs(run.scale_size(n)).items():
            calls = create_fit_calls(run, X)
            fastest = {"hdbscan-rs": peers.create_density_clustering_calls(X)["hdbscan-rs"]}
            run.compare_times(f"{shape}, {len(X):,} rows", calls, fastest)
            model = calls["natural"]()
            run.report_figure(
                f"{shape}, {len(X):,} rows, predict", run.time_call(partial(model.predict, X)), "s"
            )
