"""The main GPU targets, set for an H100. `bench.gpu` runs these before its other cases."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from unittest import mock

from bench import peers
from bench.harness import Run, register_case
from bench.shapes import generate_blobs, generate_gaussian
from gpuclust import knn
from gpuclust.neighbors.cooperative import dense

K = 24
CHECKED_ROW_COUNT = 200
FIRST_FIT = """
import sys, time
import gpuclust
from bench.shapes import generate_blobs
model = getattr(gpuclust, sys.argv[1])(device=sys.argv[2])
X = generate_blobs(int(sys.argv[3]))[0]
start = time.perf_counter()
model.fit(X)
print(time.perf_counter() - start)
"""


def compare_knn(run: Run, row_count: int, dim: int, create_peers: list, max_seconds: float) -> None:
    host_points = generate_gaussian(run.scale_size(row_count), dim)
    points = run.backend.asarray(host_points)
    title = f"one Gaussian {len(points):,} x {dim}"
    search = partial(knn, points, K, device=run.device)
    actual = run.backend.to_numpy(search()[1][:CHECKED_ROW_COUNT])
    queries = host_points[:CHECKED_ROW_COUNT]
    expected = knn(host_points, K + 1, queries=queries, device="cpu")[1][:, 1:]
    if (actual != expected).any():
        raise AssertionError(f"{title}: the neighbors differ from the CPU's")
    seconds = run.time_call(search)
    run.report_figure(
        f"{title}, gpuclust alone", seconds, "s", maximum=max_seconds, requires_gpu=True
    )
    calls = {name: call for create in create_peers for name, call in create(points, K).items()}
    run.compare_times(
        title, {"gpuclust": search}, calls if run.backend.on_gpu else {}, min_speedup=2
    )


@register_case(on_gpu_host=True)
def measure_knn_3(run: Run) -> None:
    compare_knn(run, 10_000_000, 3, [peers.create_cupy_knn_calls], 0.025)


@register_case(on_gpu_host=True)
def measure_knn_128(run: Run) -> None:
    compare_knn(run, 1_000_000, 128, [peers.create_flash_knn_calls], 0.5)


@register_case(on_gpu_host=True)
def measure_knn_384(run: Run) -> None:
    compare_knn(run, 1_000_000, 384, [peers.create_flash_knn_calls], 1.2)


@register_case(on_gpu_host=True)
def measure_first_fit(run: Run) -> None:
    """A new process, with empty caches and then with the caches that it filled."""
    for estimator in ("NaturalClustering", "GridDensityPeaks"):
        command = [
            sys.executable,
            "-c",
            FIRST_FIT,
            estimator,
            run.device,
            str(run.scale_size(10**6)),
        ]
        with tempfile.TemporaryDirectory() as directory:
            names = ("GPUCLUST_CACHE_DIR", "XDG_CACHE_HOME", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
            environment = os.environ | dict.fromkeys(names, directory)
            for state, max_seconds in (("empty", 5), ("filled", None)):
                seconds = float(subprocess.check_output(command, env=environment))
                title = f"{estimator}, caches {state}"
                run.report_figure(title, seconds, "s", maximum=max_seconds, requires_gpu=True)


@register_case(on_gpu_host=True)
def measure_dense_tiles(run: Run) -> None:
    """Each tile configuration of the dense search, on blobs and on one Gaussian."""
    row_count = run.scale_size(500_000)
    for name, rows in (
        ("blobs", generate_blobs(row_count, 128)[0]),
        ("Gaussian", generate_gaussian(row_count, 128)),
    ):
        search = partial(knn, run.backend.asarray(rows), K, device=run.device)
        for config in list(dense.TILE_CONFIGS):
            with mock.patch.object(dense, "TILE_CONFIGS", [config]):
                run.report_figure(f"{name}, {config}", run.time_call(search), "s")
