"""Ridge on sparse rows for many targets at once, by conjugate gradients, to the few digits that a blend can use."""

import numpy as np

from nearfit.runtime.arrays import Floats, Sparse
from nearfit.runtime.threads import stop_if_cancelled

_TOLERANCE = 3e-3
_MOST_STEPS = 100


def _squares(columns: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->j", columns, columns)
    return squares


def rough_ridge(X: Sparse, Y: Floats, weights: Floats, alphas: list[float]) -> tuple[Floats, Floats]:
    """The (width, n_alphas × n_targets) coefficients and their intercepts. The alphas come largest first.

    It solves for one coefficient for each row, since rows of patterns are fewer than their columns.
    """
    shares = weights / weights.sum()
    x_means, y_means = shares @ X, shares @ Y
    roots = np.sqrt(weights)[:, None]
    transposed = X.T.tocsr()

    def coefficients_of(duals: Floats) -> Floats:
        weighted = roots * duals
        coefficients: Floats = transposed @ weighted - np.outer(x_means, weighted.sum(axis=0))
        return coefficients

    def product(duals: Floats, alpha: float) -> Floats:
        # The duals stay orthogonal to the roots of the weights, so X needs no centring on the way in.
        fitted = X @ (transposed @ (roots * duals))
        result: Floats = roots * (fitted - shares @ fitted) + alpha * duals
        return result

    targets = roots * (Y - y_means)
    goals = _TOLERANCE**2 * _squares(targets)
    duals = np.zeros(targets.shape)
    fits = []
    for alpha in alphas:
        residuals = targets - product(duals, alpha)
        directions = residuals.copy()
        squares = _squares(residuals)
        for _ in range(_MOST_STEPS):
            if (squares <= goals).all():
                break
            stop_if_cancelled()
            products = product(directions, alpha)
            curvatures = np.einsum("ij,ij->j", directions, products)
            steps = squares / np.where(curvatures > 0, curvatures, np.inf)
            duals += steps * directions
            residuals -= steps * products
            earlier, squares = squares, _squares(residuals)
            directions = residuals + squares / np.where(earlier > 0, earlier, np.inf) * directions
        fits.append(coefficients_of(duals))
    coefficients = np.hstack(fits)
    return coefficients, np.tile(y_means, len(alphas)) - x_means @ coefficients
