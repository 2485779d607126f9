"""The nearest-neighbor search of `predict`."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import GridDensityPeaks
from gpuclust.neighbors import probe, tiles, tree
from gpuclust.neighbors.classifier import NearestNeighborClassifier


@pytest.mark.parametrize("dim", [2, 20, 40])
def test_predict_builds_its_search_once_over_calls_and_chunks(monkeypatch, tmp_path, dim):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, dim)) + 20 * rng.integers(2, size=(3000, 1))
    model = GridDensityPeaks(device="cpu").fit(X).set_params(max_memory="16MB")
    builders = [(tiles, "split_into_cells"), (probe, "estimate_work")]
    functions = tree.PER_ITEM_FUNCTIONS._replace(build=Mock(wraps=tree.build_tree))
    monkeypatch.setattr(tree, "PER_ITEM_FUNCTIONS", functions)
    for module, name in builders:
        monkeypatch.setattr(module, name, Mock(wraps=getattr(module, name)))
    np.save(tmp_path / "rows.npy", np.tile(X, (10, 1)))
    labels = model.predict(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert_array_equal(labels, np.tile(model.labels_, 10))
    assert_array_equal(model.predict(X), model.labels_)
    mocks = [functions.build, *(getattr(module, name) for module, name in builders)]
    assert max(mock.call_count for mock in mocks) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dim", [30, 5000])
def test_distant_queries_do_not_overflow_the_tiles(backend, dtype, dim):
    points = np.random.default_rng(0).uniform(-1, 1, (60, dim)).astype(dtype)
    queries = np.concatenate([points[:20] + dtype(0.01), points[:5] * dtype(1e30)])
    classifier = NearestNeighborClassifier(points, np.arange(60), np.full(60, dim**0.5, dtype))
    expected = [*cdist(queries[:20], points).argmin(axis=1), *[-1] * 5]
    assert_array_equal(backend.to_numpy(classifier.predict(backend, queries)), expected)
