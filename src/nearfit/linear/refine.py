"""Residuals and their gradient in twice the working precision, which lets refinement recover lost digits."""

from functools import partial
from typing import Any

import numpy as np
from numba import types

from nearfit.linear.design import Design, DesignPart, dense
from nearfit.runtime import llvm
from nearfit.runtime.arrays import Array, read_only
from nearfit.runtime.jit import inlined, kernel

_BLOCK = 64


@llvm.intrinsic
def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c with one rounding."""
    return types.float64(a, b, c), lambda context, builder, signature, arguments: builder.fma(*arguments)


@inlined
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """(high + low) + a · b, with what `high` cannot hold carried in `low`."""
    product = a * b
    total = high + product
    taken = total - high
    return total, low + (_fused(a, b, -product) + ((high - (total - taken)) + (product - taken)))


@kernel
def _sweep(X: Array, Y: Array, weights: Array, coefficients: Array, sums: Array, squares: Array) -> None:
    """Add [X, 1]ᵀ W r to the (high, low) `sums`, and rᵀ W r to `squares`."""
    width, high, low = X.shape[1], np.empty(_BLOCK), np.empty(_BLOCK)
    columns = np.empty((width + 1, _BLOCK))
    for start in range(0, len(X), _BLOCK):
        count = min(_BLOCK, len(X) - start)
        for row in range(count):
            for column in range(width + 1):
                columns[column, row] = X[start + row, column] if column < width else 1.0
        for target in range(Y.shape[1]):
            highs, lows = sums[0, target], sums[1, target]
            for row in range(count):
                high[row], low[row] = Y[start + row, target], 0.0
            for column in range(width + 1):
                negated = -coefficients[column, target]
                for row in range(count):
                    high[row], low[row] = _add_product(high[row], low[row], columns[column, row], negated)
            for row in range(count):
                residual, rest = _add_product(high[row], 0.0, low[row], 1.0)
                squares[target] += weights[start + row] * residual * residual
                residual, rest = _add_product(0.0, rest * weights[start + row], residual, weights[start + row])
                x = X[start + row]
                for column in range(width):
                    carried = lows[column] + x[column] * rest
                    highs[column], lows[column] = _add_product(highs[column], carried, x[column], residual)
                highs[width], lows[width] = _add_product(highs[width], lows[width] + rest, 1.0, residual)


def _part_sums(coefficients: Array, part: DesignPart) -> tuple[Array, Array]:
    sums, squares = np.zeros((2, *coefficients.T.shape)), np.zeros(coefficients.shape[1])
    for block in part.blocks(len(coefficients), _BLOCK):
        weights = np.ones(len(block.Y)) if block.weights is None else block.weights
        _sweep(
            read_only(dense(block.X), np.float64), read_only(block.Y), read_only(weights), coefficients, sums, squares
        )
    return sums, squares


@kernel
def _centre(sums: Array, means: Array, gradient: Array) -> None:
    """Total the parts' sums, and take each column's mean times the residuals' sum off its own."""
    for target in range(gradient.shape[1]):
        for column in range(len(gradient)):
            high = low = 0.0
            for term in range(len(sums)):
                high, low = _add_product(high, low, sums[term, target, column], 1.0)
                if column < len(means):
                    high, low = _add_product(high, low, sums[term, target, len(means)], -means[column])
            gradient[column, target] = high + low


def exact_gradient(design: Design, coefficients: Array, means: Array) -> tuple[Array, Array]:
    """[X - means, 1]ᵀ W r and rᵀ W r, for (width + 1, n_targets) coefficients whose last row is the intercept."""
    sums, squares = zip(*design.map(partial(_part_sums, read_only(coefficients))), strict=True)
    gradient = np.empty(coefficients.shape)
    _centre(np.concatenate(sums), read_only(means), gradient)
    return gradient, sum(squares[1:], squares[0])
