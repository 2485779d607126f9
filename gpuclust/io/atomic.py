"""Atomic output: either all files of a run are published, or none is."""

import errno
import os
import secrets
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gpuclust.io.permissions import InputAccess

STANDARD_STREAM = "-"
STANDARD_OUTPUT = 1
MAX_SYMBOLIC_LINKS = 40  # Linux's own limit


def find_descriptor(name: str) -> int | None:
    """Return the open file descriptor that `name` denotes: 1 for "-" and /dev/stdout."""
    if name == STANDARD_STREAM:
        return STANDARD_OUTPUT
    path = Path(name)
    for _ in range(MAX_SYMBOLIC_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), name)


class AtomicWriter:
    """Creates temporary files, and renames them to their destinations if the block succeeds.

    A temporary file is created on request, so an unwritable path fails before any computation. Any
    exception, including KeyboardInterrupt, removes all of them. No file is more readable than the
    inputs in `access`.
    """

    def __init__(self, access: InputAccess | None = None) -> None:
        self._access = access or InputAccess()
        self._files: list[tuple[Path, Path]] = []
        self._streams: list[tuple[Path, str]] = []

    def create_temp_file(self, destination: str | os.PathLike[str]) -> Path:
        """Return a temporary file for `destination`, where "-" denotes standard output."""
        name = os.fspath(destination)
        if name != STANDARD_STREAM and os.path.isdir(name):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        is_special = os.path.exists(name) and not os.path.isfile(name)
        if is_special or find_descriptor(name) is not None:
            # A pipe, a device or a file that the shell opened must be written to, never replaced.
            if name != STANDARD_STREAM:
                os.stat(name)  # a closed descriptor's number could later belong to another file
            descriptor, spool = tempfile.mkstemp(prefix="gpuclust-")
            os.close(descriptor)
            self._streams.append((Path(spool), name))
            return Path(spool)

        target = Path(name).resolve()  # a symbolic link keeps pointing at the new file
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
        temporary_file = target.with_name(f".gpuclust-{secrets.token_hex(8)}.part")
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        self._files.append((temporary_file, target))
        try:
            self._access.create_file(temporary_file, mode)
        except OSError as error:
            raise OSError(error.errno, error.strerror, name) from None
        return temporary_file

    def __enter__(self) -> "AtomicWriter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None:
                self._publish_files()
        finally:
            for temporary_file, _ in (*self._files, *self._streams):
                with suppress(OSError):  # published, or never created
                    temporary_file.unlink()

    def _publish_files(self) -> None:
        # Copy the streams first: a copy can fail, a rename within a directory rarely does.
        for spool, name in self._streams:
            with spool.open("rb") as source:
                if name == STANDARD_STREAM:
                    shutil.copyfileobj(source, sys.stdout.buffer)
                    sys.stdout.buffer.flush()
                else:
                    descriptor = find_descriptor(name)
                    with open(name if descriptor is None else os.dup(descriptor), "wb") as sink:
                        shutil.copyfileobj(source, sink)
        for temporary_file, target in self._files:
            temporary_file.replace(target)
