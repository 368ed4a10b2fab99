"""Ridge on large sparse data by LSQR, which needs no square matrix."""

import numpy as np
from scipy.sparse import linalg as sparse_linalg

from nearfit.linear.design import Design
from nearfit.runtime.arrays import Floats, Sparse

_TOLERANCE = 1e-14
_CONDITION_LIMIT = 1e7
# Exact arithmetic would need one step for each singular value.
_STEPS_PER_SINGULAR_VALUE = 4
# Past this ratio of column lengths, LSQR's stopping rule would overlook the short columns.
_MOST_UNEVEN = 1e4
# LSQR's reasons for stopping short: two for the condition number, and one for the number of steps.
_GAVE_UP = (3, 6, 7)


def solve_by_iteration(design: Design, alpha: float) -> tuple[Floats, Floats] | None:
    """The (width, n_targets) coefficients and (n_targets,) intercepts, or None if iteration would not be accurate.

    The rows are centred implicitly, so they stay sparse. Started from zero, LSQR ends at the minimum-norm answer.
    """
    design = design.compacted()
    X: Sparse = design.X
    X = X.astype(np.float64)
    if not np.isfinite(X.data).all():
        design.require_finite()
    weights = np.ones(design.n_rows) if design.weights is None else design.weights
    lengths = np.sqrt(weights @ X.multiply(X) + alpha)
    if lengths.max() > _MOST_UNEVEN * lengths[lengths > 0].min(initial=np.inf):
        return None

    shares = weights / weights.sum() if design.intercept else np.zeros(design.n_rows)
    x_means = shares @ X
    y_means = shares @ design.Y
    roots = np.sqrt(weights)
    transposed = X.T.tocsr()
    centred = sparse_linalg.LinearOperator(
        X.shape,
        matvec=lambda coefficients: roots * (X @ coefficients - x_means @ coefficients),
        rmatvec=lambda residuals: transposed @ (roots * residuals) - x_means * (roots @ residuals),
        dtype=np.float64,
    )
    coefficients = np.empty((design.width, design.n_targets))
    for target, y in enumerate((design.Y - y_means).T):
        coefficients[:, target], reason, *_ = sparse_linalg.lsqr(
            centred,
            roots * y,
            damp=np.sqrt(alpha),
            atol=_TOLERANCE,
            btol=_TOLERANCE,
            conlim=_CONDITION_LIMIT,
            iter_lim=_STEPS_PER_SINGULAR_VALUE * min(X.shape),
        )
        if reason in _GAVE_UP:
            return None
    return coefficients, y_means - x_means @ coefficients
