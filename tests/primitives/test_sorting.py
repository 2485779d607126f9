import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuclust.backend.host import CpuBackend
from gpuclust.primitives.sorting import argsort_keys, find_distinct_rows
from tests.support.data import SEEDS, SIZES

DTYPES = [np.float32, np.float64, np.int32, np.int64, np.uint64]


def make_edge_case_rows(seed, n, width, dtype):
    """Rows drawn from a few values, among them extremes and nearly equal values."""
    rng = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.floating):
        pool = [0.0, -0.0, 1, np.nextafter(dtype(1), 2), -1, np.inf, -1e30, *rng.normal(size=4)]
    else:
        limits = np.iinfo(dtype)
        pool = [0, 1, 2, 77, limits.max, limits.max - 1, limits.min]
    return rng.choice(np.array(pool, dtype)[: rng.integers(1, 12)], (n, width))


@pytest.mark.parametrize("dtype", DTYPES)
@given(seed=SEEDS, n=SIZES, width=st.integers(1, 4))
def test_sorted_order_is_stable_and_lexicographic(backend, dtype, seed, n, width):
    rows = make_edge_case_rows(seed, n, width, dtype)
    order = backend.to_numpy(argsort_keys(backend, backend.asarray(rows)))
    assert order.tolist() == sorted(range(n), key=lambda row: rows[row].tolist())


@pytest.mark.parametrize("dtype", DTYPES)
@given(seed=SEEDS, n=SIZES, width=st.integers(1, 4))
def test_distinct_rows_reconstruct_the_input(backend, dtype, seed, n, width):
    rows = make_edge_case_rows(seed, n, width, dtype)
    distinct, inverse, *_ = map(
        backend.to_numpy, find_distinct_rows(backend, backend.asarray(rows))
    )
    assert_array_equal(distinct[inverse], rows)
    assert len(distinct) == len(set(map(tuple, rows.tolist())))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_of_every_length_are_put_in_order(backend, dtype):
    rng = np.random.default_rng(0)
    firsts = np.repeat(np.arange(40), rng.permutation(40) + 1)
    rows = np.column_stack([firsts, firsts, rng.integers(0, 5, len(firsts))]).astype(dtype)
    rows = rng.permutation(rows)
    order = backend.to_numpy(argsort_keys(backend, backend.asarray(rows)))
    assert order.tolist() == sorted(range(len(rows)), key=lambda row: rows[row].tolist())


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_a_parallel_sort_equals_a_serial_sort(n_workers):
    keys = np.random.default_rng(0).integers(0, 1000, 400_000)
    assert_array_equal(argsort_keys(CpuBackend(n_workers), keys), np.argsort(keys, kind="stable"))
