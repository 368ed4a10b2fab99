"""The inner loop of the Euclidean screens: dot products of a strip of 8 queries with a tile of 32 rows.

The products are tested while they are still in registers. Only the product itself depends on the processor, and an
`InstructionSet` describes it. A tile is two panels of int8 codes, each [width / 4][16 rows][4 columns].
The queries' codes lie one query after another.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from numba import types
from numba.core.cgutils import alloca_once_value

from nearfit.runtime import llvm
from nearfit.runtime.lanes import LANES
from nearfit.runtime.llvm import (
    F32,
    I8,
    I32,
    I64,
    Builder,
    Context,
    Intrinsic,
    Signature,
    Value,
    Values,
    Vector,
    call,
    fetch,
    intrinsic,
    pointer,
    splat,
)
from nearfit.search.dense.screen import Costs

STRIP = 8
TILE = 2 * LANES
# A tile's terms are float32[ROW_TERMS][TILE], and these name their lines. A query has the first three too.
ROW_TERMS = 4
SCALE, SQUARE, ERROR, OFFSET_CORRECTION = range(ROW_TERMS)
# A query's terms are float32[QUERY_TERMS], and these name the rest of them.
QUERY_TERMS = 8
DOT_FACTOR, ERROR_FACTOR, THRESHOLD, CEILING = range(ROW_TERMS, QUERY_TERMS)
# With `short_sums`, this many columns are summed in two 16-bit lanes, which take alternate pairs of them.
SEGMENT = 32

# The size of a float32, an int32, or the codes of four columns.
WORD_BYTES = 4
VECTOR_BYTES = WORD_BYTES * LANES
INTEGERS = Vector(I32, LANES)
FLOATS = Vector(F32, LANES)


class Strip(NamedTuple):
    """What a tile product is given, as LLVM's 64-bit integers."""

    source: Value  # the address of the batch's query codes or, for BLAS, of its finished products
    stride: Value  # the bytes for each query there, and for each row in the panels
    first_query: Value  # the strip's first slot in the batch
    n_queries: Value  # how many queries there are from that one on. The products of any others may be left out.
    tile: Value  # the tile's number in this call
    panels: Value  # the address of the tile's panels
    terms: Value  # the address of the tile's terms
    scratch: Value  # the address of int32[TILE][TILE], which lasts from one strip to the next


# Vectors of float32 dot products, by (query in the strip, half of the tile).
Products = dict[tuple[int, int], Value]
# Emits all of a strip's products, as many at a time as the registers hold.
TileProduct = Callable[[Builder, Strip], Iterator[Products]]


class Packing(NamedTuple):
    """How coordinates are rounded to codes and laid out. A row's codes are always signed, from -127 to 127."""

    query_levels: int  # a query's codes lie within ± this
    query_offset: int  # and then have this added, if the product needs them unsigned
    width_unit: int  # codes are padded with zeros to a multiple of this many columns, and of 4
    # Whether the product sums each segment in 16 bits. If so, codes are scaled to fit, and four more bytes for each
    # segment follow a row's codes: the two 16-bit sums that undo the queries' offset.
    short_sums: bool = False


def _no_set_up(context: Context, builder: Builder) -> None:
    return None


def _portable_signed_products(builder: Builder, left: Value, right: Value) -> Value:
    """The products, summed in pairs. LLVM knows this pattern for every processor."""
    products = builder.mul(*(builder.sext(codes, Vector(I32, VECTOR_BYTES)) for codes in (left, right)))
    evens, odds = (llvm.shuffle(builder, products, products, range(first, VECTOR_BYTES, 2)) for first in range(2))
    return builder.add(evens, odds)


class InstructionSet(NamedTuple):
    """All that the Euclidean screen needs to know of a processor."""

    name: str  # as NEARFIT_SCREEN gives it
    is_available: Callable[[], bool]
    packing: Packing | None  # None if rows are not packed, and BLAS multiplies them in float32
    product: TileProduct
    costs: Costs
    narrowest: int = 1  # the fewest columns for which it beats the next set
    set_up: Callable[[Context, Builder], None] = _no_set_up  # emitted at the start of each call
    # From two vectors of 64 codes, each from -127 to 127, a vector of integers that add up to their dot product.
    signed_products: Callable[[Builder, Value, Value], Value] = _portable_signed_products


def _row_term(builder: Builder, strip: Strip, term: int, half: int) -> Value:
    return fetch(builder, strip.terms, (2 * term + half) * VECTOR_BYTES, FLOATS)


def offset_correction(builder: Builder, strip: Strip, half: int) -> Value:
    """What to add to a half's integer products to undo the queries' offset."""
    return builder.fptosi(_row_term(builder, strip, OFFSET_CORRECTION, half), INTEGERS)


def strip_source(builder: Builder, strip: Strip) -> Value:
    """The address of the line of `source` for the strip's first query."""
    return builder.add(strip.source, builder.mul(strip.first_query, strip.stride))


