from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import GridDensityPeaks, NaturalClustering, TableClustering


@pytest.fixture(params=[NaturalClustering, GridDensityPeaks])
def method(request):
    return request.param


def create_nested_blobs(dim):
    """Two distant pairs of blobs, and an outlier."""
    centers = np.pad([[0, 0], [0, 12], [90, 0], [90, 12]], ((0, 0), (0, dim - 2)))
    X, labels = make_blobs(2000, centers=centers, random_state=0)
    X[0] = 1000
    return X, labels


@pytest.mark.parametrize("dim", [2, 30])
def test_resolution_multiplies_the_cluster_count_and_cuts_are_nested(method, dim):
    X, blobs = create_nested_blobs(dim)
    model = method().fit(X)
    levels = [model.get_labels(resolution=r) for r in (0.1, 0.5, 1, 1.1, 2, 5)]
    assert [labels.max() + 1 for labels in levels] == [1, 2, 4, 5, 8, 20]
    assert_array_equal(levels[2], model.labels_)
    assert adjusted_rand_score(blobs[levels[1] >= 0] // 2, levels[1][levels[1] >= 0]) == 1
    for coarse, fine in pairwise(levels):
        assert_array_equal(coarse < 0, fine < 0)
        assert np.unique([coarse, fine], axis=1).shape[1] == len(np.unique(fine))
        assert (np.diff(np.bincount(fine[fine >= 0])) <= 0).all()


@pytest.mark.parametrize("dim", [2, 30])
@pytest.mark.parametrize("resolution", [0.5, 3])
def test_a_fit_at_a_resolution_equals_the_cut(method, dim, resolution, tmp_path):
    X = create_nested_blobs(dim)[0]
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    default = method().fit(X, sample_weight=weights)
    model = method(resolution=resolution).fit(X, sample_weight=weights)
    assert_array_equal(model.labels_, default.get_labels(resolution))
    assert model.n_clusters_ == model.labels_.max() + 1 != default.n_clusters_
    assert_array_equal(model.predict(X), model.labels_)
    model.save(tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").get_labels(1), default.labels_)


def test_each_center_is_in_its_cluster():
    model = GridDensityPeaks(resolution=2).fit(create_nested_blobs(2)[0])
    assert_array_equal(model.labels_[model.centers_], range(8))


def test_device_input_gives_device_labels(cupy, method):
    X = create_nested_blobs(2)[0]
    actual = method(resolution=2).fit(cupy.asarray(X)).get_labels(0.5)
    assert_array_equal(actual.get(), method().fit(X).get_labels(0.5))


def test_a_sampled_fit_takes_the_resolution(method):
    model = method(resolution=0.5, sample_size=1000).fit(create_nested_blobs(2)[0])
    assert model.n_clusters_ == model.labels_.max() + 1 == 2
    with pytest.raises(ValueError, match="sample_size"):
        model.get_labels(2)


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": 0},
        {"resolution": np.inf},
        {"resolution": "fine"},
        {"resolution": 2, "n_clusters": 3},
        {"resolution": 2, "variant": "published"},
    ],
)
def test_an_invalid_resolution_is_rejected(method, options):
    with pytest.raises(ValueError, match="resolution"):
        method(**options).fit(np.eye(5))


@pytest.mark.parametrize("name", ["auto", "natural", "mixture", "modes"])
def test_a_table_keeps_its_method_at_another_resolution(name):
    X = create_nested_blobs(2)[0][1:]
    table = {"a": X[:, 0], "b": X[:, 1], "c": X.sum(axis=1) ** 3}
    default, coarse = (TableClustering(method=name, resolution=r).fit(table) for r in (1, 0.5))
    assert coarse.method_ == default.method_
    assert coarse.n_clusters_ == default.n_clusters_ // 2 > 0


@pytest.mark.parametrize("options", [{"resolution": 0}, {"resolution": 2, "n_clusters": 3}])
def test_a_table_rejects_an_invalid_resolution(options):
    with pytest.raises(ValueError, match="resolution"):
        TableClustering(method="modes", **options).fit({"a": [1, 2, 3]})
