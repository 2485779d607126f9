"""A partitioned fit on one machine equals an unpartitioned fit."""

import tempfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuclust import GridDensityPeaks
from gpuclust.backend import is_device_array, select_backend
from gpuclust.graph.neighbor_graph import GraphRequest, build_neighbor_graph
from gpuclust.graph.point_set import LocalPointSet
from gpuclust.io.sources import iterate_row_chunks
from gpuclust.partitioned.executor import DiskExecutor
from gpuclust.partitioned.point_set import partition_points
from gpuclust.partitioned.range_partition import RangePartitions
from tests.scale.cases import assert_same_fit, make_noisy_blobs, make_spiral

N = 12_000
DATA = {
    "blobs": lambda: make_noisy_blobs(N),
    "float32 in three columns": lambda: make_noisy_blobs(2 * N, 3).astype(np.float32),
    "one column": lambda: make_noisy_blobs(N, 1),
    "repeated rows": lambda: make_noisy_blobs(N).round(1),
    "lattice": lambda: np.indices((110, 110)).reshape(2, -1).T,
    "constant column": lambda: np.insert(make_noisy_blobs(N), 0, 7e9, axis=1),
    "far outliers": lambda: np.vstack([make_noisy_blobs(N), [[1e9, 0], [-3e8, 5e8]]]),
    "most on one line": lambda: (
        make_noisy_blobs(N) * np.tile([[0, 0.1], [0, 0.1], [9, 1]], (N // 3, 1))
    ),
    "frame": lambda: pd.DataFrame(
        make_noisy_blobs(N), columns=["a", "b"], index=np.arange(N)[::-1] / 2
    ),
    "one distinct row": lambda: np.ones((N, 2)),
    "four distinct rows": lambda: np.indices((N // 2, 2)).reshape(2, -1).T % 2,
}


@pytest.fixture
def partition_counts(monkeypatch):
    """The partition count of each step that the disk executor ran."""
    counts, run = [], DiskExecutor.run_tasks

    def count_partitions(*args):
        results = run(*args)
        counts.append(len(results))
        return results

    monkeypatch.setattr(DiskExecutor, "run_tasks", count_partitions)
    return counts


@pytest.fixture
def compare_fits(partition_counts):
    def compare_with_unpartitioned(method, X, weights=None, device="cpu", **parameters):
        expected = method(device="cpu", n_jobs=1, **parameters).fit(X, sample_weight=weights)
        assert not partition_counts
        budget = 0.9 * expected.estimate_memory(X)
        partitioned = method(device=device, n_jobs=1, max_memory=budget, **parameters)
        assert_same_fit(partitioned.fit(X, sample_weight=weights), expected)
        assert max(partition_counts) >= 4

    return compare_with_unpartitioned


@pytest.mark.parametrize("name", DATA)
def test_partitioned_fit_matches_all_attributes(compare_fits, method, name):
    compare_fits(method, DATA[name]())


def test_partitioned_fit_matches_with_weights(compare_fits, method):
    weights = np.random.default_rng(0).integers(0, 4, N).astype(float)
    weights[: N // 3] = 0  # entire blocks of weight 0
    compare_fits(method, make_noisy_blobs(N).round(2), weights)


@pytest.mark.parametrize("n_clusters", [3, 2500])
def test_partitioned_fit_matches_with_n_clusters(compare_fits, method, n_clusters):
    compare_fits(method, make_noisy_blobs(N // 2), n_clusters=n_clusters)


def test_partitioned_fit_matches_with_cosine_metric(compare_fits, method):
    compare_fits(method, make_noisy_blobs(N, 3), metric="cosine")


@pytest.mark.parametrize("parameters", [{"noise": "halo"}, {"noise": "strict", "grid_scale": None}])
def test_partitioned_fit_matches_with_peaks_options(compare_fits, parameters):
    compare_fits(GridDensityPeaks, make_noisy_blobs(N), **parameters)


def test_partitioned_fit_matches_on_a_curve(compare_fits, method):
    compare_fits(method, make_spiral(N))


def test_partitioned_fit_runs_on_gpu(compare_fits, method, cupy):
    compare_fits(method, make_noisy_blobs(N // 2).round(2), np.arange(N // 2) % 3, device="cuda")


def test_partitioned_fit_of_device_input_returns_device_arrays(method, cupy, partition_counts):
    X = make_noisy_blobs(N // 2)
    model = method(max_memory=0.9 * method().estimate_memory(X)).fit(cupy.asarray(X))
    assert partition_counts and is_device_array(model.labels_) and is_device_array(model.points_)
    assert_same_fit(model, method(device="cpu").fit(X))


def _get_neighbor_ids(backend, ids, indices):
    return ids[indices]


@pytest.mark.parametrize(
    "name", ["float32 in three columns", "lattice", "far outliers", "most on one line"]
)
@pytest.mark.parametrize("n_partitions", [1, 4, 17])
def test_neighbor_lists_are_exact_with_few_ghost_points(name, n_partitions):
    X, backend, sizes = DATA[name](), select_backend("cpu", n_jobs=1), []
    X = np.ascontiguousarray(X, np.result_type(X, np.float32))
    with closing(DiskExecutor(backend, 0)) as executor:
        ranges = RangePartitions(executor, iterate_row_chunks(X, 5000), "euclidean", 5000)
        points = partition_points(backend, ranges, n_partitions, sizes.append)
        points, (distances, indices), *_ = build_neighbor_graph(points, GraphRequest(10))
        neighbor_ids, all_ids = (
            points.map_step(_get_neighbor_ids, points.ids, indices),
            np.arange(len(X)),
        )
        expected = build_neighbor_graph(LocalPointSet(backend, X), GraphRequest(10)).neighbors
        assert_array_equal(points.gather_values(neighbor_ids, all_ids), expected.indices)
        assert_array_equal(points.gather_values(distances, all_ids), expected.distances)
    assert len(sizes) == n_partitions and max(sizes) < 2 * len(X) / n_partitions


@pytest.mark.parametrize("has_nan", [False, True])
def test_temporary_files_are_removed(method, tmp_path, monkeypatch, partition_counts, has_nan):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    X = make_noisy_blobs(N // 2)
    model = method(max_memory=0.9 * method().estimate_memory(X))
    if has_nan:
        X[5432, 1] = np.nan
        with pytest.raises(ValueError, match="NaN in row 5432, column 1"):
            model.fit(X)
    else:
        assert model.fit(X).n_clusters_ > 1 and partition_counts
    assert not list(tmp_path.iterdir())
