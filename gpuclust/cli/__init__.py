"""The gpuclust command. NumPy and Arrow are imported only after the arguments are parsed."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from importlib import import_module
from typing import Any

from gpuclust.cli.arguments import parse_arguments
from gpuclust.cli.console import Console, sanitize_message
from gpuclust.io.errors import UsageError

# Exit code 1 is reserved for Python's uncaught exceptions.
USAGE_ERROR, DATA_ERROR, SYSTEM_ERROR, INTERRUPTED = 2, 3, 4, 130
# What terminals, schedulers and resource limits send. Each would end the process without cleanup.
TERMINATION_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line interface.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments, without the program name. Defaults to ``sys.argv[1:]``.

    Returns
    -------
    int
        The exit code: 0 for success, 2 for a usage error, 3 for invalid data or an invalid model
        file, 4 for a file system, memory or device error, and 130 after an interrupt.

    Examples
    --------
    >>> from gpuclust.cli import main
    >>> main(["fit", "students.csv"])  # no output is requested
    2
    """
    args = list(sys.argv[1:] if argv is None else argv)
    console = Console(sys.stderr)
    try:
        arguments = parse_arguments(args)
        with _install_handlers(console, args):
            return import_module(f"gpuclust.cli.{arguments.command}").run_command(arguments) or 0
    except KeyboardInterrupt:
        with suppress(OSError):  # after SIGHUP the terminal is gone
            print("gpuclust: interrupted", file=console)
        return INTERRUPTED
    except Exception as error:
        code = _get_exit_code(error)
        if code is None:
            raise
        if not isinstance(error, BrokenPipeError):  # the reader, such as head, closed the pipe
            print(f"gpuclust: error: {sanitize_message(_format_error(error), args)}", file=console)
        return code


@contextmanager
def _install_handlers(console: Console, args: list[str]) -> Iterator[None]:
    """Send warnings and standard error to `console`, and make signals unwind like Ctrl-C.

    All three are process-wide, so a call from another thread than the main one changes none.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Skip the signals that the caller handles or ignores, as nohup does.
    signals = [getattr(signal, name) for name in TERMINATION_SIGNALS if hasattr(signal, name)]
    signals = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]

    def set_handlers(handler: Any) -> None:
        for number in signals:
            signal.signal(number, handler)

    def raise_interrupt(*_: Any) -> None:
        set_handlers(lambda *_: None)  # a second signal must not interrupt the cleanup
        raise KeyboardInterrupt

    def show_warning(message: Any, *_: Any) -> None:
        print(f"gpuclust: warning: {sanitize_message(str(message), args)}", file=console)

    try:
        set_handlers(raise_interrupt)
        with redirect_stderr(console), warnings.catch_warnings():  # type: ignore[type-var]
            warnings.showwarning = show_warning  # type: ignore[assignment]
            yield
    finally:
        set_handlers(signal.SIG_DFL)


def _get_exit_code(error: Exception) -> int | None:
    """Return the exit code, or None for an internal error, which keeps its traceback."""
    if isinstance(error, UsageError):
        return USAGE_ERROR
    if isinstance(error, ValueError):
        return DATA_ERROR
    from gpuclust.backend import DeviceError

    is_system_error = isinstance(error, OSError | MemoryError | DeviceError | ModuleNotFoundError)
    return SYSTEM_ERROR if is_system_error else None


def _format_error(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name}: pip install {error.name}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
