import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from gpuclust import GridDensityPeaks
from gpuclust.graph import point_set

X, TRUTH = make_blobs(900, centers=[(0, 0), (9, 0), (0, 30)], random_state=0)
VARIANTS = ["refined", "published"]


def test_the_decision_graph_is_finite_and_ranks_centers_highest():
    model = GridDensityPeaks().fit(X)
    densest = model.log_rho_.argmax()
    lengths = np.linalg.norm(X - X[model.parent_], axis=1)
    lengths[densest] = cdist(X[[densest]], X).max()
    np.testing.assert_allclose(model.delta_, lengths)
    assert set(model.centers_) == set(np.argsort(model.delta_)[-3:])
    for cluster, center in enumerate(model.centers_):
        assert model.log_rho_[center] == model.log_rho_[model.labels_ == cluster].max()
    assert model.cutoffs_.shape == (model.partition_.max() + 1,)


def test_the_cutoff_is_the_mean_distance_to_the_sixth_neighbor():
    X = make_blobs(2500, centers=[(0, 0), (10, 0), (0, 30)], random_state=0)[0]  # full lists
    model, sixth = GridDensityPeaks().fit(X), np.sort(cdist(X, X), axis=1)[:, 6]
    means = np.bincount(model.partition_, sixth) / np.bincount(model.partition_)
    assert len(means) > 3
    np.testing.assert_allclose(model.cutoffs_, means)


def test_log_rho_is_finite_where_rho_would_overflow():
    wide = np.random.default_rng(0).normal(size=(300, 64))
    ordinary, tiny = (GridDensityPeaks().fit(wide * scale).log_rho_ for scale in (1, 1e-100))
    assert tiny.min() > 710
    np.testing.assert_allclose(tiny - ordinary, (tiny - ordinary)[0])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("k", [1, 2, 3, 7, 200, 899, 900])
def test_exactly_k_clusters_and_no_noise(variant, k):
    model = GridDensityPeaks(k, variant=variant).fit(X)
    assert set(model.labels_) == set(range(k))
    assert len(model.centers_) == model.n_clusters_ == k


@pytest.mark.parametrize("noise", ["background", "strict", "halo"])
def test_exactly_k_clusters_with_a_noise_rule(noise):
    noisy = np.vstack([X, np.random.default_rng(0).uniform(-30, 60, (90, 2))])
    assert set(GridDensityPeaks(12, noise=noise).fit_predict(noisy)) == set(range(-1, 12))


def test_disconnected_clusters_merge_with_the_nearest():
    assert adjusted_rand_score(GridDensityPeaks(2).fit_predict(X), TRUTH == 2) == 1


def test_the_noise_rules_differ_as_described():
    touching, _ = make_blobs(2000, centers=[(0, 0), (4.5, 0)], random_state=0)
    models = {
        rule: GridDensityPeaks(noise=rule).fit(touching)
        for rule in ("none", "auto", "strict", "halo")
    }
    shares = {rule: (model.labels_ < 0).mean() for rule, model in models.items()}
    assert 0 == shares["none"] <= shares["auto"] < 0.005
    assert min(shares["strict"], shares["halo"]) > 0.02
    assert models["halo"].halo_[models["halo"].labels_ < 0].all()


def test_selected_centers_relabel_without_a_search(monkeypatch):
    model = pickle.loads(pickle.dumps(GridDensityPeaks().fit(np.vstack([X, X[:40]]))))
    truth = np.append(TRUTH, TRUTH[:40])
    with monkeypatch.context() as patched:
        patched.setattr(point_set.PointSet, "__init__", None)
        assert adjusted_rand_score(model.select_centers(min_delta=6).labels_, truth) > 0.99
        assert model.select_centers(min_delta=1e9).n_clusters_ == 1
        model.select_centers(min_delta=15)
    assert adjusted_rand_score(model.labels_, truth == 2) == 1
    assert model.labels_[model.centers_].tolist() == [0, 1]
    assert model.predict([[9, 0], [0, 30]]).tolist() == [0, 1]
    assert not hasattr(model, "halo_")


def test_the_density_threshold_keeps_an_outlier_from_being_selected():
    model = GridDensityPeaks().fit(np.vstack([X, [[90, 90]]]))
    assert model.select_centers(min_delta=6).n_clusters_ == 4
    assert model.select_centers(min_delta=6, min_log_rho=np.median(model.log_rho_)).n_clusters_ == 3


def test_rows_of_weight_zero_follow_selected_centers():
    rows, weights = np.vstack([[[1e6, 0]], X]), np.append(0, np.arange(900) % 5 > 0)
    model = GridDensityPeaks().fit(rows, sample_weight=weights).select_centers(min_delta=15)
    assert model.labels_[0] == -1
    assert np.isnan(model.delta_[weights == 0]).all()
    np.testing.assert_array_equal(model.labels_, model.predict(rows))


def test_selected_centers_stay_on_the_device(cupy):
    model = GridDensityPeaks().fit(cupy.asarray(X)).select_centers(min_delta=15)
    assert isinstance(model.labels_, cupy.ndarray)
    assert adjusted_rand_score(model.labels_.get(), TRUTH == 2) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": True}, "noise must be one of"),
        ({"noise": "strict", "variant": "published"}, "auto, halo, none for the published"),
        ({"grid_scale": 0}, "grid_scale must be"),
        ({"cutoff": -1, "variant": "published"}, "cutoff must be"),
        ({"cutoff": 1}, "needs variant='published'"),
        ({"metric": "precomputed"}, "needs variant='published'"),
        ({"metric": "precomputed", "variant": "published"}, "square"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        GridDensityPeaks(**options).fit(X)


def test_a_threshold_must_be_a_number():
    with pytest.raises(ValueError, match="min_delta must be a number"):
        GridDensityPeaks().fit(X).select_centers(min_delta=np.nan)
