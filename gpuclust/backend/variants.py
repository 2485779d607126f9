"""The first-use check of a cooperative kernel variant against the per-item kernel that it replaces.

The outcome is cached for each GPU model and kernel build.
"""

import json
import timeit
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuclust.backend import kernel_cache, nvrtc
from gpuclust.backend.base import Array, Backend, VariantCalls

TIMED_CALL_COUNT = 3
# A small input favors the per-item kernel, and another process may be using the GPU.
MAX_SLOWDOWN = 2.0


class VariantOutcome(NamedTuple):
    name: str
    gpu: str
    failure: str  # empty if the variant's results equal the per-item kernel's
    variant_seconds: float = 0.0
    per_item_seconds: float = 0.0

    @property
    def is_enabled(self) -> bool:
        return not self.failure and self.variant_seconds <= MAX_SLOWDOWN * self.per_item_seconds

    def format_summary(self) -> str:
        state = "enabled" if self.is_enabled else "disabled"
        detail = self.failure or (
            f"equal results; {1e3 * self.variant_seconds:.2f} ms against "
            f"{1e3 * self.per_item_seconds:.2f} ms for the per-item kernel"
        )
        return f"{self.name}: {state} ({detail})"


@cache
def load_outcomes(gpu: str, arch: str) -> dict[str, VariantOutcome]:
    """The outcomes so far, by variant name. `check_variant` adds to the result."""
    paths = kernel_cache.find_files(f"{_get_directory(gpu, arch)}/*.json")
    outcomes = [VariantOutcome(*json.loads(path.read_bytes())) for path in paths]
    return {outcome.name: outcome for outcome in outcomes}


def check_variant(
    backend: Backend, gpu: str, arch: str, name: str, create_calls: Callable[[], VariantCalls]
) -> bool:
    """Whether to use the variant `name`. Runs the comparison if no process has yet."""
    outcomes = load_outcomes(gpu, arch)
    if name not in outcomes:
        outcomes[name] = _compare_calls(backend, name, gpu, create_calls())
        file_name = f"{_get_directory(gpu, arch)}/{nvrtc.compute_digest(name)}.json"
        kernel_cache.store_file(file_name, json.dumps(outcomes[name]).encode())
    if outcomes[name].failure:
        warnings.warn(
            f"Using the per-item kernel on {gpu}. {outcomes[name].format_summary()}", stacklevel=2
        )
    return outcomes[name].is_enabled


def _get_directory(gpu: str, arch: str) -> str:
    return f"{nvrtc.get_build_directory(arch)}/variants-{nvrtc.compute_digest(gpu)}"


def _compare_calls(backend: Backend, name: str, gpu: str, calls: VariantCalls) -> VariantOutcome:
    expected = [backend.to_numpy(array) for array in calls.per_item()]
    try:
        actual = [backend.to_numpy(array) for array in calls.variant()]
    except RuntimeError as error:  # the base class of NVRTC's and the driver's errors
        return VariantOutcome(name, gpu, f"{type(error).__name__}: {error}")
    if not all(map(np.array_equal, actual, expected)):
        return VariantOutcome(name, gpu, "its results differ from the per-item kernel's")
    return VariantOutcome(name, gpu, "", *(_measure_seconds(backend, call) for call in calls))


def _measure_seconds(backend: Backend, call: Callable[[], Sequence[Array]]) -> float:
    def run_to_completion() -> None:
        call()
        backend.synchronize()

    return min(timeit.Timer(run_to_completion, backend.synchronize).repeat(TIMED_CALL_COUNT, 1))
