import json
import stat
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from gpuclust import GridDensityPeaks, NaturalClustering
from gpuclust.backend import DeviceError, kernel_cache, nvrtc, select_backend
from gpuclust.backend.cuda import CudaBackend
from gpuclust.backend.library import find_instantiations
from gpuclust.cli import main
from gpuclust.estimators import precompilation

pytest.importorskip("cupy")
pytestmark = pytest.mark.usefixtures("empty_kernel_cache")

(KERNEL,) = find_instantiations("order_spans<float>")
UNIT = nvrtc.get_unit(KERNEL, "90")
is_cache_cold = nvrtc.is_cache_cold


@pytest.fixture
def compiled_units(monkeypatch):
    """Replaces the compiler, and lists its calls."""
    units = []

    def compile_file(*unit):
        units.append(unit)
        return nvrtc.Compiled(b"cubin", {name: name for name in unit[2]}, "")

    monkeypatch.setattr(nvrtc, "compile_file", compile_file)
    return units


def test_only_the_requested_instantiation_is_compiled():
    cubin, symbols = nvrtc.ensure_cubin(*UNIT)
    assert list(symbols) == ["order_spans<float>"]
    assert b"order_spansIf" in cubin.read_bytes() and b"order_spansId" not in cubin.read_bytes()


def test_background_compilations_overlap_and_are_not_repeated(monkeypatch, compiled_units):
    barrier, compile_file = threading.Barrier(2, timeout=30), nvrtc.compile_file

    def compile_with_another_thread(*unit):
        barrier.wait()
        return compile_file(*unit)

    monkeypatch.setattr(nvrtc, "compile_file", compile_with_another_thread)
    kernels = find_instantiations("order_spans")
    nvrtc.start_compiling(kernels, "90", 2)
    for kernel in kernels:
        assert kernel.name in nvrtc.wait_for_cubin(nvrtc.get_unit(kernel, "90"))[1]
    assert len(compiled_units) == 2


def test_precompile_fills_a_cache_that_other_users_can_read(
    monkeypatch, tmp_path, compiled_units, capsys
):
    monkeypatch.setenv("GPUCLUST_CACHE_DIR", str(tmp_path / "image"))
    assert main(["doctor", "--precompile", "--arch", "90", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["directory"] == str(tmp_path / "image")
    assert UNIT in compiled_units and len(compiled_units) == len(set(compiled_units))
    assert all(path.stat().st_mode & stat.S_IROTH for path in (tmp_path / "image").rglob("*"))
    compiled_units.clear()
    assert nvrtc.ensure_cubin(*UNIT)[0].is_relative_to(tmp_path / "image")
    assert not compiled_units


def test_precompile_omits_cooperative_kernels_below_sm_80(compiled_units):
    nvrtc.precompile_kernels("75", 2)
    assert compiled_units and not any("cooperative" in file for file, _, _ in compiled_units)


def test_an_unwritable_cache_is_skipped(monkeypatch, tmp_path, empty_kernel_cache, compiled_units):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPUCLUST_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert nvrtc.ensure_cubin(*UNIT)[0].is_relative_to(empty_kernel_cache)
    with pytest.raises(DeviceError, match="GPUCLUST_CACHE_DIR"):
        nvrtc.precompile_kernels("75", 2)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    compiled_units.clear()
    paths = [nvrtc.ensure_cubin(*UNIT)[0] for _ in range(2)]
    assert paths[0].read_bytes() == b"cubin" and len(compiled_units) == 1
    kernel_cache._create_process_directory.cache_clear()


def test_an_unsupported_architecture_gets_a_device_error(fake_cupy, monkeypatch):
    with pytest.raises(DeviceError, match="compute capability 30"):
        nvrtc.compile_file(KERNEL.file, "30")
    monkeypatch.setattr(fake_cupy.gpu, "arch", "30")
    with pytest.warns(UserWarning, match="compute capability 30"):
        assert select_backend("auto", np.zeros((100_000, 2))).name == "cpu"


@pytest.mark.parametrize(
    ("shape", "is_linear", "expected"),
    [
        ((200_000, 2), False, "cpu"),
        ((50_000_000, 2), False, "cuda"),
        ((100_000, 384), False, "cuda"),
        ((100_000, 384), True, "cpu"),
    ],
)
def test_auto_waits_for_a_cold_compile_only_if_the_cpu_is_slower(
    fake_cupy, monkeypatch, shape, is_linear, expected
):
    monkeypatch.setattr(nvrtc, "is_cache_cold", is_cache_cold)
    data = SimpleNamespace(shape=shape)
    assert select_backend("auto", data, 4, is_linear=is_linear).name == expected
    kernel_cache.store_file(f"{nvrtc.get_build_directory(fake_cupy.gpu.arch)}/any.cubin", b"")
    assert select_backend("auto", data, 4, is_linear=is_linear).name == "cuda"


def test_free_memory_counts_the_free_part_of_an_rmm_pool(fake_cupy, monkeypatch):
    pool_bytes, free_pool_bytes, free_device_bytes = 64 << 30, 40 << 30, 1 << 30
    pool = SimpleNamespace(pool_size=lambda: pool_bytes)
    resources = SimpleNamespace(
        get_current_device_resource=lambda: SimpleNamespace(upstream_mr=pool)
    )

    def allocate(size):
        assert size > free_device_bytes
        if size > free_pool_bytes:
            raise MemoryError

    allocate.__name__ = "rmm_cupy_allocator"
    monkeypatch.setitem(sys.modules, "rmm", SimpleNamespace(mr=resources))
    monkeypatch.setattr(fake_cupy.cuda, "get_allocator", lambda: allocate, raising=False)
    monkeypatch.setattr(fake_cupy.cuda, "alloc", allocate, raising=False)
    monkeypatch.setattr(fake_cupy.cuda.runtime, "memGetInfo", lambda: (free_device_bytes, 80 << 30))
    assert 39 << 30 <= select_backend("cuda").get_available_bytes() <= 41 << 30


@pytest.mark.parametrize("estimator", [NaturalClustering, GridDensityPeaks])
def test_a_fit_starts_compiling_its_kernels_before_it_launches_them(
    fake_cupy, monkeypatch, estimator
):
    started, launched, run = set(), set(), CudaBackend._run_kernel

    def record_launch(backend, call, *args):
        launched.add(nvrtc.get_unit(call.kernel, "75"))
        run(backend, call, *args)

    def record_start(kernels, arch, thread_count):
        started.update(nvrtc.get_unit(kernel, arch) for kernel in kernels)

    monkeypatch.setattr(precompilation, "_traced_fits", set())
    monkeypatch.setattr(nvrtc, "start_compiling", record_start)
    monkeypatch.setattr(CudaBackend, "_run_kernel", record_launch)
    estimator(device="cuda").fit(make_blobs(5000, centers=6, random_state=0)[0].astype(np.float32))
    assert len(launched & started) >= 0.8 * len(launched | started)
