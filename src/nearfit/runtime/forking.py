"""What keeps a forked child sound.

A child has only the thread that forked. A lock that another thread held would stay locked in it for ever.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial

_CAN_FORK = hasattr(os, "register_at_fork")


def in_forked_child(repair: Callable[[], object]) -> None:
    """Call `repair` in each forked child, as it starts."""
    if _CAN_FORK:
        os.register_at_fork(after_in_child=repair)


def hold_while_forking(lock: AbstractContextManager[object]) -> None:
    """Make a fork wait for `lock`, so that the child never finds what it guards half changed.

    Locks are taken in the reverse of the order in which they are given here.
    """
    if _CAN_FORK:
        release = partial(lock.__exit__, None, None, None)
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


def _unlock_cached_properties() -> None:
    """Python 3.11 computes a cached property, such as an index, under one lock for all instances."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("nearfit.") and module]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for owner in classes:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    in_forked_child(_unlock_cached_properties)
