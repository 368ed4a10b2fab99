"""Small helpers for emitting LLVM instructions from numba intrinsics."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core.cgutils import get_or_insert_function
from numba.core.registry import cpu_target

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64, VOID, Vector = ir.FloatType(), ir.DoubleType(), ir.VoidType(), ir.VectorType


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, with a type that mypy can see."""
    compiled: Callable[..., Any] = extending.intrinsic(definition)
    return compiled


@cache
def has_feature(name: str) -> bool:
    """Whether numba compiles for a processor with this feature. NUMBA_CPU_FEATURES can mask one."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, signature, name), arguments)


def pointer(builder: Any, address: Any, offset: Any, to: Any) -> Any:
    """A pointer to the type `to`, `offset` bytes past an integer address."""
    start = builder.inttoptr(address, I8.as_pointer())
    return builder.bitcast(builder.gep(start, [I64(offset) if isinstance(offset, int) else offset]), to.as_pointer())


def fetch(builder: Any, address: Any, offset: Any, kind: Any) -> Any:
    return builder.load(pointer(builder, address, offset, kind), align=1)


def settled(builder: Any, register: Any) -> Any:
    """The same AVX register, past an empty instruction that stops LLVM from regrouping a sum until it spills."""
    return builder.asm(ir.FunctionType(register.type, [register.type]), "", "=x,0", [register], side_effect=False)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, Vector(I32, len(lanes))(list(lanes)))


def splat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(Vector(value.type, count)(ir.Undefined), value, I32(0))
    return shuffle(builder, single, single, [0] * count)


def suffix(vector: Any) -> str:
    """How LLVM names a vector type inside the name of an intrinsic."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def to_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


def to_flags(builder: Any, bits: Any, count: int) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(count)), Vector(I1, count))


def first_flags(builder: Any, how_many: Any, count: int) -> Any:
    """Flags for the first `how_many` of `count` lanes."""
    lanes = Vector(I32, count)(list(range(count)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(how_many, I32), count))


def masked_load(builder: Any, source: Any, flags: Any, vector: Any) -> Any:
    return call(builder, f"llvm.masked.load.{suffix(vector)}.p0", vector, source, I32(1), flags, vector(None))
