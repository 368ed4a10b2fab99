"""Runs the AMX screen with its tile instructions done in software. `test_runtime` starts it with no kernel cache."""

import ctypes
import struct

import numpy as np
from llvmlite import ir

from nearfit.runtime.llvm import I64, VOID
from nearfit.runtime.threads import using_threads
from nearfit.search.dense import index, points, processor
from nearfit.search.dense.instruction_sets import amx

TILES, CONFIGURATIONS = np.zeros((8, 16, 64), np.uint8), set()
EIGHT_FULL_TILES = struct.pack("<B15x8H16x8B8x", 1, *[64] * 8, *[16] * 8)


def lines(address, stride):
    return [np.ctypeslib.as_array((ctypes.c_uint8 * 64).from_address(address + row * stride)) for row in range(16)]


def tdpbusd(sums, unsigned, signed):
    right = TILES[signed].view(np.int8).reshape(16, 16, 4).astype(np.int32)
    TILES[sums].view(np.int32)[:] += np.einsum(
        "mkb,knb->mn", TILES[unsigned].reshape(16, 16, 4).astype(np.int32), right
    )


def tilestored64(tile, address, stride):
    for line, values in zip(lines(address, stride), TILES[tile], strict=True):
        line[:] = values


MODEL = {
    "ldtilecfg": lambda address, *_: CONFIGURATIONS.add(ctypes.string_at(address, 64)),
    "tilezero": lambda tile, *_: TILES[tile].fill(0),
    "tileloadd64": lambda tile, address, stride: np.copyto(TILES[tile], lines(address, stride)),
    "tilestored64": tilestored64,
    "tdpbusd": tdpbusd,
}
CALLBACKS = {name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(function) for name, function in MODEL.items()}


def emit(builder, name, *operands):
    words = [I64(o) if isinstance(o, int) else o if o.type == I64 else builder.ptrtoint(o, I64) for o in operands]
    address = I64(ctypes.cast(CALLBACKS[name], ctypes.c_void_p).value)
    builder.call(builder.inttoptr(address, ir.FunctionType(VOID, [I64] * 3).as_pointer()), [*words, I64(0), I64(0)][:3])


amx._instruction = emit
processor.INSTRUCTION_SETS = (amx.AMX._replace(is_available=lambda: True),)
X = np.random.default_rng(0).normal(size=(800, 100))
screened = index.DenseIndex(X[45:], points.EUCLIDEAN, method="screen")
expected = np.argsort(((X[:45, None] - X[45:]) ** 2).sum(axis=2), axis=1)[:, :5]
with using_threads(1):
    print(
        np.array_equal(screened.query(X[:45], 5).rows, expected)
        and TILES.any()
        and CONFIGURATIONS == {EIGHT_FULL_TILES}
    )
