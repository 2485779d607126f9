"""The contract of both numeric methods, in both variants where it applies."""

import doctest
import gc
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuclust
from gpuclust import GridDensityPeaks, NaturalClustering
from tests.support.data import SEEDS

METHODS = [NaturalClustering, GridDensityPeaks]
TRUE_LABELS = np.repeat([0, 1], 100)
BLOBS = np.random.default_rng(0).normal(size=(200, 2)) + 10 * TRUE_LABELS[:, None]
SQUARE = np.indices((15, 15)).reshape(2, -1).T.astype(float)
LATTICES = np.vstack([SQUARE, SQUARE + 50])


@pytest.fixture(params=METHODS)
def refined(request):
    return request.param


@pytest.fixture(params=["refined", "published"])
def method(refined, request):
    return lambda *args, **options: refined(*args, variant=request.param, **options)


def make_rounded_blobs(seed):
    """Coordinates with few bits, so that there are ties and a shift rounds nothing."""
    rng = np.random.default_rng(seed)
    X, _ = make_blobs(rng.integers(20, 400), rng.choice([1, 2, 3, 30]), random_state=seed)
    return np.round(X * 16) / 16, rng


@parametrize_with_checks([method() for method in METHODS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [method(variant="published", metric="precomputed") for method in METHODS],
    expected_failed_checks=lambda _: {"check_clustering": "passes coordinates, not distances"},
)
def test_scikit_learn_checks_with_precomputed_metric(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("parameters", "graph", "message"),
    [
        ({}, gpuclust.knn(BLOBS, 40), "does not support graph"),
        ({"sample_size": 50}, None, "sample_size"),
        ({"neighbors": "x"}, None, "neighbors must be"),
    ],
)
def test_precomputed_fit_rejects_unsupported_arguments(refined, parameters, graph, message):
    model = refined(variant="published", metric="precomputed", **parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(cdist(BLOBS, BLOBS), graph=graph)


def test_precomputed_fit_excludes_and_then_predicts_zero_weight_rows(refined, backend):
    matrix, weights = cdist(BLOBS, BLOBS), np.arange(200) % 3
    kept = np.flatnonzero(weights)
    options = {"variant": "published", "metric": "precomputed", "device": backend}
    actual = refined(2, **options).fit(matrix, sample_weight=weights)
    expected = refined(2, **options).fit(matrix[np.ix_(kept, kept)], sample_weight=weights[kept])
    assert_array_equal(actual.labels_, expected.predict(matrix[:, kept]))
    name = "centers_" if refined is GridDensityPeaks else "core_indices_"
    assert_array_equal(getattr(actual, name), kept[getattr(expected, name)])


def test_docstring_example_runs(refined):
    (test, *_) = doctest.DocTestFinder(recurse=False).find(refined)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


@given(seed=SEEDS)
def test_labels_are_invariant_to_row_order(method, seed):
    X, rng = make_rounded_blobs(seed)
    order = rng.permutation(len(X))
    assert_array_equal(method().fit_predict(X[order]), method().fit_predict(X)[order])


@given(seed=SEEDS, shift=st.integers(-(2**20), 2**20), exponent=st.integers(-900, 900))
def test_labels_are_invariant_to_exact_shift_and_scale(method, seed, shift, exponent):
    X, _ = make_rounded_blobs(seed)
    assert_array_equal(method().fit_predict((X + shift) * 2.0**exponent), method().fit_predict(X))


@given(seed=SEEDS, factor=st.floats(1e-9, 1e9), shift=st.floats(-1e3, 1e3))
def test_inexact_shift_and_scale_keep_separated_clusters(refined, seed, factor, shift):
    X, _ = make_blobs(400, centers=[(0, 0), (15, 0), (0, 15)], random_state=seed)
    labels = refined().fit_predict((X + shift) * factor)
    assert adjusted_rand_score(labels, refined().fit_predict(X)) >= 0.99


@given(seed=SEEDS)
def test_weights_equal_repeated_rows(method, seed):
    X, rng = make_rounded_blobs(seed)
    weights = rng.integers(0, 4, len(X))
    weighted, copied = method().fit(X, sample_weight=weights), method().fit(X.repeat(weights, 0))
    assert_array_equal(weighted.labels_.repeat(weights), copied.labels_)
    assert_array_equal(weighted.labels_, copied.predict(X))


@given(seed=SEEDS, k=st.none() | st.integers(1, 6))
def test_labels_are_numbered_by_size_and_predicted_again(method, seed, k):
    X, _ = make_rounded_blobs(seed)
    model = method(k).fit(X)
    sizes = np.bincount(model.labels_ + 1)[1:]
    assert len(sizes) == model.n_clusters_ == (k or model.n_clusters_)
    assert sizes.min() > 0 and (np.diff(sizes) <= 0).all()
    assert_array_equal(model.predict(X), model.labels_)


@given(seed=SEEDS)
def test_a_saved_model_predicts_as_before(method, tmp_path, seed):
    X, rng = make_rounded_blobs(seed)
    model, new = method().fit(X), X + rng.normal(size=X.shape)
    model.save(tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").predict(new), model.predict(new))


@pytest.mark.parametrize(
    "X", [BLOBS, LATTICES, make_rounded_blobs(5)[0]], ids=["blobs", "ties", "round"]
)
def test_backends_agree(method, cupy, X):
    expected = method(device="numpy").fit_predict(X)
    for device, n_jobs in [("cpu", 1), ("cpu", 3), ("cuda", None)]:
        model = method(device=device, n_jobs=n_jobs).fit(X)
        assert model.device_ == device
        assert adjusted_rand_score(model.labels_, expected) >= 0.999


def test_a_gpu_model_stays_on_the_device_and_pickles_without_it(method, cupy):
    model = method().fit(cupy.asarray(BLOBS))
    assert isinstance(model.labels_, cupy.ndarray)
    assert isinstance(model.predict(cupy.asarray(BLOBS)), cupy.ndarray)
    pickled = pickle.dumps(model)
    assert b"cupy" not in pickled
    assert_array_equal(pickle.loads(pickled).predict(BLOBS), model.labels_.get())


def test_syncs_and_host_transfers_grow_sublinearly(refined, fake_cupy):
    costs = []
    for n in (2_000, 20_000, 84_000):
        fake_cupy.traffic.clear()
        refined().fit(fake_cupy.asarray(make_moons(n, noise=0.05, random_state=0)[0]))
        costs.append(dict(fake_cupy.traffic))
    assert costs[2]["syncs"] <= 2 * costs[0]["syncs"]
    # The sample of the consistency steps has its full size at 20,000 rows.
    assert costs[2]["bytes to host"] - costs[1]["bytes to host"] < 64_000 / 4


def test_the_dense_half_of_a_moon_is_never_noise(refined):
    X, true_labels = make_moons(5000, noise=0.05, random_state=0)
    radii = gpuclust.knn(X, 16)[0][:, -1]
    labels = refined().fit_predict(X)
    assert (labels[radii <= np.median(radii)] >= 0).all()
    assert adjusted_rand_score(true_labels, labels) > 0.98


@pytest.mark.parametrize(
    "X",
    [
        np.float32(BLOBS + 1e5),
        BLOBS + 1e9,
        BLOBS * 1e-25,
        np.float32(BLOBS * 1e-25),
        BLOBS * 1e300,
        np.c_[BLOBS, np.full(200, 1e30)],
        np.tile(BLOBS, (10, 1)),
        np.vstack([BLOBS, [[1e12, -1e12]]]),
    ],
    ids=["f32 offset", "offset", "tiny", "f32 tiny", "huge", "constant", "copies", "outlier"],
)
def test_extreme_values_give_two_blobs(refined, X):
    model = refined().fit(X)
    assert model.n_clusters_ == 2
    assert adjusted_rand_score(TRUE_LABELS, model.labels_[:200]) > 0.97


def test_two_lattices_are_two_clusters(refined):
    assert_array_equal(refined().fit_predict(LATTICES), np.repeat([0, 1], 225))


def test_fit_ignores_memory_layout_and_preserves_input(method):
    pandas = pytest.importorskip("pandas")
    frozen, writable = BLOBS.copy(), BLOBS.copy()
    frozen.flags.writeable = False
    strided, swapped = BLOBS.repeat(2, axis=1)[:, ::2], BLOBS.astype(">f8")
    for X in (
        writable,
        frozen,
        np.asfortranarray(BLOBS),
        strided,
        swapped,
        pandas.DataFrame(BLOBS),
    ):
        assert_array_equal(method().fit_predict(X), method().fit_predict(BLOBS.tolist()))
        assert_array_equal(X, BLOBS)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_tiny_input_has_a_cluster(method, n):
    labels = method().fit_predict(BLOBS[:n])
    assert len(labels) == n and labels.max() >= 0


def test_predict_labels_only_distant_rows_as_noise(refined):
    model = refined().fit(BLOBS)
    near, far = model.predict([[0.5, 0.5], [9.5, 10.5]]), model.predict([BLOBS[0] + 1e6, [50, -50]])
    assert sorted(near) == [0, 1] and far.tolist() == [-1, -1]


def test_cosine_ignores_length(refined):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(200, 30)) + 9 * np.eye(30)[TRUE_LABELS]) * rng.lognormal(0, 3, (200, 1))
    model = refined(metric="cosine").fit(X)
    assert adjusted_rand_score(TRUE_LABELS, model.labels_) == 1
    assert_array_equal(model.predict(X * 7), model.labels_)


def make_frame_with(value):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": BLOBS[:, 0], "height": [*BLOBS[:7, 1], value, *BLOBS[8:, 1]]})
    return frame


@pytest.mark.parametrize(
    ("make_input", "message"),
    [
        (lambda: make_frame_with(np.nan), "NaN in row 7, column 'height'"),
        (lambda: make_frame_with(np.inf), "infinity in row 7, column 'height'"),
        (lambda: make_frame_with("tall"), "'height' is not numeric"),
        (lambda: BLOBS[:0], "0 sample"),
        (lambda: BLOBS[:, 0], "2D array"),
        (lambda: scipy.sparse.csr_array(BLOBS), "toarray"),
    ],
)
def test_invalid_input_error_names_the_location(refined, make_input, message):
    with pytest.raises((ValueError, TypeError), match=message):
        refined().fit(make_input())


@pytest.mark.parametrize("weights", [[-1] * 200, [np.nan] * 200, [0] * 200, [1] * 199])
def test_invalid_weights_are_rejected(refined, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        refined().fit(BLOBS, sample_weight=weights)


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": 0}, {"n_clusters": 201}, {"variant": "x"}, {"metric": "x"}, {"neighbors": "x"}],
)
def test_invalid_parameter_error_names_it(refined, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        refined(**options).fit(BLOBS)


def test_row_limit_is_checked_before_reading(refined):
    with pytest.raises(ValueError, match="limit"):
        refined(device="cpu").fit(np.broadcast_to(np.float32(0), (2**31, 1)))


def test_verbose_shows_the_stages(refined, capsys):
    model = refined(verbose=True).fit(BLOBS)
    shown = capsys.readouterr()
    assert shown.out == "" and all(stage in shown.err for stage in model.stage_seconds_)
    assert "neighbours" in model.stage_seconds_


def test_repeated_fits_do_not_leak_memory(refined):
    X = make_moons(5000, noise=0.05, random_state=0)[0]
    refined().fit(X)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            refined().fit(X)
        retained, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained < 3 * X.nbytes


def fit_on_cpu(method, dim):
    X, _ = make_blobs(6000, dim, random_state=0)
    return method(device="cpu", n_jobs=2).fit_predict(X)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_agree_from_threads_after_a_fork_and_under_joblib(refined):
    jobs = [(refined, 2), (refined, 30)] * 2
    expected = [fit_on_cpu(*job) for job in jobs]
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(fit_on_cpu, *zip(*jobs, strict=True))), expected)
    with multiprocessing.get_context("fork").Pool(2) as forked:
        assert_array_equal(forked.starmap_async(fit_on_cpu, jobs).get(120), expected)
    assert_array_equal(
        joblib.Parallel(2)(joblib.delayed(fit_on_cpu)(*job) for job in jobs), expected
    )
