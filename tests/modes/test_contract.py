"""The common estimator contract, for both variants."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from bench.planted import generate_planted_table
from gpuclust import AutoKModes
from gpuclust.latent import sampling

VARIANTS = pytest.mark.parametrize("variant", ["refined", "published"])
SEEDS = st.integers(0, 10_000)
EXPECTED_FAILURES = {
    "check_clustering": "Its input is continuous blobs, in which no two values are equal.",
}


@parametrize_with_checks(
    [AutoKModes(), AutoKModes(variant="published")],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def make_overlapping_table(seed):
    """Return strongly overlapping classes, whose labels are sensitive to any change in EM."""
    return generate_planted_table(300, 4, 9, signal=0.4, seed=seed)[0]


def fit_labels(X, weights=None, **parameters):
    return AutoKModes(**parameters).fit(X, sample_weight=weights).labels_


@VARIANTS
@given(seed=SEEDS, n_clusters=st.sampled_from([None, 4]), size=st.sampled_from([100, 1000]))
def test_labels_are_invariant_to_permutation_and_level_names(variant, seed, n_clusters, size):
    X, rng = make_overlapping_table(seed), np.random.default_rng(seed)
    rows, columns = rng.permutation(len(X)), rng.permutation(X.shape[1])
    renamed = np.column_stack([rng.permutation(50).astype(str)[column] for column in X.T])
    settings = {"n_clusters": n_clusters, "variant": variant, "sample_size": size}
    assert_array_equal(
        fit_labels(renamed[rows][:, columns], **settings), fit_labels(X, **settings)[rows]
    )


@VARIANTS
@given(seed=SEEDS, n_clusters=st.sampled_from([None, 4]), size=st.sampled_from([100, 1000]))
def test_integer_weights_equal_duplicated_rows(variant, seed, n_clusters, size):
    X = make_overlapping_table(seed)
    weights = np.random.default_rng(seed).integers(4, size=len(X))
    model = AutoKModes(n_clusters, variant=variant, sample_size=size)
    expected = model.fit(np.repeat(X, weights, axis=0)).predict(X)
    assert_array_equal(model.fit(X, sample_weight=weights).labels_, expected)


@pytest.mark.parametrize("weight", [5, 1 / 300, 1e-200, 1e200])
def test_labels_are_invariant_to_weight_scale(weight):
    X, _ = generate_planted_table(300, 4, 16, signal=0.5)
    assert_array_equal(fit_labels(X, np.full(300, weight)), fit_labels(X))


def test_clusters_are_numbered_by_descending_weight():
    X, classes = generate_planted_table(300, 2, 16, signal=0.8)
    for heavy in (0, 1):
        assert_array_equal(fit_labels(X, np.where(classes == heavy, 3, 1)), classes != heavy)


def test_labels_are_invariant_to_slice_size_and_thread_count(monkeypatch):
    X, _ = generate_planted_table(30_000, 6, 12, signal=0.35)
    X[:10_000] = X[np.random.default_rng(0).zipf(1.3, 10_000) % 20_000 + 10_000]
    expected = fit_labels(X, n_clusters=6, sample_size=2000, n_jobs=1, device="cpu")
    monkeypatch.setattr(sampling, "CPU_SLICE", 3001)
    assert_array_equal(
        fit_labels(X, n_clusters=6, sample_size=2000, n_jobs=5, device="cpu"), expected
    )


@VARIANTS
def test_backends_give_equal_labels(variant, cupy):
    X, _ = generate_planted_table(250, 4, 12, signal=0.6)
    on_cpu = fit_labels(X, variant=variant, device="cpu")
    assert_array_equal(fit_labels(X, variant=variant, device="cuda"), on_cpu)
    assert adjusted_rand_score(fit_labels(X, variant=variant, device="numpy"), on_cpu) >= 0.999


def test_concurrent_fits_give_equal_labels():
    X = make_overlapping_table(0)
    with ThreadPoolExecutor(4) as pool:
        for labels in pool.map(lambda _: fit_labels(X, n_clusters=4), range(20)):
            assert_array_equal(labels, fit_labels(X, n_clusters=4))


def test_model_fitted_on_the_gpu_pickles_for_the_cpu(cupy):
    X = make_overlapping_table(0)
    model = AutoKModes(4).fit(cupy.asarray(X))
    loaded = pickle.loads(pickle.dumps(model))
    assert isinstance(loaded.labels_, np.ndarray)
    assert_array_equal(loaded.predict(X), model.labels_.get())
    assert_allclose(loaded.predict_proba(X), model.predict_proba(cupy.asarray(X)).get())


@VARIANTS
@pytest.mark.parametrize("n", [1, 2, 3])
def test_tiny_tables_give_trivial_labels(variant, n):
    X = np.array([["a", "x"], ["b", "y"], ["c", "z"]])[:n]
    assert_array_equal(fit_labels(X, variant=variant), np.zeros(n))
    assert_array_equal(np.sort(fit_labels(X, n_clusters=n, variant=variant)), np.arange(n))
    with pytest.raises(ValueError, match=f"more than the {n} distinct rows"):
        fit_labels(np.repeat(X, 5, axis=0), n_clusters=n + 1, variant=variant)


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_clusters": 0},
        {"n_clusters": 2049},
        {"max_clusters": 2049},
        {"sample_size": 10**6},
        {"max_iter": 0},
        {"variant": "other"},
        {"density_kernel": "other"},
        {"dissimilarity": "other"},
    ],
)
def test_invalid_parameter_error_names_the_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        fit_labels(make_overlapping_table(0), **parameters)
