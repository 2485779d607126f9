from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuclust import grid_histogram
from tests.support.data import SEEDS


@given(
    seed=SEEDS,
    n=st.sampled_from([1, 2, 129, 300]),
    dim=st.sampled_from([1, 2, 3, 20, 70]),
    side=st.sampled_from([0.25, 1.0, 1e-9]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_counts_match_a_dictionary_of_cells(backend, seed, n, dim, side, dtype):
    # Quarters put many rows exactly on the faces of cells.
    X = (np.random.default_rng(seed).integers(-20, 20, (n, dim)) / 4).astype(dtype)
    histogram = grid_histogram(X, side, device=backend)
    cells = np.floor((X.astype(np.float64) - X.min(axis=0)) / side).astype(np.int64)
    counted = sorted(Counter(map(tuple, cells.tolist())).items())
    assert list(zip(map(tuple, histogram.cells), histogram.counts, strict=True)) == counted
    np.testing.assert_array_equal(histogram.cells[histogram.inverse], cells)


def test_cells_that_differ_in_one_of_many_columns_never_share_a_key():
    X = np.vstack([np.zeros(100), np.eye(100), np.full(100, 15)])
    assert grid_histogram(X, 1.0).counts.tolist() == [1] * 102


def test_the_default_side_is_the_patents_and_ignores_a_constant_column():
    X = np.column_stack([np.linspace(0, 8, 100), np.linspace(3, 5, 100), np.ones(100)])
    histogram = grid_histogram(X)
    assert histogram.side == pytest.approx(1.5 * (8 * 2 / 100) ** 0.5)
    assert histogram.origin.tolist() == [0, 3, 1]


def test_weights_are_summed():
    histogram = grid_histogram([[0.0], [0.5], [7.0]], 1, sample_weight=[0.5, 2, 4])
    assert histogram.cells.tolist() == [[0], [7]]
    assert histogram.counts.tolist() == [2.5, 4]


def test_device_arrays_stay_on_the_device(cupy):
    histogram = grid_histogram(cupy.asarray(np.eye(3)), 0.5)
    assert all(isinstance(values, cupy.ndarray) for values in histogram[:4])


@pytest.mark.parametrize(
    ("X", "side", "message"),
    [
        ([[0.0], [1.0]], 0, "side must be"),
        ([[0.0], [1.0]], np.nan, "side must be"),
        ([[0.0, 0.0], [1.0, 1e30]], 1, "column 1 into more than 2"),
        ([[-1e308], [1e308]], None, "range of column 0"),
        ([[0.0], [np.nan]], 1, "NaN in row 1"),
    ],
)
def test_invalid_input_is_rejected(X, side, message):
    with pytest.raises(ValueError, match=message):
        grid_histogram(X, side)
