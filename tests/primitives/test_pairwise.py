import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust import pairwise_distances
from tests.support.data import SEEDS

SIDES = st.sampled_from([1, 3, 4, 5, 16, 17, 50])
X = np.random.default_rng(0).normal(size=(20, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@given(seed=SEEDS, n_x=SIDES, n_y=SIDES, dim=SIDES, scale=st.sampled_from([1, 1e-30, 1e30]))
def test_distances_match_scipy(backend, dtype, metric, seed, n_x, n_y, dim, scale):
    rng = np.random.default_rng(seed)
    x, y = ((rng.normal(size=(n, dim)) * scale).astype(dtype) for n in (n_x, n_y))
    found = pairwise_distances(x, y, metric=metric, device=backend)
    assert found.dtype == dtype
    expected = cdist(x, y, metric.replace("manhattan", "cityblock"))
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * (metric == "cosine"))


def test_an_offset_costs_no_precision():
    assert_allclose(pairwise_distances(X + 1e9), cdist(X, X), atol=1e-6)


def test_a_memory_map_is_filled(tmp_path):
    out = np.memmap(tmp_path / "distances", np.float64, "w+", shape=(20, 20))
    assert pairwise_distances(X, out=out) is out
    assert_allclose(out, cdist(X, X))


def test_a_device_array_is_filled(cupy):
    out = cupy.zeros((20, 20))
    pairwise_distances(cupy.asarray(X), out=out)
    assert_allclose(out.get(), cdist(X, X))


@pytest.mark.parametrize(
    "out", [np.zeros((20, 19)), np.zeros((20, 20), "f4"), np.zeros((20, 20), order="F"), [0]]
)
def test_an_incompatible_output_is_rejected(out):
    with pytest.raises(ValueError, match="out must be"):
        pairwise_distances(X, out=out)


def test_the_input_cannot_be_the_output():
    square = np.eye(4)
    with pytest.raises(ValueError, match="share memory"):
        pairwise_distances(square, out=square)


def test_a_matrix_that_cannot_fit_is_rejected_with_its_size():
    with pytest.raises(MemoryError, match=r"32,000\.0 GB"):
        pairwise_distances(np.zeros((2_000_000, 1)), device="cpu")
