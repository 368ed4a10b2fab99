"""Array type names, and small helpers for laying arrays out."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = sparse.csr_array | sparse.csr_matrix
# Rows of numbers, of shape (n_rows, n_features).
Matrix: TypeAlias = Array | Sparse
# Anything that picks rows out of an array: row numbers, a mask or a slice.
RowChoice: TypeAlias = Ints | Bools | slice
# Data as a user hands it over, before it is checked: a list, an array, or a frame of any library.
UserData: TypeAlias = Any

CACHE_LINE = 64
# A power of two up to this is finite in float64, with room to spare.
LARGEST_EXPONENT = 1000
# Enough items of four bytes for two cache lines, since processors fetch lines in pairs.
_MARGIN = 2 * CACHE_LINE // 4


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def unshared(count: int, value: float, dtype: DTypeLike) -> Array:
    """A small array with cache lines to itself. Side by side, two threads' counters would stall each other."""
    padded = np.empty(count + 2 * _MARGIN, dtype)
    padded.fill(value)  # Quicker than `np.full`, which matters to a query of one row.
    return padded[_MARGIN:-_MARGIN]


def read_only(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A C-ordered view that cannot be written, so that numba compiles one signature for all inputs."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def power_of_two_scale(values: Floats) -> float:
    """A factor that brings the largest magnitude just under 1, so that squares stay in range, and rounds nothing."""
    _, exponent = math.frexp(np.abs(values).max(initial=0))
    return math.ldexp(1.0, min(-exponent, LARGEST_EXPONENT))


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count)."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def runs(starts: Ints, sizes: Ints) -> Ints:
    """The numbers of range(start, start + size), for each start and size in turn."""
    numbers: Ints = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    return numbers


def divide_up(count: int, unit: int) -> int:
    """How many units it takes to hold `count`."""
    return (count + unit - 1) // unit


def round_up(count: int, unit: int) -> int:
    """The first multiple of `unit` that is at least `count`."""
    return (count + unit - 1) // unit * unit
