"""Held-out residuals at every alpha, a block of rows at a time: from a fold's path, or by the leave-one-out formula."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from nearfit.linear.design import Design, DesignBlock, DesignPart
from nearfit.linear.path import RidgePath
from nearfit.runtime.arrays import Bools, Floats, Ints, Matrix

Result = TypeVar("Result")
# Takes a block and its (n_rows, n_alphas, n_targets) held-out residuals, which it may overwrite.
Reducer: TypeAlias = Callable[[DesignBlock, Floats], Result]

# A row whose leverage is this near 1 is refitted without itself, as the formula would divide noise by noise.
_LEAST_SLACK = 1e-6
# alpha / s² for the smallest s, where alpha 0 is taken as a limit from above.
_VANISHING_RATIO = 1e-100


class CentredProduct:
    """(X - means) @ matrix, for a (width, any) matrix. Sparse rows stay sparse."""

    def __init__(self, means: Floats, matrix: Floats) -> None:
        self._means = means
        self._matrix = np.ascontiguousarray(matrix)
        self._product_of_means = means @ matrix

    def __call__(self, X: Matrix) -> Floats:
        product: Floats
        if isinstance(X, np.ndarray):
            product = (X - self._means) @ self._matrix
        else:
            product = X @ self._matrix
            product -= self._product_of_means
        return product


class FoldResiduals:
    """The residuals of rows that a path was fitted without."""

    def __init__(self, path: RidgePath, alphas: Floats) -> None:
        self._y_means = path.y_means
        self._row_shape = len(alphas), len(path.y_means)
        coefficients = path.coefficients(alphas).reshape(len(path.basis), -1)
        self._fitted = CentredProduct(path.x_means, coefficients)
        self._cells_per_row = sum(coefficients.shape)

    def reduce(self, reducer: Reducer[Result], part: DesignPart) -> list[Result]:
        """The reducer's result for each block of the part."""
        results = []
        for block in part.blocks(self._cells_per_row, at_least=64):
            fitted = self._fitted(block.X).reshape(-1, *self._row_shape)
            residuals = np.subtract((block.Y - self._y_means)[:, None], fitted, out=fitted)
            results.append(reducer(block, residuals))
        return results


class LeaveOneOutResiduals:
    """Each row's residual in the fit to all rows, over its slack: one minus its leverage.

    Both are written as what least squares leaves plus what the penalty adds, so that they stay accurate when
    least squares fits exactly. A design that `is_reduced` is already centred and on the path's basis.
    """

    def __init__(self, design: Design, path: RidgePath, alphas: Floats, *, is_reduced: bool) -> None:
        rank = len(path.singular)
        n_parameters = rank + 1 if design.intercept else rank
        self._fits_exactly = n_parameters >= design.n_rows and design.n_weighted_rows == design.n_rows
        self._has_intercept = design.intercept
        # The basis is the one large part of the path, and only `_whitened` needs it.
        self._path = path._replace(basis=np.empty((0, rank)))
        self._whitened = None if is_reduced else CentredProduct(path.x_means, path.basis / path.singular)

        ratios = path.penalty_ratios(alphas)
        if self._fits_exactly and rank:
            # At alpha 0 the formula is 0 / 0. Its limit from above is the minimum-norm fit.
            ratios[:, alphas == 0] = _VANISHING_RATIO * (path.singular[-1] / path.singular[:, None]) ** 2
        # (rank, n_alphas): the share of each singular direction that the penalty removes from the fit.
        self._removed_shares = ratios / (1 + ratios)
        removed = self._removed_shares[:, :, None] * path.coordinates[:, None]
        self._row_shape = len(alphas), design.n_targets
        self._removed_coordinates = removed.reshape(rank, len(alphas) * design.n_targets)
        self._cells_per_row = design.width + len(alphas) * design.n_targets

    def reduce(self, reducer: Reducer[Result], part: DesignPart) -> tuple[list[Result], list[Ints]]:
        """The reducer's result for each block of the part, and the rows left out for having too little slack."""
        results = []
        left_out = []
        for block in part.blocks(self._cells_per_row, at_least=128):
            residuals, slack = self._residuals_and_slack(block)
            if not self._fits_exactly and slack.min() < _LEAST_SLACK:
                has_slack = slack.min(axis=1) >= _LEAST_SLACK
                left_out.append(block.row_numbers()[~has_slack])
                block = _rows_of(block, has_slack)
                residuals = residuals[has_slack]
                slack = slack[has_slack]
            residuals *= np.reciprocal(slack, out=slack)[:, :, None]
            if len(residuals):
                results.append(reducer(block, residuals))
        return results, left_out

    def _residuals_and_slack(self, block: DesignBlock) -> tuple[Floats, Floats]:
        """Of shapes (n_rows, n_alphas, n_targets) and (n_rows, n_alphas)."""
        path = self._path
        # The block's (n_rows, rank) rows of U in X = U S Vᵀ, before they are weighted.
        u = block.X / path.singular if self._whitened is None else self._whitened(block.X)
        residuals = (u @ self._removed_coordinates).reshape(len(u), *self._row_shape)
        if not self._fits_exactly:
            least_squares_residuals = block.Y - path.y_means - u @ path.coordinates
            residuals += least_squares_residuals[:, None]

        leverage_by_direction = np.square(u, out=u)
        if block.weights is not None:
            leverage_by_direction *= block.weights[:, None]
        slack = leverage_by_direction @ self._removed_shares
        if not self._fits_exactly:
            intercept_leverage = block.row_weights() / path.weight if self._has_intercept else 0.0
            least_squares_slack = 1 - intercept_leverage - leverage_by_direction.sum(axis=1)
            slack += least_squares_slack[:, None]
        return residuals, slack


def _rows_of(block: DesignBlock, kept: Bools) -> DesignBlock:
    return DesignBlock(block.X[kept], block.Y[kept], block.row_weights()[kept], block.row_numbers()[kept])
