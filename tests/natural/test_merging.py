"""The number of merge rounds, on the graphs that would need one for each cluster."""

import numpy as np
import pytest

from gpuclust import NaturalClustering
from gpuclust.backend import select_backend
from gpuclust.graph.cluster_graph import fuse_edges
from gpuclust.graph.partitions import SAMPLE_SIZE
from gpuclust.natural.dendrogram import HEIGHT, N_LEAVES, N_ROWS, VOLUME, create_forest
from gpuclust.natural.merging import MIN_TOLERANCE, agglomerate


def make_chain(n):
    return np.arange(n - 1), np.arange(1, n)


def make_star(n):
    return np.zeros(n - 1, int), np.arange(1, n)


def count_rounds(backend, n, ends, log_radii):
    table = np.zeros((N_ROWS, n))
    table[VOLUME], table[N_LEAVES], table[HEIGHT] = 1, 1, -np.inf
    forest = create_forest(backend, backend.asarray(table), backend.xp.zeros((n, 1)))
    a, b = (backend.asarray(end, np.int32) for end in ends)
    sums = backend.asarray(np.column_stack([np.ones(n - 1), log_radii]))
    n_rounds = agglomerate(backend, forest, fuse_edges(backend, a, b, sums, sums[:, :0], n))
    assert forest.n_trees == 1
    assert float(forest.table[N_LEAVES, -1]) == n
    return n_rounds


@pytest.mark.parametrize("shape", [make_chain, make_star])
@pytest.mark.parametrize("spread", [0, 1e-3, 1, 300])
def test_rounds_are_logarithmic(shape, spread):
    n = 20_000
    n_rounds = count_rounds(select_backend("cpu"), n, shape(n), np.linspace(0, spread, n - 1))
    assert n_rounds <= 8 * n.bit_length()


@pytest.mark.parametrize("shape", [make_chain, make_star])
def test_rounds_match_the_reference(backend, shape):
    assert count_rounds(backend, 120, shape(120), np.linspace(0, 1, 119)) < 70


def test_a_hub_takes_clusters_in_order_of_distance_when_levels_exceed_the_sort_key():
    n = 140_000  # above 2^16 edges, the sort key lacks the low bits of a level
    backend, table = select_backend("cpu"), np.zeros((N_ROWS, n))
    table[VOLUME], table[VOLUME, 0], table[HEIGHT] = 1, 100, -np.inf
    forest = create_forest(backend, table, np.zeros((n, 1)))
    ranks = np.random.default_rng(0).permutation(n - 1)
    sums = np.column_stack([np.ones(n - 1), ranks * 1.01 * MIN_TOLERANCE / 2])
    assert (
        agglomerate(backend, forest, fuse_edges(backend, *make_star(n), sums, sums[:, :0], n)) == 1
    )
    np.testing.assert_array_equal(forest.children[n:, 1], 1 + np.argsort(ranks))


def test_syncs_and_transfers_grow_slowly_with_the_input(fake_cupy):
    def measure_traffic(n):
        X = fake_cupy.asarray(np.random.default_rng(0).normal(size=(n, 2)))
        fake_cupy.traffic.clear()
        NaturalClustering(device="cuda").fit(X)
        return fake_cupy.traffic.copy()

    small, large = measure_traffic(3_000), measure_traffic(100_000)
    assert large["syncs"] < 2 * small["syncs"] < 400
    assert large["bytes to host"] < 60 * SAMPLE_SIZE
