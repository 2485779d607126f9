import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.graph.cluster_graph import contract_graph, fuse_edges
from gpuclust.primitives.groups import (
    find_group_maxima,
    find_label_maxima,
    group_by,
    rank_by_weight,
    sum_groups,
)
from gpuclust.primitives.pointer_jumping import label_trees
from tests.support.data import SEEDS, SIZES


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(seed=SEEDS, n=SIZES | st.just(3000), n_groups=st.integers(1, 6))
def test_group_reductions_match_masks(backend, dtype, seed, n, n_groups):
    rng = np.random.default_rng(seed)
    labels, values = rng.integers(0, n_groups, n), rng.normal(size=(n, 2)).astype(dtype)
    groups = group_by(backend, backend.asarray(labels), n_groups)
    sums = backend.to_numpy(sum_groups(backend, groups, backend.asarray(values)))
    maxima = backend.to_numpy(find_group_maxima(backend, groups, backend.asarray(values[:, 0])))
    for group in range(n_groups):
        assert_allclose(sums[group], values[labels == group].sum(0, dtype=float), atol=1e-9)
        assert maxima[group] == values[labels == group, 0].max(initial=-np.inf)


def test_maxima_by_label_keep_every_bit_and_either_sign(backend):
    near_one = 1 + 2.0**-50
    labels = np.array([0, 0, 1, 1, 2, 2, 2, 3, 3, 4])
    values = np.array([near_one, 1, -1.5, -near_one, -3, 0.1, -7, -0.0, -1, -np.inf])
    maxima = find_label_maxima(backend, backend.asarray(labels), backend.asarray(values), 6)
    assert backend.to_numpy(maxima).tolist() == [near_one, -near_one, 0.1, 0, -np.inf, -np.inf]


def test_labels_are_numbered_by_weight_then_by_first_row(backend):
    labels = backend.asarray(np.array([4, -1, 2, 0, 0, 2], np.int32))
    weights = backend.asarray(np.array([5.0, 9, 1, 1, 1, 1]))
    numbers, n_used = rank_by_weight(backend, labels, weights, 5)
    assert n_used == 3
    assert backend.to_numpy(numbers[labels]).tolist() == [0, -1, 1, 2, 2, 1]


@given(seed=SEEDS, n=SIZES, n_chains=st.integers(1, 4))
def test_shuffled_chains_get_distinct_labels(backend, seed, n, n_chains):
    chains = np.array_split(np.random.default_rng(seed).permutation(n), n_chains)
    parents, expected = np.empty(n, np.int32), np.empty(n, np.int32)
    for chain in filter(len, chains):
        parents[chain], expected[chain] = np.append(chain[0], chain[:-1]), chain[0]
    trees, roots = map(backend.to_numpy, label_trees(backend, backend.asarray(parents)))
    assert_array_equal(roots[trees], expected)
    assert_array_equal(roots, np.unique(expected))


@given(seed=SEEDS, n_edges=SIZES | st.just(3000))
def test_contraction_matches_a_dense_matrix(backend, seed, n_edges):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 9, (2, n_edges), dtype=np.int32)
    values, merged_into = rng.random((n_edges, 1)), rng.integers(0, 4, 9, dtype=np.int32)
    graph = fuse_edges(backend, *map(backend.asarray, (a, b, values, values)), 9)
    graph = contract_graph(backend, graph, backend.asarray(merged_into), 4)
    low, high, sums, maxima = map(backend.to_numpy, graph)

    ends = tuple(np.sort([merged_into[a], merged_into[b]], axis=0))
    dense_sums, dense_maxima = np.zeros((2, 4, 4))
    np.add.at(dense_sums, ends, values[:, 0])
    np.maximum.at(dense_maxima, ends, values[:, 0])
    assert_array_equal([low, high], np.nonzero(np.triu(dense_sums, 1)))
    assert_allclose(sums[:, 0], dense_sums[low, high])
    assert_array_equal(maxima[:, 0], dense_maxima[low, high])


@pytest.mark.parametrize("n_clusters", [3, 2**31 - 1])
def test_long_runs_of_parallel_edges_are_fused_at_any_key_width(backend, n_clusters):
    rng = np.random.default_rng(0)
    ends, values = n_clusters - 1 - rng.integers(0, 3, (2, 6000)), np.ones((6000, 1))
    graph = fuse_edges(backend, *map(backend.asarray, (*ends, values, values)), n_clusters)
    pairs, counts = np.unique(np.sort(ends.T[ends[0] != ends[1]]), axis=0, return_counts=True)
    low, high, sums, _ = map(backend.to_numpy, graph)
    assert_array_equal([low, high, sums[:, 0]], [*pairs.T, counts])
