"""Progress bars on standard error."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nearfit.runtime import progress

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BEFORE_A_BAR = 0.7


class Bars(progress.Listener):
    """Shows a bar for each piece of work that has lasted a while, if standard error is a terminal."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None
        self._shown: set[str] = set()
        self._has_said_compiling = False

    def compiling(self) -> None:
        """Say, once, why this run is slow."""
        if not self._has_said_compiling:
            self._has_said_compiling = True
            message = "Compiling kernels for this processor. Each is compiled once, when first needed, and then kept."
            print(message, file=sys.stderr)

    def _bars(self) -> "Progress":
        if self._display is None:
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        return self._display

    @contextmanager
    def task(self, description: str, total: float | None) -> Iterator[progress.Advance]:
        """A piece of work. One that is nested in work of the same name, or runs beside it, shares its bar."""
        started = time.monotonic()
        done = 0.0
        bar: TaskID | None = None

        def advance(amount: float) -> None:
            nonlocal done, bar
            with self._lock:
                done += amount
                has_lasted = time.monotonic() - started > _SECONDS_BEFORE_A_BAR
                if has_lasted and description not in self._shown and sys.stderr.isatty():
                    self._shown.add(description)
                    self._bars().start()
                    bar = self._bars().add_task(description, total=total)
                if bar is not None:
                    self._bars().update(bar, completed=done)

        try:
            yield advance
        finally:
            with self._lock:
                if bar is not None:
                    self._shown.remove(description)
                    self._bars().remove_task(bar)
                    if not self._shown:
                        self._bars().stop()

    def close(self) -> None:
        """Take the bars off the screen."""
        if self._display is not None:
            self._display.stop()
