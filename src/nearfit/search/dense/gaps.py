"""A float32 screen from coordinate differences. It serves every metric, and Euclidean data too fine for products.

Placing a row errs by one rounding of each coordinate, and ‖x‖ ≤ ‖q‖ + distance, so the bounds need
only the query's length and a relative margin.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, aligned_zeros
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import (
    LANES,
    absolute,
    as_floats,
    as_integers,
    counting_from,
    filled,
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
from nearfit.runtime.llvm import has_feature
from nearfit.search.dense.points import CHEBYSHEV, COSINE, EUCLIDEAN, HAMMING, MANHATTAN, MINKOWSKI, Points
from nearfit.search.dense.products import Sift
from nearfit.search.dense.shortlist import Search, admit, query_ceiling, tighten
from nearfit.search.dense.space import POWER_RANGE, ROUNDING, Space, place_row

# The most by which `power` and its inverse together move a distance, relative to it.
POWER_ERROR = 2e-3
_PANEL = 2 * LANES
_GROUP = 4


class Margins(NamedTuple):
    """How far a float32 distance may lie from the true one, for one query."""

    relative: float
    absolute: float
    ceiling: float


@inlined
def power(base: Any, exponent: float) -> Any:
    """base ** exponent for base ≥ 0, through polynomial log2 and exp2, each good to 2e-4."""
    rough = multiply_add(as_floats(float_bits(base)), 2.0**-23, -127.0)
    part = rough - floored(rough)
    bend = multiply_add(multiply_add(part, 0.08031, -0.23669), part, 0.43807)
    log = multiply_add(part * (1.0 - part), bend, rough)
    log = smaller(larger(log * exponent, -POWER_RANGE), POWER_RANGE)
    part = log - floored(log)
    rough = multiply_add(part * (1.0 - part), multiply_add(part, -0.07825, -0.30441), log)
    return from_float_bits(as_integers((rough + 127.0) * 2.0**23))


@inlined
def fold(kind: int, p: float, so_far: Any, gaps: Any) -> Any:
    """Add one column's gaps to running distances, kept before their final root."""
    if kind == EUCLIDEAN:
        return multiply_add(gaps, gaps, so_far)
    if kind == MANHATTAN:
        return so_far + absolute(gaps)
    if kind == CHEBYSHEV:
        return larger(so_far, absolute(gaps))
    if kind == HAMMING:
        return where(gaps != 0.0, so_far + 1.0, so_far)
    return so_far + power(absolute(gaps), p)


@inlined
def margins_for(space: Space, queries: Points, query: int, square: float) -> Margins:
    width = queries.width
    relative = ROUNDING * (width + 8) + POWER_ERROR * (space.kind == MINKOWSKI)
    length = math.sqrt(square * width if space.p < 2 else square)
    moved = 0.0 if space.kind == HAMMING else 2 * ROUNDING * length + space.floor
    return Margins(relative, moved, query_ceiling(space, queries, query, length))


@inlined
def folded_limit(kind: int, p: float, limit: float, margins: Margins) -> float:
    """The largest folded distance that could belong to a row within the limit."""
    reach = (limit + margins.absolute) / max(1 - margins.relative, 0.0)
    return reach * reach if kind == EUCLIDEAN else math.pow(reach, p) if kind == MINKOWSKI else reach


@inlined
def admit_folded(search: Search, slot: int, kind: int, folded: Any, margins: Margins, rows: Any, real: int) -> bool:
    near = root(folded) if kind == EUCLIDEAN else power(folded, 1 / search.space.p) if kind == MINKOWSKI else folded
    lower = multiply_add(near, 1 - margins.relative, -margins.absolute)
    upper = multiply_add(near, 1 + 2 * margins.relative, 2 * margins.absolute)
    return admit(search.shortlist, slot, lower, upper, margins.ceiling, rows, real)


@kernel
def _place_queries(space: Space, queries: Points, asked: Array, placed: Array, margins: Array) -> None:
    for slot in range(len(asked)):
        square = place_row(space, queries, asked[slot], placed, slot * placed.shape[1])[1]
        margins[slot, 0], margins[slot, 1], margins[slot, 2] = margins_for(space, queries, asked[slot], square)


