"""Runs the AVX-512 kernels with their two special instructions spelt out. `test_runtime` starts it with no cache."""

import numpy as np

from nearfit.runtime import llvm
from nearfit.runtime.llvm import I32, Vector, call

llvm.has_feature = lambda name: name.startswith("avx512")
modelled = set()


def portable_call(builder, name, result, *operands):
    if "mask.compress" in name:
        modelled.add("compress")
        values, rest, flags = operands
        return call(builder, f"llvm.experimental.vector.compress.{llvm.suffix(result)}", result, values, flags, rest)
    if "vpdpbusd" in name:
        modelled.add("vpdpbusd")
        sums, unsigned, signed = operands
        products = builder.mul(builder.zext(unsigned, Vector(I32, 64)), builder.sext(signed, Vector(I32, 64)))
        for byte in range(4):
            sums = builder.add(sums, llvm.shuffle(builder, products, products, range(byte, 64, 4)))
        return sums
    return call(builder, name, result, *operands)


llvm.call = portable_call

from nearfit.search.dense import index, points  # noqa: E402

X = np.random.default_rng(0).normal(size=(3000, 37))
gaps = X[:45, None] - X[45:]
for kind, p, method in [
    (points.EUCLIDEAN, 2, "screen"),
    (points.EUCLIDEAN, 2, "tree"),
    (points.MANHATTAN, 1, "screen"),
]:
    found = index.DenseIndex(X[45:], kind, p, method).query(X[:45], 20)
    print(np.array_equal(found.rows, np.argsort(np.linalg.norm(gaps, p, axis=2), axis=1)[:, :20]))
print(*sorted(modelled))
