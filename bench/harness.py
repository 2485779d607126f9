"""The registry of benchmark cases, and their timing, target checks and output."""

import json
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gpuclust.backend import Backend, select_backend

# After a warm-up call, a call is repeated up to MAX_REPEATS times or for MAX_SECONDS.
MAX_REPEATS = 5
MAX_SECONDS = 4.0
MIN_SECONDS = 0.1  # a very short call is repeated more often
QUICK_DIVISOR = 200


@dataclass
class Case:
    function: Callable[["Run"], None]
    on_gpu_host: bool
    needs_data: bool


CASES: dict[str, Case] = {}


def register_case(*, on_gpu_host: bool = False, needs_data: bool = False) -> Callable[[Any], Any]:
    """Register the function `measure_NAME(run)` as the case MODULE.NAME.

    `on_gpu_host` includes it in `bench.gpu`. `needs_data` declares that it reads `run.data`.
    """

    def register_function(function: Callable[["Run"], None]) -> Callable[["Run"], None]:
        module = function.__module__.removeprefix("bench.")
        name = f"{module}.{function.__name__.removeprefix('measure_')}"
        CASES[name] = Case(function, on_gpu_host, needs_data)
        return function

    return register_function


@dataclass
class Run:
    device: str
    data: Path  # the directory of labeled data sets
    quick: bool  # tiny inputs for a smoke test; no target is checked
    output_path: Path | None
    machine: dict[str, Any]
    case_name: str = ""
    figures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def backend(self) -> Backend:
        return select_backend(self.device)

    def scale_size(self, row_count: int) -> int:
        """`row_count`, reduced in a quick run."""
        return min(row_count, max(300, row_count // QUICK_DIVISOR)) if self.quick else row_count

    def report_figure(
        self,
        name: str,
        value: Any,
        unit: str = "",
        *,
        minimum: float | None = None,
        maximum: float | None = None,
        requires_gpu: bool = False,
        missing_peer: str = "",
    ) -> None:
        """Print a figure, check it against the inclusive bounds, and save all figures so far.

        With `requires_gpu`, the bounds apply only on a GPU. `missing_peer` names a package that
        the target depends on: the target can then be missed, but not met. `value` may then be None.
        """
        bounds = {"at least": minimum, "at most": maximum}
        target = " and ".join(f"{text} {b:.4g}" for text, b in bounds.items() if b is not None)
        # Written so that NaN violates either bound.
        is_missed = not (value is None and missing_peer) and not (
            (minimum is None or value >= minimum) and (maximum is None or value <= maximum)
        )
        if not target:
            status = ""
        elif self.quick:
            status = "unchecked: --quick"
        elif requires_gpu and self.device != "cuda":
            status = "unchecked: requires a GPU"
        elif is_missed:
            status = "MISSED"
        else:
            status = f"unchecked: {missing_peer} not installed" if missing_peer else "met"

        text = f"{value:.4g}" if isinstance(value, float) else "-" if value is None else value
        suffix = f"  (target: {target}; {status})" if target else ""
        print(f"  {name}: {text} {unit}".rstrip() + suffix, flush=True)
        figure = {"case": self.case_name, "what": name, "value": value, "unit": unit}
        self.figures.append({**figure, "target": target, "status": status})
        if self.output_path:
            record = {"machine": self.machine, "quick": self.quick, "figures": self.figures}
            self.output_path.write_text(json.dumps(record, indent=1, default=float), "utf-8")

    def time_call(self, call: Callable[[], Any]) -> float:
        """The minimum time in seconds of at least two calls."""
        return self.time_interleaved({"call": call})["call"]

    def time_interleaved(self, calls: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
        """The minimum time of each call. They are interleaved, so that host load affects all."""
        backend, times = self.backend, {name: list[float]() for name in calls}
        while pending := [name for name in calls if _needs_repeat(times[name])]:
            for name in pending:
                backend.synchronize()
                start = time.perf_counter()
                calls[name]()
                backend.synchronize()
                times[name].append(time.perf_counter() - start)
        return {name: min(times[name]) for name in calls}

    def compare_times(
        self,
        title: str,
        calls: Mapping[str, Callable[[], Any]],
        peers: Mapping[str, Callable[[], Any]],
        min_speedup: float | Mapping[str, float] | None = None,
    ) -> None:
        """Report the speedup of each of `calls` over the fastest of `peers`.

        A peer imports its package inside its call. `min_speedup` may be given per call.
        """
        missing = set[str]()

        def call_peer(name: str) -> None:
            try:
                if name not in missing:
                    peers[name]()
            except ImportError:
                missing.add(name)

        times = self.time_interleaved({**{n: partial(call_peer, n) for n in peers}, **calls})
        for name in peers:
            figure = ("not installed", "") if name in missing else (times[name], "s")
            self.report_figure(f"{title}, {name}", *figure)
        fastest = min(peers.keys() - missing, key=times.__getitem__, default=None)
        for name in calls:
            self.report_figure(f"{title}, {name}", times[name], "s")
            if peers:
                self.report_figure(
                    f"{title}, {name} against {fastest or 'its peers'}",
                    times[fastest] / times[name] if fastest else None,
                    "x",
                    minimum=min_speedup[name] if isinstance(min_speedup, Mapping) else min_speedup,
                    missing_peer=", ".join(sorted(missing)),
                )


def _needs_repeat(times: list[float]) -> bool:
    elapsed = sum(times[1:])  # the first call may compile
    return elapsed < MIN_SECONDS or (len(times) <= MAX_REPEATS and elapsed < MAX_SECONDS)


def list_data_files(directory: Path, pattern: str) -> list[Path]:
    """The sorted paths that match the glob `pattern`. Raises FileNotFoundError if none does."""
    if paths := sorted(directory.glob(pattern)):
        return paths
    raise FileNotFoundError(f"No file in {directory} matches {pattern}; check --data")


def measure_peak_bytes(prepare: Callable[..., Callable[[], Any]], *args: Any) -> int:
    """The increase in a new process's peak RSS during the call that `prepare(*args)` returns.

    `prepare` is a module-level function that creates the input. Linux only.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure_rss_increase, prepare, *args).result()


def _measure_rss_increase(prepare: Callable[..., Callable[[], Any]], *args: Any) -> int:
    call = prepare(*args)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the current RSS
    initial_bytes = read_peak_rss()
    call()
    return read_peak_rss() - initial_bytes


def read_peak_rss() -> int:
    """The peak resident set size of this process, in bytes."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024
