"""A fitted linear model's scores for new rows."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nearfit.runtime.arrays import Floats, Matrix, spans

_CELLS_AT_ONCE = 1 << 20


def linear_scores(X: Matrix, coefficients: Floats, intercepts: ArrayLike, *, same_in_any_batch: bool = False) -> Floats:
    """X @ coefficients + intercepts, in float64. X is not checked for NaN.

    Parameters
    ----------
    X : dense or sparse matrix of shape (n_rows, n_features)
    coefficients : array of shape (n_features,) or (n_features, n_targets)
    intercepts : float or array of shape (n_targets,)
    same_in_any_batch : bool, default=False
        Give a dense row the same last digit alone as in any batch. That rules out BLAS, whose order of summation
        depends on the batch, and takes two to five times as long. Sparse rows always have this property.

    Returns
    -------
    array of shape (n_rows,) or (n_rows, n_targets)
    """
    multiply = _multiply_row_by_row if same_in_any_batch else np.matmul
    scores: Floats
    if sparse.issparse(X):
        scores = X @ coefficients
    elif X.size <= _CELLS_AT_ONCE or (X.dtype == np.float64 and not same_in_any_batch):
        scores = multiply(X, coefficients)
    else:
        # In blocks, so that X is never converted all at once.
        blocks = spans(len(X), _CELLS_AT_ONCE // X.shape[1])
        scores = np.concatenate([multiply(X[rows], coefficients) for rows in blocks])
    scores = scores + np.asarray(intercepts)
    return scores


def _multiply_row_by_row(X: Floats, coefficients: Floats) -> Floats:
    # einsum's order of summation follows the layout in memory, so the layout is fixed first.
    rows = np.ascontiguousarray(X, np.float64)
    by_target = np.ascontiguousarray(coefficients.T, np.float64)
    products: Floats = np.einsum("ij,kj->ik" if by_target.ndim == 2 else "ij,j->i", rows, by_target)
    return products
