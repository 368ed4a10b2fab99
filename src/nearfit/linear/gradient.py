"""Residuals and their gradient in twice the working precision, which lets refinement recover lost digits.

Such a number is a pair of floats, (high, low), whose sum is its value.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import types

from nearfit.linear.design import Design, DesignPart, dense
from nearfit.runtime import llvm
from nearfit.runtime.arrays import Floats, read_only
from nearfit.runtime.jit import inlined, kernel

# This many rows are transposed at a time, so that their residuals can be summed side by side.
_ROWS_AT_ONCE = 64


@llvm.intrinsic
def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c with one rounding."""
    return types.float64(a, b, c), lambda context, builder, signature, arguments: builder.fma(*arguments)


@inlined
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """(high + low) + a · b, with what `high` cannot hold carried in `low`."""
    product = a * b
    lost_in_product = _fused(a, b, -product)
    total = high + product
    taken = total - high
    lost_in_sum = (high - (total - taken)) + (product - taken)
    return total, low + (lost_in_product + lost_in_sum)


@kernel
def _add_gradient(X: Floats, Y: Floats, weights: Floats, terms: Floats, sums: Floats, squares: Floats) -> None:
    """Add [X, 1]ᵀ W r to the (2, n_targets, width + 1) high and low `sums`, and rᵀ W r to (n_targets,) `squares`."""
    width = X.shape[1]
    columns = np.empty((width + 1, _ROWS_AT_ONCE))
    high = np.empty(_ROWS_AT_ONCE)
    low = np.empty(_ROWS_AT_ONCE)
    for start in range(0, len(X), _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, len(X) - start)
        for row in range(count):
            for column in range(width + 1):
                columns[column, row] = X[start + row, column] if column < width else 1.0

        for target in range(Y.shape[1]):
            # Each row's residual, as (high, low).
            for row in range(count):
                high[row] = Y[start + row, target]
                low[row] = 0.0
            for column in range(width + 1):
                negated = -terms[column, target]
                for row in range(count):
                    high[row], low[row] = _add_product(high[row], low[row], columns[column, row], negated)

            # Each row, times its weighted residual.
            high_sums = sums[0, target]
            low_sums = sums[1, target]
            for row in range(count):
                x = X[start + row]
                weight = weights[start + row]
                residual, rest = _add_product(high[row], 0.0, low[row], 1.0)
                squares[target] += weight * residual * residual
                residual, rest = _add_product(0.0, rest * weight, residual, weight)
                for column in range(width):
                    carried = low_sums[column] + x[column] * rest
                    high_sums[column], low_sums[column] = _add_product(high_sums[column], carried, x[column], residual)
                high_sums[width], low_sums[width] = _add_product(
                    high_sums[width], low_sums[width] + rest, 1.0, residual
                )


def _part_gradient(terms: Floats, part: DesignPart) -> tuple[Floats, Floats]:
    n_terms, n_targets = terms.shape
    sums = np.zeros((2, n_targets, n_terms))
    squares = np.zeros(n_targets)
    for block in part.blocks(n_terms, at_least=_ROWS_AT_ONCE):
        X = read_only(dense(block.X), np.float64)
        _add_gradient(X, read_only(block.Y), read_only(block.row_weights()), terms, sums, squares)
    return sums, squares


@kernel
def _total_and_centre(sums: Floats, means: Floats, gradient: Floats) -> None:
    """Total the (any, n_targets, width + 1) sums, and take each column's mean times the residuals' sum off its own."""
    width = len(means)
    for target in range(gradient.shape[1]):
        for column in range(width + 1):
            high = low = 0.0
            for addend in range(len(sums)):
                high, low = _add_product(high, low, sums[addend, target, column], 1.0)
                if column < width:
                    high, low = _add_product(high, low, sums[addend, target, width], -means[column])
            gradient[column, target] = high + low


def exact_gradient(design: Design, terms: Floats, means: Floats) -> tuple[Floats, Floats]:
    """The (width + 1, n_targets) [X - means, 1]ᵀ W r and the (n_targets,) rᵀ W r, for weights W and residuals r.

    `terms` is (width + 1, n_targets): the coefficients, and then the intercepts.
    """
    sums, squares = zip(*design.map(partial(_part_gradient, read_only(terms))), strict=True)
    gradient = np.empty(terms.shape)
    _total_and_centre(np.concatenate(sums), read_only(means), gradient)
    return gradient, sum(squares[1:], start=squares[0])
