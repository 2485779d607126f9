import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_command(*command, **environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **environment}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-6000:] + process.stderr[-6000:]
    return process.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer runtime")
def test_every_kernel_matches_its_reference_under_address_sanitizer(tmp_path):
    pytest.importorskip("cupy")
    build = tmp_path / "build"
    run_command("cmake", "-S", ROOT, "-B", build, "-GNinja", "-DGPUCLUST_SANITIZE=ON", CXX="g++")
    run_command("cmake", "--build", build)
    run_command("cmake", "--install", build, "--prefix", tmp_path)
    assert b"__asan_report" in (tmp_path / "gpuclust_kernels" / "baseline.so").read_bytes()

    runtimes = [
        run_command("g++", f"-print-file-name={name}.so") for name in ("libasan", "libstdc++")
    ]
    run_command(
        *(sys.executable, "-m", "pytest", "-qx", "--capture=sys", "-p", "no:cacheprovider"),
        *("-o", f"pythonpath={tmp_path} .", "-m", "reference", "--backends", "host,fake_cupy"),
        "--every-kernel",
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
    )
