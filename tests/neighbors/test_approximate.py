import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from gpuclust import GridDensityPeaks, NaturalClustering, knn
from gpuclust.backend import select_backend
from gpuclust.neighbors import approximate
from gpuclust.neighbors.inverted_file import quantize_rows


def make_clusters(row_count, dim=40, rank=12):
    """Three clusters of rank `rank`, inside (-1, 1), and their labels."""
    rng, labels = np.random.default_rng(0), np.arange(row_count) % 3
    rows = rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, dim)) / rank**0.5
    return (rows + 2 * rng.normal(size=(3, dim))[labels]) / 16, labels


def search_approximately(backend, points, k):
    result, recall = approximate.find_approximate_neighbors(backend, backend.asarray(points), k)
    return *map(backend.to_numpy, result), recall


def measure_recall(points, distances):
    return (distances <= knn(points, distances.shape[1], device="cpu")[0][:, -1:]).mean()


@pytest.fixture
def small_inputs(monkeypatch):
    """Makes the exact search look expensive enough for small inputs to be approximated."""
    for on_gpu in approximate.TUNING:
        monkeypatch.setitem(approximate.TUNING, on_gpu, approximate.Tuning(8, 100.0))


@pytest.mark.parametrize(("dtype", "k"), [(np.float32, 10), (np.float64, 40)])
def test_the_recall_meets_the_target_and_distances_are_exact(backend, small_inputs, dtype, k):
    points = make_clusters(500)[0].astype(dtype)
    distances, indices, recall = search_approximately(backend, points, k)
    assert 0.95 <= measure_recall(points, distances) < 1
    assert recall == pytest.approx(measure_recall(points, distances), abs=0.01)
    assert_allclose(distances, np.linalg.norm(points[indices] - points[:, None], axis=2), 1e-5)


def test_the_scanned_cell_count_grows_with_the_rank(monkeypatch, small_inputs):
    scan_cells, scanned_counts = approximate.scan_cells, []

    def count_scanned_cells(backend, index, cells, keys):
        scanned_counts[-1] += (cells >= 0).sum()
        scan_cells(backend, index, cells, keys)

    monkeypatch.setattr(approximate, "scan_cells", count_scanned_cells)
    for rank in (3, 40):
        scanned_counts.append(0)
        points = make_clusters(6000, rank=rank)[0]
        assert (
            measure_recall(points, search_approximately(select_backend("cpu"), points, 16)[0])
            >= 0.95
        )
    assert scanned_counts[1] > 3 * scanned_counts[0]


ILL_CONDITIONED_TRANSFORMS = {
    "offset": lambda rows: rows * 1e-9 + 0.5,
    "outlier": lambda rows: np.concatenate([rows[:1], rows[1:] * 1e-100]),
    "far clusters": lambda rows: rows * 1e-7 + (np.arange(len(rows)) % 2)[:, None] / 2,
    "ties": lambda rows: np.unique(np.sign(rows) / 2, axis=0),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED_TRANSFORMS)
def test_the_recall_holds_on_ill_conditioned_input(small_inputs, name):
    points = ILL_CONDITIONED_TRANSFORMS[name](make_clusters(3000)[0])
    assert (
        measure_recall(points, search_approximately(select_backend("cpu"), points, 16)[0]) >= 0.95
    )


def test_the_graph_is_the_same_on_any_number_of_threads_and_the_reference(small_inputs):
    points = make_clusters(900)[0].astype(np.float32)
    expected = search_approximately(select_backend("numpy"), points, 16)
    assert expected[2] < 1
    for n_jobs in (1, 2, 5):
        actual = search_approximately(select_backend("cpu", None, n_jobs), points, 16)
        assert_array_equal(actual[:2], expected[:2])


def test_products_of_quantized_rows_are_exact_in_float32():
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 1, (200, 768)) * np.exp(5 * rng.normal(size=(200, 1)))
    quantized, squared_norms = quantize_rows(select_backend("cpu"), rows)
    expected = quantized.astype(np.float64) @ quantized.T.astype(np.float64)
    assert_array_equal(quantized @ quantized.T, expected)
    assert_array_equal(squared_norms, expected.diagonal())
    assert (np.linalg.norm(quantized - rows, axis=1) < 0.01 * np.linalg.norm(rows, axis=1)).all()


@pytest.mark.parametrize("method", [NaturalClustering, GridDensityPeaks])
def test_a_fit_reports_its_recall_and_ignores_row_order(cupy, small_inputs, method):
    X, true_labels = make_clusters(2000)
    order = np.random.default_rng(1).permutation(len(X))
    model = method(neighbors="approximate", device="cpu").fit(X)
    assert 0.95 <= model.neighbor_recall_ < 1
    assert adjusted_rand_score(true_labels, model.labels_) > 0.95
    shuffled = method(neighbors="approximate", device="cpu").fit(X[order])
    assert shuffled.neighbor_recall_ == model.neighbor_recall_
    assert_array_equal(shuffled.labels_, model.labels_[order])
    assert 0.95 <= method(neighbors="approximate", device="cuda").fit(X).neighbor_recall_ < 1
    assert not hasattr(method(device="cpu").fit(X), "neighbor_recall_")


@pytest.mark.parametrize("shape", [(2, 40), (2000, 40), (12_000, 3), (12_000, 100)])
def test_the_exact_search_runs_on_small_low_dimensional_or_uniform_data(shape):
    points = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    _, indices, recall = search_approximately(select_backend("cpu"), points, 1)
    assert recall == 1
    assert_array_equal(indices, knn(points, 1, device="cpu")[1])
