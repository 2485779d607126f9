"""The on-disk cache of compiled kernels and variant check outcomes."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

# An image's cache is written by one user and read by others. It holds no user data.
FILE_MODE = 0o644


def list_directories() -> list[Path]:
    """The cache directories, in the order in which they are read and tried for writing."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    configured = os.environ.get("GPUCLUST_CACHE_DIR")
    return [*([Path(configured)] if configured else []), user_cache / "gpuclust"]


@cache
def _create_process_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpuclust-")


def find_files(pattern: str) -> list[Path]:
    """The readable cached files that match a glob pattern."""
    directories = list_directories()
    if _create_process_directory.cache_info().currsize:
        directories.append(Path(_create_process_directory().name))
    return [
        path
        for directory in directories
        if os.access(directory, os.R_OK | os.X_OK)
        for path in sorted(directory.glob(pattern))
        if os.access(path, os.R_OK)
    ]


def store_file(name: str, content: bytes) -> Path:
    """Write to the first writable cache directory, or else to a temporary directory."""
    for directory in list_directories():
        with suppress(OSError):
            return _write_atomically(directory / name, content)
    return _write_atomically(Path(_create_process_directory().name) / name, content)


def _write_atomically(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging_directory:
        temporary_file = Path(staging_directory) / path.name
        temporary_file.write_bytes(content)
        temporary_file.chmod(FILE_MODE)
        return temporary_file.replace(path)
