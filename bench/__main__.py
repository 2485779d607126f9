"""Run benchmark cases: python -m bench [PATTERN ...] [--data DIRECTORY] [--out FILE].

The exit code is 1 if a case fails or misses a target. The remaining cases still run.
"""

import argparse
import os
import pkgutil
import platform
import sys
import traceback
from datetime import date
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

import gpuclust
from bench.harness import CASES, Run
from gpuclust.backend import select_backend
from gpuclust.backend.cuda import CudaBackend
from gpuclust.backend.library import list_usable_builds


def describe_machine(device: str) -> dict[str, Any]:
    backend = select_backend(device)
    return {
        "date": date.today().isoformat(),
        "gpuclust": gpuclust.__version__,
        "python": platform.python_version(),
        "device": device,
        "card": backend.get_gpu_name() if isinstance(backend, CudaBackend) else None,
        "cpus": os.cpu_count(),
        "host build": list_usable_builds()[-1],
    }


def load_cases() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            import_module(f"bench.{module.name}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="cases to run, such as 'neighbors.*'")
    parser.add_argument("--data", type=Path, help="the directory of labeled data sets")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, and no target checks")
    options = parser.parse_args(arguments)

    load_cases()
    names = [name for name in CASES if any(fnmatch(name, pattern) for pattern in options.patterns)]
    if not names:
        parser.error(f"name one or more of: {', '.join(CASES)}")
    data_cases = [name for name in names if CASES[name].needs_data]
    if data_cases and not (options.data and options.data.is_dir()):
        parser.error(f"--data must be a directory for {', '.join(data_cases)}; got {options.data}")
    machine = describe_machine(options.device)
    run = Run(options.device, options.data or Path(), options.quick, options.out, machine)
    failures = []
    for run.case_name in names:
        print(run.case_name, flush=True)
        try:
            CASES[run.case_name].function(run)
        except Exception as error:
            traceback.print_exc()
            failures.append(f"FAILED {run.case_name}: {error}")
    for figure in run.figures:
        if figure["status"] == "MISSED":
            failures.append("MISSED {case}: {what} is {value:.4g}, not {target}".format(**figure))
    for failure in failures:
        print(failure, file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
