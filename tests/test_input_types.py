"""The kinds of array and scalar that every public name accepts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.neighbors import radius_neighbors_graph

import gpuclust
from gpuclust.io.vectors import build_vector_column

POINTS, TRUTH = make_blobs(240, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
POINTS = np.round(POINTS * 8).astype(np.float32) / 8  # exact in bfloat16
NUMERIC = [gpuclust.NaturalClustering, gpuclust.GridDensityPeaks]
ESTIMATORS = [*NUMERIC, gpuclust.AutoKModes, gpuclust.MixtureClustering, gpuclust.TableClustering]
FUNCTIONS = {
    "knn": lambda X: gpuclust.knn(X, 3, queries=X),
    "pairwise_distances": lambda X: gpuclust.pairwise_distances(X, X),
    "natural_neighbors": lambda X: tuple(gpuclust.natural_neighbors(X)),
    "grid_histogram": lambda X: tuple(gpuclust.grid_histogram(X)),
    "natural_score": lambda X: gpuclust.natural_score(X, TRUTH),
    "select_clustering": lambda X: gpuclust.select_clustering(X, [NUMERIC[0]()]).labels,
}


class FakeTensor:
    """As a PyTorch CPU tensor, which NumPy cannot convert with a gradient or in bfloat16."""

    def __init__(self, values, dtype="torch.bfloat16", requires_grad=True):
        self.values, self.dtype, self.requires_grad = values, dtype, requires_grad
        self.shape = values.shape

    def __dlpack__(self, **options):
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.numpy(), dtype)

    def detach(self):
        return FakeTensor(self.values, self.dtype, requires_grad=False)

    def float(self):
        return FakeTensor(self.values, "torch.float32", self.requires_grad)

    def numpy(self, force=False):
        if self.dtype == "torch.bfloat16" or (self.requires_grad and not force):
            raise TypeError("the tensor cannot be converted")
        return self.values


CONVERSIONS = {
    "tensor": FakeTensor,
    "Polars lazy frame": lambda matrix: pl.DataFrame(matrix).lazy(),
    "Polars array series": pl.Series,
    "pandas series of arrays": lambda matrix: pd.Series(list(matrix)),
    "Arrow list array": build_vector_column,
    "array with an empty mask": np.ma.masked_invalid,
}


@pytest.mark.parametrize("kind", CONVERSIONS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimators_accept_every_kind_of_matrix(estimator, kind):
    X, expected = CONVERSIONS[kind](POINTS), estimator().fit(POINTS).labels_
    model = estimator().fit(X)
    assert_array_equal(model.labels_, expected)
    assert_array_equal(model.predict(X), expected)
    if hasattr(model, "estimate_memory"):
        assert model.estimate_memory(X) == pytest.approx(model.estimate_memory(POINTS), rel=0.1)


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_functions_accept_every_kind_of_matrix(kind):
    for call in (*FUNCTIONS.values(), gpuclust.hamming_matrix):
        assert_equal(call(CONVERSIONS[kind](POINTS)), call(POINTS))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_weights_may_be_a_tensor_but_not_masked(estimator):
    weights = 1.0 + TRUTH
    actual = estimator().fit(POINTS, sample_weight=FakeTensor(weights)).labels_
    assert_array_equal(actual, estimator().fit(POINTS, sample_weight=weights).labels_)
    with pytest.raises(ValueError, match=r"sample_weight .* row 7 "):
        estimator().fit(POINTS, sample_weight=np.ma.array(weights, mask=np.arange(240) == 7))


def test_labels_may_be_a_tensor_and_masked_labels_are_noise():
    expected = gpuclust.natural_score(POINTS, np.where(TRUTH == 1, -1, TRUTH))
    for dtype in (np.int32, np.uint8, float, str):
        labels = np.ma.array(TRUTH.astype(dtype), mask=TRUTH == 1)
        assert gpuclust.natural_score(POINTS, labels) == expected
    labels = FakeTensor(np.where(TRUTH == 1, -1.0, TRUTH))
    assert gpuclust.select_clustering(POINTS, [labels]).score == expected


@pytest.fixture
def masked():
    values = POINTS.copy()
    values[5:40, 1] = -9999
    return np.ma.masked_equal(values, -9999)


def test_numeric_methods_reject_a_masked_value(masked):
    calls = [*FUNCTIONS.values(), NUMERIC[0](sample_size=100).fit]
    calls += [call for cls in NUMERIC for call in (cls().fit, cls().fit(POINTS).predict)]
    for call in calls:
        with pytest.raises(ValueError, match="masked value in row 5, column 1"):
            call(masked)


@pytest.mark.parametrize("estimator", [gpuclust.TableClustering, gpuclust.AutoKModes])
def test_a_masked_value_is_missing_in_a_table(estimator, masked):
    expected = estimator().fit(masked.filled(np.nan)).labels_
    model = estimator().fit(masked)
    assert_array_equal(model.labels_, expected)
    assert_array_equal(model.predict(masked), expected)


@pytest.mark.parametrize("dtype", [float, int, str, object, "datetime64[s]"])
def test_a_masked_column_of_any_dtype_has_missing_values(dtype):
    column = np.ma.array(TRUTH.astype(dtype), mask=np.arange(240) < 30)
    model = gpuclust.TableClustering().fit({"a": POINTS[:, 0], "b": column})
    assert model.columns_[1].n_missing == 30


@pytest.mark.parametrize("estimator", NUMERIC)
def test_distance_round_off_below_zero_is_zero(estimator):
    matrix = 1 - cosine_similarity(make_blobs(200, 64, centers=3, random_state=0)[0].astype("f4"))
    assert matrix.min() < 0
    model = estimator(metric="precomputed", variant="published")
    assert_array_equal(model.fit_predict(matrix), model.fit_predict(matrix.clip(0)))
    assert matrix.min() < 0
    matrix[3, 4] = matrix[4, 3] = -0.5
    with pytest.raises(ValueError, match=r"Negative values.* row 3, column 4"):
        model.fit(matrix)


@pytest.mark.parametrize("estimator", NUMERIC)
def test_a_sparse_distance_matrix_is_not_to_be_densified(estimator):
    model = estimator(metric="precomputed", variant="published").fit(euclidean_distances(POINTS))
    for call in (model.predict, model.fit):
        with pytest.raises(TypeError, match="an omitted distance is not 0"):
            call(radius_neighbors_graph(POINTS, 2.0, mode="distance"))


COMMON = {"n_clusters": 3, "n_jobs": 1, "max_memory": 1e9}
PARAMETERS = [
    (gpuclust.NaturalClustering, {"sample_size": 120}),
    (gpuclust.NaturalClustering, {"variant": "published"}),
    (gpuclust.GridDensityPeaks, {"grid_scale": 1.5, "sample_size": 120}),
    (gpuclust.GridDensityPeaks, {"variant": "published", "cutoff": 0.5}),
    (gpuclust.AutoKModes, {"max_clusters": 100, "sample_size": 120, "max_iter": 5, "tol": 0.25}),
    (gpuclust.TableClustering, {"sample_size": 120, "scale": True, "missing": -99}),
]


@pytest.mark.parametrize("integer_type", [np.int64, np.int8])
@pytest.mark.parametrize(("estimator", "parameters"), PARAMETERS)
def test_parameters_may_be_numpy_scalars(tmp_path, estimator, parameters, integer_type):
    parameters = COMMON | parameters
    types = {int: integer_type, float: np.float32, bool: np.bool_, str: np.str_}
    scalars = {name: types[type(value)](value) for name, value in parameters.items()}
    estimator(**scalars).fit(POINTS).save(tmp_path / "model")
    actual, expected = gpuclust.load(tmp_path / "model"), estimator(**parameters).fit(POINTS)
    assert actual.get_params() == expected.get_params()
    assert_array_equal(actual.predict(POINTS), expected.labels_)


def test_function_arguments_may_be_numpy_scalars():
    def call_all(integer, real):
        peaks = gpuclust.GridDensityPeaks().fit(POINTS)
        return [
            gpuclust.knn(POINTS, integer(100), n_jobs=integer(1)),
            tuple(gpuclust.grid_histogram(POINTS, real(0.5), sample_weight=integer(2))),
            gpuclust.select_clustering(POINTS, [TRUTH], threshold=real(0.5)).score,
            peaks.select_centers(min_delta=real(3), min_log_rho=integer(-99)).labels_,
            gpuclust.AutoKModes(integer(100)).estimate_memory(POINTS),
        ]

    assert_equal(call_all(np.int8, np.float32), call_all(int, float))
