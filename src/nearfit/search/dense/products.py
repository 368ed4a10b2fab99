"""Euclidean and cosine screens from low-precision dot products.

Each row x is rounded to x̂, and the length e of its rounding error is kept. By the triangle inequality the
true distance lies within e_q + e_x of ‖q̂ - x̂‖, which the product q̂·x̂ gives.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, aligned_zeros, round_up, spans
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import (
    LANES,
    as_floats,
    as_integers,
    counting_from,
    filled,
    greatest,
    larger,
    load,
    low_bytes,
    lowest_bit,
    multiply_add,
    pair_totals,
    root,
    rounded,
    store,
    total,
)
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import Points
from nearfit.search.dense.shortlist import Search, Shortlist, admit, query_ceiling, tighten
from nearfit.search.dense.space import CLIP, ROUNDING, Space, place_row, place_rows
from nearfit.search.dense.tiles import (
    CEILING,
    CODE_SUM,
    DOT_FACTOR,
    ERROR,
    ERROR_FACTOR,
    QUERY_TERMS,
    SCALE,
    SEGMENT,
    SQUARE,
    STRIP,
    STRIP_TESTS,
    THRESHOLD,
    TILE,
    amx_product,
    configure_amx,
)

# Sifts a range of rows for one batch of queries.
Sift = Callable[[slice], None]

# The relative error allowed for the float32 arithmetic that turns an exact integer product into a bound.
SLACK = 32 * ROUNDING
# Palette 1, with eight tiles of 16 rows by 64 bytes.
_AMX_CONFIGURATION = np.array([1] + [0] * 15 + [64, 0] * 8 + [0] * 16 + [16] * 8 + [0] * 8, np.uint8)
_AVX2_OFFSET = 64
_PACK_CELLS = 1 << 20
_BLAS_ROWS = 31 * TILE


class Operands(NamedTuple):
    """What one call of the sifting kernel reads. `source` holds query codes, or finished products for BLAS."""

    source: int
    stride: int
    panels: int
    terms: Array
    query_terms: Array
    slack: float
    scratch: Array


@inlined
def _quantise(placed: Array, peak: float, levels: int, offset: int, codes: Array, at: int) -> tuple[float, ...]:
    """Round placed coordinates to integers within ±levels. Returns the scale, ‖x̂‖², e and the sum of codes."""
    scale: Any = np.float32(max(peak, 1 / CLIP) / levels)
    inverse = np.float32(1) / scale
    squares = errors = sums = filled(np.float32(0))
    for column in range(0, len(placed), LANES):
        exact = load(placed, column) * inverse
        code = rounded(exact)
        squares, errors = multiply_add(code, code, squares), multiply_add(exact - code, exact - code, errors)
        sums += code
        store(codes, at + column, low_bytes(as_integers(code) + offset))
    square, error = total(squares), total(errors)
    # The second term covers the roundings of placing and scaling, which are relative to the row's length.
    length = scale * (1.001 * math.sqrt(error) + 4 * ROUNDING * math.sqrt(square)) + 1 / CLIP
    return scale, square * scale * scale, length, total(sums)


@inlined
def _place_for_codes(space: Space, points: Points, row: int, offset: int, placed: Array) -> float:
    """Place a row, and return the size that its largest code will stand for.

    For AVX2, the 16 codes that share a 16-bit sum get a length of at most 1.99 · levels, plus 2 from rounding.
    That is 255 for rows and 128 for queries, so by Cauchy-Schwarz their product fits.
    """
    peak = place_row(space, points, row, placed, 0)[0]
    if offset != _AVX2_OFFSET:
        return peak
    squares = filled(np.float32(0))
    for column in range(0, len(placed), SEGMENT):
        front, back = load(placed, column), load(placed, column + LANES)
        squares = larger(squares, pair_totals(multiply_add(front, front, back * back)))
    return max(peak, math.sqrt(greatest(squares)) / 1.99)


@inlined
def _whole_segments(width: int) -> int:
    return (width + SEGMENT - 1) // SEGMENT * SEGMENT


@kernel
def _pack(space: Space, points: Points, start: int, stop: int, offset: int, panels: Array, terms: Array) -> None:
    """A panel's rows go through each stage together, so that their long chains of dependent steps overlap."""
    placed, peaks = np.zeros((LANES, _whole_segments(points.width)), np.float32), np.empty(LANES)
    codes, sums = np.zeros((LANES, max(placed.shape[1], 4 * panels.shape[1])), np.uint8), np.empty(LANES, np.int32)
    fours, signed = codes.view(np.int32), codes.view(np.int8)
    n_segments = placed.shape[1] // SEGMENT * (offset == _AVX2_OFFSET)
    n_fours = panels.shape[1] - n_segments
    for first in range(start, stop, LANES):
        n_rows, panel, tile = min(LANES, stop - first), first // LANES, first // TILE
        for lane in range(n_rows):
            peaks[lane] = _place_for_codes(space, points, first + lane, offset, placed[lane])
        for lane in range(n_rows):
            scale, square, error, code_sum = _quantise(placed[lane], peaks[lane], 127, 0, codes, lane * codes.shape[1])
            at = first % TILE + lane
            terms[tile, SCALE, at], terms[tile, SQUARE, at] = scale, square
            terms[tile, ERROR, at], terms[tile, CODE_SUM, at] = error, -offset * code_sum
        for four in range(n_fours):
            for lane in range(LANES):
                panels[panel, four, lane] = fours[lane, four]
        for segment in range(n_segments):
            for lane in range(LANES):
                at = lane * codes.shape[1] + segment * SEGMENT
                both = as_floats(load(signed, at)) + as_floats(load(signed, at + LANES))
                store(sums, 0, as_integers(pair_totals(both)) * -offset)
                panels[panel, n_fours + segment, lane] = sums[0] & 0xFFFF | sums[2] << 16


