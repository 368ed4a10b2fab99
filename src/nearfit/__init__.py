"""Exact, fast, self-tuning nearest neighbours and ridge regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearfit.selection.curve import Selection as Selection

# Names load on first use, so that `nearfit --help` imports no NumPy.
_MODULES = {
    "selection.curve": ["Selection"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    return getattr(import_module(f"nearfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
