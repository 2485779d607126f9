import gc
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import GridDensityPeaks, NaturalClustering
from gpuclust.backend import host, memory
from gpuclust.backend.memory import get_available_host_bytes, parse_bytes
from tests.scale.cases import make_noisy_blobs, make_spiral


def measure_memory(call):
    """Return the peak bytes that `call` allocated, and the bytes still allocated after it."""
    gc.collect()
    gc.disable()  # memory must be freed by reference counting
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[::-1]
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(
    ("amount", "n_bytes"),
    [(None, None), (7, 7), (2e9, 2 * 10**9), ("256MB", 256 * 10**6), (" 1.5 gib", 3 * 2**29)],
)
def test_memory_amounts_are_parsed(amount, n_bytes):
    assert parse_bytes(amount) == n_bytes


@pytest.mark.parametrize("amount", [0, -1, 0.5, True, np.nan, np.inf, "", "lots", "2 GBs", "1iB"])
def test_invalid_max_memory_is_rejected(method, amount):
    with pytest.raises(ValueError, match="max_memory must be"):
        method(max_memory=amount).fit(np.eye(3))


@pytest.mark.parametrize(
    ("line", "directory", "files", "prefix"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current"), ""),
        ("4:memory:/a/b", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_"),
    ],
)
def test_cgroup_limit_bounds_free_memory(tmp_path, monkeypatch, line, directory, files, prefix):
    for name, path in {"MEMINFO": "meminfo", "OWN_CGROUPS": "own", "CGROUPS": "."}.items():
        monkeypatch.setattr(memory, name, tmp_path / path)
    (tmp_path / "meminfo").write_text("MemTotal: 64 kB\nMemAvailable:   8 kB\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    assert get_available_host_bytes() == 8192

    group = tmp_path / directory
    group.mkdir()
    (group / files[0]).write_text("5000\n")
    (group / files[1]).write_text("3000\n")
    (group / "memory.stat").write_text(f"{prefix}active_file 100\n{prefix}inactive_file 20\n")
    assert get_available_host_bytes() == 5000 - 3000 + 120
    (group / files[0]).write_text("max\n")
    assert get_available_host_bytes() == 8192


@pytest.mark.parametrize(("dim", "dtype"), [(1, "f8"), (2, "f4"), (2, "f8"), (5, "f4")])
def test_memory_estimate_is_close_to_peak(method, dim, dtype):
    X, model = make_noisy_blobs(30_000, dim).astype(dtype), method(n_jobs=1, device="cpu")
    model.fit(X[:500])
    assert measure_memory(lambda: model.fit(X))[0] == pytest.approx(
        model.estimate_memory(X), rel=0.25
    )


def test_fit_respects_budget_and_frees_memory(method, monkeypatch):
    X, is_given = (
        make_noisy_blobs(50_000),
        method is NaturalClustering,
    )  # otherwise free memory is the limit
    labels = method(n_jobs=1).fit_predict(X)
    limit = method().estimate_memory(X) // 2
    if not is_given:
        monkeypatch.setattr(host, "get_available_host_bytes", lambda: limit)
    model = method(n_jobs=1, device="cpu", max_memory=limit if is_given else None)
    peak, _ = measure_memory(lambda: model.fit(X))
    assert peak < limit
    assert_array_equal(model.labels_, labels)
    _, retained = measure_memory(lambda: method(**model.get_params()).fit(X).predict(X[:9]))
    assert retained < X.nbytes  # the smallest model is twice that


def test_curve_with_longer_lists_respects_budget():
    X = make_spiral(40_000)
    unpartitioned = NaturalClustering(n_jobs=1, device="cpu")
    limit = 1.1 * unpartitioned.estimate_memory(X)
    assert measure_memory(lambda: unpartitioned.fit(X))[0] > limit
    model = NaturalClustering(n_jobs=1, device="cpu", max_memory=limit)
    assert measure_memory(lambda: model.fit(X))[0] < limit
    assert_array_equal(model.labels_, unpartitioned.labels_)


@pytest.mark.parametrize(
    ("shape", "parameters", "cause"),
    [
        ((10**9, 2), {}, "The result for 1,000,000,000 rows"),
        ((10**6, 64), {}, "n_features <= 8; got 64"),
        ((10**6, 2), {"variant": "published"}, "variant='refined'"),
        ((10**6, 2), {"neighbors": "approximate"}, "neighbors='exact'"),
        ((10**7, 2), {"sample_size": 10**6}, "A sample of 1,000,000 rows"),
        ((10**6, 2), {"max_memory": "100kB"}, "The smallest partition"),
    ],
)
def test_oversized_fit_is_rejected_before_reading_rows(method, shape, parameters, cause):
    X = np.broadcast_to(np.nan, shape)
    with pytest.raises(MemoryError, match=cause) as error:
        method(**{"max_memory": "50MB"} | parameters).fit(X)
    assert error.match(r"needs [\d.,]+ [MG]B") and error.match("sample_size")


def test_budget_applies_to_distinct_rows(method):
    X, model = make_noisy_blobs(18_000), method(max_memory="3.5MB", n_jobs=1)
    with pytest.raises(MemoryError, match=r"18,000 distinct rows needs .* MB, and 3.5 MB"):
        model.fit(X)
    repeated = np.tile(X[::30], (30, 1))
    assert_array_equal(model.fit_predict(repeated), method().fit_predict(repeated))


def test_too_many_ghost_points_are_rejected(method):
    X = np.random.default_rng(0).normal(size=(12_000, 8))
    with pytest.raises(MemoryError, match=r"A partition with its ghost points needs .*sample_size"):
        method(max_memory=0.65 * method().estimate_memory(X), n_jobs=1).fit(X)


def test_insufficient_disk_space_is_rejected(method, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    with pytest.raises(MemoryError, match=r"MB of disk.*TMPDIR"):
        method(max_memory="3MB").fit(make_noisy_blobs(8000))


def test_classifier_or_matrix_over_budget_is_rejected():
    X = make_noisy_blobs(500)
    with pytest.raises(MemoryError, match="the model's 500 points needs 36,000 bytes"):
        NaturalClustering().fit(X).set_params(max_memory="30kB").predict(X)
    model = GridDensityPeaks(variant="published", metric="precomputed", max_memory="1MB")
    with pytest.raises(MemoryError, match=r"500-row matrix needs 2\.0 MB"):
        model.fit(np.linalg.norm(X - X[:, None], axis=2))
