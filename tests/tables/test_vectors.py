"""The role `vector`: a column of embeddings decides the clusters."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import TableClustering
from gpuclust.io.vectors import build_vector_column, read_vectors

MATRIX, TRUTH = make_blobs(300, 24, centers=3, random_state=0)
MATRIX = MATRIX.astype(np.float32)
MATRIX[:, 0] *= 8  # as number columns, these would be scaled
FIXED = build_vector_column(MATRIX)
LISTS = FIXED.cast(pa.list_(pa.float32()))
TOPICS = np.array(["law", "art", "sport"])[TRUTH]

FORMATS = {
    "fixed-size list": lambda: pa.table({"v": FIXED}),
    "list": lambda: pa.table({"v": LISTS}),
    "large list": lambda: pa.table({"v": LISTS.cast(pa.large_list(pa.float32()))}),
    "sliced chunks": lambda: pa.table({"v": pa.chunked_array([LISTS[:70], LISTS[70:]])}),
    "tensor extension": lambda: pa.table(
        {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX)}
    ),
    "Polars array": lambda: pl.DataFrame({"v": MATRIX}),
    "Polars list": lambda: pl.from_arrow(pa.table({"v": LISTS})),
    "Polars lazy frame": lambda: pl.DataFrame({"v": MATRIX}).lazy(),
    "Polars series": lambda: pl.Series("v", MATRIX),
    "pandas arrays": lambda: pd.DataFrame({"v": list(MATRIX)}),
    "pandas lists": lambda: pd.DataFrame({"v": MATRIX.tolist()}),
    "pandas mixed dtypes": lambda: pd.DataFrame({"v": [MATRIX[0].astype(float), *MATRIX[1:]]}),
    "pandas Arrow dtype": lambda: pa.table({"v": LISTS}).to_pandas(types_mapper=pd.ArrowDtype),
    "matrix in a dict": lambda: {"v": MATRIX},
    "JSON text": lambda: {"v": [json.dumps(row) for row in MATRIX.tolist()]},
}


@pytest.fixture(scope="module")
def model():
    return TableClustering().fit({"id": np.arange(300), "topic": TOPICS, "v": MATRIX})


@pytest.mark.parametrize("form", FORMATS)
def test_all_formats_give_the_labels_of_the_unscaled_matrix(form, model):
    table = FORMATS[form]()
    fitted = TableClustering(scale=True).fit(table)
    assert fitted.roles_ == {"v": "vector"}
    assert_array_equal(fitted.encode(table), MATRIX)
    assert_array_equal(fitted.labels_, gpuclust.NaturalClustering().fit(MATRIX).labels_)
    assert_array_equal(model.predict(table), fitted.labels_)


def test_other_columns_describe_the_clusters(model):
    assert model.encoder_.names == ["v"]
    assert model.estimator_.points_.dtype == np.float32
    explanation = model.explain({"id": np.arange(300), "topic": TOPICS, "v": MATRIX})
    for cluster in explanation.clusters:
        members = np.flatnonzero(model.labels_ == cluster.label)
        assert [(t.column, t.value) for t in cluster.traits] == [("topic", TOPICS[members[0]])]
        distances = np.linalg.norm(MATRIX[members] - MATRIX[members].mean(axis=0), axis=1)
        assert list(cluster.typical_rows) == members[distances.argsort()[:3]].tolist()
        assert all("v" not in cells for cells in cluster.typical_rows.values())


@pytest.mark.parametrize("method", ["natural", "peaks"])
@pytest.mark.parametrize("neighbors", ["exact", "approximate"])
def test_cosine_metric_ignores_vector_length(method, neighbors):
    lengths = np.random.default_rng(0).lognormal(0, 2, (300, 1)).astype(np.float32)
    table = {"v": MATRIX[:, 1:] * lengths}
    fitted = TableClustering(method=method, metric="cosine", neighbors=neighbors).fit(table)
    assert adjusted_rand_score(TRUTH, fitted.labels_) > 0.97


@pytest.mark.parametrize("column", [FIXED, LISTS, LISTS[5:]], ids=["fixed", "list", "sliced"])
def test_one_float32_chunk_is_not_copied(model, column):
    assert np.shares_memory(model.encode(pa.table({"v": column})), np.asarray(column.values))


def test_reading_allocates_no_matrix_sized_temporary():
    column = pa.chunked_array([build_vector_column(np.ones((5000, 384), np.float32))])
    tracemalloc.start()
    matrix = read_vectors("v", column)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < matrix.nbytes / 20


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_elements_become_float32(dtype):
    table = {"v": MATRIX.astype(dtype)}
    assert TableClustering().fit(table).encode(table).dtype == np.float32


@pytest.mark.parametrize("row", [0, 207])
@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (None, "the vector is null"),
        ([], "length 0; expected 24"),
        ([1.0] * 23, "length 23; expected 24"),
        ([1.0] * 23 + [None], "element 23 of the vector is null or NaN"),
        ([1.0] * 23 + [np.nan], "element 23 of the vector is null or NaN"),
        ([np.inf] * 24, "element 0 of the vector is inf"),
        (np.ma.masked_greater(np.arange(24.0), 22), "element 23 of the vector is null or NaN"),
    ],
)
def test_invalid_vector_names_its_row(model, row, vector, message):
    vectors = MATRIX.tolist()
    vectors[row] = vector
    for call in (TableClustering().fit, model.predict):
        with pytest.raises(ValueError, match=f"row {row + 1}, column 'v': .*{message}"):
            call(pd.DataFrame({"v": vectors}))


def test_predict_checks_the_length_and_the_type(model):
    with pytest.raises(ValueError, match="length 5; expected 24"):
        model.predict({"v": MATRIX[:, :5]})
    with pytest.raises(ValueError, match="expected a vector of numbers; got float"):
        model.predict({"v": MATRIX[:, 0]})


def test_several_vector_columns_require_a_choice():
    table = {"v": MATRIX[:, :20], "w": MATRIX[:, 20:]}
    with pytest.raises(ValueError, match="several columns hold vectors: 'v', 'w'"):
        TableClustering().fit(table)
    for roles in ({"v": "vector"}, {"w": "ignore"}):
        assert TableClustering(roles=roles).fit(table).roles_ == {"v": "vector", "w": "ignore"}
    both = TableClustering(roles={"v": "vector", "w": "vector"}).fit(table)
    assert_array_equal(both.encode(table), MATRIX)


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        ([["a", "b"]] * 300, "ignore"),
        ([list(range(index % 7)) for index in range(300)], "ignore"),
        (pa.array([[]] * 300, pa.list_(pa.float32())), "ignore"),
        ([[0.5, 0.5]] * 300, "constant"),
        (["[0.5, 1.5]", "[1.5, 2.5]"] * 150, "category"),
    ],
)
def test_non_vector_lists_get_other_roles(cells, role):
    assert TableClustering().fit({"a": MATRIX[:, 0], "other": cells}).roles_["other"] == role


def test_contradictory_options_are_rejected():
    with pytest.raises(ValueError, match="'modes' cannot cluster the vector column 'v'"):
        TableClustering(method="modes").fit({"v": MATRIX})
    with pytest.raises(ValueError, match="'a' holds float, which cannot be a vector"):
        TableClustering(roles={"a": "vector"}).fit({"a": MATRIX[:, 0]})


def test_equal_vectors_are_one_cluster():
    assert TableClustering().fit({"v": np.ones((5, 4))}).labels_.tolist() == [0] * 5


def test_commands_cluster_a_file_of_embeddings(command):
    matrix, truth = make_blobs(600, 384, centers=4, random_state=0)
    embeddings = build_vector_column(matrix.astype(np.float32)).cast(pa.list_(pa.float32()))
    table = pa.table({"language": ["en", "de"] * 300, "embedding": embeddings})
    pq.write_table(table, "in.parquet", row_group_size=250)
    outputs = ["-o", "out.parquet", "--model", "model", "--report", "report.html", "--explain"]
    assert command("fit", "in.parquet", *outputs).code == 0
    labeled = pq.read_table("out.parquet")
    assert labeled["embedding"].to_pylist() == embeddings.to_pylist()
    assert adjusted_rand_score(truth, labeled["cluster"]) == 1
    assert "the vectors decide the clusters" in Path("report.html").read_text()

    assert command("predict", "model", "in.parquet", "-o", "again.csv").code == 0
    assert_array_equal(pd.read_csv("again.csv")["cluster"], labeled["cluster"])
    assert_array_equal(gpuclust.load("model").predict("again.csv"), labeled["cluster"])
    outcome = command("score", "out.parquet", "--labels", "cluster", "--metric", "cosine", "--json")
    record = json.loads(outcome.out)
    assert record["columns_used"] == ["embedding"]
    assert record["scores"]["cluster"] > 0


def test_streamed_batches_count_vector_elements(tmp_path, model, monkeypatch):
    vectors = MATRIX.tolist() * 10
    vectors[2500] = None
    pq.write_table(pa.table({"v": vectors}), tmp_path / "in.parquet")
    batch_lengths, encode = [], model.encoder_.encode_values

    def record_length(host, values):
        batch_lengths.append(len(values["v"]))
        return encode(host, values)

    monkeypatch.setattr(model.encoder_, "encode_values", record_length)
    monkeypatch.setattr(model, "max_memory", 1_000_000)
    with pytest.raises(ValueError, match="row 2501, column 'v'"):
        model.predict(tmp_path / "in.parquet")
    assert max(batch_lengths) < 500
