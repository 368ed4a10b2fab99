"""The variance of any combination of a fit's coefficients.

It is kept in *whitened* coordinates: one for the intercept, and one for each independent direction of the centred
columns, scaled so that the weighted training rows are orthonormal. There the classical covariance is the noise's
variance times the identity, and a robust one is a well-conditioned matrix, whatever the columns' units.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.linalg import lapack

from nearfit.linear.dependencies import Dependencies
from nearfit.linear.design import Design, DesignPart
from nearfit.linear.factors import cholesky
from nearfit.linear.residuals import CentredProduct
from nearfit.runtime.arrays import Bools, Floats, Matrix
from nearfit.runtime.shards import Shards
from nearfit.runtime.stored import Finite, Shape, require

# A robust variance under this share of the classical one is what rounding leaves of zero.
_NO_VARIANCE = 1e-12
_FEWEST_ROWS_AT_ONCE = 256


def by_blocks(X: Matrix | Shards, work: Callable[[Matrix], Floats]) -> Floats:
    """The results of work on X a block of rows at a time, in order."""

    def of_part(part: DesignPart) -> list[Floats]:
        return [work(block.X) for block in part.blocks(X.shape[1], at_least=_FEWEST_ROWS_AT_ONCE)]

    parts = Design(X, np.empty((X.shape[0], 0)), weights=None, intercept=False).map(of_part, light=True)
    return np.concatenate([result for part in parts for result in part])


def _solved_transposed(triangle: Floats, values: Floats) -> Floats:
    solved: Floats = lapack.dtrtrs(triangle, values, trans=1)[0]
    return solved


def _squared_lengths(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares


@dataclass(frozen=True, eq=False)
class Whitening:
    """The map from rows to whitened coordinates, of which there are rank + 1.

    Attributes
    ----------
    means : ndarray of shape (width,)
        All zeros if there is no intercept.
    level : float
        Every row's first coordinate: one over the root of the total weight, or 0 if there is no intercept.
    """

    root: Annotated[Floats, Shape("width rank")]
    means: Annotated[Floats, Shape("width")]
    level: Finite
    dependencies: Dependencies

    def _check_state(self) -> None:
        width, rank = self.root.shape
        require(self.dependencies.recipes.shape == (width - rank, rank), "its dependent columns do not match its rank")

    @cached_property
    def _product(self) -> CentredProduct:
        return CentredProduct(self.means, self.root)

    def of_rows(self, X: Matrix) -> Floats:
        """(n_rows, rank + 1)."""
        return np.column_stack([np.full(X.shape[0], self.level), self._product(X)])

    def of_sums(self, counts: Floats, sums: Floats) -> Floats:
        """The same for (any, width) sums of rows, each of which holds `counts` of them."""
        return np.column_stack([counts * self.level, sums @ self.root - np.outer(counts, self.means @ self.root)])

    def of_terms(self) -> Floats:
        """(width + 1, rank + 1): each coefficient, and then the intercept, which is the fit at the origin."""
        width, rank = self.root.shape
        terms = np.zeros((width + 1, rank + 1))
        terms[:-1, 1:] = self.root
        terms[-1, 0] = self.level
        terms[-1, 1:] = -self.means @ self.root
        return terms

    def leverages(self, X: Matrix | Shards, weights: Floats | None) -> Floats:
        """How much each training row's own target counts in its fit, from 0 to 1."""
        squares = by_blocks(X, lambda block: _squared_lengths(self.of_rows(block)))
        return squares if weights is None else weights * squares


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Robust covariances in whitened coordinates, over the noise's variance.

    Attributes
    ----------
    matrices : ndarray of shape (n_targets, rank + 1, rank + 1)
    blind : ndarray of shape (any, rank + 1)
        The rows that the fit must pass through. They show nothing of their noise, and HC2 and HC3 would divide by 0.
    """

    matrices: Annotated[Floats, Shape("n_targets size size", gaps=True)]
    blind: Annotated[Floats, Shape("n_blind size")]

    def _is_blind_to(self, whitened: Floats) -> Bools:
        return _squared_lengths(whitened @ self.blind.T) > _NO_VARIANCE * _squared_lengths(whitened)

    def variances(self, whitened: Floats) -> Floats:
        """(n_targets, n_rows), with NaN where the residuals cannot show one."""
        variances: Floats = np.array([np.einsum("ij,ij->i", whitened @ own, whitened) for own in self.matrices])
        variances[variances < _NO_VARIANCE * _squared_lengths(whitened)] = np.nan
        variances[:, self._is_blind_to(whitened)] = np.nan
        return variances

    def squared_distances(self, directions: Floats, estimates: Floats) -> Floats:
        """Mahalanobis's, of (n, n_targets) estimates along (n, rank + 1) orthonormal directions. NaN if singular."""
        distances = np.full(len(self.matrices), np.nan)
        if self._is_blind_to(directions).any():
            return distances
        for target, matrix in enumerate(self.matrices):
            covariance = directions @ matrix @ directions.T
            has_variance = np.isfinite(covariance).all() and covariance.diagonal().min() > _NO_VARIANCE
            factored = cholesky(covariance, 0.0, 1 / _NO_VARIANCE) if has_variance else None
            if factored is not None:
                distances[target] = np.square(_solved_transposed(factored.triangle, estimates[:, target])).sum()
        return distances


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the coefficients, over the variance of the noise in a row of weight 1."""

    whitening: Whitening
    sandwich: Sandwich | None

    def _check_state(self) -> None:
        size = self.whitening.root.shape[1] + 1
        require(self.sandwich is None or self.sandwich.matrices.shape[1] == size, "its covariance has the wrong shape")

    def variances(self, whitened: Floats) -> Floats:
        """Of some whitened rows' fits: (n_targets, n_rows), or (1, n_rows) where all the targets share them."""
        return _squared_lengths(whitened)[None] if self.sandwich is None else self.sandwich.variances(whitened)

    def variances_of_fits(self, X: Matrix | Shards) -> Floats:
        """(n_rows, n_targets) or (n_rows, 1). NaN for a row that breaks a dependency of the training columns."""

        def of_block(block: Matrix) -> Floats:
            variances = self.variances(self.whitening.of_rows(block)).T
            variances[~self.whitening.dependencies.are_kept_by(block, self.whitening.means)] = math.nan
            return variances

        return by_blocks(X, of_block)

    def wald(self, combinations: Floats, columns: range, coefficients: Floats) -> Floats:
        """Each target's χ², times the noise's variance, for the claim that these combinations are all 0.

        `combinations` is (n, len(columns)), and `coefficients` is (width, n_targets).
        """
        directions, triangle = np.linalg.qr((combinations @ self.whitening.root[columns]).T)
        estimates = _solved_transposed(triangle, combinations @ coefficients[columns])
        if self.sandwich is None:
            return _squared_lengths(estimates.T)
        return self.sandwich.squared_distances(np.insert(directions.T, 0, 0, axis=1), estimates)
