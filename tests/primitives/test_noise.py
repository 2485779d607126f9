import numpy as np
import pytest

from gpuclust.backend import select_backend
from gpuclust.graph.density import damp_weights, estimate_dimension
from gpuclust.graph.noise import find_noise
from gpuclust.graph.partitions import PointPartitions
from gpuclust.neighbors import find_neighbors

CPU = select_backend("cpu", n_jobs=1)


def find_noise_mask(X, labels=None, weights=None, backend=CPU, **options):
    labels = np.zeros(len(X)) if labels is None else labels
    lists = find_neighbors(backend, backend.asarray(X), 8)
    weights = None if weights is None else backend.asarray(weights)
    labels = backend.asarray(labels, np.int32)
    return backend.to_numpy(
        find_noise(PointPartitions(backend, len(X)), *lists, weights, labels, X.shape[1], **options)
    )


def make_blob_on_background(n, n_background, seed=0):
    rng = np.random.default_rng(seed)
    return np.vstack([rng.normal(size=(n, 2)), rng.uniform(-20, 20, (n_background, 2))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_background_is_noise(backend, dtype):
    is_noise = find_noise_mask(make_blob_on_background(400, 80).astype(dtype), backend=backend)
    assert is_noise[:400].mean() < 0.02
    assert is_noise[400:].mean() > 0.9


@pytest.mark.parametrize("dim", [1, 2, 3, 8])
@pytest.mark.parametrize("n", [1000, 10_000])
def test_the_tail_of_a_gaussian_is_not_noise(n, dim):
    assert find_noise_mask(np.random.default_rng(n + dim).normal(size=(n, dim))).mean() < 0.005


def test_a_heavy_tail_is_not_a_background():
    draws = (np.random.default_rng(seed).standard_t(3, (5000, 2)) for seed in range(5))
    assert np.median([find_noise_mask(X).mean() for X in draws]) < 0.01


def test_a_background_with_a_label_of_its_own_is_noise(backend):
    X = make_blob_on_background(400, 400)
    labels = np.linalg.norm(X, axis=1) > 6
    is_noise = find_noise_mask(X, labels, backend=backend)
    assert is_noise[labels].all()
    assert is_noise[:400].mean() < 0.05


def test_the_strict_rule_cuts_the_tail_off():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    is_noise, radii = find_noise_mask(X, strict=True), np.linalg.norm(X, axis=1)
    assert is_noise[radii > 3].all()
    assert not is_noise[radii < 1.2].any()


def test_labeled_background_regions_are_noise():
    X = make_blob_on_background(5000, 1000)
    labels = (X > 6).all(axis=1).astype(int) + (X > 12).all(axis=1)  # one within the other
    assert np.bincount(labels).min() > 10
    assert find_noise_mask(X, labels)[labels > 0].all()


def test_a_sparse_cluster_is_not_a_background():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, 0.1, (4000, 2)), rng.normal(20, 2, (200, 2))])
    assert find_noise_mask(X, np.repeat([0, 1], [4000, 200])).mean() < 0.005


def test_a_far_outlier_is_noise_unless_it_is_heavy(backend):
    X = np.vstack([np.random.default_rng(0).random((200, 2)), [[4, 4]]])
    weights = np.ones(201)
    assert find_noise_mask(X, weights=weights, backend=backend).nonzero()[0].tolist() == [200]
    weights[200] = 20_000
    assert not find_noise_mask(X, weights=weights, backend=backend)[200]


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_an_embedded_plane_has_intrinsic_dimension_two(dim):
    rng = np.random.default_rng(dim)
    X = rng.random((5000, dim)) @ np.linalg.qr(rng.normal(size=(6, 6)))[0][:dim]
    distances, _ = find_neighbors(CPU, X, 10)
    assert estimate_dimension(PointPartitions(CPU, 5000), distances, 6) == pytest.approx(
        dim, rel=0.1
    )


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_a_heavy_region_counts_and_one_heavy_row_does_not(backend, unit):
    _, indices = find_neighbors(backend, backend.asarray(np.arange(100.0)[:, None]), 6)
    weights = np.ones(100)
    weights[10], weights[80:] = 2000, 16
    damped = backend.to_numpy(
        damp_weights(PointPartitions(backend, 100), backend.asarray(weights * unit), indices)
    )
    np.testing.assert_allclose(damped, np.repeat([1, 4], [80, 20]))
