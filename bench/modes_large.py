"""AutoKModes on more rows than memory holds: from Parquet, and on Dask."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

from bench.harness import Run, measure_peak_bytes, read_peak_rss, register_case
from bench.planted import generate_planted_table
from gpuclust import AutoKModes

K = 10
COLUMN_COUNT = 16
ROWS_PER_FILE = 1_000_000
LEVELS = pa.array([f"level {code}" for code in range(10)])


def write_dataset(directory: Path, n: int, as_categories: bool = False) -> np.ndarray:
    """Write string columns, shuffled within each class per file. Returns a file's classes."""
    X, classes = generate_planted_table(min(n, ROWS_PER_FILE), K, COLUMN_COUNT, signal=0.6)
    order = np.argsort(classes, kind="stable")
    columns, classes = np.ascontiguousarray(X[order].T), classes[order]
    rng = np.random.default_rng(0)
    for index in range(n // len(X)):
        for members in np.split(columns, np.cumsum(np.bincount(classes))[:-1], axis=1):
            for column in members:
                column[:] = np.roll(column, rng.integers(len(column)))
        arrays = [
            pa.DictionaryArray.from_arrays(column.view(np.int8), LEVELS) for column in columns
        ]
        table = pa.table(arrays, names=[f"c{i}" for i in range(COLUMN_COUNT)])
        pq.write_table(table, directory / f"part.{index}.parquet", store_schema=as_categories)
    return classes


def _record_fit(directory: Path, record: Path) -> None:
    start = time.perf_counter()
    model = AutoKModes(device="cpu").fit(directory)
    resident = read_peak_rss()
    last_labels = model.labels_[-ROWS_PER_FILE:]
    np.savez(record, seconds=time.perf_counter() - start, resident=resident, labels=last_labels)


def _prepare_directory_fit(directory: Path, record: Path) -> Callable[[], None]:
    return partial(_record_fit, directory, record)


@register_case()
def measure_from_parquet(run: Run) -> None:
    n = run.scale_size(100_000_000)
    with tempfile.TemporaryDirectory() as rows, tempfile.TemporaryDirectory() as results:
        classes = write_dataset(Path(rows), n)
        measure_peak_bytes(_prepare_directory_fit, Path(rows), Path(results, "record.npz"))
        with np.load(Path(results, "record.npz")) as record:
            run.report_figure(
                f"fitting and labeling {n:,} x {COLUMN_COUNT}", float(record["seconds"]), "s"
            )
            run.report_figure(
                "the process's peak memory", record["resident"] / 1e9, "GB", maximum=2
            )
            run.report_figure(
                "ARI in the last file", adjusted_rand_score(classes, record["labels"])
            )


def _prepare_array_fit(n: int, max_memory: int | None) -> Callable[[], Any]:
    X, model = generate_planted_table(n, K, 32)[0], AutoKModes(device="cpu", max_memory=max_memory)
    model.fit(X[:300])
    return partial(model.fit, X)


@register_case()
def measure_memory_estimate(run: Run) -> None:
    n = run.scale_size(10_000_000)
    estimate = AutoKModes(device="cpu").estimate_memory(np.empty((n, 32), np.uint8))
    ratio = estimate / measure_peak_bytes(_prepare_array_fit, n, None)
    run.report_figure(
        f"estimate over measured peak, {n:,} x 32", ratio, "x", minimum=0.75, maximum=1.25
    )
    budget = 100_000_000
    run.report_figure(
        "peak under a budget of 100 MB",
        measure_peak_bytes(_prepare_array_fit, n, budget) / 1e6,
        "MB",
    )


@register_case()
def measure_on_dask(run: Run) -> None:
    import dask.dataframe
    from distributed import Client, LocalCluster

    n, seconds = run.scale_size(20_000_000), []
    with tempfile.TemporaryDirectory() as directory:
        write_dataset(Path(directory), n, as_categories=True)
        for worker_count in (1, 2):
            options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            with LocalCluster(n_workers=worker_count, **options) as cluster, Client(cluster):
                frame = dask.dataframe.read_parquet(directory)
                seconds.append(run.time_call(partial(_compute_labels, frame)))
            run.report_figure(
                f"{n:,} x {COLUMN_COUNT} on {worker_count} one-thread worker(s)", seconds[-1], "s"
            )
    run.report_figure("two workers against one", seconds[0] / seconds[1], "x", minimum=1.5)


def _compute_labels(frame: Any) -> None:
    AutoKModes(device="cpu").fit_predict(frame).max().compute()
