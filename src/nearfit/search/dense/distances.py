"""The one exact distance between a row and a query. Every dense and sparse search ends here.

A query is a float64 array that `widen_row` has filled.
"""

import math

import numpy as np

from nearfit.runtime.arrays import Array, Floats
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import LANES, absolute, bit_count, greatest, larger, load, load_eight, total
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    HAMMING,
    MANHATTAN,
    MINKOWSKI,
    Points,
    in_place,
    read_eight,
    read_lanes,
    read_one,
    row_blocks,
    row_buffer,
)

# Parallel vectors differ by rounding once normalised; a cosine distance below this is zero.
COSINE_ZERO = 1e-28
# A sum of powers below this may have lost terms to underflow.
SMALLEST_SAFE_SUM = 1e-280
# Below this, 1 - cos has lost too many digits.
_SMALLEST_PLAIN_COSINE = 1e-4
# A dot product is safe from overflow and underflow if the two lengths' product is within this factor of 1.
_SAFE_LENGTH_PRODUCT = 1e250


@inlined
def _column_sum(points: Points, row: int, query: Floats, kind: int) -> float:
    """The sum of squared gaps, absolute gaps or, for cosine, products.

    Eight running sums and then the leftover columns: NumPy's order for up to 128 columns.
    """
    result = 0.0
    first_leftover = points.width // 8 * 8
    if first_leftover:
        sums = load_eight(query, 0) * 0.0
        for column in range(0, first_leftover, 8):
            xs = read_eight(points, row, column)
            qs = load_eight(query, column)
            if kind == COSINE:
                sums += xs * qs
            elif kind == MANHATTAN:
                sums += absolute(xs - qs)
            else:
                sums += (xs - qs) * (xs - qs)
        result = total(sums)
    for column in range(first_leftover, points.width):
        x = read_one(points, row, column)
        q = query[column]
        if kind == COSINE:
            result += x * q
        elif kind == MANHATTAN:
            result += abs(x - q)
        else:
            result += (x - q) * (x - q)
    return result


@subroutine
def _cosine_by_chord(points: Points, row: int, query: Floats, query_factor: float) -> float:
    """Half the squared chord between unit vectors, which keeps the digits that 1 - cos loses for near ones."""
    squares = load(query, 0) * 0.0
    for column in range(0, points.width, LANES):
        gaps = read_lanes(points, row, column) * points.inverse_norms[row] - load(query, column) * query_factor
        squares += gaps * gaps
    result: float = 0.5 * total(squares)
    return result if result > COSINE_ZERO else 0.0


@subroutine
def _widest_gap(points: Points, row: int, query: Floats) -> float:
    first_leftover = points.width // 8 * 8
    widest = load_eight(query, 0) * 0.0
    for column in range(0, first_leftover, 8):
        widest = larger(widest, absolute(read_eight(points, row, column) - load_eight(query, column)))
    result: float = greatest(widest)
    for column in range(first_leftover, points.width):
        result = max(result, abs(read_one(points, row, column) - query[column]))
    return result


@subroutine
def _power_distance(points: Points, row: int, query: Floats, p: float) -> float:
    """Minkowski distance. If the powers leave float64's range, the gaps are rescaled and summed again."""
    unit = 1.0
    for attempt in range(2):
        powers = 0.0
        for column in range(points.width):
            gap = abs(read_one(points, row, column) - query[column]) / unit
            if p == 2:
                powers += gap * gap
            elif p == 3:
                powers += gap * gap * gap
            else:
                powers += gap**p
        if attempt == 1 or SMALLEST_SAFE_SUM < powers < np.inf:
            break
        unit = _widest_gap(points, row, query)
        if unit == 0 or unit == np.inf:
            return unit
        if p == 2:  # Dividing by a power of two is exact.
            unit = math.ldexp(0.5, math.frexp(unit)[1])
    return unit * (math.sqrt(powers) if p == 2 else math.pow(powers, 1 / p))


@subroutine
def _rarer_distance(points: Points, row: int, query: Floats, kind: int, p: float) -> float:
    """The other kinds, and Euclidean distances whose squares are zero or out of range."""
    if kind == HAMMING:
        first_leftover = points.width // 8 * 8
        n_unequal = 0
        for column in range(0, first_leftover, 8):
            n_unequal += bit_count(read_eight(points, row, column) != load_eight(query, column))
        for column in range(first_leftover, points.width):
            n_unequal += read_one(points, row, column) != query[column]
        return n_unequal / points.width
    if kind != MINKOWSKI:
        widest = _widest_gap(points, row, query)
        if kind == CHEBYSHEV or widest == 0:
            return widest
    return _power_distance(points, row, query, p)


@inlined
def distance(points: Points, row: int, query: Floats, query_factor: float, kind: int, p: float) -> float:
    """The exact distance from a query, whose `row_factor` is given, to a row."""
    if kind == EUCLIDEAN:
        squares = _column_sum(points, row, query, EUCLIDEAN)
        if SMALLEST_SAFE_SUM < squares < np.inf:
            return math.sqrt(squares)
    elif kind == MANHATTAN:
        return _column_sum(points, row, query, MANHATTAN)
    elif kind == COSINE:
        if points.inverse_norms[row] == 0 or query_factor == 0:
            return 1.0
        factor: float = points.inverse_norms[row] * query_factor
        result = 1 - _column_sum(points, row, query, COSINE) * factor
        if 1 / _SAFE_LENGTH_PRODUCT < factor < _SAFE_LENGTH_PRODUCT and result > _SMALLEST_PLAIN_COSINE:
            return result
        return _cosine_by_chord(points, row, query, query_factor)
    return _rarer_distance(points, row, query, kind, p)


@kernel
def _measure_lengths(points: Points, start: int, stop: int, origin: Floats, lengths: Floats) -> None:
    for row in range(start, stop):
        lengths[row] = distance(points, row, origin, 1.0, EUCLIDEAN, 2.0)


def invert_lengths(lengths: Floats) -> Floats:
    """1 / length for each row, or 0 for a row of zeros."""
    if lengths.max(initial=0) > 1e307 or lengths.min(where=lengths > 0, initial=1) < 1e-307:
        raise ValueError("Cosine distance needs each row's length to be 0 or between 1e-307 and 1e307.")
    inverses: Floats = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    return inverses


def points_of(X: Array, kind: int) -> Points:
    """Describe a `readable` array of shape (n_rows, width), with what this kind of distance needs of it."""
    points = in_place(X)
    if kind != COSINE:
        return points
    lengths = np.empty(len(X))
    origin = row_buffer(points.width)
    thread_map(lambda block: _measure_lengths(points, block.start, block.stop, origin, lengths), row_blocks(X))
    return in_place(X, invert_lengths(lengths))
