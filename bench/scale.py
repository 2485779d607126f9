"""Large data: the memory estimate, partitioned fits, Dask workers, and streamed predictions."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bench.harness import Run, measure_peak_bytes, read_peak_rss, register_case
from gpuclust import GridDensityPeaks, NaturalClustering
from gpuclust.partitioned.executor import list_leaves

METHODS = (NaturalClustering, GridDensityPeaks)
BLOCK_COUNT = 20
# A worker's Python, with its libraries, takes a third of this before it holds any data.
MIN_WORKER_BYTES = 800_000_000


def generate_block(index: int, n: int, dim: int = 2, dtype: Any = np.float32) -> np.ndarray:
    """Rows in random order from twenty Gaussians."""
    centers = np.random.default_rng(0).uniform(-50, 50, (20, dim))
    rng = np.random.default_rng(index + 1)
    return (centers[rng.integers(20, size=n)] + rng.normal(size=(n, dim))).astype(dtype)


def generate_points(n: int, dim: int = 2, dtype: Any = np.float32) -> np.ndarray:
    return np.concatenate(
        [generate_block(index, n // BLOCK_COUNT, dim, dtype) for index in range(BLOCK_COUNT)]
    )


def generate_dask_points(n: int) -> Any:
    """The same as `generate_points`, generated on the workers."""
    import dask

    from gpuclust.partitioned.dask.collections import join_blocks

    blocks = [dask.delayed(generate_block)(index, n // BLOCK_COUNT) for index in range(BLOCK_COUNT)]
    return join_blocks(blocks, [n // BLOCK_COUNT] * BLOCK_COUNT, np.float32, (2,))


@contextmanager
def start_workers(n_workers: int, memory_limit: int | None = None) -> Iterator[Any]:
    """A client of one-thread worker processes on loopback, which have all run a fit already."""
    from distributed import Client

    with Client(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as client:
        for method in METHODS:
            method(device="cpu").fit(generate_dask_points(2000).rechunk(1000))
        yield client


def time_once(call: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*args), time.perf_counter() - start


def _prepare_fit(
    method: Any, shape: tuple[Any, ...], parameters: dict[str, Any]
) -> Callable[[], Any]:
    X, model = generate_points(*shape), method(device="cpu", **parameters)
    method(device="cpu", variant=model.variant).fit(X[:1000])  # loads the code
    return lambda: model.fit(X)


@register_case()
def measure_memory_estimate(run: Run) -> None:
    shapes = [(1_000_000, 1, "f8"), (2_000_000, 2, "f4"), (1_000_000, 2, "f8")]
    shapes += [(1_000_000, 3, "f4"), (300_000, 8, "f4"), (100_000, 64, "f4")]
    settings = [("refined", shape) for shape in shapes] + [("published", (100_000, 2, "f8"))]
    for method in METHODS:
        for variant, (n, dim, dtype) in settings:
            shape = (run.scale_size(n), dim, dtype)
            expected = method(variant=variant).estimate_memory(generate_points(*shape))
            peak = measure_peak_bytes(_prepare_fit, method, shape, {"variant": variant})
            title = f"{method.__name__}, {variant}, {shape[0]:,} x {dim} {np.dtype(dtype)}"
            run.report_figure(
                f"{title}: estimate over peak", expected / max(peak, 1), minimum=0.75, maximum=1.25
            )


@register_case()
def measure_budget(run: Run) -> None:
    """One machine, with a third of the memory that the fit would take."""
    X = generate_points(max(run.scale_size(5_000_000), 100_000))
    for method in METHODS:
        name, limit = method.__name__, method().estimate_memory(X) // 3
        expected, unpartitioned_seconds = time_once(method(device="cpu").fit_predict, X)
        actual, seconds = time_once(method(device="cpu", max_memory=limit).fit_predict, X)
        peak = measure_peak_bytes(_prepare_fit, method, X.shape, {"max_memory": limit})
        run.report_figure(f"{name}, {len(X):,} x 2: peak over budget", peak / limit, maximum=1)
        run.report_figure(
            f"{name}: time over the unpartitioned fit", seconds / unpartitioned_seconds, "x"
        )
        run.report_figure(f"{name}: labels that differ", int((expected != actual).sum()), maximum=0)


@register_case()
def measure_limited_workers(run: Run) -> None:
    """Two workers, which together have less than half of what one machine needs."""
    n = run.scale_size(20_000_000)
    for method in METHODS:
        name, X = method.__name__, generate_points(n)
        required_bytes = method().estimate_memory(X)
        expected, unpartitioned_seconds = time_once(method(device="cpu").fit_predict, X)
        del X
        limit = max(int(0.24 * required_bytes), MIN_WORKER_BYTES)
        with start_workers(2, limit) as client, _count_gathered_bytes() as gathered:
            before = client.run(_get_sent_bytes)
            model, seconds = time_once(method(device="cpu").fit, generate_dask_points(n))
            after, peak = client.run(_get_sent_bytes), max(client.run(read_peak_rss).values())
            agreement = adjusted_rand_score(expected, model.labels_.compute())
        run.report_figure(f"{name}, {n:,} x 2: one machine", unpartitioned_seconds, "s")
        run.report_figure(f"{name}: one machine needs", required_bytes / 1e9, "GB")
        run.report_figure(f"{name}: two workers of {limit / 1e9:.1f} GB", seconds, "s")
        run.report_figure(f"{name}: ARI against one machine", agreement, minimum=0.999)
        run.report_figure(f"{name}: a worker's peak", peak / 1e9, "GB")
        run.report_figure(f"{name}: workers lost", len(before.keys() - after.keys()), maximum=0)
        sent = sum(after.values()) - sum(before.values())
        run.report_figure(f"{name}: sent by the workers", sent / n, "bytes per point")
        run.report_figure(f"{name}: of that, gathered", sum(gathered) / n, "bytes per point")


@register_case()
def measure_two_workers(run: Run) -> None:
    n, seconds = run.scale_size(10_000_000), {}
    for n_workers in (1, 2):
        with start_workers(n_workers):
            for method in METHODS:
                seconds[method, n_workers] = time_once(
                    method(device="cpu").fit, generate_dask_points(n)
                )[1]
    for method in METHODS:
        title = f"{method.__name__}, {n:,} x 2"
        run.report_figure(f"{title}, one worker", seconds[method, 1], "s")
        speedup = seconds[method, 1] / seconds[method, 2]
        run.report_figure(f"{title}, two workers against one", speedup, "x", minimum=1.5)


def _prepare_predict(path: Path) -> Callable[[], Any]:
    model = NaturalClustering(device="cpu").fit(generate_block(0, 200_000))
    return lambda: model.predict(path)


@register_case()
def measure_streamed_predict(run: Run) -> None:
    import pyarrow
    import pyarrow.parquet

    n = run.scale_size(50_000_000) // BLOCK_COUNT
    with tempfile.TemporaryDirectory() as directory:
        for index in range(BLOCK_COUNT):
            table = pyarrow.table(list(generate_block(index, n).T), names=["x", "y"])
            pyarrow.parquet.write_table(table, Path(directory, f"part.{index}.parquet"))
        title = f"{n * BLOCK_COUNT:,} x 2 from Parquet"
        run.report_figure(
            title,
            n * BLOCK_COUNT / time_once(_prepare_predict(Path(directory)))[1] / 1e6,
            "M rows/s",
        )
        run.report_figure(
            f"{title}, peak with the labels",
            measure_peak_bytes(_prepare_predict, Path(directory)) / 1e9,
            "GB",
        )


@contextmanager
def _count_gathered_bytes() -> Iterator[list[int]]:
    """The sizes of the arrays that reach the client."""
    from gpuclust.partitioned.dask.executor import DaskExecutor

    sizes, run_steps = list[int](), DaskExecutor.run_tasks

    def run_and_count(*args: Any) -> list[Any]:
        results = run_steps(*args)
        sizes.extend(a.nbytes for a in list_leaves(results) if isinstance(a, np.ndarray))
        return results

    with patch.object(DaskExecutor, "run_tasks", run_and_count):
        yield sizes


def _get_sent_bytes(dask_worker: Any) -> int:
    return dask_worker.transfer_outgoing_bytes_total
