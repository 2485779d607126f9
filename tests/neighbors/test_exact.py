from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from gpuclust import knn
from gpuclust.neighbors import find_neighbors, probe, tiles
from tests.support.data import SEEDS, SIZES

DISTRIBUTIONS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "lattice": lambda rng, shape: rng.integers(0, 6, shape),
    "duplicates": lambda rng, shape: rng.normal(size=shape)[rng.integers(0, 2, shape[0]) - 1],
    "skewed": lambda rng, shape: np.exp(8 * rng.normal(size=shape)),
    "outlier": lambda rng, shape: np.append(rng.normal(size=shape)[1:], [[1e12] * shape[1]], 0),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e6,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-30,
    "distant blobs": lambda rng, shape: (
        rng.normal(size=shape) + 300 * rng.integers(0, 3, (shape[0], 1))
    ),
}
FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
NEIGHBOR_COUNTS = st.sampled_from([1, 2, 15, 16, 33, 64, 65, 128])
DIMS = st.sampled_from([1, 2, 3, 5, 24, 25, 40])


@FLOATS
@pytest.mark.parametrize("name", DISTRIBUTIONS)
@given(seed=SEEDS, n=SIZES.filter(lambda n: n > 1), dim=DIMS, k=NEIGHBOR_COUNTS)
def test_distances_match_scipy(backend, dtype, name, seed, n, dim, k):
    X = DISTRIBUTIONS[name](np.random.default_rng(seed), (n, dim)).astype(dtype)
    k = min(k, n - 1)
    distances, indices = knn(X, k, device=backend)
    assert_allclose(distances, KDTree(X).query(X, k + 1)[0][:, 1:], rtol=1e-5)
    assert (indices != np.arange(n)[:, None]).all()


@FLOATS
@given(seed=SEEDS, query_count=SIZES, dim=DIMS, k=NEIGHBOR_COUNTS, excludes_self=st.booleans())
def test_queries_return_the_given_ids_and_exclude_their_own(
    backend, dtype, seed, query_count, dim, k, excludes_self
):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 5, (600, dim)).astype(dtype)
    ids = rng.permutation(600).astype(np.int32) + 1000
    own_ids = backend.asarray(ids[:query_count]) if excludes_self else None
    result = find_neighbors(
        backend,
        backend.asarray(points),
        k,
        *map(backend.asarray, (points[:query_count], ids)),
        own_ids,
    )
    for query, row in enumerate(backend.to_numpy(result.indices)[:20]):
        ranked = ids[np.lexsort([ids, np.square(points - points[query]).sum(axis=1)])]
        assert_array_equal(row, (ranked[ranked != ids[query]] if excludes_self else ranked)[:k])


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("dim", [2, 3, 8])
def test_a_deep_tree_matches_scipy(name, dim):
    X = DISTRIBUTIONS[name](np.random.default_rng(0), (70_000 if dim < 8 else 5000, dim)).astype(
        float
    )
    distances, _ = knn(X, 20, device="cpu")
    assert_allclose(distances[::350], KDTree(X).query(X[::350], 21)[0][:, 1:], rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_squared_distances_neither_overflow_nor_underflow(backend, scale):
    X = np.random.default_rng(0).normal(size=(100, 2))
    distances, indices = knn(X * scale, 5, device=backend)
    assert_allclose(distances / scale, knn(X, 5)[0])
    assert_array_equal(indices, knn(X, 5)[1])


@pytest.mark.parametrize("k", [0, -1, 2.5, 129, 200])
def test_an_invalid_k_is_rejected(k):
    with pytest.raises(ValueError, match="k must be"):
        knn(np.zeros((200, 2)), k)


@pytest.fixture
def small_cells(monkeypatch):
    """Many cells and many tiles, on inputs small enough for the reference implementation."""
    for device, tuning in tiles.TUNING.items():
        monkeypatch.setitem(tiles.TUNING, device, tuning._replace(cell_size=40, tile_values=5000))


@FLOATS
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_tiles_are_exact_across_cells(backend, small_cells, dtype, name):
    X = DISTRIBUTIONS[name](np.random.default_rng(1), (500, 30)).astype(dtype)
    tree = KDTree(X)
    assert_allclose(knn(X, 9, device=backend)[0], tree.query(X, 10)[0][:, 1:], rtol=1e-5)
    queries = X[::3] * 1.001
    distances, _ = knn(X, 3, queries=queries, device=backend)
    assert_allclose(distances, tree.query(queries, 3)[0], rtol=1e-5)


@FLOATS
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_tiles_and_tree_return_identical_bits(backend, small_cells, monkeypatch, dtype, name):
    X = DISTRIBUTIONS[name](np.random.default_rng(3), (400, 16)).astype(dtype)
    monkeypatch.setattr(probe, "MIN_PROBED_QUERIES", 1)
    for queries in (None, X[::3] * dtype(1.001)):
        results = []
        for uses_tiles in (False, True):
            monkeypatch.setattr(probe, "are_tiles_faster", Mock(return_value=uses_tiles))
            results.append(knn(X, 9, queries=queries, device=backend))
            probe.are_tiles_faster.assert_called_once()
        assert_array_equal(*results)


def test_tiles_rank_near_ties_by_float32_sums(backend, small_cells, monkeypatch):
    """The distances from the origin to unit vectors differ only by rounding."""
    X = np.random.default_rng(0).normal(size=(600, 24))
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    queries = np.zeros((1, 24), np.float32)
    expected = knn(X, 20, queries=queries, device="numpy")
    monkeypatch.setattr(probe, "should_use_tiles", lambda *args: True)
    assert_array_equal(knn(X, 20, queries=queries, device=backend), expected)


@pytest.mark.parametrize(("intrinsic_dim", "expects_tiles"), [(3, False), (20, True)])
def test_the_probe_follows_the_intrinsic_dimension(monkeypatch, intrinsic_dim, expects_tiles):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, intrinsic_dim)) @ rng.normal(size=(intrinsic_dim, 20))
    monkeypatch.setattr(tiles, "build_cell_index", Mock(wraps=tiles.build_cell_index))
    knn(X, 10, device="cpu")
    assert tiles.build_cell_index.called == expects_tiles


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_initial_bound_drops_no_neighbor(backend, name):
    X = DISTRIBUTIONS[name](np.random.default_rng(2), (400, 30)).astype(np.float32)
    for k in (1, 32):
        assert_allclose(knn(X, k, device=backend)[0], KDTree(X).query(X, k + 1)[0][:, 1:], 1e-5)


