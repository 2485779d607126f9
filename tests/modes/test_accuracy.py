"""AutoKModes with default parameters, on tables with known ground truth."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score as ari

from bench.planted import generate_independent_table, generate_planted_suite, generate_planted_table
from gpuclust import AutoKModes


def fit_model(X, n_clusters=None, weights=None, **parameters):
    return AutoKModes(n_clusters, device="cpu", **parameters).fit(X, sample_weight=weights)


def resample_values(X, fraction, rng):
    return np.where(rng.random(X.shape) < fraction, rng.permuted(X, axis=0), X)


@pytest.mark.parametrize("k", [2, 3, 7, 20, 100])
def test_selects_the_true_cluster_count(k):
    X, classes = generate_planted_table(max(500, 50 * k), k, 24, signal=0.7, seed=k)
    model = fit_model(X)
    assert model.n_clusters_ == k
    assert ari(classes, model.labels_) > 0.98
    assert model.evidence_["k"][model.evidence_["log_odds"].argmax()] == k


def test_selecting_k_loses_little_accuracy_on_overlapping_classes():
    losses = [
        ari(classes, fit_model(X, classes.max() + 1).labels_) - ari(classes, fit_model(X).labels_)
        for X, classes in generate_planted_suite(seed=11, count=9)
    ]
    assert np.mean(losses) < 0.05


def test_recovers_many_overlapping_classes():
    X, classes = generate_planted_table(5000, 60, 40, levels=(2, 5), signal=0.5)
    assert ari(classes, fit_model(X).labels_) > 0.9


def test_continuous_data_is_not_oversegmented():
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(3, 30))
    X = np.digitize(rng.normal(size=(5000, 3)) @ directions, [-1, 0, 1])
    assert 2 <= fit_model(X).n_clusters_ <= 32


def test_reaching_max_clusters_warns():
    X, _ = generate_planted_table(1000, 12, 24, signal=0.7)
    with pytest.warns(UserWarning, match="raise max_clusters"):
        assert fit_model(X, max_clusters=5).n_clusters_ == 5


SHAPES = [
    (200, 20, 4),
    (1000, 2, 30),
    (1000, 6, 2),
    (3000, 7, 2),
    (1000, 5, 4),
    (1000, 12, 2),
    (300, 100, 2),
]
COPIES = {
    "once": lambda rng, n: None,
    "five times": lambda rng, n: np.full(n, 5),
    "unevenly": lambda rng, n: rng.geometric(0.25, n),
    "by survey weights": lambda rng, n: rng.lognormal(size=n),
}


@pytest.mark.parametrize("copies", COPIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_independent_columns_give_one_cluster_for_any_duplication(shape, copies):
    rng = np.random.default_rng(0)
    for evenness in (100, 1):
        X = generate_independent_table(*shape, evenness=evenness)
        assert fit_model(X, weights=COPIES[copies](rng, len(X))).n_clusters_ == 1


@pytest.mark.parametrize("shape", [(40_000, 6, 3), (40_000, 14, 2), (40_000, 12, 5)])
def test_independent_columns_are_one_cluster_when_sampled(shape):
    X = np.tile(generate_independent_table(*shape, evenness=1), (3, 1))
    assert fit_model(X, sample_size=2000).n_clusters_ == 1


@pytest.mark.parametrize("shape", [(10, 8, 4), (20, 10, 2), (40, 5, 3)])
def test_few_duplicated_noise_rows_give_one_cluster(shape):
    for seed in range(5):
        X = generate_independent_table(*shape, evenness=0.3, seed=seed)
        assert len(np.unique(X, axis=0)) <= 5 or fit_model(np.repeat(X, 5, axis=0)).n_clusters_ == 1


@pytest.mark.parametrize("seed", range(4))
def test_noise_row_below_one_percent_of_weight_is_not_a_cluster(seed):
    weights = np.random.default_rng(seed).zipf(2.2, 1000)
    n_heavy = (weights >= weights.sum() / 100).sum()
    assert (
        fit_model(generate_independent_table(1000, 20, 5), weights=weights).n_clusters_
        <= 1 + n_heavy
    )


def test_uneven_duplication_adds_no_clusters():
    X, classes = generate_planted_table(800, 4, 16, signal=0.6)
    copies = np.random.default_rng(0).geometric(0.2, len(X))
    model = fit_model(np.repeat(X, copies, axis=0))
    assert model.n_clusters_ == 4
    assert ari(np.repeat(classes, copies), model.labels_) > 0.95


@pytest.mark.parametrize(("k", "signal"), [(2, 1.0), (4, 1.0), (3, 0.98), (25, 0.995)])
def test_nearly_identical_rows_are_not_discounted_as_duplicates(k, signal):
    X, classes = generate_planted_table(1000, k, 12, levels=(5, 5), signal=signal)
    assert ari(classes, fit_model(X).labels_) > 0.99


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize(("k", "n_informative"), [(2, 2), (3, 2), (4, 2), (2, 3), (3, 3)])
def test_recovers_classes_with_disjoint_levels_when_all_rows_repeat(n, k, n_informative):
    rng, classes = np.random.default_rng(0), np.arange(n) % k
    informative = 2 * classes[:, None] + rng.integers(2, size=(n, n_informative))
    assert (
        ari(classes, fit_model(np.column_stack([informative, rng.integers(4, size=n)])).labels_)
        == 1
    )


def test_block_of_identical_rows_among_noisy_classes_is_a_cluster():
    X, classes = generate_planted_table(1000, 3, 16, signal=0.6)
    X[:200], classes[:200] = 99, 3
    assert ari(classes, fit_model(X).labels_) > 0.95


EXTRA_COLUMNS = {
    "copies": lambda X, rng: X[:, :3],
    "one column four times": lambda X, rng: X[:, [0] * 4],
    "recodings": lambda X, rng: 50 - X[:, :3],
    "noisy copies": lambda X, rng: resample_values(X[:, :3], 0.05, rng),
    "coarser copies": lambda X, rng: X[:, :3] // 2,
    "constant": lambda X, rng: np.zeros((len(X), 1), int),
    "id": lambda X, rng: np.arange(len(X))[:, None],
    "many levels": lambda X, rng: rng.integers([100, 1000], size=(len(X), 2)),
}


@pytest.mark.parametrize("n_clusters", [None, 6])
@pytest.mark.parametrize("extra", EXTRA_COLUMNS)
def test_uninformative_columns_do_not_reduce_accuracy(extra, n_clusters):
    X, classes = generate_planted_table(1500, 6, 20, signal=0.45, seed=1)
    wider = np.hstack([X, EXTRA_COLUMNS[extra](X, np.random.default_rng(0))])
    baseline = ari(classes, fit_model(X, n_clusters).labels_)
    assert ari(classes, fit_model(wider, n_clusters).labels_) > baseline - 0.015 > 0.85


def test_high_cardinality_id_and_constant_columns_do_not_reduce_accuracy():
    X, classes = generate_planted_table(100_000, 5, 16, signal=0.6)
    many = np.random.default_rng(0).integers(30_000, size=len(X))
    model = fit_model(np.column_stack([X, many, np.arange(len(X)), np.ones(len(X), int)]))
    assert model.n_clusters_ == 5
    assert ari(classes, model.labels_) > ari(classes, fit_model(X).labels_) - 0.005


def test_duplicated_noise_column_adds_no_clusters():
    X = generate_independent_table(1000, 10, 4)
    assert fit_model(np.hstack([X, X[:, :2]])).n_clusters_ == 1


def test_conditionally_independent_columns_are_kept():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=600)
    informative = resample_values(np.tile(classes[:, None], 3), 0.05, rng)
    assert (
        ari(
            classes,
            fit_model(np.hstack([informative, generate_independent_table(600, 5, 3)])).labels_,
        )
        > 0.95
    )


def test_both_conditionally_independent_columns_affect_predict():
    rng = np.random.default_rng(0)
    X, classes = generate_planted_table(3000, 4, 8, levels=(4, 4), signal=0.6)
    informative = resample_values(np.tile(classes[:, None], 2), 0.1, rng)
    model = fit_model(np.hstack([informative, X]))
    for column in (0, 1):
        rows = np.full((4, 10), -1)
        rows[:, column] = np.arange(4)
        assert len(set(model.predict(rows))) == 4


def test_given_n_clusters_restores_duplicate_columns_without_other_structure():
    classes = np.arange(600) % 3
    X = np.column_stack([classes, classes, classes, generate_independent_table(600, 5, 3)])
    assert ari(classes, fit_model(X, 3).labels_) == 1


def test_heavy_row_is_always_in_the_sample():
    X, classes = generate_planted_table(60_000, 2, 24, signal=0.6)
    X[::10], classes[::10] = 99, 2
    assert ari(classes, fit_model(X, sample_size=500).labels_) > 0.97


@pytest.mark.parametrize("k", [1, 2, 9, 40])
def test_cost_table_yields_exactly_n_clusters(k):
    X = generate_independent_table(300, 4, 3)
    model = fit_model(X, k)
    assert_array_equal(np.unique(model.labels_), np.arange(k))
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.labels_)


def test_table_of_thousands_of_columns_does_not_overflow():
    X, classes = generate_planted_table(120, 3, 3000, signal=0.5)
    assert ari(classes, fit_model(X).labels_) == 1


def test_decision_graph_ranks_one_row_of_each_class_first():
    X, _ = generate_planted_table(900, 3, 20, signal=0.9)
    graph = fit_model(X).decision_graph_
    assert_array_equal(graph["score"], graph["density"] * graph["distance"])
    assert (np.diff(graph["score"]) <= 0).all()
    assert graph["score"][2] > 3 * graph["score"][3]


def test_groups_beyond_the_254th_level_are_found():
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=20_000)
    X = 500 * classes[:, None] + rng.integers(500, size=(20_000, 6))
    assert ari(classes, AutoKModes().fit_predict(X)) > 0.99


@pytest.mark.parametrize("row_count", [2000, 100_000])
@pytest.mark.parametrize("divisors", [(1, 10, 50), (1, 5, 20, 100, 300)])
def test_nested_columns_add_no_clusters(row_count, divisors):
    X, _ = generate_planted_table(row_count, 4, 12, levels=(6, 6), signal=0.6)
    cities = np.random.default_rng(1).integers(max(200, 2 * divisors[-1]), size=(row_count, 1))
    assert AutoKModes().fit(np.hstack([X, cities // divisors])).n_clusters_ == 4


@pytest.mark.parametrize("distinct_count", [16, 17, 60])
def test_often_repeated_rows_are_a_list_of_clusters(distinct_count):
    rng = np.random.default_rng(0)
    classes = rng.integers(distinct_count, size=6000)
    X = rng.integers(20, size=(distinct_count, 6))[classes]
    assert ari(classes, AutoKModes().fit_predict(X)) == 1


def test_too_many_given_clusters_do_not_fall_back_on_redundant_columns():
    X, classes = generate_planted_table(600, 2, 8, levels=(2, 2), signal=0.5, seed=1)
    cities = np.random.default_rng(1).integers(40, size=(600, 1))
    labels = AutoKModes(10).fit_predict(np.hstack([X, cities, cities // 4]))
    assert ari(cities[:, 0] // 4, labels) < 0.1
    assert ari(classes, labels) > 0.05


@pytest.mark.parametrize("seed", range(4))
def test_giving_the_found_count_gives_the_found_clusters(seed):
    X, _ = generate_planted_table(1500, 4, 16, levels=(2, 4), signal=0.5, imbalance=20, seed=seed)
    found = AutoKModes().fit(X)
    assert_array_equal(AutoKModes(found.n_clusters_).fit_predict(X), found.labels_)
