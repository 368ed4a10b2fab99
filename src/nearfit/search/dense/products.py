"""Euclidean and cosine screens that multiply each query with every row, in low precision."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from nearfit.runtime.arrays import round_up
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, variant
from nearfit.runtime.lanes import LANES, Lanes, counting_from
from nearfit.search.dense.codes import PackedRows, encode_queries, new_query_terms, pack_rows
from nearfit.search.dense.points import Points
from nearfit.search.dense.screen import Begin, Screen, Sift
from nearfit.search.dense.shortlist import Search, admit
from nearfit.search.dense.sifting import SLACK, Operands, complete_terms, new_scratch, tile_loop, update_threshold
from nearfit.search.dense.space import ROUNDING, Space, place_rows
from nearfit.search.dense.tiles import (
    ERROR,
    ROW_TERMS,
    SCALE,
    SQUARE,
    STRIP,
    TILE,
    InstructionSet,
    Packing,
    set_up_step,
)

# BLAS multiplies a block of at most this many cells and rows. An odd number of tiles avoids cache conflicts.
_BLAS_CELLS = 1 << 20
_BLAS_ROWS = 31 * TILE
_NO_PANELS = np.empty((0, 0, LANES), np.int32)

_SiftKernel = Callable[[Search, Operands, int, int], None]


@inlined
def _admit_run(
    search: Search, span: tuple[int, int], slot: int, first_place: int, lower: Lanes, upper: Lanes, ceiling: float
) -> bool:
    """`admit` a panel of consecutive rows, whose places are counted from the start of a span."""
    start, stop = span
    rows = counting_from(start + first_place)
    return admit(search.shortlist, slot, lower, upper, ceiling, rows, rows < stop)


@cache
def _sift_kernel(instruction_set: InstructionSet) -> _SiftKernel:
    set_up = set_up_step(instruction_set.set_up)
    sift_tiles = tile_loop(instruction_set, _admit_run)

    @variant(instruction_set.name)
    def sift(search: Search, operands: Operands, start: int, stop: int) -> None:
        """Screen rows start to stop, whose panels and terms begin where the operands' do."""
        n_slots = len(search.best.asked)
        for slot in range(n_slots):
            complete_terms(search, slot, operands.query_terms, slot)
            update_threshold(search.shortlist.limits[slot], operands.query_terms, slot, operands.slack)
        set_up()
        sift_tiles(search, reference(search), operands, (start, stop), n_slots, 0, (stop - start + TILE - 1) // TILE)

    return sift


def _begin_with_codes(sift_kernel: _SiftKernel, packing: Packing, packed: PackedRows, search: Search) -> Sift:
    codes, query_terms = encode_queries(search.space, search.queries, search.best.asked, packing, packed.stride)
    slots = np.arange(len(query_terms), dtype=np.int32)
    scratch = new_scratch()

    def sift(rows: slice) -> None:
        panels = packed.panels[rows.start // LANES :]
        terms = packed.terms[rows.start // TILE :]
        operands = Operands(codes, packed.stride, panels, terms, query_terms, slots, SLACK, scratch)
        sift_kernel(search, operands, rows.start, rows.stop)

    return sift


def _begin_with_blas(sift_kernel: _SiftKernel, search: Search) -> Sift:
    """Rows are placed a block at a time and never stored."""
    space = search.space
    width = len(space.centre)
    query_terms = new_query_terms(len(search.best.asked))
    queries = np.zeros((round_up(len(search.best.asked), STRIP), width), np.float32)
    query_squares = np.zeros(len(query_terms), np.float32)
    place_rows(space, search.queries, search.best.asked, queries, query_squares)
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
    slots = np.arange(len(query_terms), dtype=np.int32)
    operands = Operands(source, products.strides[0], _NO_PANELS, terms, query_terms, slots, slack, new_scratch())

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
