"""The natural score of given labels."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons

from gpuclust import natural_score
from tests.natural.data import make_separated_blobs

X, TRUTH = make_separated_blobs([200, 200, 200], gap=8)

both_variants = pytest.mark.parametrize("variant", ["refined", "published"])


@both_variants
def test_ground_truth_scores_higher_than_wrong_labels(variant):
    wrong = [
        np.random.default_rng(0).integers(3, size=len(X)),
        (X[:, 1] > 0).astype(int),
        2 * TRUTH + (X[:, 1] > 0),
        np.where(X[:, 1] > 0, -1, TRUTH),
        np.zeros(len(X), int),
    ]
    best = natural_score(X, TRUTH, variant=variant)
    assert all(natural_score(X, labels, variant=variant) < best for labels in wrong)


@both_variants
def test_moons_score_higher_than_kmeans_labels(variant):
    moons, truth = make_moons(1000, noise=0.05, random_state=0)
    halves = KMeans(2, random_state=0).fit_predict(moons)
    assert natural_score(moons, truth, variant=variant) > natural_score(
        moons, halves, variant=variant
    )


@pytest.mark.parametrize("dim", [1, 2, 16])
def test_splits_of_a_gaussian_score_below_zero(dim):
    points, _ = make_separated_blobs([2000], dim)
    splits = [KMeans(k, random_state=0).fit_predict(points) for k in (2, 3, 8)]
    assert all(natural_score(points, labels) < 0 for labels in splits)


@both_variants
@pytest.mark.parametrize("labels", [0 * TRUTH, 0 * TRUTH - 1, -TRUTH], ids=["one", "noise", "both"])
def test_fewer_than_two_classes_score_zero(variant, labels):
    assert natural_score(X, labels, variant=variant) == 0


@both_variants
@pytest.mark.parametrize("n", [1, 2, 3, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singletons_have_a_finite_score(variant, n, dtype):
    for labels in (np.arange(n), np.arange(n) == 0, np.arange(n) - (n - 2)):
        assert -10 < natural_score(X[:n].astype(dtype), labels, variant=variant) <= 0.01


def test_distant_singleton_scores_near_zero():
    points = np.vstack([X[:200], [[1e6, 0]]])
    assert abs(natural_score(points, np.arange(201) == 200)) < 0.2 < natural_score(X, TRUTH)


def test_repeated_values_score_as_clusters():
    values = np.repeat([[0], [1], [5]], 500, axis=0)
    assert natural_score(values, values[:, 0]) > natural_score(values, values[:, 0] > 1) > 0


@both_variants
def test_score_is_invariant_to_order_scale_duplication_and_label_names(variant):
    labels = np.where(X[:, 1] > 1.5, -1, TRUTH)
    expected = pytest.approx(natural_score(X, labels, variant=variant))
    order = np.random.default_rng(0).permutation(len(X))
    assert natural_score(X[order], labels[order], variant=variant) == expected
    assert natural_score(X * 1e200, labels, variant=variant) == expected
    assert natural_score(np.vstack([X] * 3), np.tile(labels, 3), variant=variant) == expected
    for names in (
        [7, 10**12, 0, -5],
        [2.0, 1.0, 0.0, np.nan],
        ["b", "c", "a", None],
        [5, 6, 7, None],
    ):
        renamed = np.array(names, object if None in names else None)[labels]
        assert natural_score(X, renamed, variant=variant) == expected


@both_variants
def test_integer_weights_equal_duplicated_rows(variant):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    copies = natural_score(
        np.repeat(X, weights, axis=0), np.repeat(TRUTH, weights), variant=variant
    )
    assert natural_score(X, TRUTH, variant=variant, sample_weight=weights) == copies


def test_cosine_ignores_lengths():
    directions = X + np.array([-8, 20])
    stretched = directions * np.random.default_rng(0).uniform(1, 50, (len(X), 1))
    expected = natural_score(directions, TRUTH, metric="cosine")
    assert natural_score(stretched, TRUTH, metric="cosine") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (TRUTH[1:], {}, r"shape \(600,\)"),
        (TRUTH / 2, {}, "row 200 has 0.5"),
        (np.where(TRUTH, np.inf, 0), {}, "row 200 has inf"),
        (np.array([1, "a"] * 300, object), {}, "all integers or all text"),
        (TRUTH, {"variant": "best"}, "variant must be"),
        (TRUTH, {"metric": "precomputed"}, "published"),
    ],
)
def test_invalid_input_is_rejected(labels, options, message):
    with pytest.raises(ValueError, match=message):
        natural_score(X, labels, **options)
