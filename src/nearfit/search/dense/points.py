"""Users' rows, read in place in whatever type they have."""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.core.cgutils import alloca_once

from nearfit.runtime import llvm
from nearfit.runtime.arrays import Array, Floats, round_up, spans, unshared
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import LANES, Lanes, bit_count, store
from nearfit.runtime.lanes_type import LanesType
from nearfit.runtime.llvm import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Builder,
    Context,
    Intrinsic,
    Signature,
    Value,
    Values,
    Vector,
    intrinsic,
)
from nearfit.runtime.threads import thread_map

# The kinds of distance that kernels know.
EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV, MINKOWSKI, HAMMING = range(6)

_READABLE_TYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.float16, np.uint8)))
# How an item of each size in bytes is loaded. Half precision is loaded as its bits.
_ELEMENT_OF_SIZE = {8: F64, 4: F32, 2: I16, 1: I8}
_NO_NORMS = np.empty(0)
_BLOCK_CELLS = 1 << 21
# NumPy checks this many cells in the time that it takes to start a kernel.
_FEW_CELLS = 1 << 12


class _PointsFields(NamedTuple):
    address: int
    row_bytes: int
    item_bytes: int  # 8, 4 and 2 are floats; 1 is uint8
    width: int
    inverse_norms: Floats  # (n_rows,) for cosine distance; otherwise empty


class Points(_PointsFields):
    """Where rows lie in memory. Their type is a value here, so that one compiled kernel reads them all."""

    # Kernels see only the fields above. The owner keeps the memory at `address` alive.
    owner: Array
    n_rows: int


def in_place(X: Array, inverse_norms: Floats = _NO_NORMS) -> Points:
    """Describe a `readable` array of shape (n_rows, width)."""
    points = Points(X.ctypes.data, X.strides[0], X.itemsize, X.shape[1], inverse_norms)
    points.owner = X
    points.n_rows = len(X)
    return points


def readable(X: Array) -> Array:
    """X itself if kernels can read it in place, or else a copy in the narrowest type that loses nothing."""
    if X.dtype.kind == "b":
        X = X.view(np.uint8)
    if X.dtype not in _READABLE_TYPES:
        wide_enough = np.promote_types(X.dtype, np.float16) if X.itemsize < 4 else np.dtype(np.float64)
        X = X.astype(wide_enough, order="C")
    return X if X.strides[1] == X.itemsize else np.ascontiguousarray(X)


def _widen_halves(builder: Builder, halves: Value, count: int) -> Value:
    """Half precision by shifting bits, since not every processor can convert it."""
    words = Vector(I32, count)
    shifted = builder.shl(builder.sext(halves, words), words([13] * count))
    # Keep the sign bit, and the exponent and fraction where a float32 has them.
    bits = builder.and_(shifted, words([-0x70002000] * count))
    too_small = builder.fpext(builder.bitcast(bits, Vector(F32, count)), Vector(F64, count))
    # The two formats' exponents have biases of 127 and 15.
    return builder.fmul(too_small, Vector(F64, count)([2.0 ** (127 - 15)] * count))


def _widen(builder: Builder, values: Value, count: int) -> Value:
    element = values.type.element
    if element == I8:
        return builder.sitofp(builder.zext(values, Vector(I32, count)), Vector(F64, count))
    if element == I16:
        return _widen_halves(builder, values, count)
    if element == F32:
        return builder.fpext(values, Vector(F64, count))
    return values


def _reader(count: int, *, partial: bool = False) -> Intrinsic:
    """An intrinsic of (points, row, column) that reads `count` columns as float64. A partial one gives 0 past them."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        points, row, column = arguments
        address, row_bytes, item_bytes, width = (builder.extract_value(points, field) for field in range(4))
        row_start = builder.add(address, builder.mul(row, row_bytes))
        result = alloca_once(builder, Vector(F64, count))
        done = builder.append_basic_block()
        switch = builder.switch(item_bytes, done)
        for size, element in _ELEMENT_OF_SIZE.items():
            case = builder.append_basic_block()
            switch.add_case(I64(size), case)
            builder.position_at_end(case)
            vector = Vector(element, count)
            source = llvm.pointer(builder, row_start, builder.mul(column, I64(size)), vector)
            if partial:
                flags = llvm.first_flags(builder, builder.sub(width, column), count)
                values = llvm.masked_load(builder, source, flags, vector)
            else:
                values = builder.load(source, align=1)
            builder.store(_widen(builder, values, count), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result) if count > 1 else builder.extract_element(builder.load(result), I32(0))

    returned = LanesType(types.float64, count) if count > 1 else types.float64
    return intrinsic(lambda _, points, row, column: (returned(points, types.int64, types.int64), lower))


read_one = _reader(1)
read_eight = _reader(8)
_read_whole = _reader(LANES)
_read_last = _reader(LANES, partial=True)


@inlined
def read_lanes(points: Points, row: int, column: int) -> Lanes:
    """One vector of a row in float64, with zeros past the row's end."""
    # Masked loads do not train every processor's prefetcher, so only the last vector uses one.
    if column + LANES <= points.width:
        return _read_whole(points, row, column)
    return _read_last(points, row, column)


@inlined
def row_factor(points: Points, row: int) -> float:
    """What a row is multiplied by: its inverse length for cosine distance, and otherwise 1."""
    return points.inverse_norms[row] if len(points.inverse_norms) else 1.0


@subroutine
def widen_row(points: Points, row: int, out: Floats) -> None:
    """One row in float64, padded with zeros to whole vectors."""
    for column in range(0, points.width, LANES):
        store(out, column, read_lanes(points, row, column))


def row_buffer(width: int) -> Floats:
    """Zeros with room for `widen_row`."""
    return unshared(round_up(width, LANES), 0, np.float64)


def row_blocks(X: Array) -> list[slice]:
    """Runs of rows that one thread reads in a few milliseconds."""
    return spans(len(X), _BLOCK_CELLS // X.shape[1])


@kernel
def _first_nonfinite_row(points: Points, start: int, stop: int) -> int:
    for row in range(start, stop):
        # Zero times NaN or infinity is NaN.
        zeros = read_lanes(points, row, 0) * 0.0
        for column in range(LANES, points.width, LANES):
            zeros += read_lanes(points, row, column) * 0.0
        if bit_count(zeros == 0.0) < LANES:
            return row
    return -1


def require_finite(X: Array) -> None:
    """Raise an error that names the first NaN or infinity in X, of shape (n_rows, width)."""
    if X.dtype.kind != "f":
        return
    if X.size <= _FEW_CELLS and np.count_nonzero(np.isfinite(X)) == X.size:
        return
    is_readable = X.dtype in (np.float64, np.float32) and X.strides[1] == X.itemsize

    def first_bad_row(block: slice) -> int:
        if is_readable and X.shape[1] >= LANES:
            return _first_nonfinite_row(in_place(X), block.start, block.stop)
        finite = np.isfinite(X[block])
        return -1 if finite.all() else int(block.start + finite.all(axis=1).argmin())

    for row in thread_map(first_bad_row, row_blocks(X)):
        if row >= 0:
            column = int(np.isfinite(X[row]).argmin())
            what = "NaN" if np.isnan(X[row, column]) else "infinity"
            raise ValueError(f"Input X contains {what} in row {row}, column {column}.")
