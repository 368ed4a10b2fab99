"""A float32 screen from coordinate differences. It serves every metric, and Euclidean data too fine for products.

Placing a row errs by one rounding of each coordinate, and ‖x‖ ≤ ‖q‖ + distance, so the bounds need
only the query's length and a relative margin. A *reduced* distance is one before its final root.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats, Ints, aligned_zeros, round_up
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import (
    LANES,
    Lanes,
    absolute,
    as_floats,
    as_integers,
    counting_from,
    filled,
    fits_one_register,
    float_bits,
    floored,
    from_float_bits,
    larger,
    load,
    multiply_add,
    root,
    smaller,
    where,
)
from nearfit.search.dense.points import CHEBYSHEV, COSINE, EUCLIDEAN, HAMMING, MANHATTAN, MINKOWSKI, Points
from nearfit.search.dense.screen import Costs, Screen, Sift
from nearfit.search.dense.shortlist import Search, admit, query_ceiling, tighten
from nearfit.search.dense.space import POWER_RANGE, ROUNDING, Space, place_row

# The most by which `power` and its inverse together move a distance, relative to it.
POWER_ERROR = 2e-3
# A panel of rows is compared with a group of queries at once.
_PANEL = 2 * LANES
_GROUP = 4
# A float32's bits, read as an integer, are this step times about (its log2 + this bias).
_EXPONENT_STEP = 2.0**23
_EXPONENT_BIAS = 127.0


class Margins(NamedTuple):
    """How far a float32 distance may lie from the true one, for one query."""

    relative: float
    absolute: float
    ceiling: float


class _GapBatch(NamedTuple):
    """One batch's queries, and its scratch memory."""

    queries: Floats  # (n_slots, width), placed and padded to whole groups and vectors
    margins: Floats  # (n_slots, 3), the fields of `Margins`
    cuts: Floats  # (len(queries),) each limit as a reduced distance
    panel: Floats  # (width, _PANEL)
    placed: Floats  # one row, on its way into the panel


@inlined
def power(base: Lanes, exponent: float) -> Lanes:
    """base ** exponent for base ≥ 0, through polynomial log2 and exp2, each good to 2e-4."""
    rough_log = multiply_add(as_floats(float_bits(base)), 1 / _EXPONENT_STEP, -_EXPONENT_BIAS)
    fraction = rough_log - floored(rough_log)
    correction = multiply_add(multiply_add(fraction, 0.08031, -0.23669), fraction, 0.43807)
    log = multiply_add(fraction * (1.0 - fraction), correction, rough_log)
    # The same steps in reverse.
    log = smaller(larger(log * exponent, -POWER_RANGE), POWER_RANGE)
    fraction = log - floored(log)
    correction = multiply_add(fraction, -0.07825, -0.30441)
    rough_log = multiply_add(fraction * (1.0 - fraction), correction, log)
    return from_float_bits(as_integers((rough_log + _EXPONENT_BIAS) * _EXPONENT_STEP))


@inlined
def add_gaps(kind: int, p: float, reduced: Lanes, gaps: Lanes) -> Lanes:
    """Add one column's gaps to running reduced distances."""
    if kind == EUCLIDEAN:
        return multiply_add(gaps, gaps, reduced)
    if kind == MANHATTAN:
        return reduced + absolute(gaps)
    if kind == CHEBYSHEV:
        return larger(reduced, absolute(gaps))
    if kind == HAMMING:
        return where(gaps != 0.0, reduced + 1.0, reduced)
    return reduced + power(absolute(gaps), p)


def gap_kind(space: Space) -> int:
    """The kind of distance between placed rows. For cosine distance they are unit vectors."""
    return EUCLIDEAN if space.kind == COSINE else space.kind


@inlined
def margins_for(space: Space, queries: Points, query: int, square: float) -> Margins:
    """The margins of a query whose placed coordinates have this sum of squares."""
    relative = ROUNDING * (queries.width + 8)
    if space.kind == MINKOWSKI:
        relative += POWER_ERROR
    # Below p = 2, a norm can be up to √width times the Euclidean one.
    length = math.sqrt(square * queries.width if space.p < 2 else square)
    placing_error = 0.0 if space.kind == HAMMING else 2 * ROUNDING * length + space.floor
    return Margins(relative, placing_error, query_ceiling(space, queries, query, length))


@inlined
def reduced_limit(kind: int, p: float, limit: float, margins: Margins) -> float:
    """The largest reduced distance that could belong to a row within the limit."""
    reach = (limit + margins.absolute) / max(1 - margins.relative, 0.0)
    if kind == EUCLIDEAN:
        return reach * reach
    if kind == MINKOWSKI:
        return math.pow(reach, p)
    return reach


@inlined
def admit_reduced(
    search: Search, slot: int, kind: int, reduced: Lanes, margins: Margins, rows: Lanes, real: int
) -> bool:
    """`admit` a vector of rows by their reduced distances."""
    if kind == EUCLIDEAN:
        rough = root(reduced)
    elif kind == MINKOWSKI:
        rough = power(reduced, 1 / search.space.p)
    else:
        rough = reduced
    lower = multiply_add(rough, 1 - margins.relative, -margins.absolute)
    upper = multiply_add(rough, 1 + 2 * margins.relative, 2 * margins.absolute)
    return admit(search.shortlist, slot, lower, upper, margins.ceiling, rows, real)


