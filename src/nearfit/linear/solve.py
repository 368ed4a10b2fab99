"""Least squares or ridge at one alpha, by the fastest route that is accurate for the data."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse import linalg as sparse_linalg

from nearfit.linear.design import Design
from nearfit.linear.factors import EPSILON, Inverse, inverse_from_gram, least_squares_inverse, ridge_inverse
from nearfit.linear.limits import require_factorable
from nearfit.linear.summaries import Centred, Summary, choose_shift
from nearfit.linear.wide import RowProducts
from nearfit.runtime.arrays import Array

# Refinement runs once the estimated loss of accuracy passes this factor.
_WORTH_REFINING = 1e4
_MOST_REFINEMENTS = 8
_MANY_ROWS = 10_000
# Sparse data larger than this in both directions is solved by iteration, if that converges.
_LARGEST_SPARSE_FACTOR = 2000


class Solution(NamedTuple):
    coefficients: Array  # (width, n_targets)
    intercepts: Array
    dof: Any  # the rank, for least squares; NaN if unknown
    residual_squares: Array | None = None
    # The variances of the coefficients and then the intercept, over that of the noise.
    variances: Array | None = None

    @classmethod
    def side_by_side(cls, each: "list[Solution]") -> "Solution":
        """The solutions for single targets, as one."""
        coefficients, intercepts = np.hstack([s.coefficients for s in each]), np.hstack([s.intercepts for s in each])
        return cls(coefficients, intercepts, np.array([s.dof for s in each]))


def triangle_of(design: Design) -> Centred:
    centred = Summary.of(design, choose_shift(design), gram=False).centred(design)
    assert centred is not None
    return centred


def _refined(design: Design, centred: Centred, inverse: Inverse, alpha: float, start: Array) -> tuple[Array, Array]:
    from nearfit.linear.refine import exact_gradient  # numba is slow to import, and easy problems never need it

    answer, means, root, last = start, centred.means[: design.width], inverse.root, np.inf
    for _ in range(_MOST_REFINEMENTS):
        with np.errstate(over="ignore", invalid="ignore"):
            gradient, squares = exact_gradient(design, answer, means)
            scaled = root.T @ (gradient[:-1] - alpha * answer[:-1])
            step = root @ scaled
            step = np.vstack([step, design.intercept * (gradient[-1] / centred.weight - means @ step)])
        if not np.isfinite(step).all() or np.abs(scaled).max(initial=0) > 2 * last:
            break
        answer, last = answer + step, np.abs(scaled).max(initial=0)
        # The next step would be smaller than this one by about the factor that the solve loses.
        if (np.abs(step) * min(1.0, 1e3 * EPSILON * inverse.condition) <= 4 * EPSILON * np.abs(answer)).all():
            squares = np.maximum(
                squares - np.square(scaled).sum(axis=0) - design.intercept * gradient[-1] ** 2 / centred.weight, 0
            )
            break
    return answer, squares


def _residual_squares_if_accurate(centred: Centred, inverse: Inverse, intercepts: Array, alpha: float) -> Array | None:
    """From a Gram matrix alone, or None if the answer has lost enough digits to need refining."""
    width, coefficients = centred.width, inverse.coefficients
    total = centred.matrix.diagonal()[width:]
    squares = total - np.einsum("ij,ij->j", coefficients, centred.matrix[:width, width:])
    # A distant origin cancels in the intercept. With many rows, only an error that shows beside y is worth a pass.
    at_stake = inverse.condition * np.abs(centred.means[:width]) @ np.abs(coefficients)
    size = np.maximum(np.abs(intercepts), np.sqrt(total / centred.weight) * (centred.n_rows > _MANY_ROWS))
    nearly_perfect = alpha == 0 and (squares * 1e6 < total).any()
    lost = inverse.condition > _WORTH_REFINING or nearly_perfect or (at_stake > 10 * _WORTH_REFINING * size).any()
    return None if lost else squares


def _finished(design: Design, centred: Centred, inverse: Inverse, alpha: float, *, gram: bool) -> Solution:
    coefficients, (x_means, y_means) = inverse.coefficients, np.split(centred.means, [design.width])
    intercepts = y_means - x_means @ coefficients
    squares = _residual_squares_if_accurate(centred, inverse, intercepts, alpha) if gram else None
    if squares is None:
        answer, squares = _refined(design, centred, inverse, alpha, np.vstack([coefficients, intercepts]))
        coefficients, intercepts = answer[:-1], answer[-1]
    with np.errstate(over="ignore"):
        at_origin = design.intercept * (1 / centred.weight + np.square(x_means @ inverse.root).sum())
        variances = np.append(np.square(inverse.root).sum(axis=1), at_origin)
    return Solution(coefficients, intercepts, inverse.dof, squares, variances)


def _iterated(design: Design, alpha: float) -> Solution | None:
    """LSQR on implicitly centred rows. Started from zero, it ends at the minimum-norm answer."""
    X, weights = design.X.astype(np.float64), np.ones(design.n_rows) if design.weights is None else design.weights
    if not np.isfinite(X.data).all():
        design.require_finite()
    roots, shares = np.sqrt(weights), design.intercept * weights / weights.sum()
    means, y_means, across = shares @ X, shares @ design.Y, X.T.tocsr()
    lengths = np.sqrt(weights @ X.multiply(X) + alpha)
    if lengths.max() > 1e4 * lengths[lengths > 0].min(initial=np.inf):
        return None  # Its stopping rule would overlook the short columns.
    operator = sparse_linalg.LinearOperator(
        X.shape,
        lambda w: roots * (X @ w - means @ w),
        lambda r: across @ (roots * r) - means * (roots @ r),
        dtype=np.float64,
    )
    coefficients = np.empty((design.width, len(y_means)))
    for target, y in enumerate((design.Y - y_means).T):
        found = sparse_linalg.lsqr(operator, roots * y, np.sqrt(alpha), 1e-14, 1e-14, 1e7, 4 * min(X.shape))
        if found[1] in (3, 6, 7):
            return None
        coefficients[:, target] = found[0]
    return Solution(coefficients, y_means - means @ coefficients, np.nan)


def solve(design: Design, alpha: float, gram: Summary | None = None) -> Solution:
    """`gram` is the design's Gram summary, if the caller already has it."""
    large = design.is_sparse and min(design.X.shape) > _LARGEST_SPARSE_FACTOR
    if large and gram is None and (solution := _iterated(design, alpha)):
        return solution
    require_factorable(design.n_rows, design.width)
    if design.is_wide:
        rows = RowProducts(design)
        if found := rows.solve(alpha):
            return Solution(
                found[0], rows.y_means - rows.x_means @ found[0], round(found[1]) if alpha == 0 else found[1]
            )
    else:
        centred = (gram or Summary.of(design, choose_shift(design), gram=True)).centred(design)
        if centred and (inverse := inverse_from_gram(centred, alpha)):
            return _finished(design, centred, inverse, alpha, gram=True)
    centred = triangle_of(design)
    inverse = ridge_inverse(centred, alpha) if alpha else least_squares_inverse(centred)
    return _finished(design, centred, inverse, alpha, gram=False)


def solve_positive(design: Design, alpha: float) -> Solution:
    """Coefficients that may not be negative."""
    require_factorable(design.n_rows, design.width)
    centred, width = triangle_of(design), design.width
    penalty = np.sqrt(alpha) * np.eye(width if alpha else 1, centred.matrix.shape[1])
    factor, targets = np.hsplit(np.vstack([centred.matrix, penalty]), [width])
    coefficients = np.column_stack([optimize.nnls(factor, y)[0] for y in targets.T])
    return Solution(coefficients, centred.means[width:] - centred.means[:width] @ coefficients, np.nan)