@kernel
def _encode(space: Space, queries: Points, asked: Array, offset: int, stride: int, codes: Array, terms: Array) -> None:
    placed = np.zeros(_whole_segments(queries.width), np.float32)
    for slot in range(len(asked)):
        peak = _place_for_codes(space, queries, asked[slot], offset, placed)
        scale, square, error, _ = _quantise(placed, peak, offset - 1, offset, codes, slot * stride)
        terms[slot, SCALE], terms[slot, SQUARE], terms[slot, ERROR] = scale, square, error + space.floor


@inlined
def _follow_limit(shortlist: Shortlist, slot: int, terms: Array, slack: float) -> None:
    reach = (shortlist.limits[slot] + float(terms[slot, ERROR])) * (1 + SLACK)
    terms[slot, ERROR_FACTOR] = -2 * reach
    terms[slot, THRESHOLD] = reach * reach - terms[slot, SQUARE] * (1 - slack)


@inlined
def _admit_half(shortlist: Shortlist, slot: int, operands: Operands, half: int, hit: int, row: int, stop: int) -> bool:
    terms, query = operands.terms, operands.query_terms
    at = half // 2 * 4 * TILE + half % 2 * LANES
    squares = load(terms, at + SQUARE * TILE) + query[slot, SQUARE]
    errors = load(terms, at + ERROR * TILE) + query[slot, ERROR]
    between = multiply_add(load(operands.scratch, hit * LANES), query[slot, DOT_FACTOR], squares)
    lower = root(larger(between - squares * operands.slack, 0.0)) - errors
    upper = root(between + squares * operands.slack) + errors
    rows = counting_from(row)
    return admit(shortlist, slot, lower, upper, query[slot, CEILING], rows, rows < stop)


