"""The command and the estimators read the same rows and columns from a Parquet directory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from gpuclust import AutoKModes, NaturalClustering
from gpuclust.io.errors import DataError
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_batches, read_source
from gpuclust.io.sources import iterate_row_chunks, open_parquet
from tests.support.tables import make_two_blobs

READERS = {
    "fit": lambda path: [read_source(str(path), ReadOptions()).rows],
    "predict": lambda path: [source.rows for source in read_batches(str(path), ReadOptions(), 512)],
    "estimator": lambda path: open_parquet(path, None, categorical=True).read_tables(5),
}


@pytest.fixture(params=READERS)
def read_columns(request):
    return lambda path: pa.concat_tables(READERS[request.param](path)).to_pydict()


def write_file(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)


def test_directory_keeps_order_keys_and_late_columns(tmp_path, read_columns):
    for index in range(12):
        late = {"late": ["yes"]} if index == 11 else {}
        write_file(tmp_path / "term=007" / f"part-{index}.parquet", x=[index], **late)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.parquet.crc").write_bytes(b"crc")
    parquet.write_metadata(pa.schema({"x": pa.int64()}), tmp_path / "_common_metadata")
    expected = {"x": list(range(12)), "term": ["007"] * 12, "late": [None] * 11 + ["yes"]}
    assert read_columns(tmp_path) == expected


def test_types_are_promoted_across_files(tmp_path, read_columns):
    write_file(tmp_path / "0.parquet", x=[1], word=[None])
    write_file(tmp_path / "1.parquet", word=pa.array(["a"]).dictionary_encode(), x=[1.5])
    write_file(tmp_path / "2.parquet", x=[2], word=pa.array(["b"], pa.large_string()))
    assert read_columns(tmp_path) == {"x": [1, 1.5, 2], "word": [None, "a", "b"]}
    write_file(tmp_path / "3.parquet", x=[2**60 + 1])
    with pytest.raises(DataError, match=r"3\.parquet.*1152921504606846977"):
        read_columns(tmp_path)


def test_symbolic_links_are_followed(tmp_path, read_columns):
    write_file(tmp_path / "data/site=a/0.parquet", x=[0])
    write_file(tmp_path / "archive/0.parquet", x=[2])
    write_file(tmp_path / "other.parquet", x=[1])
    (tmp_path / "data/site=b").symlink_to(tmp_path / "archive")
    (tmp_path / "data/site=a/1.parquet").symlink_to(tmp_path / "other.parquet")
    assert read_columns(tmp_path / "data") == {"x": [0, 1, 2], "site": ["a", "a", "b"]}


@pytest.mark.parametrize(
    ("target", "message"),
    [("absent", "broken symbolic link"), (".", "read twice"), ("site=a", "read twice")],
)
def test_bad_symbolic_link_is_rejected(tmp_path, read_columns, target, message):
    write_file(tmp_path / "site=a/0.parquet", x=[0])
    (tmp_path / "site=b").symlink_to(target)
    with pytest.raises(DataError, match=f"site=b.*{message}"):
        read_columns(tmp_path)


@pytest.mark.parametrize("name", ["_old.parquet", ".old.parquet", "_temporary/0.parquet"])
def test_hidden_data_is_not_skipped(tmp_path, read_columns, name):
    write_file(tmp_path / "0.parquet", x=[0])
    write_file(tmp_path / name, x=[1])
    with pytest.raises(DataError, match=name):
        read_columns(tmp_path)


def test_categorical_fit_keeps_keys_and_late_columns(tmp_path):
    write_file(tmp_path / "term=007/year=2023/0.parquet", a=["u", "v"] * 10)
    write_file(tmp_path / "term=7/year=2024/0.parquet", a=["u", "v"] * 10, late=["y", "n"] * 10)
    model = AutoKModes(2).fit(tmp_path)
    levels = dict(zip(model.feature_names_in_, map(set, model.categories_), strict=True))
    assert levels["term"] == {"007", "7"}
    assert levels["year"] == {2023, 2024}
    assert levels["late"] >= {"y", "n"}


@pytest.mark.parametrize("as_dataset", [False, True])
def test_numeric_model_without_names_ignores_partition_keys(tmp_path, as_dataset):
    X, expected = make_two_blobs()
    pd.DataFrame(X, columns=["a", "b"]).assign(site=1).to_parquet(tmp_path, partition_cols=["site"])
    source = pyarrow.dataset.dataset(tmp_path, partitioning="hive") if as_dataset else tmp_path
    assert_array_equal(NaturalClustering().fit(X).predict(source), expected)


@pytest.mark.parametrize("row_count", [5, 20])
def test_file_that_changes_between_passes_is_rejected(tmp_path, row_count):
    write_file(tmp_path / "0.parquet", x=np.arange(10))
    columns = open_parquet(tmp_path, None)
    write_file(tmp_path / "0.parquet", x=np.arange(row_count))
    with pytest.raises(RuntimeError, match="changed from 10 rows"):
        list(iterate_row_chunks(columns, 4))
