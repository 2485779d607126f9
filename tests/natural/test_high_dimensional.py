import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import GridDensityPeaks, NaturalClustering, knn

METHODS = [NaturalClustering, GridDensityPeaks]


def create_touching_blobs(row_count=1500, dim=64, count=6):
    """Radii show no dip between these, but their neighbor lists barely cross."""
    centers = 5.5 * np.eye(count, dim)
    X, labels = make_blobs(row_count, centers=centers, random_state=0)
    return X.astype(np.float32), labels


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_clusters", "dtype"), [(None, "f4"), (None, "f8"), (4, "f4")])
def test_every_step_equals_its_reference(backend, method, n_clusters, dtype):
    X = make_blobs(180, 13, centers=3, cluster_std=3, random_state=0)[0].astype(dtype)
    X[:4] = np.random.default_rng(0).uniform(-60, 60, (4, 13))
    expected = method(n_clusters, device="numpy").fit_predict(X)
    assert_array_equal(method(n_clusters, device=backend).fit_predict(X), expected)
    assert_array_equal(np.flatnonzero(expected < 0), range(0 if n_clusters else 4))


def test_touching_clusters_are_separated():
    X, labels = create_touching_blobs()
    model = NaturalClustering().fit(X)
    assert model.n_clusters_ == 6 and adjusted_rand_score(labels, model.labels_) > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_digits_are_not_noise(method):
    X, digits = load_digits(return_X_y=True)
    labels = method().fit_predict(X)
    assert np.mean(labels < 0) < 0.01 and adjusted_rand_score(digits, labels) > 0.75


@pytest.mark.parametrize("dim", [9, 64, 384])
@pytest.mark.parametrize("row_count", [64, 300, 2000])
def test_a_structureless_cloud_is_one_cluster(dim, row_count):
    rng, shape = np.random.default_rng(0), (row_count, dim)
    for X in (
        rng.normal(size=shape),
        rng.random(shape),
        rng.normal(size=shape) / np.r_[1 : dim + 1],
    ):
        assert NaturalClustering().fit(X).n_clusters_ == 1


def test_curved_clusters_survive_noise_columns():
    X, labels = make_moons(2000, noise=0.05, random_state=0)
    X = np.column_stack([X, 0.05 * np.random.default_rng(0).normal(size=(2000, 20))])
    assert adjusted_rand_score(labels, NaturalClustering().fit_predict(X)) > 0.99


@pytest.mark.parametrize("sizes", [[10] * 30, [30] * 100, [3000, 200, 30, 12]])
def test_small_separate_clusters_are_found(sizes):
    X, labels = make_blobs(sizes, 40, random_state=1)
    assert adjusted_rand_score(labels, NaturalClustering().fit_predict(X)) == 1


def test_uniform_rows_between_clusters_are_noise():
    X, labels = make_blobs(2000, 32, centers=4, random_state=1)
    noise = np.random.default_rng(0).uniform(-14, 14, (200, 32))
    actual = NaturalClustering().fit_predict(np.concatenate([X, noise]))
    assert adjusted_rand_score(labels, actual[:2000]) == 1 and np.mean(actual[2000:] < 0) > 0.95


@pytest.mark.parametrize("n_clusters", [1, 2, 6, 12, 400, 600])
def test_n_clusters_is_exact(n_clusters):
    labels = NaturalClustering(n_clusters).fit_predict(create_touching_blobs(600)[0])
    assert_array_equal(np.unique(labels), range(n_clusters))


def test_surplus_clusters_are_not_fragments():
    labels = NaturalClustering(12).fit_predict(create_touching_blobs(3000)[0])
    assert np.bincount(labels).min() >= 0.1 * len(labels) / 12


@pytest.mark.parametrize("method", METHODS)
def test_row_order_threads_and_copies_change_nothing(method):
    X, rng = create_touching_blobs(900)[0], np.random.default_rng(0)
    weights, order = rng.integers(1, 4, len(X)), rng.permutation(len(X))
    model = method(n_jobs=1).fit(X, sample_weight=weights)
    actual = method(n_jobs=3).fit_predict(np.repeat(X[order], weights[order], axis=0))
    assert_array_equal(actual, np.repeat(model.labels_[order], weights[order]))
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("n_clusters", [None, 9])
def test_the_linkage_is_over_initial_clusters_that_lie_within_the_labels(n_clusters):
    model = NaturalClustering(n_clusters).fit(create_touching_blobs()[0])
    assert is_valid_linkage(model.linkage_) and is_monotonic(model.linkage_)
    assert_array_equal(model.initial_labels_[model.core_indices_], range(len(model.linkage_) + 1))
    pairs = np.column_stack([model.initial_labels_, model.labels_])[model.labels_ >= 0]
    assert len(np.unique(pairs, axis=0)) == len(np.unique(pairs[:, 0]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dim", [2, 40])
def test_a_graph_of_15_neighbors_with_the_row_itself_is_enough(method, dim):
    X, labels = make_blobs(1500, centers=10 * np.eye(3, dim), random_state=0)
    actual = method().fit_predict(X, graph=knn(X, 15, queries=X))
    assert adjusted_rand_score(labels, actual) > 0.99
