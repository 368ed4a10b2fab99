"""More columns than rows: work with the products of rows, a matrix of the smaller size."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from nearfit.linear.design import Design, dense
from nearfit.linear.factors import RidgePath, cholesky, spectrum
from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.threads import serial_blas, thread_map

# Nothing refines these answers, so the limit is stricter than for tall data.
_LIMIT = 1e6
_CELLS_AT_ONCE, _CACHED_CELLS = 1 << 22, 1 << 18


class RowProducts:
    """K = X Xᵀ for rows that are weighted, and centred if there is an intercept."""

    def __init__(self, design: Design) -> None:
        self.design, n_rows = design, design.n_rows
        self._weights = np.ones(n_rows) if design.weights is None else design.weights
        self._roots, shares = np.sqrt(self._weights), self._weights / self._weights.sum()
        self.x_means = np.asarray(shares @ design.X) if design.intercept else np.zeros(design.width)
        self.y_means = shares @ design.Y if design.intercept else np.zeros(design.Y.shape[1])
        self._targets = (design.Y - self.y_means) * self._roots[:, None]
        with np.errstate(all="ignore"):
            self.products, uncentred = self._sparse_products() if design.is_sparse else self._dense_products()
        size = self.products.trace()
        if not np.isfinite(size):
            design.require_finite()
        self.accurate = bool(1e-250 < size < 1e250 and uncentred < 1e3 * size)
        if design.intercept and self.accurate:
            # Centring leaves one empty direction. Filling it keeps it from looking like bad conditioning.
            self._empty, self._filling = np.sqrt(shares), size / n_rows
            self.products += np.outer(self._filling * self._empty, self._empty)

    def _centred(self, columns: slice) -> Array:
        block: Array = self.design.X[:, columns] - self.x_means[columns]
        return block if self.design.weights is None else block * self._roots[:, None]

    def _dense_products(self) -> tuple[Array, float]:
        products = np.zeros((self.design.n_rows,) * 2, order="F")
        for columns in spans(self.design.width, _CELLS_AT_ONCE // self.design.n_rows):
            products = linalg.blas.dsyrk(1.0, self._centred(columns).T, 1.0, products, trans=1, overwrite_c=True)
        return products + np.triu(products, 1).T, 0.0

    def _sparse_products(self) -> tuple[Array, float]:
        X = self.design.X.astype(np.float64)
        products, along = dense(X @ X.T), X @ self.x_means
        uncentred = float(products.diagonal() @ self._weights)
        products += self.x_means @ self.x_means - along - along[:, None]
        return products * self._roots * self._roots[:, None], uncentred

    def _lift(self, duals: Array) -> Array:
        """Xᵀ times (n_rows, any) dual coefficients."""
        if self.design.is_sparse:
            duals = duals * self._roots[:, None]
            return self.design.X.T @ duals - np.outer(self.x_means, duals.sum(axis=0))  # type: ignore[no-any-return]
        blocks = spans(self.design.width, max(128, _CACHED_CELLS // self.design.n_rows))
        with serial_blas:
            return np.vstack(thread_map(lambda columns: self._centred(columns).T @ duals, blocks))

    def solve(self, alpha: float) -> tuple[Array, float] | None:
        """The coefficients and degrees of freedom, or None if the products are too inaccurate for this alpha."""
        if not self.accurate or not (factored := cholesky(self.products, alpha, _LIMIT)):
            return None
        root = linalg.lapack.dtrtri(factored[0])[0]
        dof = len(root) - alpha * np.square(root).sum()
        dof -= self._filling / (self._filling + alpha) if self.design.intercept else 0
        return self._lift(root @ (root.T @ self._targets)), float(dof)

    def reduced(self, least_alpha: float | None) -> "tuple[Design, RidgePath, Array] | None":
        """An equivalent design with fewer columns than rows, its path, and the duals of its columns."""
        if not self.accurate or not self._weights.all() or not (found := spectrum(self.products, least_alpha, _LIMIT)):
            return None
        singular, left = found
        if self.design.intercept:
            # The filled direction is one eigenvector, unless it shares its eigenvalue; a reflection separates it.
            along = self._empty @ left
            filled = int(np.abs(along).argmax())
            along[filled] += np.copysign(np.linalg.norm(along), along[filled])
            left = left - np.outer(left @ along, along * (2 / (along @ along)))
            singular, left = np.delete(singular, filled), np.delete(left, filled, axis=1)
        means = np.append(np.zeros(len(singular)), self.y_means)
        path = RidgePath(singular, np.eye(len(singular)), left.T @ self._targets, means, float(self._weights.sum()))
        return replace(self.design, X=left * singular / self._roots[:, None]), path, left / singular

    def lift_reduced(self, duals_of_columns: Array, coefficients: Array) -> Array:
        return self._lift(duals_of_columns @ coefficients)
