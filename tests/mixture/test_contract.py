"""MixtureClustering's promises: the same labels from any order, source and device."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuclust
from bench.table_shapes import build_table, generate_groups
from gpuclust import MixtureClustering


def create_rows(row_count=4000):
    """Return overlapping groups with missing values, an irrelevant column and codes."""
    X, groups = generate_groups(row_count, 3, 4, 3.5)
    rng = np.random.default_rng(1)
    X[rng.random(X.shape) < 0.05] = np.nan
    codes = np.where(rng.random(row_count) < 0.5, groups, rng.integers(4, size=row_count))
    return np.c_[X, rng.normal(size=row_count), codes]


def create_model(**parameters):
    return MixtureClustering(categorical_features=[5], sample_size=400, **parameters)


X = create_rows()
FRAME = pd.DataFrame(build_table(X))


@pytest.fixture(scope="module")
def model():
    return create_model(device="cpu", n_jobs=1).fit(FRAME)


def assert_same_fit(actual, expected):
    assert_array_equal(np.asarray(actual.labels_), expected.labels_)
    for name in ("means", "covariances", "log_lifts"):
        assert_array_equal(actual.model_[name], expected.model_[name])


@parametrize_with_checks([MixtureClustering()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_fitted_attributes(model):
    assert (model.n_clusters_, model.n_iter_) == (3, 4)
    assert model.used_features_.tolist() == [True, True, True, True, False, True]
    assert model.evidence_["log_odds"][model.evidence_["k"] == 3] > 0
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_predictions_agree_with_the_labels(model):
    probabilities = model.predict_proba(FRAME[FRAME.columns[::-1]].assign(extra="text"))
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    assert_array_equal(probabilities.argmax(axis=1), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)


def test_missing_values_and_unseen_codes_are_no_evidence(model):
    probabilities = model.predict_proba([[np.nan] * 6, [np.nan] * 5 + [99]])
    assert_array_equal(probabilities[0], probabilities[1])
    assert_allclose(probabilities[0], np.bincount(model.labels_) / len(X), atol=0.03)


def test_row_order_and_thread_count_change_nothing(model):
    order = np.random.default_rng(0).permutation(len(X))
    assert_array_equal(create_model(n_jobs=3).fit(X[order]).labels_, model.labels_[order])


@pytest.mark.parametrize("row_count", [300, 4000])
def test_a_weight_equals_as_many_copies(row_count):
    rows, weights = X[:row_count], np.random.default_rng(0).integers(4, size=row_count)
    expected = create_model(n_clusters=3).fit(np.repeat(rows, weights, axis=0)).predict(rows)
    assert_array_equal(
        create_model(n_clusters=3).fit(rows, sample_weight=weights).labels_, expected
    )


def test_streamed_rows_give_the_same_fit(model, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuclust.latent.sources.CPU_CHUNK_CELLS", 1)
    np.save(tmp_path / "rows.npy", X)
    FRAME.to_parquet(tmp_path / "rows.parquet")
    for source in (np.load(tmp_path / "rows.npy", mmap_mode="r"), tmp_path / "rows.parquet"):
        assert_same_fit(create_model(device="cpu").fit(source), model)


def test_dask_gives_the_same_fit(model, client):
    import dask.array
    import dask.dataframe

    array = dask.array.from_array(X, ((1, 0, 2999, 1000), (6,)))
    for collection in (array, dask.dataframe.from_pandas(FRAME, 3)):
        actual = create_model(device="cpu").fit(collection)
        assert isinstance(actual.labels_, dask.array.Array)
        assert_same_fit(actual, model)
    assert_array_equal(model.predict_proba(array).compute(), model.predict_proba(X))


def test_device_rows_give_the_same_fit(model, cupy):
    actual = create_model(device="cuda").fit(cupy.asarray(X))
    assert isinstance(actual.labels_, cupy.ndarray)
    actual.labels_ = actual.labels_.get()
    assert_same_fit(actual, model)


def test_the_reference_back_end_agrees():
    cpu, reference = (
        MixtureClustering(3, device=name).fit(X[:200, :4]) for name in ("cpu", "numpy")
    )
    assert ari(cpu.labels_, reference.labels_) == 1


def test_a_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("name", ["columns", "starts", "component_labels", "covariances"])
def test_an_invalid_model_is_rejected_before_the_kernel_runs(model, name, monkeypatch):
    monkeypatch.setitem(model.model_, name, -1 - model.model_[name])
    with pytest.raises(ValueError, match="model_ is invalid"):
        model.predict(X)


@pytest.mark.parametrize(
    ("rows", "parameters", "message"),
    [
        (np.r_[X[:9], np.full((1, 6), np.inf)], {}, "infinity in row 9"),
        (X, {"categorical_features": [6]}, "categorical_features .* got 6"),
        (FRAME, {"categorical_features": ["absent"]}, "got 'absent'"),
        (X[:3], {"n_clusters": 4}, "n_clusters=4 is more than the 3 distinct rows"),
        (X * 1e-310, {}, "Column 0 of X ranges from"),
        (np.eye(101), {}, "101 continuous columns"),
    ],
)
def test_invalid_input_is_named(rows, parameters, message):
    with pytest.raises(ValueError, match=message):
        MixtureClustering(**parameters).fit(rows)
