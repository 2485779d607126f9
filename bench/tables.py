"""Tables through the command with no options, and the cost of their input and output."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from bench import shapes
from bench.harness import Run, list_data_files, register_case
from bench.numeric_suite import compute_ari, compute_best_ari, load_numeric_suite
from gpuclust.cli import main
from gpuclust.io.frames import convert_array
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_source
from gpuclust.io.writers import write_table
from gpuclust.tables.preprocessing import encode_plan
from gpuclust.tables.roles import RoleFinder
from gpuclust.tables.strategy import plan_method
from gpuclust.tables.students import student_table


@contextlib.contextmanager
def _create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def fit_with_command(run: Run, table: pa.Table, *options: str) -> np.ndarray:
    with _create_temporary_directory() as directory:
        source, output = directory / "in.csv", directory / "out.csv"
        csv.write_csv(table, source)
        arguments = ["fit", str(source), "-o", str(output), "-q", "--device", run.device, *options]
        if main(arguments) != 0:
            raise RuntimeError(f"gpuclust {' '.join(arguments)} failed")
        return csv.read_csv(output)["cluster"].to_numpy()


@register_case(needs_data=True)
def measure_suite_accuracy(run: Run) -> None:
    """The numeric benchmark suite, saved as CSV."""
    scores = {
        name: compute_best_ari(fit_with_command(run, convert_array(X)), references)
        for name, X, references in load_numeric_suite(run.data)
        if not run.quick or name == "uci/wine"
    }
    run.report_figure("mean ARI", float(np.mean(list(scores.values()))), minimum=0.83)
    run.report_figure("ARI on UCI wine", scores["uci/wine"], minimum=0.70)


def load_labeled_tables(directory: Path) -> Iterator[tuple[str, pa.Table, np.ndarray]]:
    for path in list_data_files(directory, "*.csv"):
        as_text = dict.fromkeys(csv.open_csv(path).schema.names, pa.string())
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=as_text))
        classes = np.unique(table["class"].to_numpy(), return_inverse=True)[1]
        yield path.stem, table.drop_columns("class"), classes


def _fit_k_prototypes(table: pa.Table, k: int) -> np.ndarray:
    """Typical usage: median imputation, standardization and ten initializations."""
    from kmodes.kprototypes import KPrototypes

    columns, category_indices = [], []
    for index, column in enumerate(table.columns):
        values = column.to_numpy()
        try:
            numbers = np.where(values == "", "nan", values).astype(float)
            numbers = np.nan_to_num(numbers, nan=np.nanmedian(numbers))
            columns.append((numbers - numbers.mean()) / numbers.std())
        except ValueError:
            columns.append(np.unique(values, return_inverse=True)[1])
            category_indices.append(index)
    model = KPrototypes(k, n_init=10, random_state=0)
    return model.fit_predict(np.column_stack(columns), categorical=category_indices).astype(int)


@register_case(needs_data=True)
def measure_mixed(run: Run) -> None:
    """Tables of numbers and categories, against k-prototypes given the number of classes."""
    for name, table, classes in load_labeled_tables(run.data / "mixed"):
        k = int(classes.max()) + 1
        given_k_labels = fit_with_command(run, table, "-k", str(k))
        run.report_figure(f"{name}, ARI given n_clusters", compute_ari(given_k_labels, classes))
        score = compute_ari(fit_with_command(run, table), classes)
        run.report_figure(f"{name}, ARI", score)
        try:
            peer_score = compute_ari(_fit_k_prototypes(table, k), classes)
        except ImportError:
            run.report_figure(
                f"{name}, ARI minus k-prototypes'", None, minimum=0, missing_peer="kmodes"
            )
        else:
            run.report_figure(f"{name}, k-prototypes given n_clusters", peer_score)
            run.report_figure(f"{name}, ARI minus k-prototypes'", score - peer_score, minimum=0)


@register_case(needs_data=True)
def measure_categorical(run: Run) -> None:
    """The categorical sets, where the command must infer that integer columns are discrete."""
    tables = load_labeled_tables(run.data / "categorical")
    scores = [compute_ari(fit_with_command(run, table), classes) for _, table, classes in tables]
    run.report_figure("mean ARI", float(np.mean(scores)))


def _process_table(source: Path, output: Path, labels: np.ndarray) -> None:
    """The command's steps other than the fit: `labels` replaces its result."""
    table = read_source(str(source), ReadOptions())
    columns, values = RoleFinder([], None, None).examine_table(table.values, {}, pa.cpu_count())
    plan = plan_method("auto", [column for column in columns if column.is_used], len(labels))
    encode_plan(plan, values, None, "auto", "euclidean", None)
    rows = table.rows.append_column("cluster", pa.array(labels))
    write_table(rows, output, output.name, None)


@register_case()
def measure_parquet_overhead(run: Run) -> None:
    """Reading, encoding and writing 10M rows, against pyarrow reading and writing them."""
    n = run.scale_size(10_000_000)
    for name, create_table in (
        ("4 floats", lambda: convert_array(np.random.default_rng(0).normal(size=(n, 4)))),
        ("students", lambda: student_table(n)[0]),
    ):
        with _create_temporary_directory() as directory:
            source, copy = directory / "in.parquet", directory / "out.parquet"
            parquet.write_table(create_table(), source)
            labels = np.random.default_rng(0).integers(8, size=n, dtype=np.int32)
            calls = {
                "pyarrow": lambda s=source, c=copy: parquet.write_table(parquet.read_table(s), c),
                "gpuclust": lambda s=source, c=copy, y=labels: _process_table(s, c, y),
            }
            pyarrow_seconds, gpuclust_seconds = run.time_interleaved(calls).values()
        run.report_figure(f"{name}, pyarrow alone", pyarrow_seconds, "s")
        run.report_figure(f"{name}, gpuclust", gpuclust_seconds, "s")
        run.report_figure(f"{name}, ratio", gpuclust_seconds / pyarrow_seconds, "x", maximum=2)


@register_case()
def measure_command(run: Run) -> None:
    """A complete process: the help, and a million-row CSV file in and out."""

    def run_command(*arguments: str) -> None:
        subprocess.run(
            [sys.executable, "-m", "gpuclust", *arguments], check=True, capture_output=True
        )

    run.report_figure("--help", run.time_call(lambda: run_command("--help")), "s", maximum=0.3)
    with _create_temporary_directory() as directory:
        source, output = str(directory / "points.csv"), str(directory / "labeled.csv")
        csv.write_csv(convert_array(shapes.generate_blobs(run.scale_size(1_000_000))[0]), source)
        arguments = ["fit", source, "-o", output, "-q", "--device", run.device]
        run.report_figure(
            "fit, 1M x 2, whole process", run.time_call(lambda: run_command(*arguments)), "s"
        )
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            main([*arguments, "--json"])
    seconds = json.loads(stdout.getvalue())["seconds"]
    io_stages = ("reading", "column roles", "encoding", "explanation", "writing")
    run.report_figure(
        "of which reading, roles, encoding and writing", sum(map(seconds.get, io_stages)), "s"
    )
