"""Serial, GIL-free kernels run in a pool of threads.

numba's own `parallel=True` is not used: it kills forked children on one threading layer and aborts
under two callers on another.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_allowed: ContextVar[int | None] = ContextVar("allowed", default=None)


@cache
def _cores() -> int:
    """The cores that affinity, a container's quota and OMP_NUM_THREADS leave to this process."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(min(cpu_count(), int(asked)) if asked.isdigit() and int(asked) else cpu_count())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(_cores(), 32), "nearfit")


def thread_count() -> int:
    return _allowed.get() or _cores()


@contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    """Apply scikit-learn's `n_jobs` to the work inside. None changes nothing; -1 is every core."""
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning; use None for every core, or a positive number.")
    count = _allowed.get() if n_jobs is None else n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    token = _allowed.set(count)
    try:
        yield
    finally:
        _allowed.reset(token)


def thread_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]` on the allowed threads. Calls nested inside it run serially.

    The caller takes items too, so that keeping each item short keeps Ctrl-C prompt.
    """
    count = min(thread_count(), len(items))
    if count <= 1:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    waiting = list(reversed(range(len(items))))

    def drain() -> None:
        _allowed.set(1)
        try:
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                results[position] = work(items[position])
        finally:
            waiting.clear()

    helpers = [_pool().submit(copy_context().run, drain) for _ in range(count - 1)]
    copy_context().run(drain)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[position] for position in range(len(items))]


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while our own threads call it. Counted, because the limit is process-wide."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_blas().limit(limits=1))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


serial_blas = _SerialBlas()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=serial_blas.reset)
