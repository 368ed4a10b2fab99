"""The loop that every product screen shares: test strips of queries against tiles of rows, and admit the near ones.

Each row x is rounded to x̂, and the length e of its rounding error is kept. By the triangle inequality the
true distance lies within e_q + e_x of ‖q̂ - x̂‖, which the product q̂·x̂ gives.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, aligned_zeros
from nearfit.runtime.jit import inlined, pasted
from nearfit.runtime.lanes import LANES, Lanes, larger, load, lowest_bit, multiply_add, root
from nearfit.search.dense.shortlist import Search, SearchPointer, query_ceiling, tighten
from nearfit.search.dense.space import ROUNDING
from nearfit.search.dense.tiles import (
    CEILING,
    DOT_FACTOR,
    ERROR,
    ERROR_FACTOR,
    QUERY_TERMS,
    ROW_TERMS,
    SCALE,
    SQUARE,
    STRIP,
    THRESHOLD,
    TILE,
    WORD_BYTES,
    InstructionSet,
    strip_test,
)

# The relative error allowed for the float32 arithmetic that turns an exact integer product into a bound.
SLACK = 32 * ROUNDING


class Operands(NamedTuple):
    """What the loop reads. A *line* is one query's place in `source` and `query_terms`."""

    source: Array  # flat bytes: the queries' codes or, for BLAS, the finished products
    stride: int  # bytes for each query in `source`, and for each row in the panels
    panels: Array  # as in `PackedRows`
    terms: Floats  # likewise
    query_terms: Floats  # (n_lines, QUERY_TERMS), padded to whole tiles
    slots: Ints  # (n_lines,) the slot that each line serves
    slack: float
    scratch: Floats  # a strip's scaled products, [STRIP][TILE], and then the `Strip.scratch`


def new_scratch() -> Floats:
    """Room for `Operands.scratch`."""
    return aligned_zeros(((STRIP + TILE) * TILE,), np.float32)


@inlined
def complete_terms(search: Search, slot: int, query_terms: Floats, line: int) -> None:
    """Set the terms of a query that follow from its scale and its length."""
    length = math.sqrt(query_terms[line, SQUARE])
    query_terms[line, CEILING] = query_ceiling(search.space, search.queries, search.best.asked[slot], length)
    query_terms[line, DOT_FACTOR] = -2 * query_terms[line, SCALE]


@inlined
def update_threshold(limit: float, query_terms: Floats, line: int, slack: float) -> None:
    """Set the terms of the `strip_test` that depend on a query's limit."""
    reach = (limit + float(query_terms[line, ERROR])) * (1 + SLACK)
    query_terms[line, ERROR_FACTOR] = -2 * reach
    query_terms[line, THRESHOLD] = reach * reach - query_terms[line, SQUARE] * (1 - slack)


@inlined
def bounds_of(
    products: Lanes, squares: Lanes, errors: Lanes, query_terms: Floats, line: int, slack: float
) -> tuple[Lanes, Lanes]:
    """Lower and upper bounds on a query's distances, from rows' terms and their products times their scales."""
    both_squares = squares + query_terms[line, SQUARE]
    both_errors = errors + query_terms[line, ERROR]
    squared_gaps = multiply_add(products, query_terms[line, DOT_FACTOR], both_squares)
    lower = root(larger(squared_gaps - both_squares * slack, 0.0)) - both_errors
    upper = root(squared_gaps + both_squares * slack) + both_errors
    return lower, upper


def tile_loop(instruction_set: InstructionSet, admit_panel: Callable[..., bool]) -> Callable[..., None]:
    """The loop for one instruction set, to be called from a kernel that has run the set's `set_up`.

    `admit_panel(search, context, slot, first_place, lower, upper, ceiling)` is given each 16 rows of which some may lie
    within a limit. It returns whether it is time to tighten. The `context` is the caller's own.
    """
    test_strip = strip_test(instruction_set.product)

    @pasted
    def sift_tiles(
        search: Search,
        pointer: SearchPointer,
        operands: Operands,
        context: Any,
        n_lines: int,
        first_tile: int,
        end_tile: int,
    ) -> None:
        query_terms = operands.query_terms
        source = np.int64(operands.source.ctypes.data)
        out = np.int64(operands.scratch.ctypes.data)
        scratch = out + WORD_BYTES * STRIP * TILE
        shrink = 1 - operands.slack
        for tile in range(first_tile, end_tile):
            panels = operands.panels.ctypes.data + tile * TILE * operands.stride
            terms = operands.terms.ctypes.data + tile * WORD_BYTES * ROW_TERMS * TILE
            for first in range(0, n_lines, STRIP):
                strip = source, operands.stride, first, n_lines - first, tile, panels, terms, scratch
                strip_terms = query_terms.ctypes.data + first * WORD_BYTES * QUERY_TERMS
                hits = test_strip(strip, strip_terms, shrink, out)
                # One bit for each query in the strip. Tightening waits, so that no branch keeps the hits apart.
                to_tighten = 0
                while hits:
                    hit = lowest_bit(hits)
                    hits &= hits - 1
                    line = first + hit // 2
                    if line >= n_lines:  # Padding passes the test only through an overflow.
                        break
                    half_start = hit % 2 * LANES
                    at = tile * ROW_TERMS * TILE + half_start
                    squares = load(operands.terms, at + SQUARE * TILE)
                    errors = load(operands.terms, at + ERROR * TILE)
                    products = load(operands.scratch, hit * LANES)
                    lower, upper = bounds_of(products, squares, errors, query_terms, line, operands.slack)
                    first_place = tile * TILE + half_start
                    ceiling = query_terms[line, CEILING]
                    is_due = admit_panel(search, context, operands.slots[line], first_place, lower, upper, ceiling)
                    to_tighten |= is_due << (hit // 2)
                while to_tighten:
                    line = first + lowest_bit(to_tighten)
                    to_tighten &= to_tighten - 1
                    tighten(pointer, operands.slots[line])
                    update_threshold(search.shortlist.limits[operands.slots[line]], query_terms, line, operands.slack)

    return sift_tiles
