"""The inner loop of the Euclidean screens: dot products of 8 queries with 32 rows, tested while in registers.

Only the product depends on the processor. Rows are int8 in panels of [width / 4][16 rows][4 columns];
queries are row-major uint8, offset so that they are not negative.
"""

from collections.abc import Callable, Iterator
from typing import Any

from numba import types
from numba.core.cgutils import alloca_once, alloca_once_value, for_range

from nearfit.runtime import llvm
from nearfit.runtime.lanes import LANES
from nearfit.runtime.llvm import F32, I8, I16, I32, I64, VOID, Vector, call, fetch, intrinsic, pointer, splat

STRIP, TILE = 8, 32
# A tile's terms are float32[4][TILE] and a query's are float32[8]; these name their places.
SCALE, SQUARE, ERROR, CODE_SUM = range(4)
DOT_FACTOR, ERROR_FACTOR, THRESHOLD, CEILING = range(4, 8)
QUERY_TERMS = 8

_SUMS, _FLOATS = Vector(I32, LANES), Vector(F32, LANES)
_VECTOR_BYTES = 4 * LANES
# Vectors of dot products, by (query in the strip, half of the tile).
Block = dict[tuple[int, int], Any]


def _vnni_step(builder: Any, sums: Any, four: Any, rows: Any) -> Any:
    octets = Vector(I8, 64)
    operands = builder.bitcast(splat(builder, four, LANES), octets), builder.bitcast(rows, octets)
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", _SUMS, sums, *operands)


def _avx2_step(builder: Any, sums: Any, four: Any, rows: Any) -> Any:
    """Pairs of products are summed in 16 bits, which cannot saturate because the queries have 7."""
    octets, shorts, halves = Vector(I8, 32), Vector(I16, 16), []
    for lanes in (range(8), range(8, 16)):
        operands = splat(builder, four, 8), llvm.shuffle(builder, rows, rows, lanes)
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *(builder.bitcast(o, octets) for o in operands))
        halves.append(call(builder, "llvm.x86.avx2.pmadd.wd", Vector(I32, 8), pairs, shorts([1] * 16)))
    return builder.add(sums, llvm.shuffle(builder, halves[0], halves[1], range(LANES)))


def _offset_correction(builder: Any, terms: Any, half: int) -> Any:
    return builder.fptosi(_row_term(builder, terms, CODE_SUM, half), _SUMS)


def _row_term(builder: Any, terms: Any, term: int, half: int) -> Any:
    return fetch(builder, terms, (2 * term + half) * _VECTOR_BYTES, _FLOATS)


def _multiplied(step: Callable[..., Any], n_queries: int, n_halves: int) -> Callable[..., Iterator[Block]]:
    """Products computed here, as many at a time as the processor has registers for."""

    def blocks(builder: Any, codes: Any, stride: Any, panels: Any, terms: Any) -> Iterator[Block]:
        for first_query in range(0, STRIP, n_queries):
            for first_half in range(0, 2, n_halves):
                queries, halves = range(first_query, first_query + n_queries), range(first_half, first_half + n_halves)
                cells = {(query, half): alloca_once(builder, _SUMS) for query in queries for half in halves}
                for (_, half), cell in cells.items():
                    builder.store(_offset_correction(builder, terms, half), cell)
                with for_range(builder, builder.lshr(stride, I64(2))) as loop:
                    column = builder.mul(loop.index, I64(4))
                    for (query, half), cell in cells.items():
                        at = builder.mul(builder.add(column, builder.mul(stride, I64(half))), I64(LANES))
                        four = fetch(builder, codes, builder.add(builder.mul(stride, I64(query)), column), I32)
                        builder.store(step(builder, builder.load(cell), four, fetch(builder, panels, at, _SUMS)), cell)
                yield {place: builder.sitofp(builder.load(cell), _FLOATS) for place, cell in cells.items()}

    return blocks


def _stored(vector: Any) -> Callable[..., Iterator[Block]]:
    """Products that AMX or BLAS has already left in memory."""

    def blocks(builder: Any, products: Any, stride: Any, panels: Any, terms: Any) -> Iterator[Block]:
        block = {}
        for query in range(STRIP):
            for half in range(2):
                at = builder.add(builder.mul(stride, I64(query)), I64(half * _VECTOR_BYTES))
                dots = fetch(builder, products, at, vector)
                if vector == _SUMS:
                    dots = builder.sitofp(builder.add(dots, _offset_correction(builder, terms, half)), _FLOATS)
                block[query, half] = dots
        yield block

    return blocks


