"""Great-circle distance: metric="haversine", and latitude and longitude columns of a table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics.pairwise import haversine_distances

import gpuclust
from gpuclust import GridDensityPeaks, NaturalClustering, TableClustering


def generate_positions(group_size=400):
    """Return degrees of a group on the antimeridian, one on the north pole and a third."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(3), group_size)
    centers = np.array([[-0.96, 0, -0.29], [0, 0, 1], [0.9, 0.33, -0.29]])
    x, y, z = (centers[groups] + rng.normal(0, 0.02, (len(groups), 3))).T
    return np.degrees(np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]), groups


DEGREES, GROUPS = generate_positions()
RADIANS = np.radians(DEGREES)


def test_knn_returns_great_circle_angles():
    distances, _ = gpuclust.knn(RADIANS[::4], 3, metric="haversine")
    assert_allclose(distances, np.sort(haversine_distances(RADIANS[::4]))[:, 1:4], rtol=1e-9)


@pytest.mark.parametrize("sample_size", [None, 600])
@pytest.mark.parametrize("estimator", [NaturalClustering, GridDensityPeaks])
def test_the_numeric_methods_see_no_seam(estimator, sample_size, tmp_path):
    model = estimator(metric="haversine", sample_size=sample_size).fit(RADIANS)
    assert ari(GROUPS, model.labels_) > 0.98
    model.save(tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").predict(RADIANS), model.labels_)


def test_a_partitioned_fit_and_a_device_fit_agree(cupy):
    rows = np.radians(generate_positions(4000)[0])
    expected = NaturalClustering(metric="haversine", device="cpu").fit(rows).labels_
    budget = NaturalClustering().estimate_memory(rows) * 3 // 4
    partitioned = NaturalClustering(metric="haversine", device="cpu", max_memory=budget)
    assert_array_equal(partitioned.fit(rows).labels_, expected)
    on_device = NaturalClustering(metric="haversine", device="cuda").fit(cupy.asarray(rows))
    assert ari(on_device.labels_.get(), expected) > 0.999


def test_selection_takes_the_metric():
    assert ari(GROUPS, gpuclust.select_clustering(RADIANS, metric="haversine").labels) > 0.98


@pytest.mark.parametrize(
    ("X", "message"), [(DEGREES, "in radians.*np.radians"), (np.ones((9, 3)), "2 columns.*got 3")]
)
def test_invalid_positions_are_rejected(X, message):
    with pytest.raises(ValueError, match=message):
        NaturalClustering(metric="haversine").fit(X)


@pytest.mark.parametrize(
    ("names", "parameters"),
    [
        (("lat", "lon"), {}),
        (("PickupLatitude", "PickupLongitude"), {"method": "peaks"}),
        (("north", "east"), {"metric": "haversine"}),
    ],
)
def test_a_table_of_positions_sees_no_seam(names, parameters):
    model = TableClustering(**parameters).fit(dict(zip(names, DEGREES.T, strict=True)))
    assert model.n_clusters_ == 3
    assert ari(GROUPS, model.labels_) > 0.98


@pytest.mark.parametrize("method", ["auto", "mixture"])
def test_a_longitude_may_be_written_from_either_side(method):
    latitudes, longitudes = DEGREES[GROUPS != 1].T
    model = TableClustering(method=method).fit({"lat": latitudes, "lon": longitudes})
    assert model.n_clusters_ == 2
    for equivalent in (longitudes % 360, longitudes % 360 - 360):
        assert_array_equal(model.predict({"lat": latitudes, "lon": equivalent}), model.labels_)


def test_the_metric_requires_positions_in_a_table():
    with pytest.raises(ValueError, match="requires a latitude and a longitude in degrees"):
        TableClustering(metric="haversine").fit(10 * DEGREES)
