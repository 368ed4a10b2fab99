"""Serial, GIL-free kernels run in a pool of threads.

numba's own `parallel=True` is not used: it kills forked children on one threading layer and aborts
under two callers on another. Nor is `ThreadPoolExecutor`: Ctrl-C can leave one of its locks held, or lose
track of a task that it has already queued, and it refuses work once the main thread has ended.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from joblib import cpu_count

from nearfit.runtime.forking import in_forked_child

Item = TypeVar("Item")
Result = TypeVar("Result")

# `n_jobs` may exceed the cores, up to this many threads.
_MOST_THREADS_ON_FEW_CORES = 32

_SECONDS_BETWEEN_LOOKS = 0.05

_allowed_threads: ContextVar[int | None] = ContextVar("allowed_threads", default=None)
# One test for each `thread_map` item that this code runs within: whether its result is still wanted.
_wanted_tests: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("wanted_tests", default=())


@cache
def _cores() -> int:
    """The cores that affinity, a container's quota and OMP_NUM_THREADS leave to this process."""
    available = int(cpu_count())
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return min(available, int(asked))
    return available


def thread_count() -> int:
    """The number of threads that work started here may use."""
    return _allowed_threads.get() or _cores()


@contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    """Apply scikit-learn's `n_jobs` to the work inside. None changes nothing; -1 is every core."""
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning; use None for every core, or a positive number.")
    if n_jobs is None:
        yield
        return
    count = n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    token = _allowed_threads.set(count)
    try:
        yield
    finally:
        _allowed_threads.reset(token)


class _Cancelled(BaseException):
    """Unwinds an item whose result is not wanted. Like `KeyboardInterrupt`, it passes `except Exception`."""


def stop_if_cancelled() -> None:
    """Give up the current item if its `thread_map` has been interrupted, or has failed at an earlier item.

    Only the main thread sees Ctrl-C, so a long loop within an item calls this at each turn. `thread_map` does.
    """
    for is_wanted in _wanted_tests.get():
        if not is_wanted():
            raise _Cancelled


class _Pool:
    """Helper threads that run jobs from one queue, and sleep while it is empty."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle: SimpleQueue[None] = SimpleQueue()  # one token for each thread that has finished a job
        self._n_threads = 0

    def submit(self, job: Callable[[], None]) -> None:
        """Queue a job that never raises, and start a thread for it if none is idle."""
        self._jobs.put(job)
        try:
            self._idle.get_nowait()
        except Empty:
            if self._n_threads < max(_cores(), _MOST_THREADS_ON_FEW_CORES):
                threading.Thread(target=self._serve, name="nearfit", daemon=True).start()
                self._n_threads += 1

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.put(None)


_pool = cache(_Pool)
in_forked_child(_pool.cache_clear)
in_forked_child(_cores.cache_clear)


class _SharedMap(Generic[Item, Result]):
    """One call of `thread_map`, whose items the caller and its helpers take in order."""

    def __init__(self, work: Callable[[Item], Result], items: Sequence[Item], n_helpers: int) -> None:
        self._work = work
        self._items = items
        self._positions = iter(range(len(items)))
        self._results: dict[int, Result] = {}
        self._errors: dict[int, BaseException] = {}
        self._closed = False
        self._helpers_idle = [threading.Event() for _ in range(n_helpers)]
        for idle in self._helpers_idle:
            idle.set()

    def run(self) -> list[Result]:
        """The results in order, or the error that a plain loop would raise. No helper is at work afterwards."""
        interruption = None
        try:
            for idle in self._helpers_idle:
                _pool().submit(partial(copy_context().run, self._help, idle))
            copy_context().run(self._take_items, Exception)
            self._wait_for_helpers()
        finally:
            self._closed = True
            # A signal's handler can raise during any wait, so wait until one ends undisturbed.
            while True:
                try:
                    self._wait_for_helpers()
                    break
                except BaseException as error:
                    interruption = error
            if interruption is not None:
                raise interruption
        stop_if_cancelled()
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[position] for position in range(len(self._items))]

    def _help(self, idle: threading.Event) -> None:
        idle.clear()
        try:
            self._take_items(BaseException)
        finally:
            idle.set()

    def _wait_for_helpers(self) -> None:
        """A helper that has yet to start is not awaited, since it will find nothing to do."""
        for idle in self._helpers_idle:
            # Some libraries, polars among them, install a handler under which Ctrl-C does not end a wait.
            while not idle.wait(_SECONDS_BETWEEN_LOOKS):
                pass

    def _is_wanted(self, position: int) -> bool:
        return not self._closed and position <= min(self._errors.copy(), default=position)

    def _take_items(self, recorded: type[BaseException]) -> None:
        """Work until no item is left. An error of the `recorded` type is kept for the caller to raise."""
        _allowed_threads.set(1)
        outer_tests = _wanted_tests.get()
        for position in self._positions:
            _wanted_tests.set((*outer_tests, partial(self._is_wanted, position)))
            try:
                stop_if_cancelled()
                self._results[position] = self._work(self._items[position])
            except _Cancelled:
                return
            except recorded as error:
                self._errors[position] = error
                return


def serial_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]` on this thread, with a chance to be cancelled before each item."""
    results = []
    for item in items:
        stop_if_cancelled()
        results.append(work(item))
    return results


def thread_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]` on the allowed threads. Calls nested inside it run serially.

    However it ends, no other thread is still at work on it. After Ctrl-C each thread stops at its next item, at
    the next item of a nested call, or at `stop_if_cancelled`, so keep the stretches between those short.
    """
    n_threads = min(thread_count(), len(items))
    if n_threads <= 1:
        return serial_map(work, items)
    return _SharedMap(work, items, n_helpers=n_threads - 1).run()
