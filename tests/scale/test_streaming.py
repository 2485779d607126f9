"""`predict` and `sample_size` on input that is read in chunks."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import GridDensityPeaks, NaturalClustering
from gpuclust.backend import is_device_array, to_host
from gpuclust.io.sources import open_parquet
from gpuclust.neighbors import tree
from tests.scale.cases import make_noisy_blobs
from tests.scale.test_budget import measure_memory

TRAINING = make_noisy_blobs(1500)
ROWS = np.random.default_rng(0).uniform(-25, 25, (6000, 2))


def predict_brute_force(model, rows):
    distances = cdist(rows, model.points_)
    closest = distances.argmin(axis=1)
    is_near = distances.min(axis=1) <= model.point_reach_[closest]
    return np.where(is_near, model.point_labels_[closest], -1)


@pytest.fixture
def trees_built(monkeypatch):
    built, build = [], tree.build_tree
    functions = tree.PER_ITEM_FUNCTIONS._replace(
        build=lambda *args: built.append(1) or build(*args)
    )
    monkeypatch.setattr(tree, "PER_ITEM_FUNCTIONS", functions)
    return built


def test_memory_map_prediction_builds_one_tree(method, tmp_path, trees_built):
    model = method(n_jobs=1, device="cpu", max_memory="3MB").fit(TRAINING)
    trees_built.clear()
    np.save(tmp_path / "rows.npy", np.tile(ROWS, (50, 1)))
    mapped, found = np.load(tmp_path / "rows.npy", mmap_mode="r"), []
    assert measure_memory(lambda: found.append(model.predict(mapped)))[0] < 3e6 < mapped.nbytes
    assert_array_equal(found[0], np.tile(predict_brute_force(model, ROWS), 50))
    model.predict(ROWS[:1])
    assert len(trees_built) == 1


def test_search_tree_is_rebuilt_when_model_changes():
    model = GridDensityPeaks().fit(TRAINING)
    before = model.predict(ROWS)
    for change in (lambda: model.select_centers(min_delta=9), lambda: model.fit(-TRAINING)):
        after = change().predict(ROWS)
        assert_array_equal(after, predict_brute_force(model, ROWS))
        assert (after != before).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predict_handles_extreme_magnitudes(backend, dtype):
    model = NaturalClustering(device="cpu").fit(TRAINING[::5].astype(np.float32))
    huge = np.finfo(dtype).max
    rows = np.vstack([ROWS[:200], [[huge, 0], [-huge, huge], [0, 300], [1e-40, 0]]]).astype(dtype)
    expected = predict_brute_force(model, rows)
    assert_array_equal(model.set_params(device=backend).predict(rows), expected)


@pytest.mark.parametrize("has_names", [True, False])
def test_parquet_directory_streams_in_order(method, tmp_path, has_names):
    model = method().fit(pd.DataFrame(TRAINING, columns=["a", "b"]) if has_names else TRAINING)
    frame = pd.DataFrame(ROWS, columns=["a", "b"], index=np.arange(len(ROWS)) ** 2)
    if has_names:
        frame = frame.assign(note="text")[["note", "b", "a"]]
    for number, rows in enumerate(np.split(np.arange(len(ROWS)), [0, *range(400, 4400, 400)])):
        frame.iloc[rows].to_parquet(tmp_path / f"part.{number}.parquet", index=True)
    model.set_params(max_memory="200kB")
    assert_array_equal(model.predict(tmp_path), predict_brute_force(model, ROWS))
    assert_array_equal(model.predict(str(tmp_path / "part.0.parquet")), [])


def test_parquet_read_ahead_is_bounded(tmp_path):
    n = 50_000
    for number in range(20):
        pq.write_table(pa.table({"x": np.arange(n) / 7}), tmp_path / f"{number}.parquet")
    before, allocated = pa.total_allocated_bytes(), []
    for _ in open_parquet(tmp_path, None).read_tables(n):
        time.sleep(0.01)  # a slow consumer gives a reader time to run ahead
        allocated.append(pa.total_allocated_bytes() - before)
    assert len(allocated) == 20 and max(allocated) < 1.5 * (8 * n)


def test_invalid_parquet_error_names_the_cause(tmp_path):
    model = NaturalClustering().fit(pd.DataFrame(TRAINING, columns=["a", "b"]))
    model.set_params(max_memory="200kB")
    with pytest.raises(ValueError, match="no Parquet files"):
        model.predict(tmp_path)
    frame, path = pd.DataFrame(ROWS, columns=["a", "b"]), tmp_path / "rows.parquet"
    frame[["a"]].to_parquet(path)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict(path)
    with pytest.raises(ValueError, match="1 columns; the fit had 2"):
        NaturalClustering().fit(TRAINING).predict(path)
    frame.assign(b=frame.b.mask(frame.index == 4321)).to_parquet(path)
    with pytest.raises(ValueError, match="NaN in row 4321, column 'b'"):
        model.predict(path)
    with pytest.raises(TypeError, match="fit takes no path"):
        model.fit(path)


def test_chunks_stream_through_the_gpu(cupy):
    model = NaturalClustering(device="cpu").fit(TRAINING)
    expected = predict_brute_force(model, ROWS)
    model.set_params(device="cuda", max_memory="500kB")
    assert_array_equal(model.predict(ROWS), expected, strict=False)
    on_device = model.predict(cupy.asarray(ROWS))
    assert is_device_array(on_device)
    assert_array_equal(to_host(on_device), expected)


def test_chunks_are_copied_on_a_separate_stream(fake_cupy):
    model = NaturalClustering(device="cpu").fit(TRAINING)
    model.set_params(device="cuda", max_memory="500kB").predict(ROWS)
    assert fake_cupy.traffic["side stream syncs"] == 6 + 1  # the last fetch finds no chunk


def test_sampled_high_dimensional_fit_respects_budget(method, tmp_path):
    X = make_noisy_blobs(20_000, 30)[:19_000]
    model = method(sample_size=1000, max_memory="4MB", n_jobs=1).fit(X)
    assert len(model.points_) == 1000 and len(model.sample_fit_.labels_) == 1000
    assert model.n_clusters_ == 6
    blobs = np.cumsum(np.linalg.norm(np.diff(X, axis=0, prepend=X[:1]), axis=1) > 20)
    assert adjusted_rand_score(blobs, model.labels_) > 0.999
    model.save(tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").predict(X[::50]), model.labels_[::50])


def test_sample_depends_only_on_values(method):
    X = make_noisy_blobs(8000).round(1)
    rows, inverse, counts = np.unique(X, axis=0, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(X))
    weighted = method(sample_size=900).fit(rows, sample_weight=counts)
    chunked = method(sample_size=900, max_memory="1MB").fit(X[order])
    assert_array_equal(chunked.points_, weighted.points_)
    assert_array_equal(chunked.labels_, weighted.labels_[inverse][order])
    assert abs(weighted.points_.mean(axis=0) - rows.mean(axis=0)).max() < 1


def test_sample_of_all_rows_equals_full_fit(method):
    sampled = method(sample_size=10**6, metric="cosine").fit(TRAINING)
    assert_array_equal(sampled.labels_, method(metric="cosine").fit_predict(TRAINING))


@pytest.mark.parametrize("size", [0, -3, 0.5, True, "many"])
def test_invalid_sample_size_is_rejected(method, size):
    with pytest.raises(ValueError, match="sample_size must be"):
        method(sample_size=size).fit(TRAINING)
