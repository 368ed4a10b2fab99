"""A SIMD vector type for kernels, so that they are plain Python and still use whole registers.

Vectors support + - * & | ^ << and an unsigned >>, with numbers broadcast. A comparison gives an integer with one
bit for each lane. Loads and stores take a C-ordered array and an offset into it as if it were flat. LLVM splits a
vector that is wider than the processor's registers, so the same code serves every processor.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from nearfit.runtime import llvm
from nearfit.runtime.llvm import I1, I8, I32, I64, VOID, Vector, call, intrinsic

LANES = 16
ALL_LANES = (1 << LANES) - 1


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, Vector(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


register_model(Lanes)(_LanesModel)


def _vector_type(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _broadcast(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    lanes = _vector_type(*kinds)
    return [
        value if kind == lanes else llvm.splat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(function: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        lanes = _vector_type(left, right)
        return types.int64 if lanes and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floating = isinstance(_vector_type(*signature.args).dtype, types.Float)
        result = emit(builder, floating, *_broadcast(context, builder, signature.args, arguments))
        return llvm.to_bits(builder, result) if compares else result

    type_callable(function)(lambda context: typer)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, floating, *operands: getattr(builder, "f" * floating + name)(*operands)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, floating, *pair: (builder.fcmp_ordered if floating else builder.icmp_signed)(sign, *pair)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), _arithmetic(_name))
    _define_operator(getattr(operator, f"i{_name}"), _arithmetic(_name))
for _name, _instruction in {"and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"}.items():
    _define_operator(getattr(operator, _name), _arithmetic(_instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_sign), compares=True)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_broadcast(context, builder, signature.args, arguments))

    return _vector_type(*kinds)(*kinds), lower


def _builtin(name: str) -> Callable[..., Any]:
    return lambda builder, *args: call(builder, f"llvm.{name}.{llvm.suffix(args[0].type)}", args[0].type, *args)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(sign, left, right), left, right)


def _add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right)


def _combined(builder: Any, combine: Callable[..., Any], vector: Any, steps: Iterable[int]) -> Any:
    """Each lane combined with the one a step away, for each step in turn."""
    for step in steps:
        partners = llvm.shuffle(builder, vector, vector, [lane ^ step for lane in range(vector.type.count)])
        vector = combine(builder, vector, partners)
    return vector


def _reduction(combine: Callable[..., Any], lanes: Lanes, steps: Iterable[int]) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        within = [step for step in steps if step < lanes.count]
        return builder.extract_element(_combined(builder, combine, arguments[0], within), I32(0))

    return lanes.dtype(lanes), lower


@intrinsic
def pair_totals(_: Any, vector: Any) -> Any:
    """Lanes 0 and 1 of each four receive the sum of all such lanes, and so do lanes 2 and 3."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _combined(builder, _add, arguments[0], (1, 4, 8))

    return vector(vector), lower


absolute = intrinsic(lambda _, a: _lanewise(_builtin("fabs"), a))
root = intrinsic(lambda _, a: _lanewise(_builtin("sqrt"), a))
rounded = intrinsic(lambda _, a: _lanewise(_builtin("rint"), a))
floored = intrinsic(lambda _, a: _lanewise(_builtin("floor"), a))
bit_counts = intrinsic(lambda _, a: _lanewise(_builtin("ctpop"), a))
multiply_add = intrinsic(lambda _, a, b, c: _lanewise(_builtin("fmuladd"), a, b, c))
larger = intrinsic(lambda _, a, b: _lanewise(_extreme(">"), a, b))
smaller = intrinsic(lambda _, a, b: _lanewise(_extreme("<"), a, b))
# Sums neighbouring lanes first, in the same order on every processor.
total = intrinsic(lambda _, a: _reduction(_add, a, (1, 2, 4, 8)))
greatest = intrinsic(lambda _, a: _reduction(_extreme(">"), a, (8, 4, 2, 1)))
least = intrinsic(lambda _, a: _reduction(_extreme("<"), a, (8, 4, 2, 1)))
bit_count = intrinsic(lambda _, bits: (types.int64(types.int64), lambda c, builder, s, args: builder.ctpop(args[0])))
lowest_bit = intrinsic(
    lambda _, bits: (types.int64(types.int64), lambda c, builder, s, args: builder.cttz(args[0], I1(0)))
)