@kernel
def _place_queries(space: Space, queries: Points, asked: Ints, placed: Floats, margins: Floats) -> None:
    for slot in range(len(asked)):
        _, square = place_row(space, queries, asked[slot], placed, slot * placed.shape[1])
        margins[slot, 0], margins[slot, 1], margins[slot, 2] = margins_for(space, queries, asked[slot], square)


@inlined
def _compare_group(kind: int, p: float, panel: Floats, queries: Floats, first: int) -> tuple[Lanes, ...]:
    """Queries a to d against halves 0 and 1 of a panel, written out so that all eight sums stay in registers."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = filled(np.float32(0))
    a = queries[first]
    b = queries[first + 1]
    c = queries[first + 2]
    d = queries[first + 3]
    for column in range(len(panel)):
        half0 = load(panel, column * _PANEL)
        half1 = load(panel, column * _PANEL + LANES)
        a0 = add_gaps(kind, p, a0, half0 - a[column])
        a1 = add_gaps(kind, p, a1, half1 - a[column])
        b0 = add_gaps(kind, p, b0, half0 - b[column])
        b1 = add_gaps(kind, p, b1, half1 - b[column])
        c0 = add_gaps(kind, p, c0, half0 - c[column])
        c1 = add_gaps(kind, p, c1, half1 - c[column])
        d0 = add_gaps(kind, p, d0, half0 - d[column])
        d1 = add_gaps(kind, p, d1, half1 - d[column])
    return a0, a1, b0, b1, c0, c1, d0, d1


@inlined
def _compare_group_in_halves(kind: int, p: float, panel: Floats, queries: Floats, first: int) -> tuple[Lanes, ...]:
    """Two passes, for processors whose registers hold half the sums. LLVM drops the half that each leaves unused."""
    front = _compare_group(kind, p, panel, queries, first)
    back = _compare_group(kind, p, panel, queries, first)
    return front[0], back[1], front[2], back[3], front[4], back[5], front[6], back[7]


@cache
def _sift_kernel(kind: int) -> Callable[[Search, _GapBatch, int, int], None]:
    compare_group = _compare_group if fits_one_register() else _compare_group_in_halves

    @variant(kind)
    def sift(search: Search, batch: _GapBatch, start: int, stop: int) -> None:
        queries, margins, cuts, panel, placed = batch
        n_slots = len(search.best.asked)
        p = search.space.p
        limits = search.shortlist.limits
        pointer = reference(search)
        for slot in range(len(cuts)):
            cuts[slot] = np.inf if slot < n_slots else -1.0  # Padding admits nothing.
        for first_row in range(start, stop, _PANEL):
            for lane in range(min(_PANEL, stop - first_row)):
                place_row(search.space, search.points, first_row + lane, placed, 0)
                for column in range(len(panel)):
                    panel[column, lane] = placed[column]
            for first in range(0, n_slots, _GROUP):
                sums = compare_group(kind, p, panel, queries, first)
                any_within = (
                    (smaller(sums[0], sums[1]) <= cuts[first])
                    | (smaller(sums[2], sums[3]) <= cuts[first + 1])
                    | (smaller(sums[4], sums[5]) <= cuts[first + 2])
                    | (smaller(sums[6], sums[7]) <= cuts[first + 3])
                )
                if not any_within:
                    continue
                for place, reduced in enumerate(sums):
                    slot = first + place // 2
                    rows = counting_from(first_row + place % 2 * LANES)
                    if reduced <= cuts[slot]:
                        own_margins = Margins(margins[slot, 0], margins[slot, 1], margins[slot, 2])
                        if admit_reduced(search, slot, kind, reduced, own_margins, rows, rows < stop):
                            tighten(pointer, slot)
                        cuts[slot] = reduced_limit(kind, p, limits[slot], own_margins)

    return sift


def begin_gap_screen(search: Search) -> Sift:
    """Ready a batch of queries. Rows are placed and transposed a panel at a time, and never stored."""
    space = search.space
    n_slots = len(search.best.asked)
    queries = np.zeros((round_up(n_slots, _GROUP), len(space.centre)), np.float32)
    batch = _GapBatch(
        queries,
        margins=np.empty((n_slots, len(Margins._fields))),
        cuts=np.empty(len(queries), np.float32),
        panel=aligned_zeros((search.points.width, _PANEL), np.float32),
        placed=np.empty(len(space.centre), np.float32),
    )
    _place_queries(space, search.queries, search.best.asked, queries, batch.margins)
    sift = _sift_kernel(gap_kind(space))
    return lambda rows: sift(search, batch, rows.start, rows.stop)


GAP_SCREEN = Screen("float32", Costs(per_cell=0.02), lambda space, points: begin_gap_screen, stores_rows=False)
