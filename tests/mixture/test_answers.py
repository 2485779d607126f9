"""What MixtureClustering returns on data whose groups are known."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score as ari

from bench.table_shapes import SINGLE_CLUSTERS, generate_groups
from gpuclust import MixtureClustering


def fit_mixture(X, n_clusters=None, weights=None, **parameters):
    model = MixtureClustering(n_clusters, device="cpu", n_jobs=1, **parameters)
    return model.fit(X, sample_weight=weights)


@pytest.mark.parametrize("shape", [(300, 2), (1500, 2), (1500, 4), (600, 10)])
@pytest.mark.parametrize("name", SINGLE_CLUSTERS)
def test_a_single_cluster_is_not_split(name, shape):
    assert fit_mixture(SINGLE_CLUSTERS[name](np.random.default_rng(0), shape)).n_clusters_ == 1


@pytest.mark.parametrize("distribution", ["geometric", "lognormal"])
def test_uneven_weights_make_no_clusters(distribution):
    rng = np.random.default_rng(0)
    X = SINGLE_CLUSTERS["correlated Gaussian"](rng, (500, 4))
    assert fit_mixture(X, weights=getattr(rng, distribution)(0.25, size=500)).n_clusters_ == 1


@pytest.mark.parametrize(("load", "min_ari"), [(load_iris, 0.88), (load_wine, 0.88)])
def test_three_classes_of_real_data_are_found(load, min_ari):
    X, classes = load(return_X_y=True)
    model = fit_mixture(X)
    assert model.n_clusters_ == 3
    assert ari(classes, model.labels_) > min_ari


@pytest.mark.parametrize(("k", "distance", "min_ari"), [(2, 3.4, 0.8), (5, 3.6, 0.68)])
def test_overlapping_groups_are_counted(k, distance, min_ari):
    X, groups = generate_groups(5000, k, 6, distance)
    model = fit_mixture(X)
    assert model.n_clusters_ == k
    assert ari(groups, model.labels_) > min_ari


def test_a_distant_group_does_not_hide_overlapping_ones():
    X, groups = generate_groups(3000, 4, 5, 3.6)
    X[groups == 0] += 12
    assert fit_mixture(X).n_clusters_ == 4


def test_the_search_grows_beyond_its_first_seeds():
    groups = np.arange(1500) % 25
    X = 9 * np.c_[groups % 5, groups // 5] + np.random.default_rng(0).normal(size=(1500, 2))
    assert ari(groups, fit_mixture(X).labels_) > 0.99
    assert fit_mixture(X, max_clusters=6).n_clusters_ <= 6


def test_units_and_skew_do_not_matter():
    X, groups = generate_groups(1500, 3, 4, 5)
    distorted = np.c_[np.exp(X[:, 0]), 1e9 + X[:, 1], 1e-200 * X[:, 2], 1e200 * X[:, 3]]
    assert ari(groups, fit_mixture(distorted).labels_) > ari(groups, fit_mixture(X).labels_) - 0.03


def test_no_row_needs_to_be_complete():
    X, groups = generate_groups(3000, 3, 8, 7)
    X[np.arange(len(X)), np.arange(len(X)) % 8] = np.nan
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    assert ari(groups, fit_mixture(X).labels_) > 0.95


@pytest.mark.parametrize("n_clusters", [None, 3])
def test_outliers_get_no_cluster_of_their_own(n_clusters):
    X, groups = generate_groups(1500, 3, 4, 5)
    X[:4] += [[1e5], [300], [300.5], [-40]]
    model = fit_mixture(X, n_clusters)
    assert model.n_clusters_ == 3
    assert ari(groups, model.labels_) > 0.9


def test_a_block_of_identical_rows_is_a_cluster():
    X, groups = generate_groups(1500, 2, 3, 6)
    X[:600], groups[:600] = -8, 2
    assert ari(groups, fit_mixture(X).labels_) > 0.97


def test_two_rounded_groups_in_one_column_are_found():
    groups = np.arange(20_000) % 2
    ages = np.random.default_rng(0).normal(30 + 20 * groups, 3).round()
    assert ari(groups, fit_mixture(ages[:, None]).labels_) > 0.99


def test_discrete_columns_alone_show_groups():
    rng, groups = np.random.default_rng(0), np.arange(900) % 3
    X = np.where(rng.random((900, 8)) < 0.6, groups[:, None], rng.integers(4, size=(900, 8)))
    assert ari(groups, fit_mixture(X, categorical_features=range(8)).labels_) > 0.9


@pytest.mark.parametrize(("row_count", "k"), [(400, 1), (400, 7), (400, 40), (12, 12)])
def test_n_clusters_is_met_without_any_groups(row_count, k):
    X = np.random.default_rng(0).normal(size=(row_count, 3))
    model = fit_mixture(X, k)
    assert_array_equal(np.unique(model.labels_), np.arange(k))
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_passes_over_all_rows_improve_on_a_small_sample():
    X, groups = generate_groups(30_000, 3, 3, 3.6)
    scores = [
        ari(groups, fit_mixture(X, 3, sample_size=128, max_iter=count).labels_) for count in (1, 3)
    ]
    assert scores[1] > scores[0] + 0.01
