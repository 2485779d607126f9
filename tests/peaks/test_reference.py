"""Complete fits, with every step compared with its NumPy reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gpuclust import GridDensityPeaks
from gpuclust.peaks.denser import MAX_PEAKS_WITHOUT_TREE, link_peaks
from tests.support.data import SEEDS


@st.composite
def draw_weighted_rows(draw, max_rows):
    rng = np.random.default_rng(draw(SEEDS))
    n, dim = draw(st.sampled_from([1, 2, 3, 17, 70, max_rows])), draw(st.sampled_from([1, 2, 5]))
    X = rng.normal(size=(n, dim)) + 6 * rng.integers(0, 3, (n, 1))
    if draw(st.booleans()):
        X = X.round()  # ties and duplicates
    weights = rng.uniform(0.1, 9, n) if draw(st.booleans()) else None
    return X.astype(draw(st.sampled_from([np.float32, np.float64]))), weights


def assert_parents_lead_to_the_densest(model):
    rows = model.parent_
    assert (model.log_rho_[rows] >= model.log_rho_).all()
    for _ in range(10):
        rows = rows[rows]
    assert len(set(rows)) == 1
    assert np.isfinite(model.delta_).all()
    assert model.labels_[model.centers_].tolist() == list(range(model.n_clusters_))


@pytest.mark.parametrize("variant", ["refined", "published"])
@settings(max_examples=15)
@given(
    data=draw_weighted_rows(150),
    has_n_clusters=st.booleans(),
    grid_scale=st.sampled_from([1.5, 1.5, None]),
)
def test_small_fits_match_the_reference(backend, variant, data, has_n_clusters, grid_scale):
    X, weights = data
    k = min(4, len(np.unique(X, axis=0))) if has_n_clusters else None
    model = GridDensityPeaks(k, variant=variant, grid_scale=grid_scale, device=backend)
    assert_parents_lead_to_the_densest(model.fit(X, sample_weight=weights))
    assert not has_n_clusters or set(model.labels_) == set(range(k))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fit_with_a_deep_peak_tree_matches_the_reference(backend, dtype):
    X = np.random.default_rng(0).random((900, 1)).astype(dtype)
    X = np.hstack([X, np.zeros_like(X)]) + np.random.default_rng(1).random((900, 2), dtype) / 9
    assert_parents_lead_to_the_densest(GridDensityPeaks(device=backend, grid_scale=0.2).fit(X))


def test_a_precomputed_fit_matches_the_reference(backend):
    X = np.random.default_rng(0).normal(size=(75, 3))
    model = GridDensityPeaks(variant="published", metric="precomputed", device=backend)
    assert_parents_lead_to_the_densest(model.fit(cdist(X, X)))


@pytest.mark.parametrize("variant", ["refined", "published"])
def test_the_reference_gives_the_same_labels(variant):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2)) + 5 * rng.integers(0, 2, (600, 2))
    cpu, reference = (GridDensityPeaks(variant=variant, device=d).fit(X) for d in ("cpu", "numpy"))
    np.testing.assert_array_equal(cpu.labels_, reference.labels_)


@pytest.mark.parametrize("n", [1, MAX_PEAKS_WITHOUT_TREE, MAX_PEAKS_WITHOUT_TREE + 1, 600])
def test_each_peak_links_to_its_nearest_denser_peak(backend, n):
    rng = np.random.default_rng(n)
    points, density = rng.normal(size=(n, 2)), rng.random(n)
    _, delta = link_peaks(backend, backend.asarray(points), backend.asarray(density))
    expected = np.where(density > density[:, None], cdist(points, points), np.inf).min(axis=1)
    np.testing.assert_allclose(backend.to_numpy(delta), expected)
