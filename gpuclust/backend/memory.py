"""Parsing and formatting of memory sizes, and the available host memory."""

import math
import os
import re
from numbers import Real
from pathlib import Path

_PREFIXES = " kmgt"
_AMOUNT = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?")
MEMINFO = Path("/proc/meminfo")
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller (none in version 2): the limit file, usage file and page cache key.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "{}_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
}


def parse_bytes(amount: object) -> int | None:
    """`max_memory` in bytes: from a number, or from text such as "500 MB" or "2GiB"."""
    if amount is None:
        return None
    n_bytes = amount
    if isinstance(amount, str) and (match := _AMOUNT.fullmatch(amount.strip().lower())):
        number, prefix, is_binary = match.groups()
        n_bytes = float(number) * (1024 if is_binary else 1000) ** _PREFIXES.index(prefix or " ")
    if isinstance(n_bytes, Real) and not isinstance(n_bytes, bool):
        size = float(n_bytes)
        if 1 <= size < math.inf:
            return int(size)
    raise ValueError(
        f"max_memory must be None, a number of bytes or an amount such as '2GB'; got {amount!r}"
    )


def format_bytes(n_bytes: float) -> str:
    if n_bytes >= 1e9:
        return f"{n_bytes / 1e9:,.1f} GB"
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e5 else f"{n_bytes:,.0f} bytes"


def get_available_host_bytes() -> int:
    """Return the bytes that this process can allocate without swapping or exceeding a cgroup."""
    if not MEMINFO.exists():  # only Linux reports available memory
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    kibibytes = int(MEMINFO.read_text().split("MemAvailable:")[1].split()[0])
    return min([1024 * kibibytes, *_list_cgroup_available_bytes()])


def _list_cgroup_available_bytes() -> list[int]:
    """Return the available bytes under each limit of this process's cgroup and its ancestors."""
    available = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit_file, usage_file, cache_entry = _CGROUP_NAMES[controller]
        leaf = Path(path.lstrip("/"))
        for directory in (CGROUPS / controller / group for group in (leaf, *leaf.parents)):
            if not (directory / limit_file).exists():
                continue
            limit = (directory / limit_file).read_text().strip()
            if limit != "max":
                stats = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                # The page cache counts as used, but is reclaimable.
                cache = sum(int(stats[cache_entry.format(age)]) for age in ("active", "inactive"))
                used = int((directory / usage_file).read_text()) - cache
                available.append(max(0, int(limit) - used))
    return available
