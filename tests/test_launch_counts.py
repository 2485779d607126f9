"""Upper bounds on a fit's launches, compilations and syncs. A first fit waits for each CuPy
compilation.
"""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from gpuclust import GridDensityPeaks, NaturalClustering


@pytest.fixture
def costs(fake_cupy):
    fake_cupy.cupy_costs.launches.clear()
    return fake_cupy.cupy_costs


def test_cupy_kernels_are_distinguished_by_operation_and_types(fake_cupy, costs):
    values = fake_cupy.asarray(np.arange(6.0))
    for array in (values, values, values.astype(np.float32)):
        (2 * array)[:3].sort()
    assert costs.launches.total() == 7
    assert costs.get_compiled_kernels() == {
        "copy(float64, float32)",
        "multiply(scalar, float64)",
        "multiply(scalar, float32)",
    }


@pytest.mark.parametrize(
    ("method", "max_launches", "max_kernels", "max_syncs"),
    [(NaturalClustering, 540, 16, 108), (GridDensityPeaks, 700, 27, 96)],
)
def test_a_fit_has_few_launches(fake_cupy, costs, method, max_launches, max_kernels, max_syncs):
    X, _ = make_blobs(20_000, centers=20, center_box=(-50, 50), random_state=0)
    method().fit(fake_cupy.asarray(X, np.float32))
    assert costs.launches.total() <= max_launches
    assert len(costs.get_compiled_kernels()) <= max_kernels
    assert fake_cupy.traffic["syncs"] <= max_syncs


@pytest.mark.parametrize("method", [NaturalClustering, GridDensityPeaks])
def test_a_few_duplicates_add_few_kernels(fake_cupy, costs, method):
    X, _ = make_blobs(3000, random_state=0)
    method().fit(fake_cupy.asarray(X))
    kernels = costs.get_compiled_kernels()
    method().fit(fake_cupy.asarray(np.vstack([X, X[:5]])))
    assert len(costs.get_compiled_kernels() - kernels) <= 3
