"""Intel AMX: 32 queries times 32 rows in tile registers, stored once and then read by four strips."""

import ctypes
import struct
import sys
from collections.abc import Iterator

from numba.core.cgutils import for_range

from nearfit.runtime.lanes import LANES
from nearfit.runtime.llvm import I8, I64, VOID, Builder, Context, Value, call, has_feature, pointer
from nearfit.search.dense.instruction_sets.vnni import VNNI
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.tiles import (
    FLOATS,
    INTEGERS,
    TILE,
    WORD_BYTES,
    InstructionSet,
    Packing,
    Products,
    Strip,
    offset_correction,
    stored_products,
    strip_source,
)

# Each of the eight registers holds 16 lines of 64 bytes.
_LINE_BYTES = 64
# Palette 1, then each register's bytes to a line, and then its lines.
_CONFIGURATION = struct.pack("<B15x8H16x8B8x", 1, *[_LINE_BYTES] * 8, *[LANES] * 8)
# Registers 0 to 3 sum the quarters of the result. Two hold halves of the queries, and two of the rows.
_QUARTERS = range(4)
_QUERY_REGISTERS = (4, 5)
_ROW_REGISTERS = (6, 7)
_RESULT_STRIDE = WORD_BYTES * TILE

# Linux's numbers for the system call, the request and the feature.
_ARCH_PRCTL = 158
_REQUEST_PERMISSION = 0x1023
_TILE_DATA = 18


def _is_available() -> bool:
    """Linux hands out the tile registers only on request, and may refuse."""
    if not (has_feature("amx-int8") and sys.platform == "linux"):
        return False
    status: int = ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA)
    return status == 0


def _instruction(builder: Builder, name: str, *operands: Value | int) -> None:
    """Emit one instruction. An integer operand is a register's number."""
    values = [I8(operand) if isinstance(operand, int) else operand for operand in operands]
    call(builder, f"llvm.x86.{name}", VOID, *values)


def _set_up(context: Context, builder: Builder) -> None:
    configuration = context.insert_const_bytes(builder.module, _CONFIGURATION, "amx_configuration")
    _instruction(builder, "ldtilecfg", builder.bitcast(configuration, I8.as_pointer()))


def _multiply(builder: Builder, strip: Strip) -> None:
    """The 32 queries from the strip's first, times the tile, into the scratch memory."""
    codes = strip_source(builder, strip)
    for quarter in _QUARTERS:
        _instruction(builder, "tilezero", quarter)
    with for_range(builder, builder.udiv(strip.stride, I64(_LINE_BYTES))) as step:
        column = builder.mul(step.index, I64(_LINE_BYTES))
        for half in range(2):
            half_start = builder.mul(strip.stride, I64(LANES * half))
            queries = pointer(builder, codes, builder.add(half_start, column), I8)
            rows = pointer(builder, strip.panels, builder.add(half_start, builder.mul(column, I64(LANES))), I8)
            _instruction(builder, "tileloadd64", _QUERY_REGISTERS[half], queries, strip.stride)
            _instruction(builder, "tileloadd64", _ROW_REGISTERS[half], rows, I64(_LINE_BYTES))
        for quarter in _QUARTERS:
            query_half, row_half = divmod(quarter, 2)
            _instruction(builder, "tdpbusd", quarter, _QUERY_REGISTERS[query_half], _ROW_REGISTERS[row_half])
    for quarter in _QUARTERS:
        query_half, row_half = divmod(quarter, 2)
        corner = pointer(builder, strip.scratch, LANES * (query_half * _RESULT_STRIDE + row_half * WORD_BYTES), I8)
        _instruction(builder, "tilestored64", quarter, corner, I64(_RESULT_STRIDE))


def _product(builder: Builder, strip: Strip) -> Iterator[Products]:
    line_in_result = builder.urem(strip.first_query, I64(TILE))
    with builder.if_then(builder.icmp_unsigned("==", line_in_result, I64(0))):
        _multiply(builder, strip)
    address = builder.add(strip.scratch, builder.mul(line_in_result, I64(_RESULT_STRIDE)))
    products = {}
    for (query, half), sums in stored_products(builder, address, I64(_RESULT_STRIDE), INTEGERS).items():
        products[query, half] = builder.sitofp(builder.add(sums, offset_correction(builder, strip, half)), FLOATS)
    yield products


AMX = InstructionSet(
    "amx",
    is_available=_is_available,
    packing=Packing(query_levels=127, query_offset=128, width_unit=_LINE_BYTES),
    product=_product,
    costs=Costs(per_cell=0.001, per_whole_cell=VNNI.costs.per_whole_cell),
    narrowest=48,  # Below this, padding rows to 64 columns costs more than AMX gains.
    set_up=_set_up,
    signed_products=VNNI.signed_products,  # Every processor with AMX has VNNI.
)
