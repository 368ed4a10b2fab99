"""Iterative refinement: recovering the digits that a solve has lost, and judging when that is worth a pass."""

import numpy as np

from nearfit.linear.design import Design
from nearfit.linear.factors import EPSILON
from nearfit.linear.inverse import Inverse
from nearfit.linear.summaries import Centred
from nearfit.runtime.arrays import Floats

# Refinement runs once the estimated loss of accuracy passes this factor in the coefficients, or in the intercept.
_COEFFICIENT_LOSS = 1e4
_INTERCEPT_LOSS = 1e5
# Or once the residual sum of squares, found by subtraction, is this many times smaller than the total.
_RESIDUAL_LOSS = 1e6
_MANY_ROWS = 10_000
_MOST_STEPS = 8
# The condition number is only an estimate.
_CONDITION_MARGIN = 1e3


def residual_squares_if_accurate(gram: Centred, inverse: Inverse, intercepts: Floats, alpha: float) -> Floats | None:
    """The (n_targets,) residual sums of squares from a Gram matrix alone, or None if the answer needs refining."""
    if inverse.condition > _COEFFICIENT_LOSS:
        return None

    _, xty = gram.gram_blocks()
    total_squares = gram.matrix.diagonal()[gram.width :]
    residual_squares: Floats = total_squares - np.einsum("ij,ij->j", inverse.coefficients, xty)
    if alpha == 0 and (residual_squares * _RESIDUAL_LOSS < total_squares).any():
        return None

    # A distant origin cancels in the intercept. With many rows, only an error that shows beside y is worth a pass.
    cancelled = inverse.condition * np.abs(gram.means[: gram.width]) @ np.abs(inverse.coefficients)
    yardstick = np.abs(intercepts)
    if gram.n_rows > _MANY_ROWS:
        yardstick = np.maximum(yardstick, np.sqrt(total_squares / gram.weight))
    if (cancelled > _INTERCEPT_LOSS * yardstick).any():
        return None
    return residual_squares


def refined(design: Design, centred: Centred, inverse: Inverse, alpha: float, terms: Floats) -> tuple[Floats, Floats]:
    """Better terms, and their (n_targets,) residual sums of squares.

    `terms` is (width + 1, n_targets): the coefficients, and then the intercepts.
    """
    from nearfit.linear.gradient import exact_gradient  # numba is slow to import, and easy problems never need it

    width = design.width
    means = centred.means[:width]
    # Far from the origin, a rounded mean is off by a fair share of the column's spread.
    lost_from_means = centred.means_less_shift[:width] - (means - centred.shift[:width])
    # Each step is smaller than the last by about the factor that the solve loses.
    shrinkage = min(1.0, _CONDITION_MARGIN * EPSILON * inverse.condition)
    last_size = np.inf
    for _ in range(_MOST_STEPS):
        with np.errstate(over="ignore", invalid="ignore"):
            gradient, squares = exact_gradient(design, terms, means)
            residual_sums = gradient[-1] if design.intercept else np.zeros(design.n_targets)
            slopes = gradient[:-1] - np.outer(lost_from_means, residual_sums) - alpha * terms[:-1]
            whitened_step = inverse.root.T @ slopes
            coefficient_step = inverse.root @ whitened_step
            step = np.vstack([coefficient_step, residual_sums / centred.weight - means @ coefficient_step])

        size = np.abs(whitened_step).max(initial=0)
        diverges = size > 2 * last_size or not np.isfinite(step).all()
        if diverges:
            break
        terms = terms + step
        last_size = size
        next_step_is_lost_in_rounding = (np.abs(step) * shrinkage <= 4 * EPSILON * np.abs(terms)).all()
        if next_step_is_lost_in_rounding:
            # The squares were summed before the step.
            gained = np.square(whitened_step).sum(axis=0) + residual_sums**2 / centred.weight
            return terms, np.maximum(squares - gained, 0)
    return terms, squares
