"""Builds the cooperative kernels for the host, under kernels/emulator/emulator.h."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from gpuclust.backend.library import get_source_directory
from gpuclust.backend.nvrtc import compute_digest

ROOT = Path(__file__).parents[2]
HEADER = ROOT / "kernels" / "emulator" / "emulator.h"
OPTIONS = ("-std=c++17", "-O1", "-mf16c", "-ffp-contract=off", "-shared", "-fPIC")
ENTRY_POINTS = """
#include "{file}"
extern "C" int run(void** arguments, u32 block_count, u32 block_size, u32 shared_bytes,
                   int is_reversed, int truncates) {{
  emulator::is_reversed = is_reversed, emulator::truncates = truncates;
  return emulator::launch({name}, arguments, block_count, block_size, shared_bytes);
}}
extern "C" const char* get_signature() {{ return emulator::get_signature({name}); }}
"""

mode = SimpleNamespace(is_reversed=False, truncates=False)


@cache
def load_library(file, name):
    source = ENTRY_POINTS.format(file=file, name=name)
    is_sanitized = "libasan" in os.environ.get("LD_PRELOAD", "")
    options = (*OPTIONS, *["-fsanitize=address"] * is_sanitized)
    inputs = [HEADER, get_source_directory() / file, *sorted(get_source_directory().rglob("*.cuh"))]
    digest = compute_digest((source, options, [path.read_bytes() for path in inputs]))
    library = ROOT / "build" / "emulated" / f"{digest}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as directory:
            built = Path(directory) / library.name
            command = [
                "g++",
                *options,
                "-include",
                HEADER,
                f"-I{get_source_directory()}",
                "-xc++",
                "-",
            ]
            environment = {**os.environ, "LD_PRELOAD": ""}
            subprocess.run(
                [*command, "-o", built], input=source, text=True, env=environment, check=True
            )
            built.replace(library)
    loaded = ctypes.CDLL(str(library))
    loaded.get_signature.restype = ctypes.c_char_p
    return loaded


def launch_kernel(kernel, block_count, block_size, slots, shared_bytes):
    """`slots` holds each argument at the start of its own eight bytes."""
    library = load_library(kernel.file, kernel.name)
    signature = "".join(
        f"{'w' if is_written else 'r' if is_array else 'v'}{dtype.kind}{dtype.itemsize}"
        for is_array, is_written, dtype in kernel.parameters
    )
    assert signature == library.get_signature().decode(), "the signature was parsed wrongly"
    values = np.frombuffer(slots, np.uint64)
    pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
    has_finished = library.run(
        ctypes.c_void_p(pointers.ctypes.data),
        *(block_count, block_size, shared_bytes, mode.is_reversed, mode.truncates),
    )
    assert has_finished, f"{kernel.name} deadlocked at a barrier"
