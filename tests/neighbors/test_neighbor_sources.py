"""Fits with a precomputed neighbor graph."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from gpuclust import GridDensityPeaks, NaturalClustering, knn
from gpuclust.graph.point_set import LocalPointSet
from gpuclust.neighbors import find_neighbors, strategies
from gpuclust.neighbors.rerank import convert_to_candidates, rerank_candidates

METHODS = pytest.mark.parametrize("method", [NaturalClustering, GridDensityPeaks])
X, _ = make_blobs(400, 3, centers=4, random_state=3)
SEARCH = NearestNeighbors(n_neighbors=70).fit(X)
GRAPHS = {
    "knn": knn(X, 70),
    "with the row itself": SEARCH.kneighbors(X),
    "sparse": SEARCH.kneighbors_graph(mode="distance"),
    "ragged": SEARCH.kneighbors_graph().maximum(SEARCH.kneighbors_graph().T).tocoo(),
}


@pytest.mark.parametrize(("dtype", "dim"), [("f4", 2), ("f4", 30), ("f8", 2)])
@pytest.mark.parametrize("candidate_count", [12, 600])
def test_reranking_skips_duplicates_and_completes_short_lists(backend, dtype, dim, candidate_count):
    rng = np.random.default_rng(0)
    points = backend.asarray(rng.integers(-9, 9, (300, dim)) / 16, dtype)
    candidates = convert_to_candidates(
        backend, backend.asarray(rng.integers(-20, 300, (300, candidate_count)))
    )
    distances, indices = map(backend.to_numpy, rerank_candidates(backend, points, candidates, 11))
    assert (np.diff(distances) >= 0).all()
    assert all(len({point, *row}) == 12 for point, row in enumerate(indices))


@METHODS
@pytest.mark.parametrize("name", GRAPHS)
def test_a_precomputed_graph_replaces_the_search(method, name, monkeypatch):
    expected = method().fit_predict(X)
    monkeypatch.setattr(strategies, "find_neighbors", lambda *args: pytest.fail("searched"))
    assert_array_equal(method().fit_predict(X, graph=GRAPHS[name]), expected)


@METHODS
def test_a_precomputed_graph_supports_duplicates_and_zero_weights(method, cupy):
    rows, weights = np.repeat(X, 1 + 4 * (np.arange(400) % 5 == 0), axis=0), np.arange(720) % 7
    graph = knn(cupy.asarray(rows), 70)
    labels = method().fit_predict(cupy.asarray(rows), sample_weight=weights, graph=graph)
    assert_array_equal(labels.get(), method().fit_predict(rows, sample_weight=weights))


@METHODS
def test_a_graph_with_too_few_neighbors_is_rejected_with_the_required_k(method):
    with pytest.raises(ValueError, match=r"at most 4 .* needs \d+") as error:
        method().fit(X, graph=SEARCH.kneighbors(X, 5))
    required_k = int(str(error.value).split()[-1])
    assert method().fit(X, graph=knn(X, required_k)).n_clusters_ > 1


@pytest.mark.parametrize(
    "graph", [knn(X[:300], 40), knn(X, 40)[::-1], (None, knn(X, 40)[1] + 1), np.eye(400)]
)
def test_a_graph_that_does_not_match_x_is_rejected(graph):
    with pytest.raises((ValueError, TypeError), match="graph"):
        NaturalClustering().fit(X, graph=graph)


def pad_graph(index, distance, dtype):
    """Rows 0, 7, 14, ... keep 0, 1, 2, ... of their 70 neighbors."""
    distances, indices = knn(X, 70)
    rows = np.arange(len(X))[:, None]
    is_padding = (rows % 7 == 0) & (np.arange(70) >= rows // 7)
    indices = indices.astype(dtype)
    indices[is_padding] = index
    return None if distance is None else np.where(is_padding, distance, distances), indices


def search_with_graph(backend, rows, graph, k):
    """The neighbors from `graph`, and those of the exact search."""
    point_set = LocalPointSet(backend, backend.asarray(rows))
    strategy = strategies.GivenGraphSearch(backend, graph, point_set.inverse, point_set.first_rows)
    actual, _ = strategy.find_neighbors(backend, point_set.points, k)
    expected = find_neighbors(backend, point_set.points, k)
    return [backend.to_numpy(neighbors.indices) for neighbors in (actual, expected)]


def test_given_graph_reports_its_maximum_neighbor_count(backend):
    point_set = LocalPointSet(backend, backend.asarray(X))
    graph = SEARCH.kneighbors(X, 15)  # includes the row itself
    strategy = strategies.GivenGraphSearch(backend, graph, point_set.inverse, point_set.first_rows)
    assert strategy.max_neighbors == 14


@pytest.mark.parametrize(
    ("index", "distance", "dtype"),
    [
        (-1, 3e38, "i8"),
        (-1, None, "i4"),
        (len(X), np.inf, "i8"),
        (len(X), None, "i8"),
        (0, np.inf, "i4"),
        (0, np.nan, "i4"),
        (2**32 - 1, None, "u4"),
        (2**63 - 1, None, "i8"),
    ],
)
def test_padded_rows_are_searched(backend, index, distance, dtype):
    assert_array_equal(*search_with_graph(backend, X, pad_graph(index, distance, dtype), 32))


@pytest.mark.parametrize("duplicate_count", [1, len(X)])
def test_rows_whose_zero_distances_were_eliminated_are_searched(backend, duplicate_count):
    rows = np.concatenate([X, X[:duplicate_count]])
    graph = kneighbors_graph(rows, 32, mode="distance")
    graph.eliminate_zeros()
    assert_array_equal(*search_with_graph(backend, rows, graph, 32))


def test_a_long_row_that_lost_a_distance_rounded_to_zero_is_searched(backend):
    rows = np.concatenate([X, X[:1] + 1e-12])
    graph = kneighbors_graph(rows.astype(np.float32), 70, mode="distance")
    graph.eliminate_zeros()
    assert_array_equal(*search_with_graph(backend, rows, graph, 32))


def test_short_and_empty_rows_of_a_radius_graph_are_searched(backend):
    graph = SEARCH.radius_neighbors_graph(radius=1.5, mode="distance")
    assert np.diff(graph.indptr).min() == 0
    assert_array_equal(*search_with_graph(backend, X, graph, 32))
