"""The cluster count under default settings must not depend on the row count."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import fcluster, is_monotonic, is_valid_linkage
from sklearn.cluster.tests.common import generate_clustered_data
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from bench.distributions import (
    NEAR_DUPLICATES,
    QUANTIZED,
    TRIANGLE,
    UNIMODAL,
    generate_sample,
    sample_mixture,
)
from bench.numeric_suite import compute_ari
from gpuclust import GridDensityPeaks, NaturalClustering, TableClustering


@pytest.fixture(params=[NaturalClustering, GridDensityPeaks])
def method(request):
    return lambda *args, **options: request.param(*args, device="cpu", n_jobs=1, **options)


@pytest.mark.parametrize("name", [*QUANTIZED, *NEAR_DUPLICATES])
def test_ties_and_replicates_create_no_clusters(method, name):
    X, expected = generate_sample(name, 20_000)
    model = method().fit(X)
    assert model.n_clusters_ == expected.max() + 1
    assert model.n_clusters_ == 1 or compute_ari(model.labels_, expected) > 0.97
    assert_array_equal(model.points_, np.unique(X, axis=0))
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.get_labels(resolution=1), model.labels_)
    assert model.get_labels(resolution=2).max() >= model.labels_.max()


@pytest.mark.parametrize("name", ["integer age", "ten copies", "3 sigma, 2-D"])
def test_row_order_and_weights_are_handled_as_duplicates(method, name):
    X, rng = generate_sample(name, 20_000)[0], np.random.default_rng(0)
    weights = rng.integers(0, 3, len(X))
    rows = rng.permutation(np.repeat(np.arange(len(X)), weights))
    assert_array_equal(
        method().fit(X, sample_weight=weights).labels_[rows], method().fit_predict(X[rows])
    )


@pytest.mark.parametrize("name", ["integer age", "ten copies"])
def test_n_clusters_also_ignores_ties_and_replicates(method, name):
    X, expected = generate_sample(name, 20_000)
    assert adjusted_rand_score(expected, method(3).fit_predict(X)) > 0.97


@pytest.mark.parametrize("name", ["4 sigma, 1-D", "3 sigma, 2-D", "grid of 9"])
def test_a_shallow_valley_is_found_among_many_rows(method, name):
    X, expected = generate_sample(name, 100_000)
    model = method().fit(X)
    assert model.n_clusters_ == expected.max() + 1
    assert compute_ari(model.labels_, expected) > 0.65  # the best borders score 0.75 to 0.91


@pytest.mark.parametrize("name", UNIMODAL)
def test_a_unimodal_distribution_is_one_cluster(method, name):
    counts = [method().fit(generate_sample(name, 2000, seed)[0]).n_clusters_ for seed in range(30)]
    assert counts.count(1) >= 28


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_tail_has_no_fragments(method, seed):
    assert method().fit(generate_sample("lognormal", 100_000, seed)[0]).n_clusters_ == 1


@pytest.mark.parametrize(
    "name", ["rings", "binary column", "100 rows each", "tight, 100 rows each"]
)
def test_curves_real_gaps_and_many_small_clusters_are_kept(method, name):
    X, expected = generate_sample(name, 20_000)
    model = method().fit(X)
    assert model.n_clusters_ == expected.max() + 1
    assert compute_ari(model.labels_, expected) > 0.99


def test_three_clusters_of_20_rows_are_found(method):
    assert method().fit(generate_clustered_data(n_clusters=3)).n_clusters_ == 3


@pytest.mark.parametrize("point_count", [3, 12, 13, 17, 30, 50])
def test_few_heavily_repeated_rows_are_a_cluster_each(method, point_count):
    points = np.random.default_rng(0).random((point_count, 2)) * 100
    model = method().fit(points.repeat(1500, axis=0))
    assert model.n_clusters_ == point_count and model.labels_.min() == 0


@pytest.mark.parametrize(("point_count", "weight"), [(13, 2), (30, 10), (200, 1e6)])
def test_repeating_all_rows_of_a_larger_sample_changes_nothing(method, point_count, weight):
    X = np.random.default_rng(0).normal(size=(point_count, 2))
    weights = np.full(point_count, weight)
    assert_array_equal(method().fit(X, sample_weight=weights).labels_, method().fit_predict(X))


@pytest.mark.parametrize("column_count", [1, 2])
def test_a_coarsely_rounded_gaussian_is_one_cluster(method, column_count):
    X = np.random.default_rng(0).normal(0, 0.8, (20_000, column_count)).round()
    assert method().fit(X).n_clusters_ == 1


def test_a_short_histogram_keeps_its_two_modes(method):
    samples = (generate_sample("rounded 1-D", 2000, seed)[0] for seed in range(20))
    assert [method().fit(X).n_clusters_ for X in samples].count(2) >= 18


@pytest.mark.parametrize("name", ["3 sigma, 2-D", "ten copies"])
def test_the_linkage_agrees_with_the_labels(name):
    model = NaturalClustering(device="cpu").fit(generate_sample(name, 20_000)[0])
    assert is_valid_linkage(model.linkage_, throw=True) and is_monotonic(model.linkage_)
    cut = fcluster(model.linkage_, model.n_clusters_, "maxclust")[model.initial_labels_]
    assert model.n_clusters_ > 1 and adjusted_rand_score(cut, model.labels_) > 0.99
    cores = model.core_indices_
    assert_array_equal(model.initial_labels_[cores], np.arange(len(cores)))


def test_the_decision_graph_has_one_candidate_center_per_group():
    X, expected = generate_sample("ten copies", 20_000)
    model = GridDensityPeaks(device="cpu").fit(X)
    assert np.count_nonzero(model.delta_) <= len(X) // 10
    assert_array_equal(model.labels_[model.centers_], [0, 1, 2])
    model.select_centers(min_delta=4)
    assert adjusted_rand_score(expected, model.labels_) > 0.97


@pytest.mark.parametrize("row_count", [2_000, 20_000, 100_000])
def test_a_table_with_an_integer_column_keeps_its_groups(row_count):
    centers, rng = [[25, 30e3], [45, 90e3], [68, 45e3]], np.random.default_rng(0)
    age, income = sample_mixture(rng, row_count, centers, [3, 5e3])[0].T
    table = {"age": age.round(), "income": income.round(2)}
    assert TableClustering(n_jobs=1).fit(table).n_clusters_ == 3


def test_a_table_with_a_zero_inflated_column_keeps_its_groups():
    rng = np.random.default_rng(0)
    X, expected = sample_mixture(rng, 20_000, TRIANGLE)
    refund = (rng.lognormal(3, 1, len(X)) * (rng.random(len(X)) < 0.3)).round(2)
    model = TableClustering(n_jobs=1).fit({"a": X[:, 0], "b": X[:, 1], "refund": refund})
    assert adjusted_rand_score(expected, model.labels_) > 0.9


def test_a_gap_that_a_third_piece_fills_is_no_valley():
    """With noise columns, the pieces of a ring overlap along it."""
    rng = np.random.default_rng(1)
    rng.normal(size=2_384_000)  # advances to a sample on which two such pieces are tested first
    X, _ = make_circles(20_000, factor=0.5, noise=0.05, random_state=1)
    X = np.column_stack([X, 0.05 * rng.normal(size=(20_000, 4))])
    assert NaturalClustering().fit(X).n_clusters_ == 2
