"""Euclidean and cosine screens from low-precision dot products.

Each row x is rounded to x̂, and the length e of its rounding error is kept. By the triangle inequality the
true distance lies within e_q + e_x of ‖q̂ - x̂‖, which the product q̂·x̂ gives.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, aligned_zeros, round_up
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, variant
from nearfit.runtime.lanes import LANES, counting_from, larger, load, lowest_bit, multiply_add, root
from nearfit.search.dense.codes import PackedRows, encode_queries, pack_rows
from nearfit.search.dense.points import Points
from nearfit.search.dense.screen import Begin, Screen, Sift
from nearfit.search.dense.shortlist import Search, Shortlist, admit, query_ceiling, tighten
from nearfit.search.dense.space import ROUNDING, Space, place_rows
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
    Packing,
    set_up_step,
    strip_test,
)

# The relative error allowed for the float32 arithmetic that turns an exact integer product into a bound.
SLACK = 32 * ROUNDING
# BLAS multiplies a block of at most this many cells and rows. An odd number of tiles avoids cache conflicts.
_BLAS_CELLS = 1 << 20
_BLAS_ROWS = 31 * TILE
_NO_PANELS = np.empty((0, 0, LANES), np.int32)


class _Operands(NamedTuple):
    """What one call of the sifting kernel reads."""

    source: Array  # flat bytes: the queries' codes or, for BLAS, the finished products
    stride: int  # bytes for each query in `source`, and for each row in the panels
    panels: Array  # as in `PackedRows`, from the call's first row
    terms: Floats  # likewise
    query_terms: Floats  # (n_slots, QUERY_TERMS), padded to whole tiles
    slack: float
    scratch: Floats  # a strip's scaled products, [STRIP][TILE], and then the `Strip.scratch`


_SiftKernel = Callable[[Search, _Operands, int, int], None]


@inlined
def _update_threshold(shortlist: Shortlist, slot: int, query_terms: Floats, slack: float) -> None:
    """Set the terms of the `strip_test` that depend on a slot's limit."""
    reach = (shortlist.limits[slot] + float(query_terms[slot, ERROR])) * (1 + SLACK)
    query_terms[slot, ERROR_FACTOR] = -2 * reach
    query_terms[slot, THRESHOLD] = reach * reach - query_terms[slot, SQUARE] * (1 - slack)


@inlined
def _admit_panel(
    shortlist: Shortlist, slot: int, operands: _Operands, panel: int, hit: int, first_row: int, stop: int
) -> bool:
    """`admit` a panel's rows for one query, from the products that the `strip_test` left for this hit."""
    query_terms = operands.query_terms
    tile = panel // 2
    half = panel % 2
    at = tile * ROW_TERMS * TILE + half * LANES
    squares = load(operands.terms, at + SQUARE * TILE) + query_terms[slot, SQUARE]
    errors = load(operands.terms, at + ERROR * TILE) + query_terms[slot, ERROR]
    squared_gaps = multiply_add(load(operands.scratch, hit * LANES), query_terms[slot, DOT_FACTOR], squares)
    lower = root(larger(squared_gaps - squares * operands.slack, 0.0)) - errors
    upper = root(squared_gaps + squares * operands.slack) + errors
    rows = counting_from(first_row)
    return admit(shortlist, slot, lower, upper, query_terms[slot, CEILING], rows, rows < stop)


