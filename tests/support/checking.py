"""Backends that run every step twice, as kernels and as its NumPy reference, and compare."""

import dataclasses

import numpy as np

from gpuclust.backend import is_device_array, to_host
from gpuclust.backend.cuda import CudaBackend
from gpuclust.backend.host import CpuBackend, ReferenceBackend

# Every kernel that has run inside a step that was compared with its reference.
checked_kernels = set()


def copy_to_host(value):
    if isinstance(value, np.ndarray):
        return value.copy()
    if is_device_array(value):
        return to_host(value)
    if isinstance(value, ReferenceCheckMixin):
        return ReferenceBackend()
    if dataclasses.is_dataclass(value):
        return type(value)(**copy_to_host(vars(value)))
    if isinstance(value, dict):
        return {key: copy_to_host(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [copy_to_host(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def assert_equivalent(actual, expected, rtol, path):
    if dataclasses.is_dataclass(expected):
        actual, expected = vars(actual), vars(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key in expected:
            assert_equivalent(actual[key], expected[key], rtol, f"{path}.{key}")
    elif isinstance(expected, list | tuple):
        names = getattr(expected, "_fields", range(len(expected)))
        for name, *pair in zip(names, actual, expected, strict=True):
            assert_equivalent(*pair, rtol, f"{path}.{name}")
    elif isinstance(expected, np.ndarray | np.generic | int | float):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if rtol and expected.dtype.kind == "f":
            atol = rtol * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=path, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=path, strict=True)
    elif expected is None:
        assert actual is None, path


class ReferenceCheckMixin:
    depth = 0

    def run_step(self, step, reference, rtol, *args, **kwargs):
        reference_args, reference_kwargs = copy_to_host(args), copy_to_host(kwargs)
        self.depth += 1
        try:
            result = step(self, *args, **kwargs)
        finally:
            self.depth -= 1
        expected = reference(*reference_args, **reference_kwargs)
        assert_equivalent(copy_to_host(result), expected, rtol, step.__name__)
        assert_equivalent(copy_to_host(args), reference_args, rtol, f"{step.__name__}'s arguments")
        return result

    def _run_kernel(self, call, n_threads, args, block):
        is_allowed = self.depth > 0 or call.kernel.run is None
        assert is_allowed, f"{call.kernel.name} was launched outside a step with a reference"
        checked_kernels.add(call.kernel.name)
        super()._run_kernel(call, n_threads, args, block)

    def __deepcopy__(self, memo):
        return self


class CheckedCpu(ReferenceCheckMixin, CpuBackend):
    pass


class CheckedReversedCpu(ReferenceCheckMixin, CpuBackend):
    """Runs the threads last to first, on the build that has no AVX instructions."""

    host_build = "baseline"

    def _run_kernel(self, call, n_threads, args, block):
        n_workers, self.n_workers = self.n_workers, 0
        try:
            super()._run_kernel(call, n_threads, args, block)
        finally:
            self.n_workers = n_workers


class CheckedAvx2Cpu(ReferenceCheckMixin, CpuBackend):
    host_build = "avx2"


class CheckedCuda(ReferenceCheckMixin, CudaBackend):
    pass
