"""AVX2: pairs of byte products are summed in 16 bits through each segment, and widened once at its end.

A pair of products cannot saturate, since queries have 7 bits. Sums may wrap on the way, but they start
from the correction for the queries' offset, and the codes are scaled so that they end within range.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core.cgutils import alloca_once, alloca_once_value, for_range

from nearfit.runtime import llvm
from nearfit.runtime.lanes import LANES
from nearfit.runtime.llvm import I16, I32, I64, Builder, Value, Vector, call, fetch, has_feature
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.tiles import (
    FLOATS,
    SEGMENT,
    WORD_BYTES,
    InstructionSet,
    Packing,
    Products,
    Strip,
    by_four_queries,
    panel_offset,
    query_codes,
)

# A register holds eight rows: one side of a half of the tile.
_REGISTER_ROWS = 8
_REGISTER_BYTES = 32
_SHORT_SUMS = Vector(I16, 2 * _REGISTER_ROWS)
_WIDE_SUMS = Vector(I32, _REGISTER_ROWS)
# A step is four columns.
_STEPS_PER_SEGMENT = SEGMENT // WORD_BYTES


def _widened(builder: Builder, short_sums: Value) -> Value:
    """Each pair of 16-bit sums, added in 32 bits."""
    return call(builder, "llvm.x86.avx2.pmadd.wd", _WIDE_SUMS, short_sums, _SHORT_SUMS([1] * _SHORT_SUMS.count))


def _some_products(builder: Builder, strip: Strip, queries: range, half: int) -> Products:
    """Four queries by one half of the tile, which fills the registers."""
    segment_bytes = SEGMENT + WORD_BYTES  # with its correction
    n_segments = builder.udiv(builder.add(strip.stride, I64(segment_bytes - 1)), I64(segment_bytes))
    n_steps = builder.sub(builder.udiv(strip.stride, I64(WORD_BYTES)), n_segments)
    places = [(query, side) for query in queries for side in range(2)]
    short_sums = {place: alloca_once(builder, _SHORT_SUMS) for place in places}
    wide_sums = {place: alloca_once_value(builder, _WIDE_SUMS(None)) for place in places}

    def load_rows(step: Value, side: int, kind: Vector) -> Value:
        offset = builder.add(panel_offset(builder, strip, half, step), I64(_REGISTER_BYTES * side))
        return fetch(builder, strip.panels, offset, kind)

    def multiply(step: Value) -> None:
        for (query, side), cell in short_sums.items():
            unsigned = query_codes(builder, strip, query, step, _REGISTER_ROWS)
            signed = load_rows(step, side, unsigned.type)
            pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORT_SUMS, unsigned, signed)
            builder.store(llvm.settled(builder, builder.add(builder.load(cell), pairs)), cell)

    @contextmanager
    def segment(number: Value) -> Iterator[Value]:
        """Start the short sums from the segment's correction, yield its first step, and then widen them."""
        for (_, side), cell in short_sums.items():
            builder.store(load_rows(builder.add(n_steps, number), side, _SHORT_SUMS), cell)
        yield builder.mul(number, I64(_STEPS_PER_SEGMENT))
        for place, cell in wide_sums.items():
            widened = _widened(builder, builder.load(short_sums[place]))
            builder.store(builder.add(builder.load(cell), widened), cell)

    n_whole_segments = builder.udiv(n_steps, I64(_STEPS_PER_SEGMENT))
    with for_range(builder, n_whole_segments) as whole, segment(whole.index) as first_step:
        for step in range(_STEPS_PER_SEGMENT):
            multiply(builder.add(first_step, I64(step)))
    has_partial_segment = builder.icmp_signed("<", n_whole_segments, n_segments)
    with (
        builder.if_then(has_partial_segment),
        segment(n_whole_segments) as first_step,
        for_range(builder, n_steps, first_step) as leftover,
    ):
        multiply(leftover.index)

    products = {}
    for query in queries:
        front, back = (builder.load(wide_sums[query, side]) for side in range(2))
        products[query, half] = builder.sitofp(llvm.shuffle(builder, front, back, range(LANES)), FLOATS)
    return products


def _signed_products(builder: Builder, left: Value, right: Value) -> Value:
    """One factor must be unsigned, so its signs move to the other."""
    sums = _WIDE_SUMS(None)
    for first in (0, _REGISTER_BYTES):
        lanes = range(first, first + _REGISTER_BYTES)
        left_half, right_half = (llvm.shuffle(builder, codes, codes, lanes) for codes in (left, right))
        sizes = call(builder, "llvm.abs.v32i8", left_half.type, left_half, llvm.I1(0))
        signed = call(builder, "llvm.x86.avx2.psign.b", right_half.type, right_half, left_half)
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORT_SUMS, sizes, signed)
        sums = builder.add(sums, _widened(builder, pairs))
    return sums


AVX2 = InstructionSet(
    "avx2",
    is_available=lambda: has_feature("avx2"),
    packing=Packing(query_levels=63, query_offset=64, width_unit=4, short_sums=True),
    product=by_four_queries(_some_products),
    costs=Costs(per_cell=0.008, per_row=0.25, per_neighbour=250),
    signed_products=_signed_products,
)
