"""Rounding placed rows and queries to one byte a column, laid out as an instruction set's `Packing` asks.

A row x becomes x̂ = scale · codes. Its terms are that scale, ‖x̂‖², and a bound e on the length of x - x̂.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, aligned_zeros, divide_up, round_up, spans
from nearfit.runtime.jit import inlined, kernel
from nearfit.runtime.lanes import (
    LANES,
    as_floats,
    as_integers,
    filled,
    greatest,
    larger,
    load,
    low_bytes,
    multiply_add,
    pair_totals,
    rounded,
    store,
    total,
)
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import Points
from nearfit.search.dense.space import CLIP, ROUNDING, Space, place_row
from nearfit.search.dense.tiles import (
    ERROR,
    OFFSET_CORRECTION,
    QUERY_TERMS,
    ROW_TERMS,
    SCALE,
    SEGMENT,
    SQUARE,
    THRESHOLD,
    TILE,
    WORD_BYTES,
    Packing,
)

_ROW_LEVELS = 127
# The 16 codes that share a 16-bit sum get a length of at most this many times their levels, plus 2 from rounding.
# That is 255 for rows and 128 for queries, so by Cauchy-Schwarz their product fits.
_LONGEST_SHORT_SUM = 1.99
_CELLS_PER_TASK = 1 << 20


class PackedRows(NamedTuple):
    """All the rows' codes, a quarter of their size in float32."""

    stride: int  # bytes for each row
    panels: Ints  # (2 · n_tiles, stride / 4, LANES) words of four codes
    terms: Floats  # (n_tiles, ROW_TERMS, TILE)


@inlined
def _quantise(placed: Floats, peak: float, levels: int, offset: int, codes: Array, at: int) -> tuple[float, ...]:
    """Round placed coordinates to integers within ±levels. Returns the scale, ‖x̂‖², e and the sum of codes."""
    scale: float = np.float32(max(peak, 1 / CLIP) / levels)  # type: ignore[assignment]
    inverse_scale = np.float32(1) / scale
    squares = squared_errors = sums = filled(np.float32(0))
    for column in range(0, len(placed), LANES):
        exact = load(placed, column) * inverse_scale
        code = rounded(exact)
        squares = multiply_add(code, code, squares)
        squared_errors = multiply_add(exact - code, exact - code, squared_errors)
        sums += code
        store(codes, at + column, low_bytes(as_integers(code) + offset))
    square = total(squares)
    rounding_error = 1.001 * math.sqrt(total(squared_errors))
    # The roundings of placing and scaling are relative to the row's length.
    placing_error = 4 * ROUNDING * math.sqrt(square)
    return scale, square * scale * scale, scale * (rounding_error + placing_error) + 1 / CLIP, total(sums)


@inlined
def _place_for_codes(space: Space, points: Points, row: int, short_sums: bool, placed: Floats) -> float:
    """Place a row, and return the size that its largest code will stand for."""
    peak, _ = place_row(space, points, row, placed, 0)
    if not short_sums:
        return peak
    squares = filled(np.float32(0))
    for column in range(0, len(placed), SEGMENT):
        front = load(placed, column)
        back = load(placed, column + LANES)
        squares = larger(squares, pair_totals(multiply_add(front, front, back * back)))
    return max(peak, math.sqrt(greatest(squares)) / _LONGEST_SHORT_SUM)


