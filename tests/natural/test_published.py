"""The published variant and natural neighbors, against the steps written out in full."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cophenet
from scipy.spatial.distance import cdist, squareform

from gpuclust import NaturalClustering, natural_neighbors, natural_score
from gpuclust.natural import spaces
from tests.natural.data import is_same_partition, make_separated_blobs
from tests.support.data import SEEDS


def find_natural_lists(X):
    gaps = cdist(X, X, "sqeuclidean")
    np.fill_diagonal(gaps, np.inf)
    lists, n_reached = np.argsort(gaps, axis=1, kind="stable"), 0
    for k in range(1, min(32, len(X) - 1) + 1):
        n_before, n_reached = n_reached, len(np.unique(lists[:, :k]))
        if n_reached in (n_before, len(X)):
            break
    return lists[:, :k], gaps[np.arange(len(X)), lists[:, k - 1]]


def find_expected_clusters(X):
    """Each core that starts a cluster, densest first, with its set of points."""
    lists, radii = find_natural_lists(X)
    by_density = np.argsort(radii, kind="stable")
    rank, visited, clusters = np.argsort(by_density), set(), {}
    for core in by_density:
        reverse = np.flatnonzero((lists == core).any(axis=1))
        is_core = any(len(q) and (rank[q] > rank[core]).all() for q in (lists[core], reverse))
        if is_core and core not in visited:
            clusters[core], waiting = {core}, [core]
            while waiting:
                if (point := waiting.pop()) not in visited:
                    visited.add(point)
                    sparser = lists[point][rank[lists[point]] > rank[point]]
                    clusters[core].update(sparser)
                    waiting.extend(sparser)
    return clusters


def compute_path_distances(clusters):
    sets = list(clusters.values())
    paths = np.array([[(len(a) + len(b)) / len(a & b) if a & b else 0 for a in sets] for b in sets])
    np.fill_diagonal(paths, 0)
    paths = np.where(paths > 0, paths, paths.max() + 1)
    np.fill_diagonal(paths, 0)
    for via in range(len(paths)):
        paths = np.minimum(paths, np.maximum(paths[:, via, None], paths[via]))
    return paths


def compute_expected_score(paths, classes):
    present, total = set(classes) - {-1}, 0.0
    for own in present if len(present) > 1 else ():
        rows = paths[classes == own]
        if len(rows) > 1:
            inner = rows[:, classes == own].sum() / (len(rows) * (len(rows) - 1))
            outer = min(rows[:, classes == other].mean() for other in present - {own})
            total += len(rows) * (outer - inner) / max(outer, inner)
    return total / len(classes)


def make_sorted_points(seed, decimals):
    X, _ = make_separated_blobs([60, 50, 40], gap=5, seed=seed)
    return np.unique((X * 10**decimals).round(), axis=0)


POINTS = st.builds(make_sorted_points, SEEDS, st.sampled_from([0, 1, 5]))


@given(POINTS)
def test_cores_clusters_and_tree_follow_the_patent(X):
    clusters = find_expected_clusters(X)
    model = NaturalClustering(variant="published").fit(X)
    assert model.natural_k_ == find_natural_lists(X)[0].shape[1]
    assert_array_equal(model.core_indices_, list(clusters))
    if len(clusters) > 1:
        assert_allclose(squareform(cophenet(model.linkage_)), compute_path_distances(clusters))
    holds = np.array(
        [[point in members for members in clusters.values()] for point in range(len(X))]
    )
    gaps = cdist(X, X[list(clusters)])
    gaps[~holds & holds.any(axis=1, keepdims=True)] = np.inf
    assert_array_equal(model.initial_labels_, gaps.argmin(axis=1))


@given(POINTS, SEEDS)
def test_the_score_follows_the_patent(X, seed):
    clusters = find_expected_clusters(X)
    labels = np.random.default_rng(seed).integers(-1, 4, len(X))
    expected = compute_expected_score(compute_path_distances(clusters), labels[list(clusters)])
    assert natural_score(X, labels, variant="published") == pytest.approx(expected)


def test_the_cut_with_the_highest_score_is_chosen():
    X, truth = make_separated_blobs([200] * 3)
    chosen = NaturalClustering(variant="published").fit_predict(X)
    cuts = [NaturalClustering(k, variant="published").fit_predict(X) for k in range(2, 25)]
    scores = [natural_score(X, labels, variant="published") for labels in cuts]
    assert_array_equal(chosen, cuts[np.argmax(scores)])
    assert is_same_partition(cuts[1], truth)


def test_a_long_density_gradient_needs_few_syncs(fake_cupy):
    X = fake_cupy.asarray(1.0001 ** np.arange(20_000.0)[:, None])
    model = NaturalClustering(variant="published", device="cuda").fit(X)
    assert model.n_clusters_ == 1
    assert fake_cupy.traffic["syncs"] < 100


@pytest.mark.parametrize("block_entries", [1, 5000, 1 << 22])
def test_a_distance_matrix_and_points_give_equal_results(monkeypatch, block_entries):
    monkeypatch.setattr(spaces, "BLOCK_ENTRIES", block_entries)
    X = make_sorted_points(0, 5)
    X = np.vstack([X, X[:20]])
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    weights[:20] = 1
    matrix = cdist(X, X)
    from_points = NaturalClustering(variant="published").fit(X, sample_weight=weights)
    model = NaturalClustering(variant="published", metric="precomputed")
    model.fit(matrix, sample_weight=weights)
    assert_array_equal(matrix, cdist(X, X))
    assert_array_equal(model.labels_[weights > 0], from_points.labels_[weights > 0])
    assert_array_equal(model.core_indices_, from_points.core_indices_)
    assert_array_equal(model.predict(matrix), model.labels_)
    options = {"variant": "published", "sample_weight": weights}
    score = natural_score(matrix, model.labels_, metric="precomputed", **options)
    assert score == natural_score(X, model.labels_, **options) > 0


@pytest.mark.parametrize(
    ("options", "matrix", "message"),
    [
        ({"variant": "refined"}, np.ones((3, 3)) - np.eye(3), "published"),
        ({"variant": "published"}, np.ones((3, 2)), "square"),
        ({"variant": "published", "n_clusters": 2}, np.zeros((3, 3)), "more than the 1"),
    ],
)
def test_an_invalid_distance_matrix_is_rejected(options, matrix, message):
    with pytest.raises(ValueError, match=message):
        NaturalClustering(metric="precomputed", **options).fit(matrix)


@pytest.mark.parametrize("decimals", [0, 5])
def test_natural_neighbors_are_the_mutual_ones(backend, decimals):
    X = (make_separated_blobs([60, 60], gap=5)[0] * 10**decimals).round()
    lists, _ = find_natural_lists(X)
    found = natural_neighbors(X, device=backend)
    assert found.k == lists.shape[1]
    assert_array_equal(found.indices, lists)
    assert_array_equal(found.is_natural, [[p in lists[q] for q in lists[p]] for p in range(len(X))])


def test_natural_neighbors_need_two_rows():
    assert natural_neighbors([[0.0], [1.0]]).is_natural.all()
    with pytest.raises(ValueError, match="at least 2 rows"):
        natural_neighbors([[0.0]])
