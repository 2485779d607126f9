import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from gpuclust import GridDensityPeaks, grid_histogram
from gpuclust.peaks import published

X, _ = make_blobs([250, 200, 150, 100], centers=[(0, 0), (4, 0), (2, 4), (12, 12)], random_state=0)


def make_classic_estimator(n_clusters=4, **options):
    return GridDensityPeaks(n_clusters, variant="published", grid_scale=None, **options)


def test_classic_density_peaks_follows_its_definition():
    model, distances = make_classic_estimator().fit(X), cdist(X, X)
    cutoff = np.sort(pdist(X))[round(0.02 * 700 * 699 / 2)]
    rho = np.exp(-((distances / cutoff) ** 2) - np.diag(np.full(700, np.inf))).sum(axis=1)
    to_denser = np.where(rho > rho[:, None], distances, np.inf)
    delta = np.minimum(to_denser.min(axis=1), distances.max(axis=1))

    np.testing.assert_allclose(model.cutoffs_, [cutoff], rtol=1e-14)
    np.testing.assert_allclose(np.exp(model.log_rho_), rho, rtol=1e-12)
    np.testing.assert_allclose(model.delta_, delta, rtol=1e-14)
    assert set(model.centers_) == set(np.argsort(rho * delta)[-4:])
    followers = np.setdiff1d(np.arange(700), model.centers_)
    np.testing.assert_array_equal(model.parent_[followers], to_denser.argmin(axis=1)[followers])
    np.testing.assert_array_equal(model.labels_[followers], model.labels_[model.parent_[followers]])

    labels = model.labels_
    is_border = ((labels != labels[:, None]) & (distances <= cutoff)).any(axis=1)
    thresholds = np.array([rho[is_border & (labels == c)].max(initial=0) for c in range(4)])
    assert model.halo_.any()
    np.testing.assert_array_equal(model.halo_, rho < thresholds[labels])


def test_classic_density_peaks_agrees_with_pydpc():
    import pydpc  # in the test extra; a missing package fails only this test

    expected = pydpc.Cluster(X, autoplot=False, kernel_size=0.6)
    actual = make_classic_estimator(cutoff=0.6).fit(X)
    np.testing.assert_allclose(np.exp(actual.log_rho_), expected.density, rtol=1e-12)
    others = expected.order[1:]
    np.testing.assert_allclose(actual.delta_[others], expected.delta[others], rtol=1e-12)
    expected.assign(3, 1.5)
    actual.select_centers(min_log_rho=np.log(3), min_delta=1.5)
    assert set(actual.centers_) == set(expected.clusters)
    assert adjusted_rand_score(actual.labels_, expected.membership) == 1


def test_no_distance_matrix_is_allocated():
    many = np.random.default_rng(0).normal(size=(6000, 2))
    make_classic_estimator().fit(X)
    tracemalloc.start()
    make_classic_estimator().fit(many)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 800 * len(many)


def test_the_cutoff_of_a_large_partition_comes_from_a_sample(backend, monkeypatch):
    monkeypatch.setattr(published, "MAX_POINTS_FOR_QUANTILE", 100)
    model = make_classic_estimator(device=backend).fit(X[:290])
    assert model.cutoffs_[0] == pytest.approx(np.quantile(pdist(X[:290]), 0.02), rel=0.25)


def test_a_distance_matrix_and_points_give_equal_results():
    from_points, from_matrix = (
        make_classic_estimator().fit(X),
        make_classic_estimator(metric="precomputed").fit(cdist(X, X)),
    )
    for name in ("labels_", "parent_", "centers_", "halo_", "delta_", "log_rho_", "cutoffs_"):
        np.testing.assert_allclose(getattr(from_matrix, name), getattr(from_points, name), 1e-9)
    np.testing.assert_array_equal(from_matrix.predict(cdist(X[:50], X)), from_points.labels_[:50])
    assert from_matrix.select_centers(min_delta=8).n_clusters_ == 2


def test_duplicates_count_toward_rho():
    copied = np.vstack([X[:100], X[:30], X[:30]])
    rho = np.exp(-((cdist(copied, copied) / 0.7) ** 2)).sum(axis=1) - 1
    model = make_classic_estimator(cutoff=0.7).fit(copied)
    np.testing.assert_allclose(np.exp(model.log_rho_), rho, rtol=1e-9, atol=1e-12)


def test_a_cell_shares_the_partition_of_its_fullest_adjacent_cell():
    model, grid = GridDensityPeaks(variant="published").fit(X), grid_histogram(X)
    partitions = np.empty(len(grid.cells), int)
    partitions[grid.inverse] = model.partition_
    around = np.where(cdist(grid.cells, grid.cells, "chebyshev") <= 1, grid.counts, 0)
    extends = around.max(axis=1) > grid.counts
    np.testing.assert_array_equal(partitions[extends], partitions[around.argmax(axis=1)][extends])
    assert len(model.cutoffs_) == (~extends).sum() > 4
    for partition, cutoff in enumerate(model.cutoffs_):
        distances = np.sort(pdist(X[model.partition_ == partition]))
        expected = distances[int(0.5 + 0.02 * len(distances))] if len(distances) else grid.side
        assert cutoff == pytest.approx(expected)


def test_no_two_clusters_are_left_within_both_their_cutoffs():
    model = GridDensityPeaks(variant="published", noise="none").fit(X)
    cutoffs = model.cutoffs_[model.partition_]
    a, b = np.nonzero(cdist(X, X) <= np.minimum.outer(cutoffs, cutoffs))
    assert (model.partition_[a] != model.partition_[b]).any()
    np.testing.assert_array_equal(model.labels_[a], model.labels_[b])
    assert model.n_clusters_ >= 2


def test_a_halo_point_is_noise_unless_a_core_point_is_within_the_cutoff():
    model = make_classic_estimator(noise="halo").fit(X)
    to_core = np.where(model.halo_, np.inf, cdist(X, X))
    reached = to_core.min(axis=1) <= model.cutoffs_[0]
    assert (model.halo_ & reached).any() and not reached.all()
    expected = np.where(reached, model.labels_[to_core.argmin(axis=1)], -1)
    np.testing.assert_array_equal(model.labels_, expected)
