"""Functions on the SIMD vectors of `lanes_type`, for use in kernels.

Loads and stores take a C-ordered array and an offset into it as if it were flat. A *mask* is an integer with one bit
for each lane, as a comparison gives.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numba
from numba import types
from numba.core import cgutils

from nearfit.runtime import llvm
from nearfit.runtime.lanes_type import LANES as LANES
from nearfit.runtime.lanes_type import LanesType, broadcast, vector_type
from nearfit.runtime.llvm import (
    I1,
    I8,
    I32,
    I64,
    VOID,
    Builder,
    Context,
    Intrinsic,
    NumbaType,
    Signature,
    Typed,
    Value,
    Values,
    Vector,
    call,
    intrinsic,
)

# A vector, as kernels annotate it. It exists only in compiled code, where numba checks its type.
Lanes: TypeAlias = Any

ALL_LANES = (1 << LANES) - 1

# Emits an operation on vectors, given a builder and then its operands.
Emit = Callable[..., Value]


def _lanewise(emit: Emit, *kinds: NumbaType) -> Typed:
    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return emit(builder, *broadcast(context, builder, signature.args, arguments))

    return vector_type(*kinds)(*kinds), lower


def _builtin(name: str) -> Emit:
    def emit(builder: Builder, *operands: Value) -> Value:
        kind = operands[0].type
        return call(builder, f"llvm.{name}.{llvm.suffix(kind)}", kind, *operands)

    return emit


def _larger(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _add(builder: Builder, left: Value, right: Value) -> Value:
    return builder.fadd(left, right)


# Lane by lane. If either is NaN, `larger` and `smaller` give their second operand.
absolute = intrinsic(lambda _, a: _lanewise(_builtin("fabs"), a))
root = intrinsic(lambda _, a: _lanewise(_builtin("sqrt"), a))
rounded = intrinsic(lambda _, a: _lanewise(_builtin("rint"), a))
floored = intrinsic(lambda _, a: _lanewise(_builtin("floor"), a))
bit_counts = intrinsic(lambda _, a: _lanewise(_builtin("ctpop"), a))
multiply_add = intrinsic(lambda _, a, b, c: _lanewise(_builtin("fmuladd"), a, b, c))
larger = intrinsic(lambda _, a, b: _lanewise(_larger, a, b))
smaller = intrinsic(lambda _, a, b: _lanewise(_smaller, a, b))


def _combined(builder: Builder, combine: Emit, vector: Value, steps: Iterable[int]) -> Value:
    """Each lane combined with the one a step away, for each step in turn."""
    for step in steps:
        partners = llvm.shuffle(builder, vector, vector, [lane ^ step for lane in range(vector.type.count)])
        vector = combine(builder, vector, partners)
    return vector


def _reduction(combine: Emit, lanes: LanesType, steps: Iterable[int]) -> Typed:
    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        steps_within = [step for step in steps if step < lanes.count]
        return builder.extract_element(_combined(builder, combine, arguments[0], steps_within), I32(0))

    return lanes.dtype(lanes), lower


# A vector to a number. `total` sums neighbouring lanes first, in the same order on every processor.
total = intrinsic(lambda _, a: _reduction(_add, a, (1, 2, 4, 8)))
greatest = intrinsic(lambda _, a: _reduction(_larger, a, (8, 4, 2, 1)))
least = intrinsic(lambda _, a: _reduction(_smaller, a, (8, 4, 2, 1)))


@intrinsic
def pair_totals(_: Context, vector: LanesType) -> Typed:
    """Lanes 0 and 1 of each four receive the sum of all such lanes, and so do lanes 2 and 3."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return _combined(builder, _add, arguments[0], (1, 4, 8))

    return vector(vector), lower


@intrinsic
def bit_count(_: Context, mask: NumbaType) -> Typed:
    """The number of lanes in a mask."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), lower


@intrinsic
def lowest_bit(_: Context, mask: NumbaType) -> Typed:
    """The first lane in a mask. `mask &= mask - 1` then removes it."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.cttz(arguments[0], I1(0))

    return types.int64(types.int64), lower


@intrinsic
def first_lanes(_: Context, count: NumbaType) -> Typed:
    """The mask of the first `count` lanes, or of them all. `count` must be positive."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        n_unwanted = call(builder, "llvm.smax.i64", I64, builder.sub(I64(LANES), arguments[0]), I64(0))
        return builder.lshr(I64(ALL_LANES), n_unwanted)

    return types.int64(types.int64), lower


@intrinsic
def branchless(_: Context, condition: NumbaType, chosen: NumbaType, otherwise: NumbaType) -> Typed:
    """`chosen if condition else otherwise` for integers, where the processor could not predict a branch."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        result = builder.select(*arguments)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), lower


@intrinsic
def filled(_: Context, value: NumbaType) -> Typed:
    """A vector with `value`, of whatever type it has, in every lane."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return llvm.splat(builder, arguments[0], LANES)

    return LanesType(value)(value), lower


@intrinsic
def counting_from(_: Context, first: NumbaType) -> Typed:
    """The int32 vector first, first + 1, and so on."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.add(llvm.splat(builder, arguments[0], LANES), Vector(I32, LANES)(list(range(LANES))))

    return LanesType(types.int32)(types.int32), lower


