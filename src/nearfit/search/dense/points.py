"""Users' rows, read in place in whatever type they have, and the one exact distance between two of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once

from nearfit.runtime import llvm
from nearfit.runtime.arrays import Array, round_up, spans, unshared
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import LANES, Lanes, absolute, bit_count, greatest, larger, load, load_eight, store, total
from nearfit.runtime.llvm import F32, F64, I8, I16, I32, I64, Vector, intrinsic
from nearfit.runtime.threads import thread_map

EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV, MINKOWSKI, HAMMING = range(6)
# Parallel vectors differ by rounding once normalised; a cosine distance below this is zero.
COSINE_ZERO = 1e-28
_NO_NORMS = np.empty(0)
_BLOCK_CELLS = 1 << 21


class _PointsFields(NamedTuple):
    address: int
    row_bytes: int
    item_bytes: int  # 8, 4 and 2 are floats; 1 is uint8
    width: int
    inverse_norms: Array  # for cosine distance; otherwise empty


class Points(_PointsFields):
    """Where rows lie in memory. Their type is a value here, so that one compiled kernel reads them all."""

    owner: Array  # Kernels do not see this. It keeps the memory at `address` alive.


def readable(X: Array) -> Array:
    """X itself if kernels can read it in place, or else a copy in the narrowest type that loses nothing."""
    if X.dtype == np.bool_:
        X = X.view(np.uint8)
    if X.dtype not in (np.float64, np.float32, np.float16, np.uint8):
        X = X.astype(np.promote_types(X.dtype, np.float16) if X.itemsize < 4 else np.float64, order="C")
    return X if X.strides[1] == X.itemsize else np.ascontiguousarray(X)


def _widen(builder: Any, values: Any, count: int) -> Any:
    if values.type.element == I8:
        return builder.sitofp(builder.zext(values, Vector(I32, count)), Vector(F64, count))
    if values.type.element == I16:
        # Half precision by shifting bits, since not every processor can convert it.
        def constant(value: int) -> Any:
            return Vector(I32, count)([value] * count)

        bits = builder.and_(builder.shl(builder.sext(values, Vector(I32, count)), constant(13)), constant(-0x70002000))
        tiny = builder.fpext(builder.bitcast(bits, Vector(F32, count)), Vector(F64, count))
        return builder.fmul(tiny, Vector(F64, count)([2.0**112] * count))
    return values if values.type.element == F64 else builder.fpext(values, Vector(F64, count))


def _reader(count: int, *, partial: bool = False) -> Callable[..., Any]:
    """An intrinsic that reads `count` columns as float64. A partial one gives 0 past the row's width."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, row_bytes, item_bytes, width = (builder.extract_value(arguments[0], field) for field in range(4))
        start, column = builder.add(address, builder.mul(arguments[1], row_bytes)), arguments[2]
        result, done = alloca_once(builder, Vector(F64, count)), builder.append_basic_block()
        switch = builder.switch(item_bytes, done)
        for size, element in ((8, F64), (4, F32), (2, I16), (1, I8)):
            block, vector = builder.append_basic_block(), ir.VectorType(element, count)
            switch.add_case(I64(size), block)
            builder.position_at_end(block)
            source = llvm.pointer(builder, start, builder.mul(column, I64(size)), vector)
            if partial:
                flags = llvm.first_flags(builder, builder.sub(width, column), count)
                values = llvm.masked_load(builder, source, flags, vector)
            else:
                values = builder.load(source, align=1)
            builder.store(_widen(builder, values, count), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result) if count > 1 else builder.extract_element(builder.load(result), I32(0))

    returned = Lanes(types.float64, count) if count > 1 else types.float64
    return intrinsic(lambda _, points, row, column: (returned(points, types.int64, types.int64), lower))


_read_one, _read_eight, _read_whole, _read_last = _reader(1), _reader(8), _reader(LANES), _reader(LANES, partial=True)


@inlined
def read_lanes(points: Points, row: int, column: int) -> Any:
    # Masked loads do not train every processor's prefetcher, so only the last vector uses one.
    return _read_whole(points, row, column) if column + LANES <= points.width else _read_last(points, row, column)


@inlined
def row_factor(points: Points, row: int) -> float:
    return points.inverse_norms[row] if len(points.inverse_norms) else 1.0


@subroutine
def widen_row(points: Points, row: int, out: Array) -> None:
    """One row in float64, padded with zeros to whole vectors."""
    for column in range(0, points.width, LANES):
        store(out, column, read_lanes(points, row, column))


@inlined
def _column_sum(points: Points, row: int, query: Array, kind: int) -> float:
    """The sum of squared gaps, absolute gaps or, for cosine, products.

    Eight running sums and then the leftover columns: NumPy's order for up to 128 columns.
    """
    result, whole = 0.0, points.width // 8 * 8
    if whole:
        sums = load_eight(query, 0) * 0.0
        for column in range(0, whole, 8):
            xs, qs = _read_eight(points, row, column), load_eight(query, column)
            sums += xs * qs if kind == COSINE else absolute(xs - qs) if kind == MANHATTAN else (xs - qs) * (xs - qs)
        result = total(sums)
    for column in range(whole, points.width):
        x, q = _read_one(points, row, column), query[column]
        result += x * q if kind == COSINE else abs(x - q) if kind == MANHATTAN else (x - q) * (x - q)
    return result


