import re
import shutil
from pathlib import Path

import pytest

from gpuclust.backend import nvrtc
from gpuclust.backend.library import get_source_directory, list_gpu_kernels

pytest.importorskip("cupy")

CHECKOUT_KERNELS = Path(__file__).parents[2] / "kernels"
FILES = sorted(
    path.relative_to(CHECKOUT_KERNELS).as_posix() for path in CHECKOUT_KERNELS.rglob("*.cu")
)


@pytest.mark.parametrize("arch", ["80", "90"])
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_without_spills(file, arch):
    cubin, symbols, log = nvrtc.compile_file(file, arch)
    assert symbols and all(symbol.encode() in cubin for symbol in symbols.values())
    spills = re.findall(r"(\d+) bytes spill stores", log)
    assert len(spills) >= len(symbols)
    assert set(spills) == {"0"}, log
    if file.startswith("cooperative/"):
        assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}, log


def test_installed_kernels_match_the_checkout():
    assert {kernel.file for kernel in list_gpu_kernels()} == set(FILES)
    for path in CHECKOUT_KERNELS.rglob("*.cu*"):
        installed = get_source_directory() / path.relative_to(CHECKOUT_KERNELS)
        assert installed.read_bytes() == path.read_bytes(), f"{path} has changed: build again"


def test_a_cubin_is_reused_until_a_header_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCLUST_CACHE_DIR", str(tmp_path / "cache"))
    first, symbols = nvrtc.ensure_cubin("primitives/forest.cu", "90")
    written_at = first.stat().st_mtime_ns
    assert nvrtc.ensure_cubin("primitives/forest.cu", "90") == (first, symbols)
    assert first.stat().st_mtime_ns == written_at

    edited = shutil.copytree(get_source_directory(), tmp_path / "source")
    with (edited / "common.cuh").open("a") as header:
        header.write("\n#error the header was edited\n")
    monkeypatch.setattr(nvrtc, "get_source_directory", lambda: edited)
    with pytest.raises(RuntimeError, match="the header was edited"):
        nvrtc.ensure_cubin("primitives/forest.cu", "90")