@kernel
def _pack(
    space: Space, points: Points, rows: Ints, start: int, packing: Packing, n_segments: int, packed: PackedRows
) -> None:
    """Pack the rows with these numbers into the places from `start` on.

    A panel's rows go through each stage together, so that their long chains of dependent steps overlap.
    """
    stop = start + len(rows)
    stride, panels, terms = packed
    placed = np.zeros((LANES, n_segments * SEGMENT), np.float32)
    peaks = np.empty(LANES)
    line_bytes = max(n_segments * SEGMENT, stride)
    codes = np.zeros((LANES, line_bytes), np.uint8)
    code_words = codes.view(np.int32)
    signed_codes = codes.view(np.int8)
    corrections = np.empty(LANES, np.int32)
    n_corrections = n_segments if packing.short_sums else 0
    n_code_words = panels.shape[1] - n_corrections
    for first in range(start, stop, LANES):
        n_rows = min(LANES, stop - first)
        panel = first // LANES
        tile = first // TILE
        for lane in range(n_rows):
            peaks[lane] = _place_for_codes(space, points, rows[first - start + lane], packing.short_sums, placed[lane])
        for lane in range(n_rows):
            scale, square, error, code_sum = _quantise(
                placed[lane], peaks[lane], _ROW_LEVELS, 0, codes, lane * line_bytes
            )
            place = first % TILE + lane
            terms[tile, SCALE, place] = scale
            terms[tile, SQUARE, place] = square
            terms[tile, ERROR, place] = error
            terms[tile, OFFSET_CORRECTION, place] = -packing.query_offset * code_sum
        for word in range(n_code_words):
            for lane in range(LANES):
                panels[panel, word, lane] = code_words[lane, word]
        for segment in range(n_corrections):
            for lane in range(LANES):
                at = lane * line_bytes + segment * SEGMENT
                both_vectors = as_floats(load(signed_codes, at)) + as_floats(load(signed_codes, at + LANES))
                store(corrections, 0, as_integers(pair_totals(both_vectors)) * -packing.query_offset)
                panels[panel, n_code_words + segment, lane] = (corrections[0] & 0xFFFF) | (corrections[2] << 16)


def pack_rows(space: Space, points: Points, packing: Packing, order: Ints | None = None) -> PackedRows:
    """The codes and terms of the rows numbered in `order`, or of every row."""
    n_rows = points.n_rows if order is None else len(order)
    n_segments = divide_up(points.width, SEGMENT)
    stride = round_up(points.width, packing.width_unit)
    if packing.short_sums:
        stride += WORD_BYTES * n_segments
    n_tiles = divide_up(n_rows, TILE)
    panels = aligned_zeros((2 * n_tiles, stride // WORD_BYTES, LANES), np.int32)
    packed = PackedRows(stride, panels, aligned_zeros((n_tiles, ROW_TERMS, TILE), np.float32))

    def pack(places: slice) -> None:
        rows = np.arange(places.start, places.stop) if order is None else order[places].astype(np.int64)
        _pack(space, points, rows, places.start, packing, n_segments, packed)

    thread_map(pack, spans(n_rows, round_up(_CELLS_PER_TASK // stride, TILE)))
    return packed


@kernel
def _encode(
    space: Space,
    queries: Points,
    asked: Ints,
    packing: Packing,
    placed: Floats,
    stride: int,
    codes: Array,
    terms: Floats,
) -> None:
    for slot in range(len(asked)):
        peak = _place_for_codes(space, queries, asked[slot], packing.short_sums, placed)
        scale, square, error, _ = _quantise(
            placed, peak, packing.query_levels, packing.query_offset, codes, slot * stride
        )
        terms[slot, SCALE] = scale
        terms[slot, SQUARE] = square
        terms[slot, ERROR] = error + space.floor


def encode_into(
    space: Space, points: Points, rows: Ints, packing: Packing, stride: int, codes: Array, terms: Floats
) -> None:
    """Write some rows' codes `stride` bytes apart in flat `codes`, and start each line of `terms` with one's terms."""
    placed = np.zeros(round_up(points.width, SEGMENT), np.float32)
    _encode(space, points, rows, packing, placed, stride, codes, terms)


def encode_queries(space: Space, queries: Points, asked: Ints, packing: Packing, stride: int) -> tuple[Array, Floats]:
    """A batch's flat codes, and its terms of shape (n_padded_slots, QUERY_TERMS)."""
    terms = new_query_terms(len(asked))
    # Codes are written in whole segments, so the last query's may run past its stride.
    codes = aligned_zeros((len(terms) * stride + SEGMENT,), np.uint8)
    encode_into(space, queries, asked, packing, stride, codes, terms)
    return codes, terms


def new_query_terms(n_slots: int) -> Floats:
    """Room for the terms of some queries, padded to whole tiles."""
    terms = np.zeros((round_up(n_slots, TILE), QUERY_TERMS), np.float32)
    terms[:, THRESHOLD] = -np.inf  # so that padding admits nothing
    return terms
