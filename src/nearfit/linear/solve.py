"""Least squares or ridge at one alpha, by the fastest route that is accurate for the data."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from scipy import optimize

from nearfit.linear.design import Design
from nearfit.linear.inverse import Inverse, inverse_from_gram, inverse_from_triangle
from nearfit.linear.iterative import solve_by_iteration
from nearfit.linear.limits import require_factorable_design
from nearfit.linear.refine import refined, residual_squares_if_accurate
from nearfit.linear.summaries import Centred, Summary, choose_shift, triangle_of
from nearfit.linear.wide import RowProducts
from nearfit.runtime.arrays import Floats
from nearfit.runtime.blas import serial_blas

# Sparse data larger than this in both directions is solved by iteration, if that converges.
_LARGEST_SPARSE_FACTOR = 2000
# BLAS wakes its threads for a factorisation of this size, which takes longer than the work.
_WIDTHS_FASTER_ON_ONE_THREAD = range(64, 600)


class Solution(NamedTuple):
    """A fitted linear model. The last three fields are None on the routes that do not find them."""

    coefficients: Floats  # (width, n_targets)
    intercepts: Floats  # (n_targets,)
    dof: float  # the rank, for least squares; NaN if unknown
    residual_squares: Floats | None = None  # (n_targets,)
    inverse: Inverse | None = None
    summary: Summary | None = None  # that it was solved from


def solve(design: Design, alpha: float, gram: Summary | None = None, *, may_iterate: bool = True) -> Solution:
    """Minimise the weighted squared residuals plus alpha ‖w‖². Pass the design's `gram` summary if it is at hand."""
    is_large = min(design.n_rows, design.width) > _LARGEST_SPARSE_FACTOR
    if design.is_sparse and is_large and may_iterate and gram is None:
        iterated = solve_by_iteration(design, alpha)
        if iterated is not None:
            return Solution(*iterated, dof=np.nan)
    require_factorable_design(design)
    solution = _from_row_products(design, alpha) if design.is_wide else _from_gram(design, alpha, gram)
    if solution is not None:
        return solution
    summary, centred = triangle_of(design)
    return _finished(design, centred, inverse_from_triangle(centred, alpha), alpha, gram=False)._replace(
        summary=summary
    )


def _from_row_products(design: Design, alpha: float) -> Solution | None:
    products = RowProducts(design)
    found = products.solve(alpha)
    if found is None:
        return None
    coefficients, dof = found
    intercepts = products.y_means - products.x_means @ coefficients
    return Solution(coefficients, intercepts, round(dof) if alpha == 0 else dof)


def _from_gram(design: Design, alpha: float, gram: Summary | None) -> Solution | None:
    if gram is None:
        gram = Summary.of(design, choose_shift(design), gram=True)
    centred = gram.centred(design)
    if centred is None:
        return None
    with serial_blas if design.width in _WIDTHS_FASTER_ON_ONE_THREAD else nullcontext():
        inverse = inverse_from_gram(centred, alpha)
    if inverse is None:
        return None
    return _finished(design, centred, inverse, alpha, gram=True)._replace(summary=gram)


def _finished(design: Design, centred: Centred, inverse: Inverse, alpha: float, *, gram: bool) -> Solution:
    """Add the intercepts, and refine the answer if it needs that."""
    means = centred.means
    x_means = means[: design.width]
    coefficients = inverse.coefficients
    intercepts = means[design.width :] - x_means @ coefficients
    residual_squares = residual_squares_if_accurate(centred, inverse, intercepts, alpha) if gram else None
    if residual_squares is None:
        terms, residual_squares = refined(design, centred, inverse, alpha, np.vstack([coefficients, intercepts]))
        coefficients = terms[:-1]
        intercepts = terms[-1]
    return Solution(coefficients, intercepts, inverse.dof, residual_squares, inverse)


def solve_positive(design: Design, alpha: float) -> Solution:
    """As `solve`, with coefficients that may not be negative."""
    require_factorable_design(design)
    summary, centred = triangle_of(design)
    return positive_from_triangle(centred, alpha)._replace(summary=summary)


def positive_from_triangle(centred: Centred, alpha: float) -> Solution:
    """The best coefficients that are not negative."""
    width = centred.width
    # The penalty is one more row for each coefficient. A single row of zeros keeps the matrix from being empty.
    n_penalty_rows = width if alpha else 1
    penalty = np.sqrt(alpha) * np.eye(n_penalty_rows, centred.matrix.shape[1])
    factor, targets = np.hsplit(np.vstack([centred.matrix, penalty]), [width])
    coefficients = np.column_stack([optimize.nnls(factor, y)[0] for y in targets.T])
    x_means, y_means = np.split(centred.means, [width])
    return Solution(coefficients, y_means - x_means @ coefficients, dof=np.nan)
