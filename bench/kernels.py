"""The GPU costs of a fit: python -m bench.kernels > docs/internals/kernels.md.

With --call-sites, it lists the launches and CuPy kernels of two fits by call site instead.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import gpuclust
from bench.harness import Run, register_case
from bench.shapes import generate_blobs
from gpuclust.backend import arrays, nvrtc
from gpuclust.backend.arguments import Call
from gpuclust.backend.cuda import CudaBackend
from gpuclust.backend.library import load_host_kernels

BYTES_PER_SECOND = 3.35e12  # from the H100 SXM's data sheet
# Launches, CuPy's included, and distinct CuPy kernels of the first release on 1M x 2 blobs.
RELEASED_COUNTS = {gpuclust.NaturalClustering: (2920, 102), gpuclust.GridDensityPeaks: (6687, 112)}

INTRODUCTION = """\
# Kernel costs

`python -m bench.kernels` writes this page. Nothing here was timed on a GPU: the calls run on the
fake CuPy, which counts launches and transfers.

## Calls

Input starts on the device, a GPU without the cooperative variants. *Own launches* are those of our
kernels, and *all launches* adds CuPy's sorts, scans and element-wise kernels. *CuPy kernels* counts
the distinct ones, by operation and types, that CuPy compiles in a first call. Both follow a model
of CuPy (`tests/support/cupy_costs.py`) and are lower bounds; `--call-sites` shows their origins.
A sync is any point at which the host waits for the device.
"""
KERNELS = """
## Kernels

Registers and stack bytes per thread are NVRTC's for sm_90, the maximum over all instantiations;
none spills. The driver reserves the stack for every resident thread.

Each kernel is shown in the call above that passes it the most bytes, or else with a dash. *MB* is
the size of its array arguments, summed over its launches, and its *floor* is that over an H100's
3.35 TB/s. A kernel that touches only part of an array can be faster than this.

