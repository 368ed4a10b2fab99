"""More columns than rows: work with the products of rows, a matrix of the smaller size."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nearfit.linear.constant import constant_columns
from nearfit.linear.design import Design, dense
from nearfit.linear.factors import Spectrum, cholesky, inverse_of_triangle, spectrum
from nearfit.linear.lapack import solve_factorised
from nearfit.linear.path import RidgePath
from nearfit.linear.summaries import LEAST_SQUARE, MOST_CANCELLED
from nearfit.runtime.arrays import Floats, Ints, Matrix, Sparse, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_map

# Nothing refines these answers, so the limit on the condition number is stricter than for tall data.
_CONDITION_LIMIT = 1e6
# Dense rows are centred before they are multiplied, so only the rounding of their means limits what may cancel.
_MOST_CANCELLED_IF_DENSE = 1e20
_CELLS_AT_ONCE = 1 << 22
_CACHED_CELLS = 1 << 18
_FEWEST_COLUMNS_AT_ONCE = 128


class Reduction(NamedTuple):
    """A wide design turned onto its principal axes, which are no more than its rows. Ridge fits both alike."""

    design: Design  # X is (n_rows, rank), and already centred
    path: RidgePath  # whose basis is the identity
    products: "RowProducts"
    axes: Floats  # (n_rows, rank): each axis as a combination of the rows

    def lift(self, coefficients: Floats) -> Floats:
        """From (rank, any) coefficients on the axes to (width, any) coefficients on the original columns."""
        return self.products.combine_rows(self.axes @ coefficients)


class RowProducts:
    """K = X Xᵀ for rows that are weighted, and centred if there is an intercept.

    Attributes
    ----------
    x_means : array of shape (width,)
    y_means : array of shape (n_targets,)
    """

    def __init__(self, design: Design) -> None:
        design = design.compacted()
        self._design = design
        self._X: Matrix = design.X
        self._weights = np.ones(design.n_rows) if design.weights is None else design.weights
        self._roots = np.sqrt(self._weights)
        shares = self._weights / self._weights.sum()
        self.x_means: Floats = np.zeros(design.width)
        self.y_means: Floats = np.zeros(design.n_targets)
        self._constant: Ints = np.empty(0, np.int64)
        with np.errstate(all="ignore"):
            if design.intercept:
                # Once woken, NumPy's BLAS threads would spin through the work of SciPy's.
                with serial_blas:
                    self.x_means = np.asarray(shares @ self._X)
                    self.y_means = shares @ design.Y
                self._constant = self._find_constant_columns()
            self._products = self._sparse_products() if design.is_mostly_empty else self._dense_products()
            size = float(self._products.trace())
            self._is_accurate = self._is_in_range(size)
        if not np.isfinite(size):
            design.require_finite()
        self._targets = (design.Y - self.y_means) * self._roots[:, None]
        if design.intercept and self._is_accurate:
            # Centring leaves one direction with eigenvalue 0. A typical one keeps that from looking ill-conditioned.
            self._null_direction = np.sqrt(shares)
            self._null_eigenvalue = size / design.n_rows
            self._products += np.outer(self._null_eigenvalue * self._null_direction, self._null_direction)

    def _find_constant_columns(self) -> Ints:
        heaviest = int(self._weights.argmax())
        one_row = dense(self._X[heaviest : heaviest + 1])[0]
        return constant_columns(self._design, np.abs(one_row - self.x_means), np.abs(self.x_means))

    def _means_of_varying_columns(self) -> Floats:
        if not len(self._constant):
            return self.x_means
        means = self.x_means.copy()
        means[self._constant] = 0
        return means

    def _is_in_range(self, size: float) -> bool:
        """Whether products whose trace is `size` neither overflowed, underflowed nor cancelled."""
        means = self._means_of_varying_columns()
        size_before_centring = size + self._weights.sum() * np.square(means).sum()
        most_cancelled = MOST_CANCELLED if self._design.is_mostly_empty else _MOST_CANCELLED_IF_DENSE
        return bool(LEAST_SQUARE < size < 1 / LEAST_SQUARE and size_before_centring < most_cancelled * size)

    def _centred(self, columns: slice) -> Floats:
        """Some columns of X, centred and weighted."""
        block: Floats = dense(self._X[:, columns]) - self.x_means[columns]
        if len(self._constant):
            is_here = (columns.start <= self._constant) & (self._constant < columns.stop)
            block[:, self._constant[is_here] - columns.start] = 0
        if self._design.weights is not None:
            block *= self._roots[:, None]
        return block

    def _dense_products(self) -> Floats:
        n_rows = self._design.n_rows
        upper = np.zeros((n_rows, n_rows), order="F")
        for columns in spans(self._design.width, _CELLS_AT_ONCE // n_rows):
            upper = linalg.blas.dsyrk(1.0, self._centred(columns).T, beta=1.0, c=upper, trans=1, overwrite_c=True)
        products = upper + upper.T
        np.fill_diagonal(products, upper.diagonal())
        return products

    def _sparse_products(self) -> Floats:
        X: Sparse = self._X.astype(np.float64)
        if len(self._constant):
            X.data[np.isin(X.indices, self._constant)] = 0
        means = self._means_of_varying_columns()
        with_means = X @ means
        products = dense(X @ X.T)
        products += means @ means - with_means - with_means[:, None]
        weighted: Floats = products * self._roots * self._roots[:, None]
        return weighted

    def combine_rows(self, duals: Floats) -> Floats:
        """Xᵀ times (n_rows, any) dual coefficients, for the centred and weighted X: (width, any)."""
        if self._design.is_mostly_empty:
            duals = duals * self._roots[:, None]
            combined: Floats = self._X.T @ duals - np.outer(self.x_means, duals.sum(axis=0))
            combined[self._constant] = 0
            return combined
        blocks = spans(self._design.width, max(_FEWEST_COLUMNS_AT_ONCE, _CACHED_CELLS // self._design.n_rows))
        if len(blocks) == 1:
            return self._centred(blocks[0]).T @ duals
        with serial_blas:
            return np.vstack(thread_map(lambda columns: self._centred(columns).T @ duals, blocks))

    def solve(self, alpha: float) -> tuple[Floats, float] | None:
        """The (width, n_targets) coefficients and the degrees of freedom, or None if these would not be accurate."""
        factored = cholesky(self._products, alpha, _CONDITION_LIMIT) if self._is_accurate else None
        if factored is None:
            return None
        root = inverse_of_triangle(factored.triangle)
        dof = len(root) - alpha * np.einsum("ij,ij->", root, root)
        if self._design.intercept:
            dof -= self._null_eigenvalue / (self._null_eigenvalue + alpha)
        duals = solve_factorised(factored.triangle.T, self._targets)
        return self.combine_rows(duals), float(dof)

    def reduced(self, least_alpha: float | None) -> Reduction | None:
        """The design on its principal axes, or None if that would not be accurate down to the least alpha."""
        # A row without weight is all zeros in the products, so its place on the axes is lost.
        if not self._is_accurate or not self._weights.all():
            return None
        found = spectrum(self._products, least_alpha, _CONDITION_LIMIT)
        if found is None:
            return None
        singular, u = self._without_null_direction(found) if self._design.intercept else found
        rank = len(singular)
        weight = float(self._weights.sum())
        path = RidgePath(singular, np.eye(rank), u.T @ self._targets, np.zeros(rank), self.y_means, weight)
        design = replace(self._design, X=u * singular / self._roots[:, None])
        return Reduction(design, path, self, axes=u / singular)

    def _without_null_direction(self, found: Spectrum) -> Spectrum:
        # That direction is one eigenvector, unless another shares its eigenvalue. A reflection separates them.
        normal = self._null_direction @ found.vectors
        nearest = int(np.abs(normal).argmax())
        normal[nearest] += np.copysign(np.linalg.norm(normal), normal[nearest])
        reflected = found.vectors - np.outer(found.vectors @ normal, normal * (2 / (normal @ normal)))
        return Spectrum(np.delete(found.singular, nearest), np.delete(reflected, nearest, axis=1))