def query_codes(builder: Builder, strip: Strip, query: int, step: Value, n_rows: int) -> Value:
    """The codes of one query in the strip for the four columns from 4 · step, repeated for `n_rows` rows."""
    offset = builder.add(builder.mul(strip.stride, I64(query)), builder.mul(step, I64(WORD_BYTES)))
    four_codes = fetch(builder, strip_source(builder, strip), offset, I32)
    return builder.bitcast(splat(builder, four_codes, n_rows), Vector(I8, WORD_BYTES * n_rows))


def panel_offset(builder: Builder, strip: Strip, half: int, step: Value) -> Value:
    """How many bytes past `panels` a half's codes lie for the four columns from 4 · step."""
    return builder.add(builder.mul(strip.stride, I64(half * LANES)), builder.mul(step, I64(VECTOR_BYTES)))


def by_four_queries(some_products: Callable[[Builder, Strip, range, int], Products]) -> TileProduct:
    """A product from a function of four of a strip's queries and one half of the tile. Padding is skipped."""

    def product(builder: Builder, strip: Strip) -> Iterator[Products]:
        for first in range(0, STRIP, 4):
            with builder.if_then(builder.icmp_signed(">", strip.n_queries, I64(first)), likely=True):
                for half in range(2):
                    yield some_products(builder, strip, range(first, first + 4), half)

    return product


def stored_products(builder: Builder, address: Value, stride: Value, kind: Vector) -> Products:
    """Load a strip's products from memory, where each query's lie `stride` bytes after the last's."""
    products = {}
    for query in range(STRIP):
        for half in range(2):
            offset = builder.add(builder.mul(stride, I64(query)), I64(half * VECTOR_BYTES))
            products[query, half] = fetch(builder, address, offset, kind)
    return products


def _is_any(builder: Builder, flags: Value) -> Value:
    return builder.icmp_unsigned("!=", llvm.to_bits(builder, flags), I64(0))


def strip_test(product: TileProduct) -> Intrinsic:
    """An intrinsic whose bit 2 · query + half is set where one of those 16 rows may lie within the limit.

    With e the rounding errors and R = limit + e_q, a row may if ‖q̂ - x̂‖² ≤ (R + e_x)². Expanded, that is
    ‖x̂‖² - e_x² - 2 q̂·x̂ - 2 R e_x ≤ R² - ‖q̂‖².

    It takes a tuple of the fields of a `Strip`, the address of the strip's query terms, a factor just under 1 for
    ‖x̂‖², and an address `out`. Where any row may, the products times the rows' scales are written to `out`.
    """

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        fields, query_terms, shrink, out = arguments
        strip = Strip(*(builder.extract_value(fields, field) for field in range(len(Strip._fields))))
        hits = alloca_once_value(builder, I64(0))

        def query_term(query: int, term: int) -> Value:
            return splat(builder, fetch(builder, query_terms, WORD_BYTES * (query * QUERY_TERMS + term), F32), LANES)

        def multiply_add(*operands: Value) -> Value:
            return call(builder, "llvm.fmuladd.v16f32", FLOATS, *operands)

        for products in product(builder, strip):
            scaled = {}
            flags = {}
            any_flags = Vector(llvm.I1, LANES)(None)
            for (query, half), dots in products.items():
                scale, square, error = (_row_term(builder, strip, term, half) for term in (SCALE, SQUARE, ERROR))
                bound = builder.fsub(builder.fmul(square, splat(builder, shrink, LANES)), builder.fmul(error, error))
                scaled[query, half] = builder.fmul(dots, scale)
                bound = multiply_add(error, query_term(query, ERROR_FACTOR), bound)
                bound = multiply_add(scaled[query, half], query_term(query, DOT_FACTOR), bound)
                flags[query, half] = builder.fcmp_unordered("<=", bound, query_term(query, THRESHOLD))
                any_flags = builder.or_(any_flags, flags[query, half])
            with builder.if_then(_is_any(builder, any_flags), likely=False):
                for (query, half), dots in scaled.items():
                    place = 2 * query + half
                    builder.store(dots, pointer(builder, out, place * VECTOR_BYTES, FLOATS), align=4)
                    hit = builder.select(_is_any(builder, flags[query, half]), I64(1 << place), I64(0))
                    builder.store(builder.or_(builder.load(hits), hit), hits)
        return builder.load(hits)

    signature = types.int64(types.UniTuple(types.int64, len(Strip._fields)), types.int64, types.float32, types.int64)
    return intrinsic(lambda _, strip, query_terms, shrink, out: (signature, lower))


def set_up_step(emit: Callable[[Context, Builder], None]) -> Intrinsic:
    """An instruction set's `set_up`, as an intrinsic with no arguments."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        emit(context, builder)

    return intrinsic(lambda _: (types.void(), lower))
