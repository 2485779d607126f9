import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import knn
from gpuclust.backend import DeviceError, arrays, nvrtc, select_backend

SMALL, LARGE = np.zeros((100, 2)), np.zeros((100_000, 2))
X = np.random.default_rng(0).normal(size=(200, 3))


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def make_failing_function(error):
    def raise_error():
        raise error

    return raise_error


def test_auto_selects_the_gpu_unless_host_input_is_small(cupy):
    selected = [select_backend("auto", data).name for data in (SMALL, LARGE, cupy.asarray(SMALL))]
    assert selected == ["cpu", "cuda", "cuda"]


def test_without_a_gpu_auto_logs_and_cuda_raises(fake_cupy, monkeypatch, capsys):
    no_driver = make_failing_function(RuntimeError("cudaErrorInsufficientDriver"))
    monkeypatch.setattr(fake_cupy.cuda.runtime, "getDeviceCount", no_driver)
    assert select_backend("auto", LARGE, verbose=True).name == "cpu"
    assert "cudaErrorInsufficientDriver" in capsys.readouterr().err
    with pytest.raises(DeviceError, match="nvidia-smi"):
        select_backend("cuda")


def test_a_failing_gpu_emits_a_warning(fake_cupy, monkeypatch):
    monkeypatch.setattr(
        nvrtc, "_import_nvrtc", make_failing_function(RuntimeError("libnvrtc.so not found"))
    )
    with pytest.warns(UserWarning, match="NVRTC.*cuda13"):
        assert select_backend("auto", LARGE).name == "cpu"


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"n_jobs": 0}, {"n_jobs": 1.5}])
def test_invalid_device_or_n_jobs_is_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        knn(X, 3, **options)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_thread_count_respects_affinity_and_n_jobs():
    counts = run_python(
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from gpuclust.backend import select_backend\n"
        "print([select_backend('cpu', n_jobs=n).n_workers for n in (None, -1, -2, 3)])"
    )
    assert counts.stdout.strip() == "[1, 1, 1, 3]"


def test_import_does_not_load_dependencies():
    loaded = run_python("import sys, gpuclust; print(*sys.modules)").stdout.split()
    assert not {"numpy", "sklearn", "cupy", "gpuclust_kernels"} & set(loaded)


def test_sigint_interrupts_a_long_launch():
    code = (
        "import os, signal, threading, numpy as np\n"
        "from gpuclust.backend import select_backend\n"
        "n, backend = 2_000_000, select_backend('cpu')\n"
        # A shell's background job inherits an ignored SIGINT, which Python would respect.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "ring = np.roll(np.arange(n, dtype='i4'), 1)\n"
        "threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()\n"
        "backend.launch('jump_pointers', n, ring, n, n, ring.copy(), block=1)"
    )
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert process.returncode == -signal.SIGINT
    assert "in _run_kernel" in process.stderr


class CudaArrayInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class Dlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, **options):
        return getattr(self.array, "_host", self.array).__dlpack__(**options)


class Frame(SimpleNamespace):
    def to_cupy(self):
        return self.array


@pytest.mark.parametrize(
    "wrap_array",
    [lambda array: array, CudaArrayInterface, Dlpack, lambda array: Frame(array=array)],
)
def test_a_foreign_device_array_is_shared_and_gives_cupy_results(cupy, wrap_array):
    array = cupy.asarray(X)
    assert cupy.may_share_memory(arrays.to_device(wrap_array(array)), array)
    _, indices = knn(wrap_array(array), 5)
    assert isinstance(indices, cupy.ndarray)
    assert_array_equal(indices.get(), knn(X, 5)[1])


def test_a_torch_tensor_on_the_gpu_works_on_a_side_stream(gpu):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, device="cuda", requires_grad=True)
    with gpu.cuda.Stream(non_blocking=True):
        indices = knn(tensor, 5)[1].get()
    assert_array_equal(indices, knn(X, 5)[1])


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint16, np.int64, bool])
def test_float16_and_integer_input_is_accepted(cupy, dtype):
    values = np.abs(X * 10).astype(dtype)
    expected = knn(values.astype(np.float64), 5)[1]
    assert_array_equal(knn(values, 5)[1], expected)
    assert_array_equal(knn(cupy.asarray(values), 5)[1].get(), expected)


@pytest.mark.parametrize(
    "operation",
    [
        lambda xp, a: a + np.ones(3),
        lambda xp, a: xp.unique(a.reshape(3, 1), axis=0),
        lambda xp, a: xp.lexsort((a, a)),
        lambda xp, a: a.argsort(),
        lambda xp, a: xp.zeros(a.argmax()),
        lambda xp, a: xp.add.at(a, xp.zeros(3, int), a),
        lambda xp, a: xp.maximum.at(a, xp.zeros(3, int), a),
        lambda xp, a: a.max(initial=0),
        lambda xp, a: a.__setitem__(xp.zeros(3, int), a.copy()),
        lambda xp, a: [0, 1, 2][a.argmax()],
        lambda xp, a: list(a),
    ],
)
def test_fake_cupy_rejects_unsupported_operations(fake_cupy, operation):
    with pytest.raises(fake_cupy.UnsupportedByCupy):
        operation(fake_cupy, fake_cupy.arange(3.0))
