"""The inner loop of the Euclidean screens: dot products of 8 queries with 32 rows, tested while in registers.

Only the product depends on the processor. Rows are int8 in panels of [width / 4][16 rows][4 columns];
queries are row-major uint8, offset so that they are not negative. For AVX2, four more bytes for each segment
follow a row's codes: the two 16-bit sums that undo that offset.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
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
# AVX2 sums this many columns in two 16-bit lanes, which take alternate pairs of them.
SEGMENT = 32

_SUMS, _FLOATS = Vector(I32, LANES), Vector(F32, LANES)
_VECTOR_BYTES = 4 * LANES
# Vectors of dot products, by (query in the strip, half of the tile).
Block = dict[tuple[int, int], Any]


def _offset_correction(builder: Any, terms: Any, half: int) -> Any:
    return builder.fptosi(_row_term(builder, terms, CODE_SUM, half), _SUMS)


def _row_term(builder: Any, terms: Any, term: int, half: int) -> Any:
    return fetch(builder, terms, (2 * term + half) * _VECTOR_BYTES, _FLOATS)


def _query_codes(builder: Any, codes: Any, stride: Any, query: int, step: Any, count: int) -> Any:
    """Four columns of a query, repeated for `count` rows."""
    four = fetch(builder, codes, builder.add(builder.mul(stride, I64(query)), builder.mul(step, I64(4))), I32)
    return builder.bitcast(splat(builder, four, count), Vector(I8, 4 * count))


def _panel_offset(builder: Any, stride: Any, half: int, step: Any) -> Any:
    return builder.add(builder.mul(stride, I64(half * LANES)), builder.mul(step, I64(_VECTOR_BYTES)))


def _vnni_blocks(builder: Any, codes: Any, stride: Any, panels: Any, terms: Any) -> Iterator[Block]:
    cells = {(query, half): alloca_once(builder, _SUMS) for query in range(STRIP) for half in range(2)}
    for (_, half), cell in cells.items():
        builder.store(_offset_correction(builder, terms, half), cell)
    with for_range(builder, builder.lshr(stride, I64(2))) as loop:
        for (query, half), cell in cells.items():
            rows = fetch(builder, panels, _panel_offset(builder, stride, half, loop.index), Vector(I8, _VECTOR_BYTES))
            four = _query_codes(builder, codes, stride, query, loop.index, LANES)
            builder.store(call(builder, "llvm.x86.avx512.vpdpbusd.512", _SUMS, builder.load(cell), four, rows), cell)
    yield {place: builder.sitofp(builder.load(cell), _FLOATS) for place, cell in cells.items()}


def _avx2_block(builder: Any, codes: Any, stride: Any, panels: Any, queries: range, half: int) -> Block:
    """Four queries by 16 rows, summed in 16 bits through each segment and widened once at its end.

    A pair of products cannot saturate, since queries have 7 bits. Sums may wrap on the way, but they start
    from the correction for the queries' offset, and the codes are scaled so that they end within range.
    """
    shorts, eight, steps = Vector(I16, 16), Vector(I32, 8), SEGMENT // 4
    n_segments = builder.udiv(builder.add(stride, I64(SEGMENT + 3)), I64(SEGMENT + 4))
    n_steps = builder.sub(builder.lshr(stride, I64(2)), n_segments)
    places = list(product(queries, range(2)))
    narrow = {place: alloca_once(builder, shorts) for place in places}
    wide = {place: alloca_once_value(builder, eight(None)) for place in places}

    def rows(step: Any, side: int, kind: Any) -> Any:
        return fetch(builder, panels, builder.add(_panel_offset(builder, stride, half, step), I64(32 * side)), kind)

    def multiply(step: Any) -> None:
        for (query, side), cell in narrow.items():
            four = _query_codes(builder, codes, stride, query, step, 8)
            pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, four, rows(step, side, four.type))
            builder.store(llvm.settled(builder, builder.add(builder.load(cell), pairs)), cell)

    @contextmanager
    def segment(number: Any) -> Iterator[Any]:
        for (_, side), cell in narrow.items():
            builder.store(rows(builder.add(n_steps, number), side, shorts), cell)
        yield builder.mul(number, I64(steps))
        for place, cell in wide.items():
            sums = call(builder, "llvm.x86.avx2.pmadd.wd", eight, builder.load(narrow[place]), shorts([1] * 16))
            builder.store(builder.add(builder.load(cell), sums), cell)

    n_whole = builder.udiv(n_steps, I64(steps))
    with for_range(builder, n_whole) as whole, segment(whole.index) as first:
        for step in range(steps):
            multiply(builder.add(first, I64(step)))
    with (
        builder.if_then(builder.icmp_signed("<", n_whole, n_segments)),
        segment(n_whole) as first,
        for_range(builder, n_steps, first) as last,
    ):
        multiply(last.index)
    block = {}
    for query in queries:
        front, back = builder.load(wide[query, 0]), builder.load(wide[query, 1])
        block[query, half] = builder.sitofp(llvm.shuffle(builder, front, back, range(LANES)), _FLOATS)
    return block


def _avx2_blocks(builder: Any, codes: Any, stride: Any, panels: Any, terms: Any) -> Iterator[Block]:
    for first, half in product(range(0, STRIP, 4), range(2)):
        yield _avx2_block(builder, codes, stride, panels, range(first, first + 4), half)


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
    "vnni": _strip_test(_vnni_blocks),
    "avx2": _strip_test(_avx2_blocks),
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