@inlined
def _fold_group(kind: int, p: float, panel: Array, queries: Array, first: int) -> tuple[Any, ...]:
    """Four queries against 32 rows, written out so that all eight sums stay in registers."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = filled(np.float32(0))
    a, b, c, d = queries[first], queries[first + 1], queries[first + 2], queries[first + 3]
    for column in range(len(panel)):
        left, right = load(panel, column * _PANEL), load(panel, column * _PANEL + LANES)
        a0, a1 = fold(kind, p, a0, left - a[column]), fold(kind, p, a1, right - a[column])
        b0, b1 = fold(kind, p, b0, left - b[column]), fold(kind, p, b1, right - b[column])
        c0, c1 = fold(kind, p, c0, left - c[column]), fold(kind, p, c1, right - c[column])
        d0, d1 = fold(kind, p, d0, left - d[column]), fold(kind, p, d1, right - d[column])
    return a0, a1, b0, b1, c0, c1, d0, d1


@inlined
def _fold_group_in_halves(kind: int, p: float, panel: Array, queries: Array, first: int) -> tuple[Any, ...]:
    """Two passes, for processors whose registers hold half the sums. LLVM drops the half that each leaves unused."""
    left, right = _fold_group(kind, p, panel, queries, first), _fold_group(kind, p, panel, queries, first)
    return left[0], right[1], left[2], right[3], left[4], right[5], left[6], right[7]


@cache
def _sifter(kind: int) -> Callable[..., None]:
    fold_group = _fold_group if has_feature("avx512f") else _fold_group_in_halves

    @variant(kind)
    def sift(search: Search, queries: Array, margins: Array, scratch: tuple[Array, ...], start: int, stop: int) -> None:
        n_slots, p, limits = len(search.asked), search.space.p, search.shortlist.limits
        (panel, placed, cuts), held = scratch, reference(search)
        for slot in range(len(cuts)):
            cuts[slot] = np.inf if slot < n_slots else -1.0
        for first_row in range(start, stop, _PANEL):
            for lane in range(min(_PANEL, stop - first_row)):
                place_row(search.space, search.points, first_row + lane, placed, 0)
                for column in range(len(panel)):
                    panel[column, lane] = placed[column]
            for first in range(0, n_slots, _GROUP):
                sums = fold_group(kind, p, panel, queries, first)
                if not (
                    (smaller(sums[0], sums[1]) <= cuts[first])
                    | (smaller(sums[2], sums[3]) <= cuts[first + 1])
                    | (smaller(sums[4], sums[5]) <= cuts[first + 2])
                    | (smaller(sums[6], sums[7]) <= cuts[first + 3])
                ):
                    continue
                for place, folded in enumerate(sums):
                    slot, rows = first + place // 2, counting_from(first_row + place % 2 * LANES)
                    if folded <= cuts[slot]:
                        own = Margins(margins[slot, 0], margins[slot, 1], margins[slot, 2])
                        if admit_folded(search, slot, kind, folded, own, rows, rows < stop):
                            tighten(held, slot)
                        cuts[slot] = folded_limit(kind, p, limits[slot], own)

    return sift


def folding_kind(space: Space) -> int:
    return EUCLIDEAN if space.kind == COSINE else space.kind


class GapScreen:
    """Rows are placed and transposed 32 at a time, and never stored."""

    name = "float32"

    def begin(self, search: Search) -> Sift:
        n_slots, space = len(search.asked), search.space
        queries = np.zeros((n_slots + -n_slots % _GROUP, len(space.centre)), np.float32)
        margins, panel = np.empty((n_slots, 3)), aligned_zeros((search.points.width, _PANEL), np.float32)
        scratch = panel, np.empty(queries.shape[1], np.float32), np.empty(len(queries), np.float32)
        _place_queries(space, search.queries, search.asked, queries, margins)
        return lambda rows: _sifter(folding_kind(space))(search, queries, margins, scratch, rows.start, rows.stop)
