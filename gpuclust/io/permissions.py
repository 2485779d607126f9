"""File modes under which an output is no more readable than its inputs."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ACL_ATTRIBUTE = "system.posix_acl_access"


@dataclass(frozen=True)
class InputAccess:
    """The files that an output derives from. `is_private` allows only the owner any access."""

    files: Sequence[Path] = ()
    is_private: bool = False

    def get_forbidden_bits(self, output: Path) -> int:
        """Return the group and other bits that would expose an input through the file `output`."""
        if self.is_private:
            return stat.S_IRWXG | stat.S_IRWXO
        files = {path.resolve() for path in self.files if path.is_file()}
        # A directory that also contains `output` restricts both alike.
        directories = {parent for path in files for parent in path.parents}
        directories -= set(output.resolve().parents)
        group, forbidden = _get_group(output), 0
        required_bits = dict.fromkeys(files, (stat.S_IRGRP, stat.S_IROTH))
        required_bits |= dict.fromkeys(directories, (stat.S_IXGRP, stat.S_IXOTH))
        for path, (group_bit, other_bit) in required_bits.items():
            mode = path.stat().st_mode
            if mode & group_bit and mode & other_bit:
                continue
            forbidden |= stat.S_IRWXO
            if not mode & group_bit or _get_group(path) != group:
                forbidden |= stat.S_IRWXG
        return forbidden

    def create_file(self, path: Path, mode: int | None = None) -> None:
        """Create an empty file with `mode` (default: by the umask), less the forbidden bits."""
        # The group and the default mode depend on the directory, so a probe file determines them.
        # It is not reused: another user could open it before a chmod, and read it afterward.
        path.touch(exist_ok=False)
        try:
            mode = stat.S_IMODE(path.stat().st_mode) if mode is None else mode
            mode &= ~self.get_forbidden_bits(path)
        finally:
            path.unlink()
        path.touch(mode, exist_ok=False)
        if stat.S_IMODE(path.stat().st_mode) != mode:
            path.chmod(mode)


def _get_group(path: Path) -> tuple[int, bytes]:
    """Return the group ID and the access control list, to which the group bits apply."""
    with suppress(OSError, AttributeError):  # no list, or a platform without extended attributes
        return path.stat().st_gid, os.getxattr(path, ACL_ATTRIBUTE)
    return path.stat().st_gid, b""
