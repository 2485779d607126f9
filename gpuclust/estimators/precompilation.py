"""Compile a GPU fit's kernels in parallel, before the fit reaches their launches.

A small fit of generated rows on the CPU shows which instantiations the GPU fit will launch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuclust.backend import Backend
from gpuclust.backend.arguments import Call
from gpuclust.backend.host import CpuBackend

# More than the CPU sorts without kernels, and few enough for a fit of milliseconds.
TRACE_ROW_COUNT = 1200
# More columns launch the same kernels.
MAX_TRACE_COLUMNS = 25
# Every device runs this kernel's host build.
HOST_KERNEL = "merge_pieces"

_traced_fits: set[Any] = set()


class TracingBackend(CpuBackend):
    def __init__(self) -> None:
        super().__init__()
        self.kernel_names: dict[str, None] = {}  # an ordered set

    def _run_kernel(self, call: Call, n_threads: int, args: Sequence[Any], block: int) -> None:
        self.kernel_names[call.kernel.name] = None
        super()._run_kernel(call, n_threads, args, block)


def precompile_fit(backend: Backend, estimator: Any, dtype: np.dtype, column_count: int) -> None:
    """Start compiling the kernels of `estimator`'s fit on such rows, once in a process."""
    column_count, n_clusters = min(column_count, MAX_TRACE_COLUMNS), estimator.n_clusters and 2
    key = (type(estimator), estimator.variant, n_clusters, dtype, column_count)
    if not backend.on_gpu or key in _traced_fits:
        return
    _traced_fits.add(key)
    rng = np.random.default_rng(0)
    # Two clusters in sparse noise reach the merge rounds and the noise rule.
    rows = rng.normal(size=(TRACE_ROW_COUNT, column_count))
    rows[::2] += 6
    rows[::20] = rng.uniform(-20, 20, rows[::20].shape)
    tracer = TracingBackend()
    type(estimator)(n_clusters, variant=estimator.variant, device=tracer).fit(rows.astype(dtype))
    backend.start_compiling(name for name in tracer.kernel_names if name != HOST_KERNEL)
