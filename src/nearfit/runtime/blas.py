"""Holding BLAS to one thread while our own threads call it."""

import threading
from collections.abc import Callable
from functools import cache

from threadpoolctl import OpenBLASController, ThreadpoolController

from nearfit.runtime.forking import hold_while_forking, in_forked_child


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """A context that any thread may enter. The limit is process-wide, so it lasts until the last one leaves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[int] = []  # a thread's identifier, once for each time that it has entered
        self._restore: Callable[[], None] | None = None
        hold_while_forking(self._lock)
        in_forked_child(self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._restore = _libraries().limit(limits=1).restore_original_limits
                # Otherwise threadpoolctl lets only this thread lift the limit, and another may leave last.
                OpenBLASController.clear_controlling_thread()
            self._holders.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            self._lift_if_unheld()

    def _lift_if_unheld(self) -> None:
        if self._restore is not None and not self._holders:
            self._restore()
            self._restore = None
            OpenBLASController.clear_controlling_thread()

    def _forget_other_threads(self) -> None:
        self._holders = [holder for holder in self._holders if holder == threading.get_ident()]
        self._lift_if_unheld()


serial_blas = _SerialBlas()
