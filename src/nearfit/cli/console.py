"""Messages and progress on standard error, and the end of the process."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nearfit.runtime import progress
from nearfit.runtime.text import printable

_PATIENCE = 0.7
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def say(*messages: str) -> None:
    for message in messages:
        print(printable(message), file=sys.stderr)


class Terminal(progress.Listener):
    """Shows a bar for each piece of work that has lasted a while, if standard error is a terminal."""

    def __init__(self) -> None:
        self._lock, self._bars, self._said_compiling = threading.Lock(), None, False
        self._open: list[str] = []

    def compiling(self) -> None:
        if not self._said_compiling:
            self._said_compiling = True
            say("Compiling kernels for this processor. Each is compiled once, when first needed, and then kept.")

    def _display(self) -> Any:
        if self._bars is None:
            from rich.console import Console
            from rich.progress import Progress

            self._bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)  # type: ignore[assignment]
        return self._bars

    @contextmanager
    def task(self, description: str, total: float | None) -> Iterator[progress.Advance]:
        started, done, bar = time.monotonic(), 0.0, None

        def advance(amount: float) -> None:
            nonlocal done, bar
            with self._lock:
                done += amount
                # Work that is nested in work of the same name, or runs beside it, shares its bar.
                if (
                    bar is None
                    and description not in self._open
                    and time.monotonic() - started > _PATIENCE
                    and sys.stderr.isatty()
                ):
                    self._open.append(description)
                    self._display().start()
                    bar = self._display().add_task(description, total=total)
                if bar is not None:
                    self._display().update(bar, completed=done)

        try:
            yield advance
        finally:
            with self._lock:
                if bar is not None:
                    self._open.remove(description)
                    self._display().remove_task(bar)
                    if not self._open:
                        self._display().stop()

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()


@contextmanager
def reporting() -> Iterator[None]:
    """Runs a command. A user's mistake becomes one message and exit status 1."""
    terminal = Terminal()
    try:
        with progress.listening(terminal), warnings.catch_warnings():
            # The commands count these over the whole input, and say so once.
            warnings.filterwarnings("ignore", "Unlike the training rows")
            warnings.showwarning = lambda message, *_, **__: say(f"Note: {message}")
            yield
            sys.stdout.flush()
    except (KeyboardInterrupt, BrokenPipeError) as stop:
        terminal.close()
        # Other threads may be in the middle of a fold, and a normal exit would wait for them.
        os._exit(_INTERRUPTED if isinstance(stop, KeyboardInterrupt) else _BROKEN_PIPE)
    except (ValueError, ImportError, OSError, MemoryError) as error:
        terminal.close()
        named = isinstance(error, OSError) and error.filename and error.strerror
        reason = f"{error.filename}: {error.strerror}." if named else str(error)  # type: ignore[union-attr]
        say(f"Error: {'Not enough memory. ' * isinstance(error, MemoryError)}{reason}")
        raise SystemExit(1) from None