def test_threads_that_share_queries_lose_no_neighbor(monkeypatch):
    monkeypatch.setitem(tiles.TUNING, "cpu", tiles.TUNING["cpu"]._replace(cell_size=150))
    X = np.random.default_rng(0).normal(size=(6000, 26)).astype(np.float32)
    assert_array_equal(knn(X, 32, device="cpu", n_jobs=4), knn(X, 32, device="cpu", n_jobs=1))


@pytest.mark.parametrize("offset", [0, 1e6])
def test_distant_blobs_in_768_dimensions_equal_the_reference(cupy, small_cells, offset):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(4, 768)) * 300 / np.sqrt(2 * 768)
    X = (rng.normal(size=(400, 768)) + centers[np.arange(400) % 4] + offset).astype(np.float32)
    for device in ("cpu", "cuda"):
        assert_array_equal(knn(X, 16, device=device), knn(X, 16, device="numpy"))


def test_most_products_are_skipped_on_clustered_data(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 32)) + rng.uniform(-20, 20, (12, 32))[np.arange(12_000) % 12]
    X[:100] = rng.uniform(-20, 20, (100, 32))
    sizes, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda a, b, out: sizes.append(matmul(a, b, out=out).size))
    knn(X, 10, device="cpu")
    assert 0 < sum(sizes) < 0.15 * len(X) ** 2


def test_offsets_past_two_billion_values_do_not_wrap(gpu):
    n, dim = 2**21 + 1, 1024
    if gpu.cuda.runtime.memGetInfo()[0] < 4 * 4 * n * dim:
        pytest.skip("needs 35 GB on the GPU")
    X = gpu.random.default_rng(0).random((n, dim), np.float32)
    assert knn(X, 1, queries=X[-2:])[1].get().ravel().tolist() == [n - 2, n - 1]
