"""Results under default settings on generated data whose truth is known."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import f1_score

from bench import shapes
from bench.numeric_suite import compute_ari
from gpuclust import GridDensityPeaks

MOONS, MOON_LABELS = make_moons(2000, noise=0.06, random_state=0)


def assert_clusters_found(X, truth, min_ari=0.98):
    model = GridDensityPeaks(n_jobs=1).fit(X)
    assert model.n_clusters_ == truth.max() + 1
    assert compute_ari(model.labels_, truth) >= min_ari
    return model


@pytest.mark.parametrize("dim", [1, 2, 3, 16])
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_unclustered_data_is_one_cluster(draw, dim):
    rng = np.random.default_rng(dim)
    sizes = [300] * 10 + [1000] * 6 + [5000] * (20 if dim == 1 else 4)
    fits = [GridDensityPeaks(n_jobs=1).fit(getattr(rng, draw)((n, dim))) for n in sizes]
    assert np.mean([model.n_clusters_ == 1 for model in fits]) >= 0.95
    assert np.mean([(model.labels_ < 0).mean() for model in fits]) < 0.005


def test_a_large_high_dimensional_gaussian_is_not_fragmented():
    X = np.random.default_rng(2).standard_normal((40_000, 16), np.float32)
    assert_clusters_found(X, np.zeros(len(X), int))


def test_random_gaps_do_not_split_a_long_line():
    assert_clusters_found(np.random.default_rng(0).random((200_000, 1)), np.zeros(200_000, int))


@pytest.mark.parametrize("n", [1000, 30_000])
def test_a_valley_in_a_single_column_is_found(n):
    assert_clusters_found(*make_blobs(n, centers=[[0], [5]], random_state=0), min_ari=0.9)


@pytest.mark.parametrize(("size", "spacing", "min_ari"), [(100, 4, 0.68), (60, 5, 0.87)])
def test_a_lattice_of_adjacent_blobs_is_not_overmerged(size, spacing, min_ari):
    # The blobs overlap: their own centers would score 0.80 and 0.94.
    X, truth = shapes.generate_lattice(size, spacing)
    model = GridDensityPeaks(n_jobs=1).fit(X)
    assert 115 <= model.n_clusters_ <= 130
    assert compute_ari(model.labels_, truth) >= min_ari


@pytest.mark.parametrize(("n", "seed"), [(500, 39), (3000, 11), (1000, 0), (2000, 1)])
def test_a_bootstrap_resample_keeps_its_clusters(n, seed):
    assert_clusters_found(*shapes.resample_rows(make_moons(n, noise=0.06, random_state=seed), seed))


@pytest.mark.parametrize(
    "draw", [shapes.generate_moons, shapes.generate_rings, shapes.generate_unequal_blobs]
)
@pytest.mark.parametrize("n", [3000, 50_000])
def test_a_background_is_noise_and_makes_no_clusters(draw, n):
    X, truth = shapes.add_noise(draw(n))
    assert f1_score(truth < 0, assert_clusters_found(X, truth).labels_ < 0) > 0.5


@pytest.mark.parametrize("dim", [2, 3, 16])
@pytest.mark.parametrize("share", [0.1, 0.4])
def test_a_background_that_fills_wide_empty_corners_is_no_cluster(dim, share):
    diagonal = np.outer(np.arange(5), np.full(dim, 22 / dim**0.5))
    X, truth = shapes.add_noise(make_blobs(5000, centers=diagonal, random_state=0), share)
    assert f1_score(truth < 0, assert_clusters_found(X, truth).labels_ < 0) > 0.9


def test_a_sparse_cluster_beside_a_dense_one_is_kept():
    X, truth = make_blobs(
        [3000, 1000], centers=[(0, 0), (6, 0)], cluster_std=[0.2, 2], random_state=0
    )
    assert_clusters_found(X, truth)


def test_a_large_ring_is_not_cut_in_two():
    assert_clusters_found(*shapes.add_noise(shapes.generate_rings(200_000)))


def test_the_dense_half_of_a_cluster_is_never_noise():
    model = assert_clusters_found(
        *shapes.add_noise(shapes.generate_moons(5000), fraction=0.2), min_ari=0.95
    )
    assert (model.labels_[model.log_rho_ > np.median(model.log_rho_)] >= 0).all()


def test_a_constant_column_changes_nothing():
    assert_clusters_found(np.column_stack([np.full(2000, 7.0), MOONS]), MOON_LABELS, min_ari=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_far_outlier_is_noise_and_changes_nothing_else(dtype):
    X = np.vstack([MOONS, [[1e12, 1e12]]]).astype(dtype)
    assert assert_clusters_found(X, np.append(MOON_LABELS, -1), min_ari=1).labels_[-1] == -1


@pytest.mark.parametrize("variant", ["refined", "published"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distance_underflow_is_rejected(variant, dtype):
    X = np.vstack([MOONS, [[np.finfo(dtype).max, 0]]]).astype(dtype)
    with pytest.raises(ValueError, match="underflow"):
        GridDensityPeaks(variant=variant).fit(X)


@pytest.mark.parametrize(
    "rows", [np.tile(np.arange(2000), 5), np.append(np.arange(2000), np.zeros(2000, int))]
)
def test_heavy_duplicates_make_no_clusters(rows):
    assert_clusters_found(MOONS[rows], MOON_LABELS[rows])


def test_rounded_data_keeps_its_clusters():
    assert_clusters_found(MOONS.round(1), MOON_LABELS)
    counts = np.random.default_rng(0).poisson(np.repeat([5, 40], 5000))
    assert_clusters_found(counts[:, None], np.repeat([0, 1], 5000))


def test_a_row_repeated_far_from_the_rest_is_a_cluster():
    assert_clusters_found(
        np.vstack([MOONS, np.full((300, 2), 9)]), np.append(MOON_LABELS, [2] * 300)
    )


def test_three_repeated_values_are_three_clusters():
    truth = np.repeat([0, 1, 2], 500)
    assert_clusters_found(truth[:, None] ** 2, truth, min_ari=1)


def test_clusters_are_found_in_64_columns():
    assert_clusters_found(*make_blobs(3000, 64, centers=8, random_state=0))
