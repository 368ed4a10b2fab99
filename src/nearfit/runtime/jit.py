"""Compile hot loops with numba and keep them on disk.

numba's `cache=True` fails on a read-only install, misses edits to callees and constants in other files, and shares
one index file between processes. Here each signature is one file, named by a hash of all that it depends on.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba import types
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from nearfit.runtime import lanes_type, progress
from nearfit.runtime.files import atomic_write, cache_folder
from nearfit.runtime.fingerprint import definitions, fingerprint
from nearfit.runtime.forking import hold_while_forking
from nearfit.runtime.threads import stop_if_cancelled

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = hashlib.sha256().digest_size

# The compiler takes LLVM's lock while it holds its own, so a fork takes them in that order too.
hold_while_forking(ffi.lib._lock)
hold_while_forking(global_compiler_lock)


@cache
def _compiler_fingerprint() -> str:
    """What shapes every kernel without being named in it: the compiler, and the operators on vectors."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return fingerprint(versions, definitions(lanes_type), _without_literals)


class _KernelCache(NullCache):
    """One kernel's compiled forms. Each file holds a checksum and then a pickle."""

    def __init__(self, compiled: Callable[..., Any]) -> None:
        self._kernel = compiled

    def _path(self, signature: Sequence[types.Type], codegen: Codegen) -> Path:
        target = codegen.magic_tuple(), numba.config.BOUNDSCHECK
        return cache_folder("kernels") / fingerprint(_compiler_fingerprint(), target, self._kernel, tuple(signature))

    def load_overload(self, signature: Sequence[types.Type], context: BaseContext) -> CompileResult | None:
        """The stored kernel, or None to have numba compile it."""
        context.refresh()
        with suppress(OSError):
            stored = self._path(signature, context.codegen()).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                return CompileResult._rebuild(context, *pickle.loads(payload))
        stop_if_cancelled()
        progress.listener().compiling()
        return None

    def save_overload(self, signature: Sequence[types.Type], compiled: CompileResult) -> None:
        """Store a kernel that numba has just compiled."""
        path = self._path(signature, compiled.codegen)
        payload = dumps(compiled._reduce())
        with suppress(OSError):  # With nowhere to write, every process compiles for itself.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(path) as stream:
                stream.write(hashlib.sha256(payload).digest() + payload)


def _compile(function: Function, **options: object) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    compiled._cache = _KernelCache(compiled)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """A loop that Python calls: strict IEEE arithmetic, no GIL, cached on disk."""
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that may not allocate: counting references would cost more than its work on a small query."""
    return _compile(function, _nrt=False)


def reordering_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered and fused so that they vectorise. NaN and infinity still hold."""
    return _compile(function, fastmath={"reassoc", "contract"})


def _without_literals(kinds: Sequence[types.Type]) -> tuple[types.Type, ...]:
    """numba would compile a subroutine again for each constant that a caller passes."""
    return tuple(types.unliteral(kind) for kind in kinds)


def subroutine(function: Function, **options: object) -> Function:
    """A step that only kernels call. It may not allocate, and so pays for no reference counting."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(error_model="numpy", **options)(function)
    compile_for_call = compiled.get_call_template

    def get_call_template(kinds: Sequence[types.Type], named_kinds: dict[str, types.Type]) -> object:
        stop_if_cancelled()  # A kernel and its subroutines take seconds to compile.
        return compile_for_call(_without_literals(kinds), named_kinds)

    compiled.get_call_template = get_call_template
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A subroutine in a hot loop, which LLVM must merge into its caller."""
    return subroutine(function, forceinline=True)


def pasted(function: Function) -> Function:
    """A thin wrapper around large subroutines. Compiled alone, it would have them all optimised once more."""
    return subroutine(function, inline="always")


def variant(name: object, **options: object) -> Callable[[Function], Function]:
    """Compile a closure as a lean kernel, under a name that keeps its machine code apart from its siblings'."""

    def compile_variant(function: Function) -> Function:
        function.__qualname__ += f"_{name}"
        return _compile(function, _nrt=False, **options)

    return compile_variant
