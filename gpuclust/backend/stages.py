"""The progress messages and stage times of a fit or a command."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class StageLog:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.stage_seconds: dict[str, float] = {}

    def synchronize(self) -> None:
        """Wait for the work launched so far."""

    def log_message(self, message: str) -> None:
        if self.verbose:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def time_stage(self, name: str, is_transient: bool = False) -> Iterator[None]:
        """Time a stage, and log it if `verbose`.

        With `is_transient`, only a terminal shows its start, so an error is the only lasting line.
        """
        if not is_transient or sys.stderr.isatty():
            self.log_message(f"{name} ...")
        start = time.perf_counter()
        yield
        self.synchronize()
        seconds = time.perf_counter() - start
        self.stage_seconds[name] = self.stage_seconds.get(name, 0.0) + seconds
        if not is_transient:
            self.log_message(f"{name}: {seconds:.2f} s")
