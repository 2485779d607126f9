"""Chunked input gives the same results as in-memory input."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import gpuclust
from bench.planted import generate_planted_table
from gpuclust import AutoKModes
from gpuclust.backend import select_backend
from gpuclust.latent import sampling, sources
from gpuclust.modes import coding
from gpuclust.modes.chunks import CATEGORIES
from tests.modes.data import SETTINGS, assert_same_model, make_irregular_frame

FRAME = make_irregular_frame()
N = len(FRAME)
WEIGHTS = {
    "none": None,
    "integer": np.random.default_rng(0).integers(4, size=N) * (np.arange(N) > 1500),
    "fractional": np.random.default_rng(0).lognormal(size=N),
}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "CPU_CHUNK_CELLS", 1)
    monkeypatch.setattr(sources, "GPU_CHUNK_CELLS", 1)


@pytest.fixture
def directory(tmp_path):
    """Write twelve Parquet files of uneven sizes, one of them empty."""
    table = pa.table(FRAME)
    bounds = [0, 1, 1, 40, 2500, *range(2600, 3300, 100), N]
    for number, (first, stop) in enumerate(pairwise(bounds)):
        pq.write_table(table[first:stop], tmp_path / f"part.{number}.parquet", row_group_size=700)
    return tmp_path


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("settings", SETTINGS)
def test_parquet_directory_gives_the_labels_of_the_frame(
    directory, small_chunks, settings, weights
):
    expected = AutoKModes(**settings).fit(FRAME, sample_weight=WEIGHTS[weights])
    model = AutoKModes(**settings).fit(directory, sample_weight=WEIGHTS[weights])
    assert_same_model(model, expected)
    assert_array_equal(expected.predict(str(directory)), expected.labels_)
    assert_array_equal(model.predict_proba(directory), expected.predict_proba(FRAME))


def test_weighing_candidates_first_gives_the_same_sample(directory, small_chunks, monkeypatch):
    expected = AutoKModes(4, sample_size=500).fit(FRAME)
    monkeypatch.setattr(sampling, "MAX_CANDIDATE_VALUES", 0)
    assert_same_model(AutoKModes(4, sample_size=500).fit(directory), expected)


def test_streaming_pass_keeps_few_row_groups_in_memory(tmp_path, small_chunks):
    table = pa.table({"a": np.arange(400_000) % 7, "b": np.arange(400_000) % 5})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=10_000)
    rows = sources.open_rows(select_backend("cpu"), tmp_path, CATEGORIES, None, ("cpu", 1))
    before = pa.total_allocated_bytes()
    allocated = [pa.total_allocated_bytes() - before for _ in rows.map_chunks(lambda chunk: None)]
    assert max(allocated) < table.nbytes / 8


def test_filtered_dataset_gives_the_labels_of_its_rows(directory, small_chunks):
    files = [str(directory / f"part.{number}.parquet") for number in range(12)]
    dataset = ds.dataset(files).filter(pc.field("wide") < 400)
    assert_same_model(AutoKModes(4).fit(dataset), AutoKModes(4).fit(FRAME[FRAME.wide < 400]))


def test_hive_partitions_are_columns_and_a_stored_index_is_not(tmp_path):
    frame = FRAME.sort_values("c0", kind="stable")
    frame.to_parquet(tmp_path, partition_cols=["c0"], index=True)
    model = AutoKModes(4).fit(tmp_path)
    assert sorted(model.feature_names_in_) == sorted(FRAME)
    assert_array_equal(model.labels_, AutoKModes(4).fit_predict(frame))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_memory_map_is_streamed(tmp_path, small_chunks, fake_cupy, device, monkeypatch):
    X = generate_planted_table(5000, 4, 10, signal=0.4)[0].astype(np.int16)
    X[4000:, 0] += 1000  # levels absent from the first chunks
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    with monkeypatch.context() as patch:
        patch.delattr(sources, "RowsInMemory")
        model = AutoKModes(4, sample_size=600, device=device).fit(mapped)
    assert_same_model(model, AutoKModes(4, sample_size=600, device="cpu").fit(X))
    assert_array_equal(model.predict(mapped), model.labels_)
    assert (fake_cupy.traffic["side stream syncs"] > 0) == (device == "cuda")


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_fit_respects_max_memory_with_equal_labels(form):
    X, budget = form(generate_planted_table(200_000, 4, 24, signal=0.4)[0]), 4_000_000
    expected = AutoKModes(4, sample_size=1000, device="cpu").fit(X)
    tracemalloc.start()
    model = AutoKModes(4, sample_size=1000, device="cpu", max_memory=budget).fit(X)
    allocated, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < budget < X.size
    assert allocated < 1.5 * model.labels_.nbytes
    assert_same_model(model, expected)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_memory_estimate_is_near_the_peak(form):
    X, model = (
        form(generate_planted_table(400_000, 4, 24)[0]),
        AutoKModes(4, sample_size=1000, device="cpu"),
    )
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.75 < model.estimate_memory(X) / peak < 1.25


def test_device_input_under_max_memory_gives_device_labels(cupy):
    X = generate_planted_table(30_000, 4, 24)[0]
    model = AutoKModes(4, sample_size=500, max_memory="600kB").fit(cupy.asarray(X))
    assert_array_equal(model.labels_.get(), AutoKModes(4, sample_size=500).fit_predict(X))


@pytest.mark.parametrize(
    ("parameters", "hint"),
    [
        ({"max_memory": "100kB"}, "Labeling 30,000 rows needs.*Dask"),
        ({"max_memory": "3MB"}, "Searching.*needs.*sample_size"),
        ({"max_memory": "3MB", "variant": "published"}, "needs.*refined"),
    ],
)
def test_memory_error_includes_a_hint(parameters, hint):
    with pytest.raises(MemoryError, match=hint):
        AutoKModes(**parameters).fit(generate_planted_table(30_000, 4, 24)[0])


def test_streamed_level_limit_error_names_the_column(directory, small_chunks, monkeypatch):
    monkeypatch.setattr(coding, "MAX_STREAMED_LEVELS", 2000)
    with pytest.raises(ValueError, match=r"'id' has more than 2,000 levels.*drop it"):
        AutoKModes().fit(directory)


def test_parquet_without_rows_or_columns_is_rejected(directory, tmp_path_factory):
    with pytest.raises(ValueError, match=r"lacks.*'other'"):
        AutoKModes(2).fit(FRAME[:99].assign(other=1)).predict(directory)
    with pytest.raises(ValueError, match="at least one row"):
        AutoKModes().fit(directory / "part.1.parquet")


def test_saved_model_predicts_as_before(tmp_path):
    model = AutoKModes(4).fit(FRAME)
    model.save(tmp_path / "model")
    loaded = gpuclust.load(tmp_path / "model")
    assert_same_model(loaded, model)
    assert_array_equal(loaded.predict(FRAME), model.labels_)


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("codes", lambda codes: [code + 99 for code in codes]),
        ("order", lambda order: order + 1),
        ("start", lambda start: start - 5),
        ("costs", lambda costs: costs[1:]),
        ("costs", lambda costs: costs * np.nan),
        ("numbers", lambda numbers: numbers[1:]),
    ],
)
def test_corrupt_cost_table_is_rejected_before_kernel_launch(name, corrupt):
    model = AutoKModes(3).fit(FRAME[:99])
    model.rule_[name] = corrupt(model.rule_[name])
    with pytest.raises(ValueError, match="damaged"):
        model.predict(FRAME[:99])
