"""AVX-512 VNNI: one instruction multiplies four unsigned bytes by four signed ones, and adds to 16 sums."""

from collections.abc import Iterator

from numba.core.cgutils import alloca_once, for_range

from nearfit.runtime.lanes import LANES
from nearfit.runtime.llvm import I1, I8, I64, Builder, Value, Vector, call, fetch, has_feature
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.tiles import (
    FLOATS,
    INTEGERS,
    STRIP,
    VECTOR_BYTES,
    WORD_BYTES,
    InstructionSet,
    Packing,
    Products,
    Strip,
    offset_correction,
    panel_offset,
    query_codes,
)


def _add_products(builder: Builder, sums: Value, unsigned: Value, signed: Value) -> Value:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", INTEGERS, sums, unsigned, signed)


def _product(builder: Builder, strip: Strip) -> Iterator[Products]:
    sums = {(query, half): alloca_once(builder, INTEGERS) for query in range(STRIP) for half in range(2)}
    for (_, half), cell in sums.items():
        builder.store(offset_correction(builder, strip, half), cell)
    with for_range(builder, builder.udiv(strip.stride, I64(WORD_BYTES))) as step:
        for (query, half), cell in sums.items():
            signed = fetch(
                builder, strip.panels, panel_offset(builder, strip, half, step.index), Vector(I8, VECTOR_BYTES)
            )
            unsigned = query_codes(builder, strip, query, step.index, LANES)
            builder.store(_add_products(builder, builder.load(cell), unsigned, signed), cell)
    yield {place: builder.sitofp(builder.load(cell), FLOATS) for place, cell in sums.items()}


def _signed_products(builder: Builder, left: Value, right: Value) -> Value:
    """One factor must be unsigned, so its signs move to the other."""
    sizes = call(builder, "llvm.abs.v64i8", left.type, left, I1(0))
    is_negative = builder.icmp_signed("<", left, left.type(None))
    signed = builder.select(is_negative, builder.sub(right.type(None), right), right)
    return _add_products(builder, INTEGERS(None), sizes, signed)


VNNI = InstructionSet(
    "vnni",
    is_available=lambda: has_feature("avx512vnni"),
    packing=Packing(query_levels=127, query_offset=128, width_unit=4),
    product=_product,
    costs=Costs(per_cell=0.0025, per_whole_cell=0.02),
    signed_products=_signed_products,
)
