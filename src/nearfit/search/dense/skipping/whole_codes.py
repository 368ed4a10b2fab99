"""Whole rows at one byte a column, for a closer look at the few that a prefix does not rule out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.core.cgutils import alloca_once_value, for_range

from nearfit.runtime import llvm
from nearfit.runtime.arrays import Array, Floats, Ints, aligned_zeros, round_up, spans
from nearfit.runtime.jit import pasted
from nearfit.runtime.lanes import LANES, Lanes, load, lowest_bit
from nearfit.runtime.llvm import I8, I32, I64, Builder, Context, Intrinsic, Signature, Value, Values, Vector
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.codes import encode_into, encode_queries
from nearfit.search.dense.points import Points
from nearfit.search.dense.shortlist import Search
from nearfit.search.dense.sifting import SLACK, bounds_of
from nearfit.search.dense.space import Space
from nearfit.search.dense.tiles import ERROR, SCALE, SQUARE, VECTOR_BYTES, InstructionSet, Packing

_SIGNED_BYTES = Packing(query_levels=127, query_offset=0, width_unit=VECTOR_BYTES)
_N_TERMS = 3
_CELLS_PER_TASK = 1 << 20


class WholeCodes(NamedTuple):
    """Rows one after another. With a stride of 0 there are none, since the rows were not shortened."""

    stride: int
    codes: Array  # flat (n_places, stride) signed bytes
    terms: Floats  # (3, n_places): each row's scale, ‖x̂‖² and e


class WholeQueries(NamedTuple):
    """A batch of queries in the same form."""

    codes: Array  # flat (n_slots, stride)
    terms: Floats  # (n_slots, QUERY_TERMS)
    products: Floats  # (LANES,) scratch


NO_WHOLE_CODES = WholeCodes(0, np.empty(0, np.uint8), np.empty((_N_TERMS, 0), np.float32))
_NO_WHOLE_QUERIES = WholeQueries(np.empty(0, np.uint8), np.empty((0, 0), np.float32), np.empty(0, np.float32))


def encode_whole_rows(space: Space, points: Points, order: Ints) -> WholeCodes:
    """The codes of the rows numbered in `order`."""
    stride = round_up(points.width, VECTOR_BYTES)
    whole = WholeCodes(
        stride, aligned_zeros((len(order) * stride,), np.uint8), np.empty((_N_TERMS, len(order)), np.float32)
    )

    def encode(places: slice) -> None:
        rows = order[places].astype(np.int64)
        terms = np.empty((len(rows), _N_TERMS), np.float32)
        encode_into(space, points, rows, _SIGNED_BYTES, stride, whole.codes[places.start * stride :], terms)
        whole.terms[:, places] = terms.T

    thread_map(encode, spans(len(order), _CELLS_PER_TASK // stride))
    return whole


def encode_whole_queries(whole: WholeCodes, search: Search) -> WholeQueries:
    """A search's queries, to go with some rows."""
    if not whole.stride:
        return _NO_WHOLE_QUERIES
    codes, terms = encode_queries(search.space, search.queries, search.best.asked, _SIGNED_BYTES, whole.stride)
    return WholeQueries(codes, terms, np.zeros(LANES, np.float32))


def dot_product(instruction_set: InstructionSet) -> Intrinsic:
    """An intrinsic for the dot product of so many signed bytes, in whole vectors, at two addresses."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        *addresses, size = arguments

        def products_at(offset: Value) -> Value:
            factors = [llvm.fetch(builder, address, offset, Vector(I8, VECTOR_BYTES)) for address in addresses]
            return instruction_set.signed_products(builder, *factors)

        sums = alloca_once_value(builder, products_at(I64(0)))
        with for_range(builder, builder.udiv(size, I64(VECTOR_BYTES)), start=I64(1)) as vector:
            products = products_at(builder.mul(vector.index, I64(VECTOR_BYTES)))
            builder.store(builder.add(builder.load(sums), products), sums)
        totals = builder.load(sums)
        return llvm.call(builder, f"llvm.vector.reduce.add.{llvm.suffix(totals.type)}", I32, totals)

    signature = types.int32(types.int64, types.int64, types.int64)
    return llvm.intrinsic(lambda _, left, right, n_bytes: (signature, lower))


def whole_bounder(instruction_set: InstructionSet) -> Callable[..., tuple[Lanes, Lanes]]:
    """The step that bounds whole rows with this instruction set."""
    dot = dot_product(instruction_set)

    @pasted
    def whole_bounds(
        whole: WholeCodes, queries: WholeQueries, slot: int, first_place: int, wanted: int
    ) -> tuple[Lanes, Lanes]:
        """Lower and upper bounds for the 16 rows from a place on. They hold only in the lanes of the mask `wanted`."""
        query = np.int64(queries.codes.ctypes.data) + slot * whole.stride
        first_row = np.int64(whole.codes.ctypes.data) + first_place * whole.stride
        while wanted:
            lane = lowest_bit(wanted)
            wanted &= wanted - 1
            queries.products[lane] = dot(query, first_row + lane * whole.stride, whole.stride)
        n_places = whole.terms.shape[1]
        products = load(queries.products, 0) * load(whole.terms, SCALE * n_places + first_place)
        squares = load(whole.terms, SQUARE * n_places + first_place)
        errors = load(whole.terms, ERROR * n_places + first_place)
        return bounds_of(products, squares, errors, queries.terms, slot, SLACK)

    return whole_bounds
