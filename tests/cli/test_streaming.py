"""Batches, a memory limit and a Dask cluster do not change the labels."""

import json
import os
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

import gpuclust
from gpuclust import NaturalClustering, TableClustering
from gpuclust.backend import host
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_source
from gpuclust.tables.students import student_table
from tests.support.tables import make_two_blobs


@pytest.fixture
def parts(command, students):
    """Uneven parts, an empty one among them, each with its own dictionary of regions."""
    os.mkdir("parts")
    for number, (start, stop) in enumerate([(0, 1), (1, 1), (1, 450), (450, 600)]):
        part = students[start:stop]
        part = part.set_column(6, "region", part["region"].dictionary_encode())
        parquet.write_table(part, f"parts/{number}.parquet")
    return "parts"


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_predict_streams_a_directory(parts, students, method):
    model = TableClustering(method=method).fit(students)
    assert_array_equal(model.predict(parts), model.labels_)


@pytest.mark.parametrize("output", ["o.csv", "o.parquet", "o.arrow", "o.npz", "sqlite:///o.db"])
def test_batches_are_concatenated_in_every_output_format(command, parts, students, output):
    model = TableClustering().fit(students)
    model.save("m")
    table = "t" if "://" in output else None
    args = ["--output-table", table] if table else []
    if table:
        pytest.importorskip("sqlalchemy")
    result = command("predict", "m", parts, "-o", output, *args, "--json")
    assert json.loads(result.out)["sizes"] == np.bincount(model.labels_).tolist()
    rows = read_source(output, ReadOptions(table=table)).rows
    assert rows["student_id"].to_pylist() == students["student_id"].to_pylist()
    assert_array_equal(rows["cluster"].cast(pa.int32()), model.labels_)


def test_invalid_cell_in_a_later_batch_is_reported_and_writes_no_output(command):
    X, _ = make_two_blobs(60_000)
    TableClustering().fit(X[:200]).save("m")
    X[55_555, 0] = np.inf
    np.save("f.npy", X)
    result = command("predict", "m", "f.npy", "-o", "o.parquet", "--max-memory", "4MB", "-q")
    assert (result.code, "row 55556, column 'x0'" in result.err) == (3, True)
    assert sorted(os.listdir()) == ["f.npy", "m"]


def test_predict_respects_max_memory(command):
    X, true_labels = make_two_blobs(400_000)
    TableClustering().fit(X[:2000]).save("m")
    np.save("f.npy", X)
    args = "predict", "m", "f.npy", "-o", "o.parquet", "--max-memory", "4MB"
    command(*args)  # excludes imports from the measurement
    tracemalloc.start()
    assert command(*args).code == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 < X.nbytes
    assert (parquet.read_table("o.parquet")["cluster"].to_numpy() == true_labels).mean() > 0.99


def test_fit_with_max_memory_gives_the_same_labels_or_a_hint(command, get_fit_labels):
    X, _ = make_two_blobs(40_000)
    np.save("f.npy", X)
    budget = int(0.7 * NaturalClustering().estimate_memory(X))
    assert_array_equal(get_fit_labels("f.npy", "--max-memory", budget), get_fit_labels("f.npy"))
    result = command("fit", "f.npy", "--max-memory", budget, "--json")
    assert json.loads(result.out)["score"] is None
    result = command("fit", "f.npy", "--max-memory", "10kB", "--json", "-q")
    assert (result.code, "Raise max_memory" in result.err) == (4, True)


@pytest.mark.parametrize("method", ["natural", "peaks"])
def test_a_sample_is_fitted_and_reported(command, method):
    np.save("f.npy", make_two_blobs(5000)[0])
    args = "--method", method, "--sample-size", 500, "--report", "r.html", "--model", "m"
    assert json.loads(command("fit", "f.npy", *args, "--trust", "--json").out)["k"] == 2
    assert len(gpuclust.load("m").estimator_.points_) <= 500


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_scheduler_gives_the_same_labels_and_a_loadable_model(get_fit_labels, client, method):
    table, _ = student_table(3000)
    parquet.write_table(table, "s.parquet")
    args = "s.parquet", "--method", method, "--model", "m", "--report", "r.html"
    expected = get_fit_labels(*args)
    with pytest.importorskip("distributed").get_task_stream(client) as stream:
        assert_array_equal(get_fit_labels(*args, "--scheduler", client.scheduler.address), expected)
    assert len({task["worker"] for task in stream.data}) == 2
    assert_array_equal(gpuclust.load("m").predict(table), expected)


def test_oversized_parquet_is_rejected_by_fit_and_streamed_by_predict(command, monkeypatch):
    table = pa.table(
        {"x": np.arange(1_000_000) % 2 * 1.0, "y": np.zeros(1_000_000), "z": ["a"] * 10**6}
    )
    parquet.write_table(table, "large.parquet")
    TableClustering().fit(table[:100]).save("m")
    monkeypatch.setattr(host, "get_available_host_bytes", lambda: 19_000_000)
    result = command("fit", "large.parquet", "-o", "out.parquet")
    assert result.code == 4 and "needs 20.0 MB" in result.err and "predict" in result.err
    assert not os.path.exists("out.parquet")
    assert command("predict", "m", "large.parquet", "--json").code == 0
