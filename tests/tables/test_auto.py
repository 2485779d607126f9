"""What method="auto" returns on tables whose groups are known."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import adjusted_rand_score as ari

from bench.planted import generate_planted_table
from bench.table_shapes import (
    SINGLE_CLUSTERS,
    build_table,
    generate_groups,
    generate_single_cluster,
)
from gpuclust import TableClustering
from gpuclust.tables import method_selection

IRRELEVANT_COLUMNS = {
    "category": lambda rng, n: {"extra": rng.choice(list("pqr"), n)},
    "three categories": lambda rng, n: {f"extra_{i}": rng.choice(list("pq"), n) for i in range(3)},
    "nested categories": lambda rng, n: {
        "city": (city := rng.integers(40, size=n)).astype(str) + "c",
        "region": (city // 10).astype(str) + "r",
    },
    "rating": lambda rng, n: {"extra": rng.integers(1, 6, n)},
    "month": lambda rng, n: {"extra": rng.integers(1, 13, n)},
    "mostly zeros": lambda rng, n: {"extra": (rng.random(n) < 0.2) * rng.lognormal(5, 1, n)},
    "mostly missing": lambda rng, n: {
        "extra": np.where(rng.random(n) < 0.3, rng.random(n), np.nan)
    },
}
TABLES = {
    "one cluster": lambda: generate_single_cluster("correlated Gaussian", 600, 3, 0),
    "overlapping groups": lambda: build_table(generate_groups(2500, 3, 3, 4)[0]),
    "moons": lambda: build_table(make_moons(600, noise=0.05, random_state=0)[0]),
}


def fit_table(table, n_clusters=None, **parameters):
    return TableClustering(n_clusters, device="cpu", n_jobs=1, **parameters).fit(table)


@pytest.mark.parametrize("name", TABLES)
def test_an_irrelevant_column_changes_no_label(name):
    table = TABLES[name]()
    expected = fit_table(table).labels_
    for kind, generate in IRRELEVANT_COLUMNS.items():
        extra = generate(np.random.default_rng(1), len(expected))
        assert_array_equal(fit_table(table | extra).labels_, expected, kind)


@pytest.mark.parametrize("name", SINGLE_CLUSTERS)
def test_a_single_cluster_is_not_split(name):
    for dimension in (2, 4):
        assert fit_table(generate_single_cluster(name, 1000, dimension, 0)).n_clusters_ == 1


def test_one_column_and_a_rating_are_one_cluster():
    rng = np.random.default_rng(0)
    table = {"size": rng.normal(size=20_000), "rating": rng.integers(1, 6, 20_000)}
    assert fit_table(table).n_clusters_ == 1


def test_shapes_go_to_natural_core_and_overlapping_groups_to_the_mixture():
    X, groups = make_moons(600, noise=0.05, random_state=0)
    model = fit_table(build_table(X))
    assert (model.method_, ari(groups, model.labels_)) == ("natural", 1)

    X, groups = generate_groups(1500, 3, 6, 3.2)
    model = fit_table(build_table(X))
    assert (model.method_, model.n_clusters_) == ("mixture", 3)
    assert ari(groups, model.labels_) > 0.68


def test_high_dimensional_data_with_clear_neighborhoods_keeps_natural_core():
    X, digits = load_digits(return_X_y=True)
    model = fit_table(build_table(X))
    assert model.method_ == "natural"
    assert ari(digits, model.labels_) > 0.8


def test_a_large_table_is_compared_on_a_sample_and_then_fitted_whole(monkeypatch):
    monkeypatch.setattr(method_selection, "TRIAL_ROW_COUNT", 800)
    X, groups = make_moons(2000, noise=0.05, random_state=0)
    rng = np.random.default_rng(0)
    model = fit_table(build_table(X @ rng.normal(size=(2, 4)) + rng.normal(0, 0.02, (2000, 4))))
    assert (model.method_, len(model.estimator_.points_)) == ("natural", 2000)
    assert ari(groups, model.labels_) > 0.99


def test_related_categories_show_groups_beside_irrelevant_measurements():
    codes, groups = generate_planted_table(1000, 4, 10, signal=0.7)
    table = {f"code_{i}": column.astype(str) + "c" for i, column in enumerate(codes.T)}
    model = fit_table(table | generate_single_cluster("correlated Gaussian", 1000, 2, 0))
    assert model.method_ == "modes"
    assert_array_equal(model.labels_, fit_table(table).labels_)
    assert ari(groups, model.labels_) > 0.9


@pytest.mark.parametrize("agreement", [0.5, 1])
def test_a_category_that_agrees_with_the_numbers_only_helps(agreement):
    X, groups = generate_groups(1500, 3, 4, 3.4)
    rng, table = np.random.default_rng(1), build_table(X)
    codes = np.where(rng.random(1500) < agreement, groups, rng.integers(3, size=1500))
    with_category = fit_table(table | {"plan": np.array(list("abc"))[codes]})
    assert ari(groups, with_category.labels_) > ari(groups, fit_table(table).labels_)


@pytest.mark.parametrize("method", ["auto", "natural"])
@pytest.mark.parametrize("missing_fractions", [(0.7,), (0.4, 0.4)])
def test_imputed_values_form_no_clusters(method, missing_fractions):
    X, _ = generate_groups(12_000, 2, 2, 12)
    rng, table = np.random.default_rng(1), build_table(X)
    for index, fraction in enumerate(missing_fractions):
        is_missing = rng.random(len(X)) < fraction
        table[f"optional_{index}"] = np.where(is_missing, np.nan, rng.normal(size=len(X)))
    assert fit_table(table, method=method).n_clusters_ == 2


def test_skewed_amounts_cluster_as_their_logarithms_do():
    groups = np.repeat([0, 1], [300, 140])
    log_means = np.array([[9, 7.5, 7.5, 7.5, 5.5, 6.5], [8.5, 9.2, 9.6, 7, 8.8, 7]])
    amounts = np.random.default_rng(0).lognormal(log_means[groups], 0.8).round()
    assert ari(groups, fit_table(build_table(amounts)).labels_) > 0.95


def test_the_largest_customers_belong_to_a_segment():
    rng = np.random.default_rng(0)
    orders = np.ceil(rng.lognormal(1.1, 1.1, 3000))
    recency = rng.exponential(400 / np.sqrt(orders)).round().clip(0, 730)
    spending = (orders * rng.lognormal(5.5, 0.8, 3000)).round(2)
    labels = fit_table({"recency": recency, "frequency": orders, "monetary": spending}).labels_
    largest = labels[spending.argsort()[-10:]]
    assert largest.min() >= 0 and np.bincount(labels)[largest].min() > 100


def test_ten_outliers_do_not_decide_the_clusters():
    X, groups = generate_groups(3000, 3, 14, 3)
    X[:10, 0] += 30
    model = fit_table(build_table(X) | {"plan": np.array(list("abc"))[groups]})
    assert model.n_clusters_ == 3
    assert ari(groups, model.labels_) > 0.98


def test_a_rounded_column_makes_no_sheets():
    rng, groups = np.random.default_rng(0), np.arange(6000) % 3
    positions = np.array([[35, 140], [-20, -70], [0, 20]])[groups] + rng.normal(0, 3, (6000, 2))
    magnitudes = (5.5 + rng.exponential(0.4, 6000)).round(1)
    table = {"lat": positions[:, 0], "lon": positions[:, 1], "magnitude": magnitudes}
    assert ari(groups, fit_table(table).labels_) > 0.99

    groups = np.arange(20_000) % 2
    ages, incomes = rng.normal(25 + 35 * groups, 2), rng.normal(30_000 + 40_000 * groups, 6000)
    assert ari(groups, fit_table({"age": ages.round(), "income": incomes.round()}).labels_) == 1


@pytest.mark.parametrize("n_clusters", [None, 3])
def test_species_are_not_split_by_sex(n_clusters):
    rng, species = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 70, 120])
    sex = rng.integers(2, size=340)
    means = np.array([[38.8, 18.3, 190, 3700], [48.8, 18.4, 196, 3730], [47.5, 15, 217, 5080]])
    shifts = (sex[:, None] - 0.5) * [3.6, 1.5, 7, 650]
    X = rng.normal(means[species] + shifts, [2.3, 0.85, 5.5, 300])
    model = fit_table(build_table(X) | {"sex": np.array(["F", "M"])[sex]}, n_clusters)
    assert ari(species, model.labels_) > 0.9


def test_n_clusters_is_not_spent_on_single_rows():
    rng = np.random.default_rng(0)
    centers = np.array([[25, 25, 80], [45, 25, 20], [43, 55, 50], [32, 87, 82], [41, 88, 17]])
    X = rng.normal(np.repeat(centers, [22, 23, 81, 39, 35], axis=0), 9).round()
    sizes = np.bincount(fit_table(build_table(X) | {"sex": rng.choice(["F", "M"], 200)}, 8).labels_)
    assert len(sizes) == 8 and sizes.min() >= 5


def test_an_array_with_a_flag_among_its_first_columns_is_no_lattice():
    X, _ = generate_groups(1000, 3, 4, 4)
    with_flag = np.insert(X, 1, np.random.default_rng(1).integers(2, 4, 1000), axis=1)
    assert_array_equal(fit_table(with_flag).labels_, fit_table(X).labels_)


def test_a_column_that_one_group_lacks_adds_no_cluster():
    rng, groups = np.random.default_rng(0), np.arange(600) % 3
    X = rng.normal(size=(600, 4)) + 7 * np.eye(4)[groups]
    X[groups == 0, 3] = np.nan
    assert ari(groups, fit_table(build_table(X)).labels_) > 0.99


def test_values_near_overflow_go_to_natural_core():
    X, groups = generate_groups(300, 2, 2, 12)
    model = fit_table(build_table(1e300 * X))
    assert (model.method_, ari(groups, model.labels_)) == ("natural", 1)
