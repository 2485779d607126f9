"""TableClustering: roles, scaling, missing values, the choice of method, and predict."""

import datetime
import decimal
import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine, make_moons
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import NaturalClustering, TableClustering
from gpuclust.tables.students import student_table
from tests.support.tables import make_categories, make_two_blobs

N = 200
RNG = np.random.default_rng(0)
WORDS = np.array(["lorem", "ipsum", "dolor", "sit", "amet", "elit"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def replace_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def test_recovers_student_groups_and_roles(students, groups):
    model = TableClustering().fit(students)
    assert ari(groups, model.labels_) > 0.98
    assert model.roles_ == {
        **dict.fromkeys(["student_id", "name"], "id"),
        **dict.fromkeys(["maths", "physics", "literature", "study_hours"], "number"),
        **dict.fromkeys(["region", "scholarship"], "category"),
        "enrolled": "date",
    }
    assert (model.method_, "are separate" in model.method_reason_) == ("natural", True)


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("row", np.arange(N), "id"),
        ("matric", RNG.permutation(N) + 5000, "id"),
        ("roll", RNG.permutation(5 * N)[:N], "id"),
        ("x", np.arange(N), "number"),
        ("StudentID", RNG.permutation(10**6)[:N], "id"),
        ("student no.", RNG.permutation(10**6)[:N], "id"),
        ("order_id", [*map(str, range(N - 1)), "A17"], "id"),
        ("income", RNG.permutation(10**6)[:N], "number"),
        ("region_id", RNG.integers(5, size=N), "category"),
        ("tag", [f"T{row}" for row in range(N)], "id"),
        ("first name", RNG.choice(WORDS, N), "id"),
        ("course_name", RNG.choice(WORDS, N), "category"),
        ("remark", [" ".join(RNG.choice(WORDS, 8)) for _ in range(N)], "text"),
        ("doors", RNG.choice(["2", "3", "4", "5more"], N), "category"),
        ("continent", RNG.choice(["NA", "EU"], N), "category"),
        ("mark", RNG.choice(["1.5", "2.5", "?", ""], N), "number"),
        (
            "price",
            [decimal.Decimal(int(cents)) / 100 for cents in RNG.integers(999, size=N)],
            "number",
        ),
        ("passed", RNG.integers(2, size=N), "category"),
        ("seen", [f"2024-01-{1 + row % 28:02}T10:00:00+01:00" for row in range(N)], "date"),
        ("born", [f"{1 + row % 28} Mar 2001" for row in range(N)], "date"),
        ("version", RNG.choice(["1.2.10", "1.2.3", "2.1.11"], N), "category"),
        ("branch", pa.array(RNG.integers(30, size=N)).dictionary_encode(), "category"),
        ("school", ["one"] * N, "constant"),
        ("nothing", [None] * N, "constant"),
        ("lists", [[row] for row in range(N)], "ignore"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_infers_column_role(name, cells, role):
    X, truth = make_two_blobs()
    model = TableClustering().fit({name: cells, "a": X[:, 0], "b": X[:, 1]})
    assert model.roles_[name] == role
    if role != "number":
        assert ari(truth, model.labels_) == 1


def test_discrete_column_splits_clusters_only_if_named_like_an_axis():
    X, truth = make_two_blobs()
    discrete = 20 * (np.arange(N) // 2 % 2)
    assert (
        ari(truth, TableClustering().fit_predict({"a": X[:, 0], "b": X[:, 1], "c": discrete})) == 1
    )
    assert TableClustering().fit({"x": X[:, 0], "y": X[:, 1], "z": discrete}).n_clusters_ == 4


def test_bins_from_pandas_cut_are_levels():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"age": pandas.cut(np.arange(N), [-1, 99, N])})
    assert TableClustering().fit(frame).columns_[0].levels == ["(-1, 99]", "(99, 200]"]


def test_roles_are_overridden_by_name(students):
    roles = {"maths": "ignore", "physics": "category", "enrolled": "number", "student_id": "number"}
    model = TableClustering(roles=roles).fit(students)
    assert roles.items() <= model.roles_.items()
    assert_array_equal(model.predict(students.drop_columns("maths")), model.labels_)
    with pytest.raises(ValueError, match="no column is named 'math'"):
        TableClustering(roles={"math": "id"}).fit(students)
    with pytest.raises(ValueError, match="must be one of"):
        TableClustering(roles={"maths": "numeric"}).fit(students)


@pytest.mark.parametrize("method", ["natural", "modes"])
def test_pandas_polars_and_arrow_agree(students, method):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    plain = students.to_pandas()
    typed = plain.astype({"region": "category", "maths": "Int64", "scholarship": "boolean"})
    typed["enrolled"] = pandas.to_datetime(typed["enrolled"])
    in_polars = polars.from_arrow(students)
    categorical = in_polars.with_columns(polars.col("region").cast(polars.Categorical))
    model = TableClustering(method=method).fit(students)
    for frame in (plain, typed, plain.astype(object), in_polars, categorical):
        assert_array_equal(clone(model).fit_predict(frame), model.labels_)
        assert_array_equal(model.predict(frame), model.labels_)
    assert plain.equals(students.to_pandas())


def test_none_nan_and_na_are_one_missing_level():
    pandas = pytest.importorskip("pandas")
    columns, truth = make_categories()
    frame = pandas.DataFrame(columns, dtype=object)
    frame.iloc[:3, 0] = [None, np.nan, pandas.NA]
    model = TableClustering().fit(frame)
    assert (model.columns_[0].n_missing, len(model.columns_[0].levels)) == (3, 4)
    assert ari(truth, model.labels_) > 0.95


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_order_of_rows_and_columns_does_not_matter(students, method):
    order = np.random.default_rng(1).permutation(len(students))
    labels = TableClustering(method=method).fit_predict(students)
    assert_array_equal(
        TableClustering(method=method).fit_predict(students.take(order)), labels[order]
    )
    reversed_columns = students.select(students.column_names[::-1])
    assert ari(labels, TableClustering(method=method).fit_predict(reversed_columns)) > 0.99


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_any_method_can_be_forced_on_any_table(students, groups, method):
    assert ari(groups, TableClustering(4, method=method).fit_predict(students)) > 0.8
    for table, k in ((make_categories()[0], 3), (make_two_blobs()[0], 2)):
        model = TableClustering(k, method=method).fit(table)
        assert (model.method_, len(set(model.labels_))) == (method, k)


def test_discrete_columns_select_the_modes_method(rng):
    columns, truth = make_categories()
    as_digits = {name: np.unique(c, return_inverse=True)[1] + 1 for name, c in columns.items()}
    noise = {f"n{at}": column for at, column in enumerate(rng.normal(size=(6, len(truth))))}
    for table in (columns, as_digits, columns | noise):
        model = TableClustering().fit(table)
        assert (model.method_, model.n_clusters_) == ("modes", 3)
        assert ari(truth, model.labels_) > 0.95


def test_category_separates_groups_that_overlap_in_continuous_columns(rng):
    truth = np.arange(3000) % 3
    marks = rng.normal(size=(2, 3000)) + np.take([0, 1.6, 12], truth)
    track = np.where(rng.random(3000) < 0.95, truth, rng.integers(3, size=3000))
    table = {"maths": marks[0], "art": marks[1], "track": WORDS[track]}
    assert ari(truth, TableClustering(roles={"track": "ignore"}).fit_predict(table)) < 0.8
    model = TableClustering().fit(table)
    assert (model.method_, ari(truth, model.labels_) > 0.9) == ("mixture", True)


def test_different_units_are_scaled(rng):
    wine = load_wine()
    model = TableClustering(method="natural").fit(
        dict(zip(wine.feature_names, wine.data.T, strict=True))
    )
    assert model.encoder_.is_scaled
    assert ari(wine.target, model.labels_) > ari(
        wine.target, NaturalClustering().fit_predict(wine.data)
    )

    truth = np.arange(400) % 2
    table = {
        "height_m": rng.normal(1.5 + 0.4 * truth, 0.03),
        "pay": rng.normal(5e4, 1e4, 400),
    }
    table["height_m"][0] = 1e12  # one outlier must not dominate the column's scale
    for method in ("auto", "natural"):
        assert ari(truth[1:], TableClustering(method=method).fit_predict(table)[1:]) > 0.95
    assert ari(truth, TableClustering(scale=False).fit_predict(table)) < 0.1


@pytest.mark.parametrize("names", [("x", "y"), ("x0", "x1"), ("easting", "northing")])
def test_plain_coordinates_are_not_distorted(names):
    X = make_two_blobs()[0] * 0.1 + np.arange(N)[:, None] % 4 * (10, 0)
    table = dict(zip(names, X.T, strict=True))
    model = TableClustering().fit(table)
    assert_array_equal(model.encode(table), X)
    assert_array_equal(model.labels_, NaturalClustering().fit_predict(X))


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_imputes_at_extreme_magnitudes(factor):
    X, truth = make_two_blobs()
    X *= (factor, factor * 1e3)
    X[5, 0] = np.nan
    assert ari(truth, TableClustering().fit_predict(X)) == 1


def test_imputed_rows_form_no_separate_cluster(rng):
    X, truth = make_moons(5000, noise=0.05, random_state=0)
    is_missing = rng.random(len(X)) < 0.2
    model = TableClustering().fit({"x": X[:, 0], "y": np.where(is_missing, np.nan, X[:, 1])})
    labels = model.labels_
    n_complete = np.count_nonzero(~is_missing)
    assert len(model.estimator_.points_) < 1.01 * n_complete  # imputed rows are not fitted
    assert labels.max() == 1
    assert ari(truth[~is_missing], labels[~is_missing]) > 0.99
    is_decided = is_missing & ((X[:, 0] < -0.3) | (X[:, 0] > 1.3))  # x alone identifies the moon
    assert ari(truth[is_decided], labels[is_decided]) > 0.95


def test_group_that_always_lacks_one_column_is_still_found(rng):
    truth = np.arange(600) % 3
    X = rng.normal(size=(600, 4)) + 12 * truth[:, None]
    X[truth == 2, 3] = np.nan
    labels = TableClustering().fit_predict(X)
    assert (labels.max(), ari(truth, labels) > 0.95) == (2, True)


def test_clusters_a_table_without_complete_rows(rng):
    truth = np.arange(600) % 2
    X = rng.normal(size=(600, 7)) + 12 * truth[:, None]
    X[np.arange(600), np.arange(600) % 7] = np.nan
    assert ari(truth, TableClustering().fit_predict(X)) > 0.95


@pytest.mark.parametrize("method", ["natural", "modes"])
def test_integer_weights_equal_duplicated_rows(students, method):
    table = students.drop_columns(["student_id", "name"])
    weights = np.random.default_rng(2).integers(4, size=len(table))
    weighted = TableClustering(method=method, scale=True).fit(table, sample_weight=weights)
    copied = clone(weighted).fit(table.take(np.repeat(np.arange(len(table)), weights)))
    assert_array_equal(np.repeat(weighted.labels_, weights), copied.labels_)
    assert_allclose(weighted.columns_[0].quantiles, copied.columns_[0].quantiles)
    assert_array_equal(weighted.labels_, copied.predict(table))


@pytest.mark.parametrize("rows", [[[1.5, 2.5]], [[1.5, 2.5]] * 30, [[1.5, 2.5], [3.5, 0.5]]])
def test_tiny_and_constant_tables_are_one_cluster(rows):
    model = TableClustering().fit(rows)
    assert model.labels_.tolist() == model.predict(rows).tolist() == [0] * len(rows)
    assert "Cluster 0" in str(model.explain())


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_predict_aligns_columns_by_name(students, method):
    model = TableClustering(4, method=method).fit(students)
    shuffled = students.select(students.column_names[:1:-1]).append_column("new", students["name"])
    assert_array_equal(model.predict(shuffled), model.labels_)
    assert model.predict(shuffled[7:8]).tolist() == [model.labels_[7]]
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(students), model.labels_)
    next_term, groups = student_table(300, seed=5)
    assert ari(groups, model.predict(next_term)) > 0.8
    with pytest.raises(ValueError, match="lacks: 'maths', 'physics'"):
        model.predict(students.drop_columns(["maths", "physics"]))


@pytest.mark.parametrize("method", ["natural", "modes"])
def test_predict_flags_out_of_distribution_rows(students, method):
    model = TableClustering(4, method=method).fit(students)
    rows = replace_column(students[:2], "maths", [students["maths"][0].as_py(), 10**6])
    rows = pa.concat_tables([rows, students.take(pa.array([None], pa.int64()))])
    labels, flags = model.predict_with_flags(rows)
    assert labels.tolist() == [model.labels_[0], -1, -1]
    assert flags.to_pylist() == [None, "maths is far out of range", "no values"]


def test_unseen_level_is_flagged_and_ignored():
    columns, _ = make_categories()
    model = TableClustering().fit(columns)
    rows = {name: ["red", "red", "mauve"] for name in columns} | {"q2": ["red", "teal", "teal"]}
    labels, flags = model.predict_with_flags(rows)
    assert labels[0] == labels[1] >= 0
    assert labels[2] == -1
    assert flags.to_pylist()[:2] == [None, "new level of q2"]


def test_equivalent_representations_encode_equally(students):
    model = TableClustering(method="modes").fit(students)
    flags = students["scholarship"].to_numpy()
    days = [day and f"{day:%d.%m.%Y}" for day in students["enrolled"].to_pylist()]
    for values in (flags.astype(int), flags.astype(float), np.where(flags, " TRUE", "False")):
        assert_array_equal(
            model.encode(replace_column(students, "scholarship", values)), model.encode(students)
        )
    model.set_params(date_format="%d.%m.%Y")
    assert_array_equal(
        model.encode(replace_column(students, "enrolled", days)), model.encode(students)
    )


def test_explanation_uses_original_names_and_units(students, groups):
    model = TableClustering(scale=True).fit(students)
    explanation = model.explain()
    assert [c.size for c in explanation.clusters] == np.bincount(model.labels_).tolist()
    label = model.labels_[groups == 2][0]  # generated with marks near 40, mostly in the south
    cluster = explanation.clusters[label]
    traits = {trait.column: trait for trait in cluster.traits}
    maths = students["maths"].to_numpy()[model.labels_ == label]
    assert traits["maths"].value == np.nanquantile(maths, 0.5, method="inverted_cdf")
    assert traits["maths"].others > 70
    assert traits["region"].value == "south"
    assert "enrolled" not in traits
    for row, cells in cluster.typical_rows.items():
        assert model.labels_[row] == label
        assert abs(cells["maths"] - 40) < 5
        assert isinstance(cells["enrolled"], datetime.date)
        assert "name" not in cells
        assert students["name"][row].as_py() in str(model.explain(students))


def test_middle_cluster_and_a_rare_one_are_explained_in_a_large_table(rng):
    sizes = [90_000, 90_000, 90_000, 300]
    x = rng.normal(np.repeat([0, 20, 40, 70], sizes), 1)
    model = TableClustering(4).fit({"depth": x, "width": rng.normal(0, 4, len(x))})
    traits = [[(t.column, round(t.value)) for t in c.traits] for c in model.explain().clusters]
    assert sorted(traits) == [[("depth", middle)] for middle in (0, 20, 40, 70)]


@pytest.mark.parametrize(
    "table", [make_two_blobs(400)[0], make_categories()[0]], ids=["points", "words"]
)
def test_separated_clusters_are_rated_stable(table):
    model = TableClustering().fit(table)
    verdict = model.assess(table)
    assert (verdict.rating, set(verdict.resampled_k)) == ("stable", {model.n_clusters_})
    assert max(verdict.scores, key=verdict.scores.get) == model.n_clusters_ != verdict.runner_up
    assert f"runner-up is k = {verdict.runner_up}" in str(verdict)


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("kind", ["points", "words"])
def test_unstructured_data_is_rated_as_no_structure(kind, k):
    rng = np.random.default_rng(3)
    table = rng.normal(size=(1000, 2)) if kind == "points" else rng.choice(WORDS, (1000, 5))
    verdict = TableClustering(k).fit(table).assess(table)
    assert verdict.rating == "no cluster structure here"
    assert str(verdict).startswith("No cluster structure here")


def test_arbitrary_partition_is_not_rated_stable():
    X, _ = make_two_blobs(1000)
    verdict = TableClustering(6).fit(X).assess(X)
    assert verdict.rating in ("doubtful", "unstable")
    assert min(verdict.cluster_stability) < 0.75


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_gpu_labels_match_cpu_labels(cupy, students, method):
    on_gpu = TableClustering(method=method, device="cuda").fit(students[:200])
    assert on_gpu.device_ == "cuda"
    assert ari(on_gpu.labels_, TableClustering(method=method).fit_predict(students[:200])) > 0.999


@parametrize_with_checks([TableClustering()])
def test_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)
