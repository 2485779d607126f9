"""The speed of `knn` and `pairwise_distances`."""

import math
from functools import partial
from itertools import product
from unittest import mock

import numpy as np
from sklearn.metrics import pairwise_distances as sklearn_distances

from bench import peers
from bench.harness import Run, register_case
from bench.shapes import generate_blobs, generate_gaussian, generate_manifold
from gpuclust import NaturalClustering, knn, pairwise_distances
from gpuclust.neighbors import probe, tiles, tree

K = 32


def compare_knn(
    run: Run, title: str, X: np.ndarray, peer_factories: list, min_speedup: float
) -> None:
    X = run.backend.asarray(X)
    peer_calls = {
        name: call for create_calls in peer_factories for name, call in create_calls(X, K).items()
    }
    calls = {"gpuclust": partial(knn, X, K, device=run.device)}
    run.compare_times(f"{title} {len(X):,} x {X.shape[1]}", calls, peer_calls, min_speedup)


@register_case(on_gpu_host=True)
def measure_low_dimensional(run: Run) -> None:
    on_gpu = run.backend.on_gpu
    n, create_calls = (
        (10_000_000, peers.create_cupy_kdtree_calls)
        if on_gpu
        else (1_000_000, peers.create_quitefastmst_calls)
    )
    for dim in (2, 3):
        compare_knn(
            run,
            "blobs",
            generate_blobs(run.scale_size(n), dim)[0],
            [create_calls],
            2 if on_gpu else 1,
        )


@register_case(on_gpu_host=True)
def measure_high_dimensional(run: Run) -> None:
    if run.backend.on_gpu:
        compare_knn(
            run,
            "blobs",
            generate_blobs(run.scale_size(1_000_000), 128)[0],
            [peers.create_torch_topk_calls],
            2,
        )
        compare_knn(
            run,
            "one Gaussian",
            generate_gaussian(run.scale_size(1_000_000), 128),
            [peers.create_torch_topk_calls],
            2,
        )
        return
    for n, dim in ((200_000, 8), (50_000, 64)):
        compare_knn(
            run,
            "blobs",
            generate_blobs(run.scale_size(n), dim)[0],
            [peers.create_faiss_calls, peers.create_quitefastmst_calls],
            2,
        )
    for n, dim in ((50_000, 128), (20_000, 768)):
        compare_knn(
            run,
            "one Gaussian",
            generate_gaussian(run.scale_size(n), dim),
            [peers.create_faiss_calls],
            1,
        )


@register_case()
def measure_sixteen_columns(run: Run) -> None:
    X = generate_gaussian(run.scale_size(60_000), 16)
    X += 8 * np.random.default_rng(1).integers(3, size=(len(X), 1))
    compare_knn(run, "three Gaussians", X, [peers.create_faiss_calls], 8)


def generate_degenerate_inputs(X: np.ndarray) -> dict[str, np.ndarray]:
    rng, (n, dim) = np.random.default_rng(0), X.shape
    if dim <= 3:
        lattice = np.indices((math.ceil(n ** (1 / dim)),) * dim).reshape(dim, -1).T
    else:
        lattice = rng.integers(0, 2, X.shape)
    return {
        "10 copies of each row": X[rng.integers(0, n // 10, n)],
        "half the rows equal": np.where(rng.random((n, 1)) < 0.5, X[0], X),
        "lattice": rng.permutation(lattice[:n]),
        "log-normal, sigma 3": np.exp(3 * rng.normal(size=X.shape)),
        "Cauchy": rng.standard_cauchy(X.shape),
        "ninth power of a Gaussian": rng.normal(size=X.shape) ** 9,
        "50 outliers at 1e12": np.concatenate([X[:50] * 1e12, X[50:]]),
    }


@register_case(on_gpu_host=True)
def measure_degenerate_inputs(run: Run) -> None:
    """The time on degenerate input, over the time on one Gaussian of the same size."""

    def time_knn(X: np.ndarray) -> float:
        return run.time_call(partial(knn, run.backend.asarray(X, np.float32), K, device=run.device))

    for n, dim in ((1_000_000, 2), (1_000_000, 3), (30_000, 64)):
        X = generate_gaussian(run.scale_size(n), dim)
        baseline = time_knn(X)
        for name, points in generate_degenerate_inputs(X).items():
            run.report_figure(f"{dim}-D, {name}", time_knn(points) / baseline, "x", maximum=2)


@register_case(on_gpu_host=True)
def measure_crossover(run: Run) -> None:
    """The tree's time over the tiles', and the probe's choice over the faster of the two."""
    shapes = {
        "blobs": lambda n, dim: generate_blobs(n, dim)[0],
        "sheet": generate_manifold,
        "Gaussian": generate_gaussian,
    }
    for dim in (10, 16, 24):
        for name, shape in shapes.items():
            X = shape(run.scale_size(200_000 if run.backend.on_gpu else 60_000), dim)
            call, times = partial(knn, run.backend.asarray(X), K, device=run.device), []
            for uses_tiles in (False, True):
                with mock.patch.object(probe, "are_tiles_faster", return_value=uses_tiles):
                    times.append(run.time_call(call))
            label = f"{name} {len(X):,} x {dim}"
            run.report_figure(f"{label}, tree over tiles", times[0] / times[1], "x")
            run.report_figure(f"{label}, chosen over faster", run.time_call(call) / min(times), "x")


@register_case(on_gpu_host=True)
def measure_tuning(run: Run) -> None:
    """Vary each tuning parameter of both searches, one at a time."""
    scale = 4 if run.backend.on_gpu else 1
    for module, n, dim, fields in (
        (tree, 1_000_000, 2, ("run_length", "block")),
        (tiles, 50_000, 64, ("cell_size", "tile_values", "block")),
    ):
        X = run.backend.asarray(generate_gaussian(run.scale_size(n * scale), dim))
        default = module.TUNING[run.device]
        for field, factor in product(fields, (0.25, 0.5, 1, 2, 4)):
            value = max(1, int(getattr(default, field) * factor))
            if field == "block" and value > 256:
                continue  # more registers than a GPU's block can have
            with mock.patch.dict(module.TUNING, {run.device: default._replace(**{field: value})}):
                seconds = run.time_call(partial(knn, X, K, device=run.device))
            run.report_figure(f"{dim}-D, {field} = {value}", seconds, "s")


@register_case()
def measure_approximate(run: Run) -> None:
    X = generate_manifold(run.scale_size(300_000), 128, inner_dim=12)
    for neighbors in ("exact", "approximate"):
        model = NaturalClustering(neighbors=neighbors, device=run.device).fit(X)
        run.report_figure(f"{neighbors} search", model.stage_seconds_["neighbours"], "s")
    run.report_figure("estimated recall", model.neighbor_recall_)


@register_case()
def measure_distances(run: Run) -> None:
    for (n, dim), metric in product(
        ((200, 8), (10_000, 8), (5000, 256)), ("euclidean", "manhattan")
    ):
        X = generate_gaussian(run.scale_size(n), dim)
        calls = {"gpuclust": partial(pairwise_distances, X, metric=metric, device=run.device)}
        peer_calls = {"scikit-learn": partial(sklearn_distances, X, metric=metric)}
        run.compare_times(f"{metric} {len(X):,} x {dim}", calls, peer_calls)
