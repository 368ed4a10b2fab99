"""Cholesky factorisations that let other threads run. SciPy's Python wrappers of the same routines hold the GIL.

Matrices are C-ordered float32 or float64, and are overwritten. Only the lower triangle of a symmetric one is read.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from nearfit.runtime.arrays import Array, Floats

# Fortran sees a C-ordered matrix transposed, so our lower triangle is its upper one.
_TRIANGLE = b"U"


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call(name: str, matrix: Floats, *arguments: bytes | int | Array) -> None:
    """Call the routine for a matrix's precision. Fortran takes every argument by reference."""
    pointers: list[object] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if not (argument.flags.c_contiguous and argument.dtype in (matrix.dtype, np.intc)):
                raise ValueError("LAPACK needs contiguous arrays of one precision.")
            pointers.append(argument.ctypes.data)
        else:
            pointers.append(argument if isinstance(argument, bytes) else ctypes.byref(ctypes.c_int(argument)))
    prefix = {"float32": "s", "float64": "d"}[matrix.dtype.name]
    _routine(prefix + name, len(pointers))(*pointers)


def factorise(matrix: Floats) -> bool:
    """Replace the lower triangle of an (n, n) matrix with L, where L Lᵀ is the matrix. False if it is not definite."""
    status = np.zeros(1, np.intc)
    _call("potrf", matrix, _TRIANGLE, len(matrix), matrix, len(matrix), status)
    return not status[0]


def solve_factorised(factor: Floats, Y: Floats) -> Floats:
    """The (n, n_targets) solution of L Lᵀ W = Y, in the factor's precision."""
    columns = np.array(Y.T, factor.dtype, order="C")
    size = len(factor)
    _call("potrs", factor, _TRIANGLE, size, len(columns), factor, size, columns, size, np.zeros(1, np.intc))
    return columns.T


def invert_factorised(factor: Floats) -> Floats:
    """The lower triangle of the inverse of L Lᵀ, in place."""
    _call("potri", factor, _TRIANGLE, len(factor), factor, len(factor), np.zeros(1, np.intc))
    return factor
