"""A SIMD vector type for kernels, and its operators, so that kernels are plain Python and still use whole registers.

Vectors support + - * & | ^ << and an unsigned >>, with numbers broadcast. A comparison gives an integer with one
bit for each lane. LLVM splits a vector that is wider than the processor's registers, so the same code serves every
processor. A kernel does not name its operators, so all of this module is part of every kernel's key in the cache.
"""

import operator
from collections.abc import Callable, Sequence

from numba import extending, types
from numba.core.datamodel import DataModelManager

from nearfit.runtime.llvm import Builder, Context, NumbaType, Signature, Value, Values, Vector, splat, to_bits

LANES = 16

# Each operator's instruction on integers. That on floats has an "f" in front.
_ARITHMETIC = {
    operator.add: "add",
    operator.iadd: "add",
    operator.sub: "sub",
    operator.isub: "sub",
    operator.mul: "mul",
    operator.imul: "mul",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


class LanesType(types.Type):
    """numba's type for a vector of `count` numbers."""

    def __init__(self, dtype: NumbaType, count: int = LANES) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, Vector(element, lanes.count))


def vector_type(*kinds: NumbaType) -> LanesType:
    """The first of these types that is a vector's."""
    return next(kind for kind in kinds if isinstance(kind, LanesType))


def broadcast(context: Context, builder: Builder, kinds: Sequence[NumbaType], values: Values) -> list[Value]:
    """Operands that are vectors or numbers, with each number cast and spread to match the vectors."""
    lanes = vector_type(*kinds)
    return [
        value if kind == lanes else splat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(function: Callable[..., object]) -> None:
    def result_type(left: NumbaType, right: NumbaType) -> NumbaType | None:
        if not (isinstance(left, LanesType) or isinstance(right, LanesType)):
            return None
        return types.int64 if function in _COMPARISONS else vector_type(left, right)

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        is_float = isinstance(vector_type(*signature.args).dtype, types.Float)
        left, right = broadcast(context, builder, signature.args, arguments)
        if function in _COMPARISONS:
            compare = builder.fcmp_ordered if is_float else builder.icmp_signed
            return to_bits(builder, compare(_COMPARISONS[function], left, right))
        instruction = f"f{_ARITHMETIC[function]}" if is_float else _ARITHMETIC[function]
        return getattr(builder, instruction)(left, right)

    extending.type_callable(function)(lambda context: result_type)
    for operands in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        extending.lower_builtin(function, *operands)(lower)


def _register() -> None:
    extending.register_model(LanesType)(_LanesModel)
    for function in (*_ARITHMETIC, *_COMPARISONS):
        _define_operator(function)


_register()
