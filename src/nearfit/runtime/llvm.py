"""Small helpers for emitting LLVM instructions from numba intrinsics.

An intrinsic is a function of numba's types that returns a signature and a *lowering*, which emits the instructions.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import base, cgutils, registry, typing

Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
Values: TypeAlias = Sequence[Value]
Context: TypeAlias = base.BaseContext
Signature: TypeAlias = typing.Signature
NumbaType: TypeAlias = types.Type
Lowering: TypeAlias = Callable[[Context, Builder, Signature, Values], Value | None]
# What an intrinsic's definition returns.
Typed: TypeAlias = tuple[Signature, Lowering]
# An intrinsic as kernels see it. numba checks its types as it compiles them.
Intrinsic: TypeAlias = Callable[..., Any]

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32 = ir.FloatType()
F64 = ir.DoubleType()
VOID = ir.VoidType()
Vector = ir.VectorType


def intrinsic(definition: Callable[..., Typed]) -> Intrinsic:
    """numba's `intrinsic`, with a type that mypy can see."""
    compiled: Intrinsic = extending.intrinsic(definition)
    return compiled


@cache
def has_feature(name: str) -> bool:
    """Whether numba compiles for a processor with this feature. NUMBA_CPU_FEATURES can mask one."""
    _, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return f"+{name}" in features.split(",")


def processor_name() -> str:
    """LLVM's name for the processor that numba compiles for."""
    _, name, _ = registry.cpu_target.target_context.codegen().magic_tuple()
    return str(name)


def call(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    """Call one of LLVM's own intrinsics, which returns the type `result`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pointer(builder: Builder, address: Value, offset: Value | int, to: ir.Type) -> Value:
    """A pointer to the type `to`, `offset` bytes past an integer address."""
    if isinstance(offset, int):
        offset = I64(offset)
    start = builder.inttoptr(address, I8.as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), to.as_pointer())


def fetch(builder: Builder, address: Value, offset: Value | int, kind: ir.Type) -> Value:
    """Load a value that lies `offset` bytes past an integer address, and need not be aligned."""
    return builder.load(pointer(builder, address, offset, kind), align=1)


def settled(builder: Builder, register: Value) -> Value:
    """The same AVX register, past an empty instruction that stops LLVM from regrouping a sum until it spills."""
    return builder.asm(ir.FunctionType(register.type, [register.type]), "", "=x,0", [register], side_effect=False)


def shuffle(builder: Builder, first: Value, second: Value, lanes: Iterable[int]) -> Value:
    """The given lanes of two vectors laid end to end."""
    chosen = list(lanes)
    return builder.shuffle_vector(first, second, Vector(I32, len(chosen))(chosen))


def splat(builder: Builder, value: Value, count: int) -> Value:
    """A vector of `count` copies of a number."""
    single = builder.insert_element(Vector(value.type, count)(ir.Undefined), value, I32(0))
    return shuffle(builder, single, single, [0] * count)


def suffix(vector: ir.VectorType) -> str:
    """How LLVM names a vector type inside the name of an intrinsic."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def to_bits(builder: Builder, flags: Value) -> Value:
    """A vector of flags as an integer with one bit for each."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


def to_flags(builder: Builder, bits: Value, count: int) -> Value:
    """An integer's lowest `count` bits as a vector of flags."""
    return builder.bitcast(builder.trunc(bits, ir.IntType(count)), Vector(I1, count))


def first_flags(builder: Builder, how_many: Value, count: int) -> Value:
    """Flags for the first `how_many` of `count` lanes."""
    lanes = Vector(I32, count)(list(range(count)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(how_many, I32), count))


def masked_load(builder: Builder, source: Value, flags: Value, vector: ir.VectorType) -> Value:
    """Load the flagged lanes. The others are zero, and their memory is not touched."""
    return call(builder, f"llvm.masked.load.{suffix(vector)}.p0", vector, source, I32(1), flags, vector(None))
