"""Everything that needs a GPU, in one run: python -m bench.gpu DIRECTORY.

Runs the timings that have targets, the tests on the device, compute-sanitizer and the other
timings. Each step is a process with a timeout, and DIRECTORY receives its log and figures.
The exit code is 1 unless every step passed.
"""

import argparse
import json
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from bench.__main__ import describe_machine, load_cases
from bench.harness import CASES

TEST_TIMEOUT, SANITIZER_TIMEOUT, CASE_TIMEOUT = 300, 120, 150  # seconds
# The tests mostly compile and run references on the host. Each process has a CUDA context.
MAX_TEST_PROCESSES = 12
FIRST_CASES = ("gpu_targets.knn_", "gpu_targets.first_fit", "fits.from_device_memory")
# Tuning comes after the figures that have targets.
LAST_CASES = (
    "neighbors.degenerate_inputs",
    "neighbors.crossover",
    "neighbors.tuning",
    "gpu_targets.dense_tiles",
)


def plan_steps(device: str, directory: Path, quick: bool) -> dict[str, tuple[list[str], int]]:
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["-n", "auto", "--maxprocesses", str(MAX_TEST_PROCESSES)]
    on_device = ["--backends", "gpu", "-m", "gpu"]
    if device == "cpu":
        on_device = ["--backends", "host", "-m", "reference"]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "9", sys.executable, "-m", "gpuclust"]
    planned = {
        "tests": ([*pytest, *on_device], TEST_TIMEOUT),
        "compute-sanitizer": ([*sanitizer, "doctor"], SANITIZER_TIMEOUT),
    }
    load_cases()
    timed = [name for name, case in CASES.items() if case.on_gpu_host]
    for name in sorted(timed, key=LAST_CASES.__contains__):
        options = [
            "--device",
            device,
            "--out",
            str(directory / f"{name}.json"),
            *["--quick"] * quick,
        ]
        planned[name] = ([sys.executable, "-m", "bench", name, *options], CASE_TIMEOUT)
    return dict(sorted(planned.items(), key=lambda step: not step[0].startswith(FIRST_CASES)))


def run_step(command: list[str], timeout: float, log_path: Path) -> str:
    if not shutil.which(command[0]):
        return "not installed"
    with log_path.open("w") as output:
        try:
            result = subprocess.run(command, stdout=output, stderr=output, timeout=timeout)
        except subprocess.TimeoutExpired:
            return f"timed out after {timeout:.0f} s"
    return "passed" if result.returncode == 0 else f"failed (exit {result.returncode})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu: a dry run")
    parser.add_argument("--quick", action="store_true", help="tiny inputs for the timings")
    parser.add_argument("--steps", nargs="+", default=["*"], help="patterns of the steps to run")
    options = parser.parse_args()

    options.directory.mkdir(parents=True, exist_ok=True)
    machine, outcomes = describe_machine(options.device), {}
    for name, (command, timeout) in plan_steps(
        options.device, options.directory, options.quick
    ).items():
        if not any(fnmatch(name, pattern) for pattern in options.steps):
            continue
        log_path = options.directory / f"{name}.log"
        outcomes[name] = run_step(command, timeout, log_path)
        print(f"{name}: {outcomes[name]}", flush=True)
        summary = json.dumps({"machine": machine, "steps": outcomes}, indent=1)
        (options.directory / "summary.json").write_text(summary, encoding="utf-8")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
