"""Calls between kernels through pointers.

numba copies a tuple argument at every call, and optimises a callee again inside each kernel that names it.
"""

import numba
from numba import types
from numba.core import cgutils
from numba.core.dispatcher import Dispatcher

from nearfit.runtime.llvm import Builder, Context, NumbaType, Signature, Typed, Value, Values, intrinsic


@intrinsic
def reference(_: Context, value: NumbaType) -> Typed:
    """A pointer to a copy on the stack, read as `pointer[0]`."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return cgutils.alloca_once_value(builder, arguments[0])

    return types.CPointer(value)(value), lower


def address_of(kernel: Dispatcher, example: object, n_integers: int) -> int:
    """Compile a kernel that takes a `reference` to a value like the example, then integers, and returns nothing."""
    kinds = (types.CPointer(numba.typeof(example)), *[types.int64] * n_integers)
    kernel.compile(kinds)
    compiled = kernel.overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_at(_: Context, address: NumbaType, pointer: NumbaType, integers: NumbaType) -> Typed:
    """Call the kernel whose address `address_of` gave, with a `reference` and a tuple of integers."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        convention = context.call_conv
        kinds = (pointer, *signature.args[2])
        values = [arguments[1], *cgutils.unpack_tuple(builder, arguments[2])]
        callee = builder.inttoptr(arguments[0], convention.get_function_type(types.none, kinds).as_pointer())
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, pointer, types.UniTuple(types.int64, len(integers))), lower