Kernels that compare pairs of rows are bound by operations instead. Without fused multiply-adds an
H100 does 33.5 trillion per second in float32, and a pair costs three per column, so a million rows
against a million take 0.09 s per column. The tiles' products take 0.03 s per column at
cuBLAS's float32 peak. Some kernels state their operation count in a `Cost` comment.
"""


def create_calls(cupy: Any) -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    X, high_dimensional = (
        cupy.asarray(generate_blobs(1_000_000)[0]),
        cupy.asarray(generate_blobs(20_000, 128)[0]),
    )
    modes = rng.integers(0, 5, (10, 32), np.uint8)[rng.integers(0, 10, 1_000_000)]
    codes = cupy.asarray(np.where(rng.random(modes.shape) < 0.3, modes[::-1], modes))
    small, small_codes, small_high_dimensional = X[:20_000], codes[:5000], high_dimensional[:5000]
    published = {"variant": "published"}
    return {
        "natural, 20k x 2": lambda: gpuclust.NaturalClustering().fit(small),
        "natural, 1M x 2": lambda: gpuclust.NaturalClustering().fit(X),
        "natural published, 20k x 2": lambda: gpuclust.NaturalClustering(**published).fit(small),
        "natural_score, 20k x 2": lambda: gpuclust.natural_score(small, small[:, 0] > 0),
        "peaks, 20k x 2": lambda: gpuclust.GridDensityPeaks().fit(small),
        "peaks, 1M x 2": lambda: gpuclust.GridDensityPeaks().fit(X),
        "peaks published, 20k x 2": lambda: gpuclust.GridDensityPeaks(**published).fit(small),
        "modes, 5k x 32": lambda: gpuclust.AutoKModes().fit(small_codes),
        "modes, 1M x 32": lambda: gpuclust.AutoKModes().fit(codes),
        "modes published, 5k x 32": lambda: gpuclust.AutoKModes(**published).fit(small_codes),
        "mixture, 1M x 2": lambda: gpuclust.MixtureClustering().fit(X),
        "knn, 20k x 128": lambda: gpuclust.knn(high_dimensional, 32),
        "pairwise_distances, 5k x 128": lambda: gpuclust.pairwise_distances(small_high_dimensional),
        "hamming_matrix, 5k x 32": lambda: gpuclust.hamming_matrix(small_codes),
    }


def strip_template(name: str) -> str:
    return name.partition("<")[0]


def read_kernel_resources() -> dict[tuple[str, str], tuple[int, int]]:
    """Registers and stack bytes, by file and kernel."""
    maxima: dict[tuple[str, str], tuple[int, int]] = {}
    for file in sorted({kernel.file for kernel in load_host_kernels().values()}):
        _, symbols, log = nvrtc.compile_file(file, "90")
        for name, symbol in symbols.items():
            match = re.search(rf"for {symbol}\s.*?(\d+) bytes stack.*?Used (\d+) reg", log, re.S)
            assert match, log
            registers, stack = maxima.get((file, strip_template(name)), (0, 0))
            maxima[file, strip_template(name)] = (
                max(registers, int(match[2])),
                max(stack, int(match[1])),
            )
    return maxima


@contextmanager
def use_fake_cupy() -> Iterator[Any]:
    from tests.support import fake_cupy

    with (
        mock.patch.object(arrays, "import_cupy", lambda: fake_cupy),
        mock.patch.object(nvrtc, "ensure_cubin", fake_cupy.ensure_cubin),
        mock.patch.object(nvrtc, "start_compiling"),
    ):
        yield fake_cupy


def count_costs(cupy: Any, call: Callable[[], Any]) -> dict[str, int]:
    cupy.traffic.clear()
    cupy.cupy_costs.launches.clear()
    call()
    return {
        "own launches": cupy.traffic["launches"],
        "all launches": cupy.cupy_costs.launches.total(),
        "CuPy kernels": len(cupy.cupy_costs.get_compiled_kernels()),
        "syncs": cupy.traffic["syncs"],
        "bytes to the host": cupy.traffic["bytes to host"],
    }


@register_case()
def measure_launch_counts(run: Run) -> None:
    """The launches and transfers of a fit, counted on the fake CuPy."""
    with use_fake_cupy() as cupy:
        X = cupy.asarray(generate_blobs(run.scale_size(1_000_000))[0])
        for method, (launch_count, kernel_count) in RELEASED_COUNTS.items():
            maxima = {"all launches": launch_count // 3, "CuPy kernels": kernel_count // 4}
            for name, count in count_costs(cupy, partial(method().fit, X)).items():
                title = f"{method.__name__}, {len(X):,} x 2, {name}"
                run.report_figure(title, count, maximum=maxima.get(name))


def print_call_sites() -> None:
    with use_fake_cupy() as cupy:
        X = cupy.asarray(generate_blobs(1_000_000)[0])
        for method in RELEASED_COUNTS:
            print(method.__name__, count_costs(cupy, partial(method().fit, X)))
            for (call_site, kernel), count in cupy.cupy_costs.launches.most_common():
                print(f"{count:6} {call_site} {kernel or ''}")


def print_page() -> None:
    argument_bytes: Counter[str] = Counter()
    largest_call: dict[str, tuple[int, str]] = {}
    launch = CudaBackend._run_kernel

    def launch_and_count(backend: Any, call: Call, n_threads: int, args: tuple, block: int) -> None:
        argument_bytes[strip_template(call.kernel.name)] += sum(
            a.nbytes for a in args if isinstance(a, backend.xp.ndarray)
        )
        launch(backend, call, n_threads, args, block)

    print(INTRODUCTION)
    print(
        "| Call | Own launches | All launches | CuPy kernels | Syncs | Bytes to the host "
        "| MB passed to kernels |\n" + "|---" * 7 + "|"
    )
    with use_fake_cupy() as cupy, mock.patch.object(CudaBackend, "_run_kernel", launch_and_count):
        for title, call in create_calls(cupy).items():
            argument_bytes.clear()
            counts = count_costs(cupy, call).values()
            print(
                f"| {title} | "
                + "".join(f"{n:,} | " for n in (*counts, argument_bytes.total() // 10**6)).rstrip()
            )
            for name, byte_count in argument_bytes.items():
                largest_call[name] = max(largest_call.get(name, (0, "")), (byte_count, title))

    print(KERNELS)
    print("| File | Kernel | Registers | Stack | Call | MB | Floor, µs |\n" + "|---" * 7 + "|")
    for (file, name), (registers, stack) in read_kernel_resources().items():
        load = "- | - | -"
        if name in largest_call:
            byte_count, title = largest_call[name]
            load = f"{title} | {byte_count / 1e6:,.1f} | {byte_count / BYTES_PER_SECOND * 1e6:,.1f}"
        print(f"| {file} | `{name}` | {registers} | {stack} | {load} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--call-sites", action="store_true")
    print_call_sites() if parser.parse_args().call_sites else print_page()
