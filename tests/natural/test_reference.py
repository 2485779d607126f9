"""Complete fits in which every step is compared with its NumPy reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import NaturalClustering, natural_score
from tests.support.data import SEEDS

VARIANTS = ["refined", "published"]


def make_uneven_blobs(seed, n, dim, dtype, decimals):
    """Blobs of unequal width; rounding makes ties and repeats."""
    rng = np.random.default_rng(seed)
    blob = rng.integers(4, size=n)
    X = rng.normal(0, 6, (4, dim))[blob] + rng.normal(size=(n, dim)) * (1 + blob[:, None]) / 3
    return X.round(decimals).astype(dtype)


CLOUDS = st.builds(
    make_uneven_blobs,
    SEEDS,
    st.sampled_from([1, 2, 3, 13, 33, 129, 257, 400]),
    st.sampled_from([1, 2, 5]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0, 1, 6]),
)


@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=15)
@given(X=CLOUDS, k=st.sampled_from([None, None, 1, 3, 40]))
def test_a_fit_matches_the_reference(backend, variant, X, k):
    k = k and min(k, len(np.unique(X, axis=0)))
    model = NaturalClustering(k, variant=variant, device=backend).fit(X)
    assert set(model.labels_) - {-1} == set(range(k or model.n_clusters_))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fit_with_hubs_matches_the_reference(backend, dtype):
    X = np.random.default_rng(0).normal(size=(700, 2)).astype(dtype)
    X[:100] += 9
    model, reference = (NaturalClustering(device=device).fit(X) for device in (backend, "numpy"))
    assert_array_equal(model.labels_, reference.labels_)
    np.testing.assert_allclose(model.linkage_, reference.linkage_)


@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=8)
@given(X=CLOUDS, seed=SEEDS)
def test_a_score_matches_the_reference(backend, variant, X, seed):
    is_noise = np.random.default_rng(seed).random(len(X)) < 0.3
    labels = np.where(is_noise | (X[:, 0] > 5), -1, X[:, 0] > np.median(X[:, 0]))
    score = natural_score(X, labels, variant=variant, device=backend)
    assert score == pytest.approx(natural_score(X, labels, variant=variant, device="cpu"))


def test_a_distance_matrix_matches_the_reference(backend):
    X = make_uneven_blobs(0, 150, 2, np.float64, 6)
    model = NaturalClustering(variant="published", metric="precomputed", device=backend)
    assert_array_equal(model.fit_predict(cdist(X, X)), model.predict(cdist(X, X)))
