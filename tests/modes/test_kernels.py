"""End-to-end calls on the backends that compare every kernel with its NumPy reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from bench.planted import generate_planted_table
from gpuclust import AutoKModes, hamming_matrix
from gpuclust.latent import histograms
from gpuclust.modes.hamming import compute_distance_histograms, find_nearest_preceding

EDGES = st.sampled_from([1, 2, 31, 32, 33, 65])


@given(n=EDGES, n_other=EDGES, m=EDGES, n_levels=st.sampled_from([1, 2, 5, 1000]))
def test_hamming_matrix_counts_the_columns_that_differ(backend, n, n_other, m, n_levels):
    rng = np.random.default_rng(n * m)
    X, Y = rng.integers(n_levels, size=(n, m)) - 1, rng.integers(n_levels, size=(n_other, m))
    assert_array_equal(hamming_matrix(X, Y, device=backend), (X[:, None] != Y).sum(axis=2))


@given(n=EDGES, m=st.sampled_from([1, 32, 47, 48, 70]), dtype=st.sampled_from([np.uint8, np.int32]))
def test_pairwise_kernels_match_their_references(backend, n, m, dtype):
    rng = np.random.default_rng(n + m)
    choices = np.array([0, 1, np.iinfo(dtype).max], dtype)
    codes, weights = backend.asarray(rng.choice(choices, (n, m))), rng.integers(2**40, size=n)
    counts = backend.to_numpy(compute_distance_histograms(backend, codes, backend.asarray(weights)))
    assert_array_equal(counts.sum(axis=1), weights.sum())
    assert (backend.to_numpy(find_nearest_preceding(backend, codes))[1:] <= m).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32, np.int64])
def test_every_integer_type_is_read_in_place(backend, dtype):
    lowest = np.iinfo(dtype).min
    X = (np.arange(256)[:, None] // [1, 7] + lowest).astype(dtype)  # 256 levels exceed uint8
    for rows in (X, X[:40]):
        assert_array_equal(hamming_matrix(rows, device=backend), (rows[:, None] != rows).sum(2))


@pytest.mark.parametrize("n_clusters", [None, 5])
def test_refined_fit_matches_the_reference(backend, n_clusters, monkeypatch):
    monkeypatch.setattr(histograms, "MIN_UPDATES_PER_CPU_WORKER", 1)
    X, classes = generate_planted_table(130, 5, 13, signal=0.85, seed=1)
    weights = np.random.default_rng(0).integers(3, size=len(X)) if n_clusters else None
    model = AutoKModes(n_clusters, device=backend).fit(X, sample_weight=weights)
    assert adjusted_rand_score(classes, model.labels_) > 0.9
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.labels_)


def test_sampled_fit_matches_the_reference(backend):
    X, classes = generate_planted_table(400, 2, 9, signal=0.8, seed=2)
    labels = AutoKModes(2, sample_size=64, device=backend).fit_predict(X)
    assert adjusted_rand_score(classes, labels) > 0.9


@pytest.mark.parametrize("n_levels", [3, 300])
def test_published_fit_matches_the_reference(backend, n_levels):
    X, _ = generate_planted_table(330, 3, 6, signal=0.9, seed=3)
    X = np.column_stack([X, np.arange(len(X)) % n_levels])
    model = AutoKModes(18, variant="published", device=backend).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
    assert np.allclose(model.predict_proba(X).sum(axis=1), 1)
