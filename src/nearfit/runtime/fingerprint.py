"""A hash of all that numba would compile into a function: its code, and every constant and callee that it names.

It is taken from the objects in memory and not from source files, so comments, docstrings and line numbers do not
count, and a file that changes under a running program cannot mislead it.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import cast

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher

# Code in these is known by its name. Their versions are part of the cache's key.
_LIBRARIES = frozenset({"llvmlite", "numba", "numpy", *sys.stdlib_module_names})
# What the interpreter keeps in a class or a module, apart from its code and constants.
_BOOKKEEPING = frozenset(
    {"__annotations__", "__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__"}
    | {"__loader__", "__orig_bases__", "__path__", "__spec__", "__warningregistry__", "__weakref__", "_abc_impl"}
)
_PLAIN_VALUES = (str, bytes, int, float, type(None))


def fingerprint(*roots: object) -> str:
    """A hash of these values and of everything that they reach, which is the same in every process."""
    words = []
    waiting = list(roots)
    # Each value is kept beside its number, so that no other can take its `id`.
    visited: dict[int, tuple[int, object]] = {}
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN_VALUES):
            words.append(repr(value))
        elif id(value) in visited:
            words.append(f"again {visited[id(value)][0]}")
        else:
            # Whether equal tuples are one object depends on whether their module came from a .pyc file.
            if not isinstance(value, (tuple, frozenset)):
                visited[id(value)] = len(visited), value
            parts = _parts(value)
            words.append(f"{type(value).__name__} of {len(parts)}")
            waiting += parts
    return hashlib.sha256("\n".join(words).encode()).hexdigest()


def definitions(owner: type | ModuleType) -> dict[str, object]:
    """The code and constants that a class or a module holds, by name."""
    return {name: value for name, value in vars(owner).items() if name not in _BOOKKEEPING}


def _is_library(module_name: str | None) -> bool:
    return (module_name or "builtins").partition(".")[0] in _LIBRARIES


def _parts(value: object) -> list[object]:
    """The values that together decide what this one compiles to."""
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if type(value) in (tuple, list):
        return list(cast(Sequence[object], value))
    if isinstance(value, tuple):
        return [type(value), *value]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, value.tobytes()]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, Dispatcher):
        return [value.py_func, value.targetoptions]
    if isinstance(value, types.Type):
        return _numba_type_parts(value)
    if hasattr(value, "__wrapped__"):  # An intrinsic, a static method, or a function under `functools.cache`.
        return [value.__wrapped__]
    if isinstance(value, property):
        return [value.fget]
    if not _is_library(type(value).__module__) and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    # If this holds an address, the hash differs in each process. That loses the cache, but is never wrong.
    return [repr(value)]


def _class_parts(owner: type) -> list[object]:
    name = f"{owner.__module__}.{owner.__qualname__}"
    if _is_library(owner.__module__):
        return [name]
    if issubclass(owner, tuple):
        return [name, getattr(owner, "_fields", ()), getattr(owner, "_field_defaults", {})]
    return [name, owner.__bases__, definitions(owner)]


def _numba_type_parts(kind: types.Type) -> list[object]:
    """A type's name leaves out the names of a named tuple's fields, whose order is compiled in."""
    if isinstance(kind, types.BaseTuple):
        return [getattr(kind, "instance_class", tuple), *kind.types]
    if isinstance(kind, types.CPointer):
        return [kind.dtype]
    return [str(kind)]


def _function_parts(function: FunctionType) -> list[object]:
    parts: list[object] = [f"{function.__module__}.{function.__qualname__}"]
    if _is_library(function.__module__):
        return parts
    names: list[str] = []
    for code in _nested_code(function.__code__):
        constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
        if function.__doc__ and constants[:1] == [function.__doc__]:
            del constants[0]
        instructions = code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames
        parts += [repr(instructions), *constants]
        names += [name for name in code.co_names if name not in names]
    parts += [function.__defaults__, function.__kwdefaults__]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    return parts + _with_attributes(enclosed + named, names)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _with_attributes(values: list[object], names: list[str]) -> list[object]:
    """These values, and what code with these names can read from the modules among them, as in `module.LIMIT`."""
    reached = list(values)
    opened = set()
    for value in reached:  # The list grows, so that `package.module.LIMIT` is followed too.
        if isinstance(value, ModuleType) and not _is_library(value.__name__) and value not in opened:
            opened.add(value)
            reached += [vars(value)[name] for name in names if name in vars(value)]
    return reached