def _strip_test(blocks: Callable[..., Iterator[Block]]) -> Callable[..., Any]:
    """An intrinsic whose bit 2 · query + half is set where one of those 16 rows may lie within the limit.

    With e the rounding errors and R = limit + e_q, a row may if ‖q̂ - x̂‖² ≤ (R + e_x)². Expanded, that is
    ‖x̂‖² - e_x² - 2 q̂·x̂ - 2 R e_x ≤ R² - ‖q̂‖². Where any row may, the scaled products are written to `out`.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, stride, panels, terms, query_terms, shrink, out = arguments
        hits = alloca_once_value(builder, I64(0))

        def query_term(query: int, term: int) -> Any:
            return splat(builder, fetch(builder, query_terms, 4 * (query * QUERY_TERMS + term), F32), LANES)

        def multiply_add(*operands: Any) -> Any:
            return call(builder, "llvm.fmuladd.v16f32", _FLOATS, *operands)

        for block in blocks(builder, source, stride, panels, terms):
            flags, anywhere = {}, Vector(llvm.I1, LANES)(None)
            for (query, half), dots in block.items():
                scale, square, error = (_row_term(builder, terms, term, half) for term in (SCALE, SQUARE, ERROR))
                bound = builder.fsub(builder.fmul(square, splat(builder, shrink, LANES)), builder.fmul(error, error))
                block[query, half] = dots = builder.fmul(dots, scale)
                bound = multiply_add(error, query_term(query, ERROR_FACTOR), bound)
                bound = multiply_add(dots, query_term(query, DOT_FACTOR), bound)
                flags[query, half] = builder.fcmp_unordered("<=", bound, query_term(query, THRESHOLD))
                anywhere = builder.or_(anywhere, flags[query, half])
            with builder.if_then(builder.icmp_unsigned("!=", llvm.to_bits(builder, anywhere), I64(0)), likely=False):
                for (query, half), dots in block.items():
                    place = 2 * query + half
                    builder.store(dots, pointer(builder, out, place * _VECTOR_BYTES, _FLOATS), align=4)
                    hit = builder.icmp_unsigned("!=", llvm.to_bits(builder, flags[query, half]), I64(0))
                    builder.store(builder.or_(builder.load(hits), builder.select(hit, I64(1 << place), I64(0))), hits)
        return builder.load(hits)

    signature = types.int64(*[types.int64] * 5, types.float32, types.int64)
    return intrinsic(lambda _, source, stride, panels, terms, query_terms, shrink, out: (signature, lower))


STRIP_TESTS = {
    "vnni": _strip_test(_multiplied(_vnni_step, STRIP, 2)),
    "avx2": _strip_test(_multiplied(_avx2_step, 4, 1)),
    "amx": _strip_test(_stored(_SUMS)),
    "blas": _strip_test(_stored(_FLOATS)),
}


def _tile_instruction(builder: Any, name: str, *operands: Any) -> None:
    call(builder, f"llvm.x86.{name}", VOID, *(I8(o) if isinstance(o, int) else o for o in operands))


@intrinsic
def configure_amx(_: Any, configuration: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _tile_instruction(builder, "ldtilecfg", pointer(builder, arguments[0], 0, I8))

    return types.void(types.int64), lower


@intrinsic
def amx_product(_: Any, codes: Any, stride: Any, panels: Any, out: Any) -> Any:
    """32 queries times 32 rows into int32[32][32]. Tiles 0 to 3 sum, 4 and 5 hold queries, 6 and 7 hold rows."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        codes, stride, panels, out = arguments
        for quarter in range(4):
            _tile_instruction(builder, "tilezero", quarter)
        with for_range(builder, builder.lshr(stride, I64(6))) as loop:
            column = builder.mul(loop.index, I64(64))
            for half in range(2):
                skipped = builder.mul(stride, I64(LANES * half))
                queries = pointer(builder, codes, builder.add(skipped, column), I8)
                rows = pointer(builder, panels, builder.add(skipped, builder.mul(column, I64(LANES))), I8)
                _tile_instruction(builder, "tileloadd64", 4 + half, queries, stride)
                _tile_instruction(builder, "tileloadd64", 6 + half, rows, I64(64))
            for quarter in range(4):
                _tile_instruction(builder, "tdpbusd", quarter, 4 + quarter // 2, 6 + quarter % 2)
        for quarter in range(4):
            corner = pointer(builder, out, 4 * LANES * (quarter // 2 * TILE + quarter % 2), I8)
            _tile_instruction(builder, "tilestored64", quarter, corner, I64(4 * TILE))

    return types.void(*[types.int64] * 4), lower
