"""Compile hot loops with numba and keep them on disk.

numba's `cache=True` fails on a read-only install, misses edits to callees in other files, and shares
one index file between processes. Here each signature is one file, named by a hash of all it depends on.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from nearfit.runtime import progress
from nearfit.runtime.files import atomic_write, cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_DIGEST_BYTES = 32


@cache
def _layer_digest(layer: str) -> str:
    """A hash of the compiled code that a layer's kernels can call: its own and the runtime's."""
    digest = hashlib.sha256()
    for path in sorted([*(_PACKAGE / layer).rglob("*.py"), *(_PACKAGE / "runtime").glob("*.py")]):
        source = path.read_bytes()
        if any(mark in source for mark in (b"runtime.jit", b"llvmlite", b"numba")):
            digest.update(source)
    return digest.hexdigest()


class _KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._layer = function.__module__.split(".")[1]
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        key = repr((_layer_digest(self._layer), self._name, str(signature), versions))
        return cache_folder("kernels") / hashlib.sha256(key.encode()).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError):
            stored = self._path(signature, context.codegen()).read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if hashlib.sha256(payload).digest() == digest:
                return CompileResult._rebuild(context, *pickle.loads(payload))
        progress.listener().compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path, payload = self._path(tuple(compiled.signature.args), compiled.codegen), dumps(compiled._reduce())
        with suppress(OSError):  # With nowhere to write, every process compiles for itself.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(path) as stream:
                stream.write(hashlib.sha256(payload).digest() + payload)


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    compiled._cache = _KernelCache(function)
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


def subroutine(function: Function, **options: Any) -> Function:
    """A step that only kernels call. It may not allocate, and so pays for no reference counting."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(error_model="numpy", **options)(function)
    # numba would compile it again for each constant that a caller passes.
    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A subroutine in a hot loop, which LLVM must merge into its caller."""
    return subroutine(function, forceinline=True)


def pasted(function: Function) -> Function:
    """A thin wrapper around large subroutines. Compiled alone, it would have them all optimised once more."""
    return subroutine(function, inline="always")


def variant(name: object) -> Callable[[Function], Function]:
    """Compile a closure as a lean kernel, under a name that keeps it apart from its siblings in the cache."""

    def compile_variant(function: Function) -> Function:
        function.__qualname__ += f"_{name}"
        return lean_kernel(function)

    return compile_variant
