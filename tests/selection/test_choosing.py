"""Selection among given and default candidates."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import make_moons

from gpuclust import NaturalClustering, natural_score, select_clustering
from gpuclust.neighbors import strategies
from gpuclust.selection import presets
from tests.natural.data import is_same_partition, make_separated_blobs

X, TRUTH = make_separated_blobs([150, 150, 150], gap=10)
HALVES = (X[:, 1] > 0).astype(int)


@pytest.mark.parametrize("variant", ["refined", "published"])
def test_selects_the_best_labeling_with_one_neighbor_search(monkeypatch, variant):
    candidates = [HALVES, TRUTH, 0 * TRUTH, TRUTH]
    expected = [natural_score(X, labels, variant=variant) for labels in candidates]
    searches, search = [], strategies.find_neighbors
    monkeypatch.setattr(strategies, "find_neighbors", lambda *a: searches.append(a) or search(*a))
    chosen = select_clustering(X, candidates, variant=variant)
    assert (chosen.name, chosen.score, chosen.estimator) == (1, expected[1], None)
    assert chosen.scores == dict(enumerate(expected))
    assert_array_equal(chosen.labels, TRUTH)
    assert len(searches) == 1


def test_estimators_are_cloned_and_fitted():
    moons, truth = make_moons(600, noise=0.05, random_state=0)
    candidates = {"round": KMeans(2, random_state=0), "dense": DBSCAN(0.2), "none": 0 * truth}
    chosen = select_clustering(moons, candidates)
    assert chosen.name == "dense"
    assert is_same_partition(chosen.labels, truth)
    assert_array_equal(chosen.estimator.labels_, chosen.labels)
    assert not hasattr(candidates["dense"], "labels_")


def test_weights_are_passed_to_estimators_that_accept_them():
    candidates = [DBSCAN(2, min_samples=300), AgglomerativeClustering(5)]
    assert select_clustering(X, candidates).name == 1
    assert select_clustering(X, candidates, sample_weight=np.full(len(X), 50)).name == 0


def test_threshold_accepts_the_first_to_reach_it():
    two = np.minimum(TRUTH, 1)
    chosen = select_clustering(X, [HALVES, two, KMeans(-1)], threshold=natural_score(X, two))
    assert (chosen.name, list(chosen.scores)) == (1, [0, 1])
    assert select_clustering(X, [HALVES, TRUTH], threshold=99).name == 1


def test_string_labels_are_returned_as_strings():
    names = np.array(["ash", "elm", "oak"])[TRUTH]
    assert_array_equal(select_clustering(X, [HALVES, names]).labels, names)


@pytest.mark.parametrize("sample", [100, 5000])
def test_default_candidates_find_the_clusters(monkeypatch, sample):
    monkeypatch.setattr(presets, "SAMPLE_FOR_SKLEARN", sample)
    chosen = select_clustering(X + 1e9)
    assert is_same_partition(chosen.labels, TRUTH)
    families = {name.split("(")[0] for name in chosen.scores}
    assert families >= {"NaturalClustering", "GridDensityPeaks", "KMeans", "DBSCAN", "HDBSCAN"}
    assert chosen.scores["KMeans(n_clusters=3)"] == pytest.approx(chosen.score)


@pytest.mark.filterwarnings("error")
def test_outlier_does_not_degrade_the_baselines():
    scores = select_clustering(np.vstack([X, [[1e30, 0]]])).scores
    assert scores["HDBSCAN(min_cluster_size=50)"] > 1


def test_default_candidates_do_not_split_a_gaussian():
    assert set(select_clustering(make_separated_blobs([1000])[0]).labels) - {-1} == {0}


@pytest.mark.parametrize("n", [1, 2, 5, 6, 11])
def test_default_candidates_accept_few_rows(n):
    assert select_clustering(X[:n]).labels.shape == (n,)


def test_published_variant_accepts_a_distance_matrix():
    options = {"variant": "published", "metric": "precomputed"}
    matrix = cdist(X, X)
    assert select_clustering(matrix, [HALVES, DBSCAN(2, metric="precomputed")], **options).name == 1
    assert_array_equal(
        select_clustering(matrix, **options).labels,
        NaturalClustering(**options).fit_predict(matrix),
    )


@pytest.mark.parametrize(
    ("candidates", "options", "error", "message"),
    [
        ([], {}, ValueError, "empty"),
        (KMeans(), {}, TypeError, "a list or a dict"),
        ({"short": TRUTH[1:]}, {}, ValueError, "Candidate 'short'"),
        (TRUTH, {}, ValueError, "Candidate 0"),
        ([TRUTH], {"threshold": np.nan}, ValueError, "threshold"),
    ],
)
def test_invalid_candidates_are_rejected(candidates, options, error, message):
    with pytest.raises(error, match=message):
        select_clustering(X, candidates, **options)


@pytest.fixture
def cuml(cupy, monkeypatch):
    """A mock with cuML's keyword-only constructors that accepts and returns only device arrays."""
    fitted = []

    class OnDevice(BaseEstimator):
        def _fit_predict(self, X, **fit_options):
            assert isinstance(X, cupy.ndarray)
            fitted.append(name := type(self).__name__)
            options = self.get_params()
            assert options.pop("output_type") in (None, "cupy")
            options |= {"copy": True} if name == "HDBSCAN" else {}
            on_host = getattr(sklearn.cluster, name)(**options)
            weights = {key: value.get() for key, value in fit_options.items() if value is not None}
            return cupy.asarray(on_host.fit_predict(X.get(), **weights))

        def fit(self, X, y=None, sample_weight=None):
            raise NotImplementedError

        def fit_predict(self, X, y=None, sample_weight=None):
            return self._fit_predict(X, sample_weight=sample_weight)

    class KMeans(OnDevice):
        def __init__(self, *, n_clusters=8, n_init="auto", random_state=None, output_type=None):
            self.n_clusters, self.n_init, self.random_state = n_clusters, n_init, random_state
            self.output_type = output_type

    class DBSCAN(OnDevice):
        def __init__(self, *, eps=0.5, min_samples=5, output_type=None):
            self.eps, self.min_samples, self.output_type = eps, min_samples, output_type

    class HDBSCAN(OnDevice):
        def __init__(self, *, min_cluster_size=5, output_type=None):
            self.min_cluster_size, self.output_type = min_cluster_size, output_type

        def fit_predict(self, X, y=None):
            return self._fit_predict(X)

    OnDevice.__module__ = "cuml.internals.base"
    module = SimpleNamespace(KMeans=KMeans, DBSCAN=DBSCAN, HDBSCAN=HDBSCAN, fitted=fitted)
    monkeypatch.setitem(sys.modules, "cuml.cluster", module)
    return module


def test_cuml_baselines_run_only_on_a_gpu(cupy, cuml):
    select_clustering(X, device="cpu")
    assert not cuml.fitted
    chosen = select_clustering(cupy.asarray(X))
    assert set(cuml.fitted) == {"KMeans", "DBSCAN", "HDBSCAN"}
    assert is_same_partition(chosen.labels.get(), TRUTH)


def test_cuml_candidates_stay_on_the_device(cupy, cuml):
    candidates = [KMeans(2, random_state=0), cuml.KMeans(n_clusters=3, random_state=0)]
    chosen = select_clustering(cupy.asarray(X), candidates, sample_weight=np.ones(len(X)))
    assert chosen.name == 1
    assert is_same_partition(chosen.labels.get(), TRUTH)
    assert isinstance(select_clustering(X, candidates, device="cuda").labels, np.ndarray)


def test_gpu_baselines_use_scikit_learn_without_cuml(cupy, monkeypatch):
    monkeypatch.setattr(presets, "_import_cuml", lambda: None)
    chosen = select_clustering(cupy.asarray(X))
    assert "KMeans(n_clusters=3)" in chosen.scores
    assert is_same_partition(chosen.labels.get(), TRUTH)
