"""Importing what an optional extra installs."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module, or say which extra `purpose` needs and how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f'In your clone of nearfit, run: pip install ".[{extra}]"'
        raise ImportError(f"{purpose} needs the '{extra}' extra ({error}). {remedy}") from None