@intrinsic
def filled(_: Any, value: Any) -> Any:
    """A vector with `value`, of whatever type it has, in every lane."""
    return Lanes(value)(value), lambda context, builder, signature, args: llvm.splat(builder, args[0], LANES)


@intrinsic
def counting_from(_: Any, first: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(llvm.splat(builder, arguments[0], LANES), Vector(I32, LANES)(list(range(LANES))))

    return Lanes(types.int32)(types.int32), lower


@intrinsic
def where(_: Any, bits: Any, chosen: Any, otherwise: Any) -> Any:
    lanes = _vector_type(chosen, otherwise)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = _broadcast(context, builder, signature.args[1:], arguments[1:])
        return builder.select(llvm.to_flags(builder, arguments[0], lanes.count), *choices)

    return lanes(types.int64, chosen, otherwise), lower


def _conversion(instruction: str, dtype: Any) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(arguments[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, vector: (Lanes(dtype, vector.count)(vector), lower))


narrowed = _conversion("fptrunc", types.float32)
as_floats = _conversion("sitofp", types.float32)
as_integers = _conversion("fptosi", types.int32)
low_bytes = _conversion("trunc", types.uint8)
float_bits = _conversion("bitcast", types.int32)
from_float_bits = _conversion("bitcast", types.float32)


def _element(context: Any, builder: Any, kind: Any, arguments: Any, count: Any) -> Any:
    """A pointer to `count` elements, from arguments that start (array, offset). Checked when numba checks bounds."""
    array, offset = arguments[:2]
    fields = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        with builder.if_then(builder.icmp_signed(">", count, I64(0))):
            for index in (offset, builder.add(offset, builder.sub(count, I64(1)))):
                cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [offset])


def _loader(count: int) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _element(context, builder, signature.args[0], arguments, I64(count))
        vector = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(source, vector.as_pointer()), align=1)

    return intrinsic(lambda _, array, offset: (Lanes(array.dtype, count)(array, types.int64), lower))


load, load_eight = _loader(LANES), _loader(8)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _element(context, builder, array, arguments, I64(vector.count))
        builder.store(arguments[2], builder.bitcast(target, arguments[2].type.as_pointer()), align=1)

    return types.void(array, types.int64, vector), lower


def _compressed(context: Any, builder: Any, values: Any, bits: Any) -> Any:
    """One register, with the chosen lanes moved to its front."""
    kind = values.type
    if kind.count == LANES:
        flags = llvm.to_flags(builder, bits, LANES)
        return call(builder, f"llvm.x86.avx512.mask.compress.{llvm.suffix(kind)}", kind, values, values, flags)
    if kind.count == 1:
        return values
    orders = bytes(lane for mask in range(256) for lane in sorted(range(8), key=lambda lane: ~mask >> lane & 1))
    table = builder.ptrtoint(context.insert_const_bytes(builder.module, orders, "lane_orders"), I64)
    order = builder.zext(llvm.fetch(builder, table, builder.mul(bits, I64(8)), Vector(I8, 8)), Vector(I32, 8))
    return call(builder, "llvm.x86.avx2.permd", order.type, builder.bitcast(values, order.type), order)


@intrinsic
def store_chosen(_: Any, array: Any, offset: Any, vector: Any, bits: Any) -> Any:
    """Store the 32-bit lanes whose bits are set, one after another. The rest of a whole vector may be overwritten."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, bits = arguments[2:]
        target = _element(context, builder, array, arguments, I64(LANES))
        size = LANES if llvm.has_feature("avx512f") else 8 if llvm.has_feature("avx2") else 1
        for first in range(0, LANES, size):
            own = builder.and_(builder.lshr(bits, I64(first)), I64((1 << size) - 1))
            packed = _compressed(
                context, builder, llvm.shuffle(builder, values, values, range(first, first + size)), own
            )
            builder.store(packed, builder.bitcast(target, packed.type.as_pointer()), align=1)
            target = builder.gep(target, [builder.ctpop(own)])

    return types.void(array, types.int64, vector, types.int64), lower


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, "llvm.prefetch.p0", VOID, llvm.pointer(builder, arguments[0], 0, I8), I32(0), I32(2), I32(1))

    return types.void(types.int64), lower
