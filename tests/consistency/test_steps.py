"""Each consistency step against its reference, and on a partitioned fit."""

import numpy as np
import pytest

from bench.distributions import generate_sample
from gpuclust import GridDensityPeaks, NaturalClustering
from gpuclust.backend import select_backend
from gpuclust.graph.consistency import borders
from gpuclust.graph.consistency.dequantization import ATOM_WIDTH, STEP, plan_jitter
from gpuclust.graph.consistency.near_duplicates import find_near_duplicates
from gpuclust.graph.consistency.sample import select_sample_ids
from gpuclust.graph.neighbor_graph import GraphRequest, build_neighbor_graph
from gpuclust.graph.partitions import SAMPLE_SIZE
from gpuclust.graph.point_set import LocalPointSet
from tests.scale.cases import assert_same_fit

CPU = select_backend("cpu")
METHODS = [NaturalClustering, GridDensityPeaks]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("ten copies", "f4"), ("ten copies", "f8"), ("month column", "f4"), ("all integer", "f8")],
)
def test_kernels_match_their_references_on_ties(backend, method, name, dtype):
    X = generate_sample(name, 800)[0].astype(dtype)
    X[:, 0] = X[:, 0].round(0 if name == "all integer" else 9)
    expected = method(device="cpu").fit(X).n_clusters_
    assert method(device=backend).fit(X).n_clusters_ == expected


@pytest.mark.parametrize("max_cell_count", [30, 512])
@pytest.mark.parametrize(("name", "cluster_count"), [("elongated", 1), ("3 sigma, 2-D", 2)])
def test_valley_kernels_match_their_references(
    backend, monkeypatch, name, cluster_count, max_cell_count
):
    monkeypatch.setattr(borders, "MAX_CELL_COUNT", max_cell_count)
    X = generate_sample(name, 1500)[0]
    assert NaturalClustering(device=backend).fit(X).n_clusters_ == cluster_count


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["integer age", "zero-inflated column", "addresses", "grid of 9"])
def test_a_partitioned_fit_matches(method, name):
    X = generate_sample(name, 24_000)[0]
    model = method(device="cpu", max_memory=0.9 * method().estimate_memory(X))
    assert_same_fit(model.fit(X), method(device="cpu").fit(X))


@pytest.mark.parametrize("name", ["integer age", "ten copies"])
def test_a_dask_fit_matches(client, name):
    X = generate_sample(name, 6000)[0]
    model = NaturalClustering().fit(pytest.importorskip("dask.array").from_array(X, (3000, -1)))
    assert (model.labels_.compute() == NaturalClustering().fit_predict(X)).all()


def test_only_rounded_and_inflated_columns_get_jitter():
    rng = np.random.default_rng(0)
    continuous, is_zero = rng.normal(size=5000), rng.random(5000) < 0.7
    columns = {
        (0, 0): [continuous, rng.integers(3, size=5000), np.where(is_zero, 0, 9 + continuous)],
        (4, 4): [4 * rng.integers(4, size=5000)],
        (0, 2): [np.where(is_zero, 0, rng.uniform(0, 4, 5000))],
    }
    for expected, cases in columns.items():
        for column in cases:
            table = plan_jitter(CPU, np.column_stack([column, rng.random(5000)]), 5000).points
            actual = (0, 0) if table is None else table[[STEP, ATOM_WIDTH], 0]
            assert actual == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("spread", "group_count"), [(1e-5, 500), (0.05, None)])
def test_only_tight_groups_are_near_duplicates(spread, group_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3)).repeat(6, axis=0) + rng.normal(0, spread, (3000, 3))
    groups = find_near_duplicates(build_neighbor_graph(LocalPointSet(CPU, X), GraphRequest(4)))
    assert (groups and len(groups.rows)) == group_count


@pytest.mark.parametrize("point_count", [5, SAMPLE_SIZE + 1, 128 * SAMPLE_SIZE, 2**31 - 1])
def test_the_sample_is_bounded_and_does_not_alias(point_count):
    ids = select_sample_ids(point_count)
    assert len(ids) == min(point_count, SAMPLE_SIZE)
    assert ids[0] >= 0 and (np.diff(ids) > 0).all() and ids[-1] < point_count
    assert len(np.unique(ids % 128)) == min(point_count, 128)