@cache
def _sift_kernel(instruction_set: InstructionSet) -> _SiftKernel:
    set_up = set_up_step(instruction_set.set_up)
    test_strip = strip_test(instruction_set.product)

    @variant(instruction_set.name)
    def sift(search: Search, operands: _Operands, start: int, stop: int) -> None:
        """Screen rows start to stop, whose panels and terms begin where the operands' do."""
        shortlist = search.shortlist
        query_terms = operands.query_terms
        n_slots = len(search.asked)
        for slot in range(n_slots):
            length = math.sqrt(query_terms[slot, SQUARE])
            query_terms[slot, CEILING] = query_ceiling(search.space, search.queries, search.asked[slot], length)
            query_terms[slot, DOT_FACTOR] = -2 * query_terms[slot, SCALE]
            _update_threshold(shortlist, slot, query_terms, operands.slack)
        pointer = reference(search)
        source = np.int64(operands.source.ctypes.data)
        out = np.int64(operands.scratch.ctypes.data)
        scratch = out + WORD_BYTES * STRIP * TILE
        shrink = 1 - operands.slack
        set_up()
        for tile in range((stop - start + TILE - 1) // TILE):
            panels = operands.panels.ctypes.data + tile * TILE * operands.stride
            terms = operands.terms.ctypes.data + tile * WORD_BYTES * ROW_TERMS * TILE
            for first in range(0, n_slots, STRIP):
                strip = source, operands.stride, first, tile, panels, terms, scratch
                strip_terms = query_terms.ctypes.data + first * WORD_BYTES * QUERY_TERMS
                hits = test_strip(strip, strip_terms, shrink, out)
                # One bit for each query in the strip. Tightening waits, so that no branch keeps the hits apart.
                to_tighten = 0
                while hits:
                    hit = lowest_bit(hits)
                    hits &= hits - 1
                    query = hit // 2
                    panel = 2 * tile + hit % 2
                    is_due = _admit_panel(shortlist, first + query, operands, panel, hit, start + panel * LANES, stop)
                    to_tighten |= is_due << query
                while to_tighten:
                    slot = first + lowest_bit(to_tighten)
                    to_tighten &= to_tighten - 1
                    tighten(pointer, slot)
                    _update_threshold(shortlist, slot, query_terms, operands.slack)

    return sift


def _new_query_terms(n_slots: int) -> Floats:
    terms = np.zeros((round_up(n_slots, TILE), QUERY_TERMS), np.float32)
    terms[:, THRESHOLD] = -np.inf  # so that padding admits nothing
    return terms


def _new_scratch() -> Floats:
    return aligned_zeros(((STRIP + TILE) * TILE,), np.float32)


def _begin_with_codes(sift_kernel: _SiftKernel, packing: Packing, packed: PackedRows, search: Search) -> Sift:
    query_terms = _new_query_terms(len(search.asked))
    codes = encode_queries(search, packing, packed.stride, query_terms)
    scratch = _new_scratch()

    def sift(rows: slice) -> None:
        panels = packed.panels[rows.start // LANES :]
        terms = packed.terms[rows.start // TILE :]
        operands = _Operands(codes, packed.stride, panels, terms, query_terms, SLACK, scratch)
        sift_kernel(search, operands, rows.start, rows.stop)

    return sift


def _begin_with_blas(sift_kernel: _SiftKernel, search: Search) -> Sift:
    """Rows are placed a block at a time and never stored."""
    space = search.space
    width = len(space.centre)
    query_terms = _new_query_terms(len(search.asked))
    queries = np.zeros((round_up(len(search.asked), STRIP), width), np.float32)
    query_squares = np.zeros(len(query_terms), np.float32)
    place_rows(space, search.queries, search.asked, queries, query_squares)
    query_terms[:, SCALE] = 1
    query_terms[:, SQUARE] = query_squares
    query_terms[:, ERROR] = ROUNDING * np.sqrt(query_squares) + space.floor

    block_rows = min(_BLAS_ROWS, round_up(_BLAS_CELLS // width + 1, TILE))
    block = np.zeros((block_rows, width), np.float32)
    squares = np.zeros(block_rows, np.float32)
    terms = np.ones((block_rows // TILE, ROW_TERMS, TILE), np.float32)  # Every scale stays 1.
    products = np.zeros((len(queries), block_rows), np.float32)
    # In any order of summation, a float32 dot product errs by at most width · roundoff · ‖q‖‖x‖.
    slack = SLACK + ROUNDING * width
    source = products.reshape(-1).view(np.uint8)
    operands = _Operands(source, products.strides[0], _NO_PANELS, terms, query_terms, slack, _new_scratch())

    def sift(rows: slice) -> None:
        for start in range(rows.start, rows.stop, block_rows):
            count = min(block_rows, rows.stop - start)
            place_rows(space, search.points, np.arange(start, start + count), block, squares)
            terms[:, SQUARE] = squares.reshape(-1, TILE)
            terms[:, ERROR] = ROUNDING * np.sqrt(terms[:, SQUARE]) + space.floor
            np.matmul(queries, block[:count].T, out=products[:, :count])
            sift_kernel(search, operands, start, start + count)

    return sift


@cache
def product_screen(instruction_set: InstructionSet) -> Screen:
    """The screen that multiplies with this instruction set."""
    packing = instruction_set.packing

    def prepare(space: Space, points: Points) -> Begin:
        sift_kernel = _sift_kernel(instruction_set)
        if packing is None:
            return partial(_begin_with_blas, sift_kernel)
        return partial(_begin_with_codes, sift_kernel, packing, pack_rows(space, points, packing))

    is_packed = packing is not None
    return Screen(instruction_set.name, instruction_set.costs, prepare, stores_rows=is_packed, uses_blas=not is_packed)
