import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from gpuclust.backend.host import MIN_ROWS_PER_THREAD, CpuBackend

N = 3 * MIN_ROWS_PER_THREAD + 5


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_blockwise_results_equal_direct_results(n_workers):
    rng, backend = np.random.default_rng(0), CpuBackend(n_workers)
    rows, indices = rng.normal(size=(N, 2)), rng.integers(-1, N, N, dtype=np.int32)

    def transform_rows(rows, indices):
        return (np.exp(rows) + indices[:, None]).astype(np.float32)

    actual = backend.map_rows(transform_rows, rows, indices)
    assert_array_equal(actual, transform_rows(rows, indices), strict=True)
    assert_array_equal(backend.take(rows, indices), rows[indices], strict=True)


def test_worker_threads_inherit_errstate_and_propagate_errors():
    divisors = np.ones(N)
    divisors[-1] = 0
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        CpuBackend(2).map_rows(np.reciprocal, divisors)


def test_each_job_runs_once_on_one_thread_and_blas_is_restored():
    before, calls = threadpool_info(), []
    CpuBackend(3).run_jobs(lambda worker, index: calls.append((index, worker.n_workers)), range(9))
    assert sorted(calls) == [(index, 1) for index in range(9)]
    with pytest.raises(ZeroDivisionError):
        CpuBackend(3).run_jobs(lambda worker, index: 1 / (index - 7), range(9))
    assert threadpool_info() == before


def test_overlapping_limits_restore_the_blas_thread_count():
    with threadpool_limits(3, "blas"):
        before = threadpool_info()
        first, second = CpuBackend(2).limit_blas_threads(), CpuBackend(1).limit_blas_threads()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert threadpool_info() != before
        second.__exit__(None, None, None)
        assert threadpool_info() == before
