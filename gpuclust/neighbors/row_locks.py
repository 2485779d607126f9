"""Per-row mutual exclusion for CPU threads that update candidate lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

import numpy as np


class RowLocks:
    def __init__(self, row_count: int) -> None:
        self._is_locked = np.zeros(row_count, bool)
        self._released = Condition()

    @contextmanager
    def acquire_rows(self, rows: np.ndarray) -> Iterator[None]:
        """Lock all `rows` atomically. Not reentrant: a thread locks one set at a time."""
        with self._released:
            self._released.wait_for(lambda: not self._is_locked.take(rows).any())
            self._is_locked[rows] = True
        try:
            yield
        finally:
            with self._released:
                self._is_locked[rows] = False
                self._released.notify_all()
