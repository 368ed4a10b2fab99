"""Arm's dot product: one instruction multiplies four signed bytes by four more, and adds to each of four sums."""

from numba.core.cgutils import alloca_once_value, for_range

from nearfit.runtime import llvm
from nearfit.runtime.lanes import LANES
from nearfit.runtime.llvm import I8, I32, I64, Builder, Vector, call, fetch
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.tiles import (
    FLOATS,
    WORD_BYTES,
    InstructionSet,
    Packing,
    Products,
    Strip,
    by_four_queries,
    panel_offset,
    query_codes,
)

# A register holds four rows, so a half of the tile takes four registers.
_REGISTER_ROWS = 4
_REGISTERS_PER_HALF = LANES // _REGISTER_ROWS
_SUMS = Vector(I32, _REGISTER_ROWS)
_CODES = Vector(I8, WORD_BYTES * _REGISTER_ROWS)


def _is_available() -> bool:
    # LLVM may list no features on macOS, where every processor of Apple's has the instruction.
    return llvm.has_feature("dotprod") or llvm.processor_name().startswith("apple-m")


def _some_products(builder: Builder, strip: Strip, queries: range, half: int) -> Products:
    """Four queries by one half of the tile, whose sums take 16 of the 32 registers."""
    quarters = range(_REGISTERS_PER_HALF)
    sums = {(query, quarter): alloca_once_value(builder, _SUMS(None)) for query in queries for quarter in quarters}
    with for_range(builder, builder.udiv(strip.stride, I64(WORD_BYTES))) as step:
        for (query, quarter), cell in sums.items():
            offset = builder.add(panel_offset(builder, strip, half, step.index), I64(quarter * _CODES.count))
            rows = fetch(builder, strip.panels, offset, _CODES)
            codes = query_codes(builder, strip, query, step.index, _REGISTER_ROWS)
            added = call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _SUMS, builder.load(cell), rows, codes)
            builder.store(added, cell)

    products = {}
    for query in queries:
        first, second, third, fourth = (builder.load(sums[query, quarter]) for quarter in quarters)
        front = llvm.shuffle(builder, first, second, range(2 * _REGISTER_ROWS))
        back = llvm.shuffle(builder, third, fourth, range(2 * _REGISTER_ROWS))
        products[query, half] = builder.sitofp(llvm.shuffle(builder, front, back, range(LANES)), FLOATS)
    return products


SDOT = InstructionSet(
    "sdot",
    is_available=_is_available,
    packing=Packing(query_levels=127, query_offset=0, width_unit=4),
    product=by_four_queries(_some_products),
    # Not measured: these assume two instructions a cycle at 3 GHz.
    costs=Costs(per_cell=0.01, per_row=0.4),
)