@subroutine
def _cosine_by_chord(points: Points, row: int, query: Array, query_factor: float) -> float:
    """Half the squared chord between unit vectors, which keeps the digits that 1 - cos loses for near ones."""
    squares = load(query, 0) * 0.0
    for column in range(0, points.width, LANES):
        gaps = read_lanes(points, row, column) * points.inverse_norms[row] - load(query, column) * query_factor
        squares += gaps * gaps
    result: float = 0.5 * total(squares)
    return result if result > COSINE_ZERO else 0.0


@subroutine
def _widest_gap(points: Points, row: int, query: Array) -> float:
    widest, whole = load_eight(query, 0) * 0.0, points.width // 8 * 8
    for column in range(0, whole, 8):
        widest = larger(widest, absolute(_read_eight(points, row, column) - load_eight(query, column)))
    result: float = greatest(widest)
    for column in range(whole, points.width):
        result = max(result, abs(_read_one(points, row, column) - query[column]))
    return result


@subroutine
def _power_distance(points: Points, row: int, query: Array, p: float) -> float:
    """Minkowski distance. If the powers leave float64's range, the gaps are rescaled and summed again."""
    unit = 1.0
    for attempt in range(2):
        result = 0.0
        for column in range(points.width):
            gap = abs(_read_one(points, row, column) - query[column]) / unit
            result += gap * gap if p == 2 else gap * gap * gap if p == 3 else gap**p
        if attempt or 1e-280 < result < np.inf:
            break
        unit = _widest_gap(points, row, query)
        if unit == 0 or unit == np.inf:
            return unit
        if p == 2:
            unit = math.ldexp(0.5, math.frexp(unit)[1])
    return unit * (math.sqrt(result) if p == 2 else math.pow(result, 1 / p))


@subroutine
def _rarer_distance(points: Points, row: int, query: Array, kind: int, p: float) -> float:
    if kind == HAMMING:
        unequal, whole = 0, points.width // 8 * 8
        for column in range(0, whole, 8):
            unequal += bit_count(_read_eight(points, row, column) != load_eight(query, column))
        for column in range(whole, points.width):
            unequal += _read_one(points, row, column) != query[column]
        return unequal / points.width
    widest = 1.0 if kind == MINKOWSKI else _widest_gap(points, row, query)
    return widest if kind == CHEBYSHEV or widest == 0 else _power_distance(points, row, query, p)


@inlined
def distance(points: Points, row: int, query: Array, query_factor: float, kind: int, p: float) -> float:
    """The exact distance from a widened query to a row. Every dense search ends here."""
    if kind == EUCLIDEAN:
        squares = _column_sum(points, row, query, EUCLIDEAN)
        if 1e-280 < squares < np.inf:
            return math.sqrt(squares)
    elif kind == MANHATTAN:
        return _column_sum(points, row, query, MANHATTAN)
    elif kind == COSINE:
        if points.inverse_norms[row] == 0 or query_factor == 0:
            return 1.0
        factor = points.inverse_norms[row] * query_factor
        result = 1 - _column_sum(points, row, query, COSINE) * factor
        return (
            result if 1e-250 < factor < 1e250 and result > 1e-4 else _cosine_by_chord(points, row, query, query_factor)
        )
    return _rarer_distance(points, row, query, kind, p)


@kernel
def _first_unfinite(points: Points, start: int, stop: int) -> int:
    for row in range(start, stop):
        zeros = read_lanes(points, row, 0) * 0.0
        for column in range(LANES, points.width, LANES):
            zeros += read_lanes(points, row, column) * 0.0
        if bit_count(zeros == 0.0) < LANES:
            return row
    return -1


@kernel
def _measure_lengths(points: Points, start: int, stop: int, origin: Array, lengths: Array) -> None:
    for row in range(start, stop):
        lengths[row] = distance(points, row, origin, 1.0, EUCLIDEAN, 2.0)


def row_blocks(X: Array) -> list[slice]:
    return spans(len(X), _BLOCK_CELLS // X.shape[1])


def row_buffer(width: int) -> Array:
    return unshared(round_up(width, LANES), 0, np.float64)


def _in_place(X: Array, inverse_norms: Array = _NO_NORMS) -> Points:
    points = Points(X.ctypes.data, X.strides[0], X.itemsize, X.shape[1], inverse_norms)
    points.owner = X
    return points


def require_finite(X: Array) -> None:
    if X.dtype.kind != "f":
        return

    def first_bad_row(block: slice) -> int:
        if X.itemsize in (4, 8) and X.dtype.isnative and X.shape[1] >= LANES and X.strides[1] == X.itemsize:
            return _first_unfinite(_in_place(X), block.start, block.stop)
        finite = np.isfinite(X[block])
        return -1 if finite.all() else int(block.start + finite.all(axis=1).argmin())

    for row in thread_map(first_bad_row, row_blocks(X)):
        if row >= 0:
            column = int(np.isfinite(X[row]).argmin())
            what = "NaN" if np.isnan(X[row, column]) else "infinity"
            raise ValueError(f"Input X contains {what} in row {row}, column {column}.")


def points_of(X: Array, kind: int) -> Points:
    """Describe a `readable` array."""
    points = _in_place(X)
    if kind != COSINE:
        return points
    lengths, origin = np.empty(len(X)), row_buffer(X.shape[1])
    thread_map(lambda block: _measure_lengths(points, block.start, block.stop, origin, lengths), row_blocks(X))
    return _in_place(X, invert_lengths(lengths))


def invert_lengths(lengths: Array) -> Array:
    if lengths.max(initial=0) > 1e307 or lengths.min(where=lengths > 0, initial=1) < 1e-307:
        raise ValueError("Cosine distance needs each row's length to be 0 or between 1e-307 and 1e307.")
    inverses: Array = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    return inverses
