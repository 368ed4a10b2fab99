"""How long work tells a listener, such as the command line, what it is doing. Silent without one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]


class Listener:
    """Ignores everything; subclasses show it."""

    def task(self, description: str, total: float | None) -> AbstractContextManager[Advance]:
        """Work begins. The context's value is called with each amount done, out of `total`."""
        return nullcontext(lambda amount: None)

    def compiling(self) -> None:
        """A kernel is not in the cache and is about to be compiled."""


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)


def listener() -> Listener:
    """Whoever listens to the work in this context."""
    return _listener.get()


@contextmanager
def listening(to: Listener) -> Iterator[None]:
    """Tell a listener of the work inside, on whichever threads it runs."""
    token = _listener.set(to)
    try:
        yield
    finally:
        _listener.reset(token)


def task(description: str, total: float | None) -> AbstractContextManager[Advance]:
    """A context whose value is called with each amount of work done, out of `total`."""
    return listener().task(description, total)
