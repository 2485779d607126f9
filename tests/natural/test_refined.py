"""Clustering quality of the refined variant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, is_monotonic, is_valid_linkage, to_tree
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from bench import shapes
from bench.numeric_suite import compute_ari
from gpuclust import NaturalClustering, knn, natural_neighbors
from tests.natural.data import is_same_partition, make_separated_blobs

VARIANTS = ["refined", "published"]


def fit_model(X, n_clusters=None, sample_weight=None, **options):
    model = NaturalClustering(n_clusters, device="cpu", n_jobs=1, **options)
    return model.fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("dim", [1, 2, 3, 16])
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_unclustered_data_is_one_cluster(draw, dim):
    draw = getattr(np.random.default_rng(dim), draw)
    counts = [fit_model(draw((n, dim))).n_clusters_ for n in (300, 600, 1000, 3000) * 15]
    assert counts.count(1) >= 0.95 * len(counts)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_a_large_gaussian_keeps_its_tail(dim, seed):
    model = fit_model(np.random.default_rng(seed).normal(size=(200_000, dim)))
    assert model.n_clusters_ == 1
    assert (model.labels_ < 0).mean() < 0.002


@pytest.mark.parametrize(
    "draw", [shapes.generate_moons, shapes.generate_rings, shapes.generate_unequal_blobs]
)
@pytest.mark.parametrize("n", [2_000, 50_000])
def test_a_background_is_noise_and_makes_no_clusters(draw, n):
    X, truth = shapes.add_noise(draw(n))
    model = fit_model(X)
    assert model.n_clusters_ == truth.max() + 1
    assert compute_ari(model.labels_, truth) >= 0.98
    is_far = knn(X[truth >= 0], 1, queries=X)[0][:, 0] > 0.05 * np.ptp(X)
    assert (model.labels_[is_far] == -1).mean() > 0.9


def test_the_densest_half_of_a_moon_is_never_noise():
    X, _ = make_moons(5000, noise=0.05, random_state=0)
    radii = knn(X, 10)[0][:, -1]
    assert (fit_model(X).labels_[radii <= np.median(radii)] >= 0).all()


@pytest.mark.parametrize(
    "sizes", [[3, 3], [8] * 3, [10] * 10, [16] * 100, [20_000, 20], [100, 100]], ids=str
)
def test_small_groups_that_lie_apart_are_clusters(sizes):
    X, truth = make_separated_blobs(sizes)
    assert compute_ari(fit_model(X).labels_, truth) > 0.99
    assert fit_model(X).n_clusters_ == len(sizes)


def test_a_compact_cluster_is_not_merged_into_an_elongated_one():
    rng = np.random.default_rng(0)
    line = np.column_stack([np.linspace(0, 100, 300), rng.normal(0, 0.5, 300)])
    labels = fit_model(np.vstack([line, rng.normal([50, 15], 0.1, (13, 2))])).labels_
    assert_array_equal(labels, [0] * 300 + [1] * 13)


@pytest.mark.parametrize("size", [150, 10_000])
def test_a_shallow_dip_in_one_column_is_found(size):
    assert fit_model(make_separated_blobs([size] * 3, dim=1, gap=4)[0]).n_clusters_ == 3


def test_distance_underflow_is_rejected():
    with pytest.raises(ValueError, match="underflow"):
        fit_model(np.vstack([make_separated_blobs([100, 100])[0], [[1e300, 0]]]))


@pytest.mark.parametrize("dim", [1, 2, 8])
def test_adjacent_blobs_are_separated(dim):
    X, truth = make_separated_blobs([1000] * 3, dim, gap=6)
    assert compute_ari(fit_model(X).labels_, truth) > 0.95


@pytest.mark.parametrize("values", [[[0], [1], [2]], [[0, 0], [5, 5], [10, 0]]])
@pytest.mark.parametrize("n_outliers", [0, 20])
def test_a_few_repeated_values_are_a_cluster_each(values, n_outliers):
    outliers = np.random.default_rng(0).uniform(0, 10, (n_outliers, len(values[0])))
    labels = fit_model(np.vstack([np.repeat(values, 500, axis=0), outliers])).labels_[:1500]
    assert labels.min() == 0
    assert is_same_partition(labels, np.repeat([0, 1, 2], 500))


def test_a_repeated_row_is_a_cluster_only_if_it_lies_apart():
    X, truth = make_separated_blobs([100, 100])
    inside, apart = (fit_model(np.vstack([X, [row] * 500])) for row in (X[0], [100, 100]))
    assert is_same_partition(inside.labels_, np.append(truth, [0] * 500))
    assert is_same_partition(apart.labels_, np.append(truth, [2] * 500))
    assert apart.n_clusters_ == 3


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_duplicate_counts_determine_the_clusters_of_rounded_data(dim):
    X, truth = make_separated_blobs([30_000] * 3, dim, gap=5)
    rounded = (2 * X).round()
    assert adjusted_rand_score(truth, fit_model(rounded).labels_) > 0.9


def test_weights_make_clusters_on_an_even_lattice():
    X = np.mgrid[:60, :30].reshape(2, -1).T.astype(float)
    weights = sum(1000 * np.exp(-np.square(X - [x, 15]).sum(axis=1) / 50) for x in (15, 44))
    assert fit_model(X).n_clusters_ == 1
    labels = fit_model(X, sample_weight=weights).labels_
    is_dense = weights > 100
    assert is_same_partition(labels[is_dense], X[is_dense, 0] < 30)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("k", [1, 2, 3, 4, 7, 20, 100, 299, 300])
def test_n_clusters_is_met_exactly(variant, k):
    model = fit_model(make_separated_blobs([100] * 3)[0], k, variant=variant)
    assert model.n_clusters_ == k
    assert set(model.labels_) == set(range(k))


def test_too_few_clusters_join_the_nearest():
    X, truth = make_separated_blobs([200] * 3)
    X[truth == 2, 0] += 40
    assert is_same_partition(fit_model(X, 2).labels_, truth == 2)


def test_given_n_clusters_the_background_is_not_a_cluster():
    X, truth = shapes.add_noise(shapes.generate_unequal_blobs(20_000))
    assert compute_ari(fit_model(X, 5).labels_, truth) > 0.99


def test_given_n_clusters_few_rows_are_split_at_the_largest_gap():
    assert is_same_partition(fit_model([[0], [1], [10], [11]], 2).labels_, [0, 0, 1, 1])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("k", [None, 200])
def test_the_tree_is_a_scipy_linkage_over_the_initial_clusters(variant, k):
    X, _ = make_separated_blobs([300] * 3, gap=30)
    model = fit_model(np.vstack([X, X[:50]]), k, variant=variant)
    n_cores = len(model.core_indices_)
    assert is_valid_linkage(model.linkage_, throw=True)
    assert is_monotonic(model.linkage_)
    assert to_tree(model.linkage_).count == n_cores  # which also checks each merge's count
    assert_array_equal(model.initial_labels_[model.core_indices_], np.arange(n_cores))


def test_the_tree_is_in_the_units_of_the_input():
    X, truth = make_separated_blobs([300] * 3, gap=30)
    model = fit_model(X)
    assert is_same_partition(fcluster(model.linkage_, 3, "maxclust")[model.initial_labels_], truth)
    assert_allclose(fit_model(X * 1000).linkage_[:, 2], 1000 * model.linkage_[:, 2])


def test_the_model_reports_the_natural_k():
    X, _ = make_separated_blobs([300] * 2)
    model = fit_model(X)
    assert model.natural_k_ == natural_neighbors(X).k < model.n_neighbors_
