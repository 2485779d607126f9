"""Thread-safe limits on the BLAS thread count, which is global to the process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = Lock()
_limits: list[int] = []
_original_counts: list[int] = []  # per library, before the first limit
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextmanager
def cap_blas_threads(n_threads: int) -> Iterator[None]:
    """Limit BLAS to `n_threads`. The lowest active limit applies; the last exit restores it."""
    with _lock:
        if not _limits:
            _original_counts[:] = [library.num_threads for library in _find_libraries()]
        _limits.append(n_threads)
        _apply_limits()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(n_threads)
            _apply_limits()


def _apply_limits() -> None:
    for library, original_count in zip(_find_libraries(), _original_counts, strict=True):
        library.set_num_threads(min([original_count, *_limits]))


@cache
def _find_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