@intrinsic
def where(_: Context, mask: NumbaType, chosen: NumbaType, otherwise: NumbaType) -> Typed:
    """`chosen` in the lanes of the mask, and `otherwise` in the rest."""
    lanes = vector_type(chosen, otherwise)

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        choices = broadcast(context, builder, signature.args[1:], arguments[1:])
        return builder.select(llvm.to_flags(builder, arguments[0], lanes.count), *choices)

    return lanes(types.int64, chosen, otherwise), lower


def _conversion(instruction: str, dtype: NumbaType) -> Intrinsic:
    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return getattr(builder, instruction)(arguments[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, vector: (LanesType(dtype, vector.count)(vector), lower))


narrowed = _conversion("fptrunc", types.float32)
as_floats = _conversion("sitofp", types.float32)
as_integers = _conversion("fptosi", types.int32)
low_bytes = _conversion("trunc", types.uint8)
float_bits = _conversion("bitcast", types.int32)
from_float_bits = _conversion("bitcast", types.float32)


def _element_pointer(context: Context, builder: Builder, signature: Signature, arguments: Values, count: int) -> Value:
    """A pointer to `count` elements, from arguments that start (array, offset). Checked when numba checks bounds."""
    array, offset = arguments[:2]
    fields = context.make_array(signature.args[0])(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for index in (offset, builder.add(offset, I64(count - 1))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [offset])


def _loader(count: int) -> Intrinsic:
    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        source = _element_pointer(context, builder, signature, arguments, count)
        vector = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(source, vector.as_pointer()), align=1)

    return intrinsic(lambda _, array, offset: (LanesType(array.dtype, count)(array, types.int64), lower))


load = _loader(LANES)
load_eight = _loader(8)


def _store_register(builder: Builder, register: Value, target: Value) -> None:
    builder.store(register, builder.bitcast(target, register.type.as_pointer()), align=1)


@intrinsic
def store(_: Context, array: NumbaType, offset: NumbaType, vector: LanesType) -> Typed:
    """Store a whole vector."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        target = _element_pointer(context, builder, signature, arguments, vector.count)
        _store_register(builder, arguments[2], target)

    return types.void(array, types.int64, vector), lower


def _compress_sixteen(context: Context, builder: Builder, register: Value, mask: Value) -> Value:
    name = f"llvm.x86.avx512.mask.compress.{llvm.suffix(register.type)}"
    return call(builder, name, register.type, register, register, llvm.to_flags(builder, mask, LANES))


def _compress_eight(context: Context, builder: Builder, register: Value, mask: Value) -> Value:
    # For each mask, the lanes that are in it and then those that are not.
    orders = bytes(lane for bits in range(256) for lane in sorted(range(8), key=lambda lane: ~bits >> lane & 1))
    table = builder.ptrtoint(context.insert_const_bytes(builder.module, orders, "lane_orders"), I64)
    order = builder.zext(llvm.fetch(builder, table, builder.mul(mask, I64(8)), Vector(I8, 8)), Vector(I32, 8))
    return call(builder, "llvm.x86.avx2.permd", order.type, builder.bitcast(register, order.type), order)


def _compress_one(context: Context, builder: Builder, register: Value, mask: Value) -> Value:
    return register


def fits_one_register() -> bool:
    """Whether this processor holds a whole vector of 32-bit lanes in one register."""
    return llvm.has_feature("avx512f")


def _compression() -> tuple[int, Emit]:
    """The most lanes that this processor compresses at once, and how it moves a mask's lanes to their front."""
    if fits_one_register():
        return LANES, _compress_sixteen
    if llvm.has_feature("avx2"):
        return 8, _compress_eight
    return 1, _compress_one


@intrinsic
def store_chosen(_: Context, array: NumbaType, offset: NumbaType, vector: LanesType, mask: NumbaType) -> Typed:
    """Store the 32-bit lanes in a mask, one after another. The rest of a whole vector may be overwritten."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        values, mask = arguments[2:]
        target = _element_pointer(context, builder, signature, arguments, LANES)
        size, compress = _compression()
        for first in range(0, LANES, size):
            register_mask = builder.and_(builder.lshr(mask, I64(first)), I64((1 << size) - 1))
            register = llvm.shuffle(builder, values, values, range(first, first + size))
            _store_register(builder, compress(context, builder, register, register_mask), target)
            target = builder.gep(target, [builder.ctpop(register_mask)])

    return types.void(array, types.int64, vector, types.int64), lower


@intrinsic
def prefetch(_: Context, address: NumbaType) -> Typed:
    """Start to bring an address into the cache. Any address is safe."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        for_reading = I32(0)
        locality = I32(2)
        data_cache = I32(1)
        target = llvm.pointer(builder, arguments[0], 0, I8)
        call(builder, "llvm.prefetch.p0", VOID, target, for_reading, locality, data_cache)

    return types.void(types.int64), lower
