"""gpuclust doctor: check each device against the NumPy reference implementation."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust.backend import Array, DeviceError, nvrtc, select_backend, variants
from gpuclust.backend.cuda import CudaBackend
from gpuclust.backend.library import list_usable_builds
from gpuclust.cli import SYSTEM_ERROR
from gpuclust.io.errors import UsageError

MIN_AGREEMENT = 0.999  # the documented minimum adjusted Rand index between devices
REINSTALL_HINT = "Install gpuclust again, on a machine with a C++17 compiler."
# In the order of the fields of `DeviceReport`.
JSON_KEYS = ("device", "works", "detail", "remedy", "agrees_with_oracle", "variants")
AGREEMENT = {True: "; agrees with the reference", False: "; DISAGREES with the reference", None: ""}


class DeviceReport(NamedTuple):
    device: str
    works: bool
    detail: str
    hint: str = ""
    agrees_with_reference: bool | None = None
    variants: Sequence[str] = ()  # the outcome of each first-use check


def run_command(arguments: Namespace) -> int:
    """Return 0 if a compiled backend works and all that work agree with the reference."""
    if arguments.precompile:
        return _precompile_kernels(arguments)
    if arguments.arch:
        raise UsageError("--arch requires --precompile")
    reports = check_devices()
    if arguments.json:
        print(json.dumps([dict(zip(JSON_KEYS, r, strict=True)) for r in reports], indent=2))
    else:
        for report in reports:
            state = "works" if report.works else "does not work"
            details = [report.detail, *report.variants, report.hint and f"Fix: {report.hint}"]
            summary = f"{report.device}: {state}{AGREEMENT[report.agrees_with_reference]}"
            print(summary, *filter(None, details), sep="\n  ")
    working = [report for report in reports if report.works and report.device != "numpy"]
    is_healthy = working and all(report.agrees_with_reference for report in working)
    return 0 if is_healthy else SYSTEM_ERROR


def _precompile_kernels(arguments: Namespace) -> int:
    thread_count = select_backend("cpu").n_workers
    results = [
        {"arch": arch, "directory": str(nvrtc.precompile_kernels(arch, thread_count))}
        for arch in arguments.arch or [CudaBackend().arch]
    ]
    lines = (f"The kernels for sm_{r['arch']} are in {r['directory']}" for r in results)
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(lines))
    return 0


def check_devices() -> list[DeviceReport]:
    neighbors, labels = _compute_results("numpy")
    reference = DeviceReport("numpy", True, "the reference implementation, for small inputs only")
    return [*(_check_device(device, neighbors, labels) for device in ("cuda", "cpu")), reference]


def _check_device(device: str, neighbors: list[Array], labels: list[Array]) -> DeviceReport:
    try:
        actual_neighbors, actual_labels = _compute_results(device)
        detail, *outcomes = _describe_device(device)
    except DeviceError as error:
        return DeviceReport(device, False, error.cause, error.hint)
    except Exception as error:  # the command reports every failure
        hint = REINSTALL_HINT + " Use the extra [cuda13] or [cuda12]." * (device != "cpu")
        return DeviceReport(device, False, f"{type(error).__name__}: {error}", hint)
    agrees = all(map(np.array_equal, actual_neighbors, neighbors)) and all(
        score >= MIN_AGREEMENT for score in map(adjusted_rand_score, actual_labels, labels)
    )
    hint = "" if agrees else f"Do not use this device. {REINSTALL_HINT}"
    return DeviceReport(device, True, detail, hint, agrees, outcomes)


def _describe_device(device: str) -> list[str]:
    """Return a description of the device, and then the outcome of each first-use check so far."""
    backend = select_backend(device)
    if not isinstance(backend, CudaBackend):
        return [f"{backend.n_workers} threads, {list_usable_builds()[-1]} build"]
    gpu, compiler = backend.get_gpu_name(), ".".join(map(str, nvrtc.get_version()))
    detail = f"{gpu}, {backend.get_available_bytes() / 1e9:.0f} GB free, NVRTC {compiler}"
    outcomes = variants.load_outcomes(gpu, backend.arch)
    return [detail, *(outcomes[name].format_summary() for name in sorted(outcomes))]


def _compute_results(device: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the neighbors from both searches and each method's labels, on three clusters."""
    rng = np.random.default_rng(0)
    true_labels = np.arange(300)[:, None] % 3
    points = (rng.normal(size=(300, 40)) + 8 * true_labels).astype(np.float32)
    codes = np.where(rng.random((300, 8)) < 0.1, rng.integers(0, 3, (300, 8)), true_labels)
    neighbors = [gpuclust.knn(X, 10, device=device)[1] for X in (points[:, :2], points)]
    labels = [
        gpuclust.NaturalClustering(device=device).fit_predict(points[:, :2]),
        gpuclust.GridDensityPeaks(device=device).fit_predict(points[:, :2]),
        gpuclust.AutoKModes(device=device).fit_predict(codes),
    ]
    return neighbors, labels