@cache
def _sifter(name: str) -> Callable[[Search, Operands, int, int], None]:
    test_strip, amx, blas = STRIP_TESTS[name], name == "amx", name == "blas"

    @variant(name)
    def sift(search: Search, operands: Operands, start: int, stop: int) -> None:
        """Screen rows start to stop, whose panels and terms begin where the operands' do."""
        shortlist, query_terms, stride = search.shortlist, operands.query_terms, operands.stride
        for slot in range(len(search.asked)):
            length = math.sqrt(query_terms[slot, SQUARE])
            query_terms[slot, CEILING] = query_ceiling(search.space, search.queries, search.asked[slot], length)
            query_terms[slot, DOT_FACTOR] = -2 * query_terms[slot, SCALE]
            _follow_limit(shortlist, slot, query_terms, operands.slack)
        held, out, shrink = reference(search), operands.scratch.ctypes.data, 1 - operands.slack
        products = out + 4 * STRIP * TILE
        if amx:
            configure_amx(_AMX_CONFIGURATION.ctypes.data)
        for tile in range((stop - start + TILE - 1) // TILE):
            panels, terms = operands.panels + tile * TILE * stride, operands.terms.ctypes.data + tile * 16 * TILE
            for first in range(0, len(search.asked), STRIP):
                source, step = operands.source + first * stride + blas * 4 * TILE * tile, stride
                if amx:
                    if first % TILE == 0:
                        amx_product(source, stride, panels, products)
                    source, step = products + first % TILE * 4 * TILE, 4 * TILE
                strip_terms = query_terms.ctypes.data + 4 * QUERY_TERMS * first
                hits = test_strip(source, step, panels, terms, strip_terms, shrink, out)
                due = 0  # Tightening waits, so that no branch keeps the hits from overlapping.
                while hits:
                    hit, hits = lowest_bit(hits), hits & (hits - 1)
                    slot, half = first + hit // 2, 2 * tile + hit % 2
                    due |= _admit_half(shortlist, slot, operands, half, hit, start + half * LANES, stop) << hit // 2
                while due:
                    slot, due = first + lowest_bit(due), due & (due - 1)
                    tighten(held, slot)
                    _follow_limit(shortlist, slot, query_terms, operands.slack)

    return sift


def _query_terms(n_queries: int) -> Array:
    terms = np.zeros((round_up(n_queries, TILE), QUERY_TERMS), np.float32)
    terms[:, THRESHOLD] = -np.inf  # so that padding admits nothing
    return terms


def _scratch() -> Array:
    return aligned_zeros(((STRIP + TILE) * TILE,), np.float32)


class ByteScreen:
    """Rows packed once as int8, a quarter of their float32 size, for AMX, VNNI or AVX2."""

    def __init__(self, name: str, space: Space, points: Points, n_rows: int) -> None:
        self.name, self._offset = name, _AVX2_OFFSET if name == "avx2" else 128
        self._stride, n_tiles = round_up(points.width, 64 if name == "amx" else 4), -(-n_rows // TILE)
        self._stride += 4 * -(-points.width // SEGMENT) * (name == "avx2")
        self._panels = aligned_zeros((2 * n_tiles, self._stride // 4, LANES), np.int32)
        self._terms = aligned_zeros((n_tiles, 4, TILE), np.float32)
        thread_map(
            lambda rows: _pack(space, points, rows.start, rows.stop, self._offset, self._panels, self._terms),
            spans(n_rows, round_up(_PACK_CELLS // self._stride, TILE)),
        )

    def begin(self, search: Search) -> Sift:
        query_terms, scratch = _query_terms(len(search.asked)), _scratch()
        codes = aligned_zeros((len(query_terms) * self._stride + SEGMENT,), np.uint8)
        _encode(search.space, search.queries, search.asked, self._offset, self._stride, codes, query_terms)

        def sift(rows: slice) -> None:
            panels, terms = self._panels[rows.start // LANES :].ctypes.data, self._terms[rows.start // TILE :]
            operands = Operands(codes.ctypes.data, self._stride, panels, terms, query_terms, SLACK, scratch)
            _sifter(self.name)(search, operands, rows.start, rows.stop)

        return sift


class BlasScreen:
    """float32 matrix products on any processor. Rows are placed a block at a time and never stored."""

    name = "blas"

    def begin(self, search: Search) -> Sift:
        space, width = search.space, len(search.space.centre)
        query_terms, scratch = _query_terms(len(search.asked)), _scratch()
        queries = np.zeros((round_up(len(search.asked), STRIP), width), np.float32)
        query_squares = np.zeros(len(query_terms), np.float32)
        place_rows(space, search.queries, search.asked, queries, query_squares)
        query_terms[:, SCALE], query_terms[:, SQUARE] = 1, query_squares
        query_terms[:, ERROR] = ROUNDING * np.sqrt(query_squares) + space.floor
        n_block = min(_BLAS_ROWS, round_up(_PACK_CELLS // width + 1, TILE))
        block, squares = np.zeros((n_block, width), np.float32), np.zeros(n_block, np.float32)
        products, terms = np.zeros((len(queries), n_block), np.float32), np.ones((n_block // TILE, 4, TILE), np.float32)
        # In any order of summation, a float32 dot product errs by at most width · roundoff · ‖q‖‖x‖.
        slack = SLACK + ROUNDING * width
        operands = Operands(products.ctypes.data, products.strides[0], 0, terms, query_terms, slack, scratch)

        def sift(rows: slice) -> None:
            for start in range(rows.start, rows.stop, n_block):
                count = min(n_block, rows.stop - start)
                place_rows(space, search.points, np.arange(start, start + count), block, squares)
                terms[:, SQUARE] = squares.reshape(-1, TILE)
                terms[:, ERROR] = ROUNDING * np.sqrt(terms[:, SQUARE]) + space.floor
                np.matmul(queries, block[:count].T, out=products[:, :count])
                _sifter("blas")(search, operands, start, start + count)

        return sift
