"""Ridge at every alpha, from one singular value decomposition of a summary."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from nearfit.linear.factors import cholesky, pivoted_qr, spectrum, svd
from nearfit.linear.summaries import Centred
from nearfit.runtime.arrays import Floats

_N_DEFAULT_ALPHAS = 50
# Singular values are held within this factor of 1, so that their squares stay in range.
_WIDEST_SINGULAR = 1e150


class RidgePath(NamedTuple):
    """The SVD X = U S Vᵀ without U: enough for the coefficients and degrees of freedom at every alpha."""

    singular: Floats  # S: (rank,), largest first
    basis: Floats  # V: (width, rank)
    coordinates: Floats  # UᵀY: (rank, n_targets)
    x_means: Floats  # (width,); 0 without an intercept
    y_means: Floats  # (n_targets,); 0 without an intercept
    weight: float  # of all the rows

    def coefficients(self, alphas: Floats) -> Floats:
        """The (width, n_alphas, n_targets) coefficients."""
        singular = self.singular[:, None]
        gains = 1 / (singular + alphas / singular)  # s / (s² + alpha), with no square to overflow
        on_basis = gains[:, :, None] * self.coordinates[:, None]
        rank, n_alphas, n_targets = on_basis.shape
        return (self.basis @ on_basis.reshape(rank, n_alphas * n_targets)).reshape(-1, n_alphas, n_targets)

    def penalty_ratios(self, alphas: Floats) -> Floats:
        """alpha / s², of shape (rank, n_alphas)."""
        singular = self.singular[:, None]
        return alphas / singular / singular

    def dof(self, alphas: Floats) -> Floats:
        """The (n_alphas,) degrees of freedom, Σ s² / (s² + alpha)."""
        dof: Floats = (1 / (1 + self.penalty_ratios(alphas))).sum(axis=0)
        return dof

    def default_alphas(self) -> Floats:
        """From a penalty that leaves almost no degrees of freedom to one that leaves almost all, largest first."""
        if not len(self.singular):
            return np.ones(1)
        largest, smallest = np.clip(self.singular[[0, -1]], 1 / _WIDEST_SINGULAR, _WIDEST_SINGULAR) ** 2
        return np.geomspace(100 * largest, 1e-3 * smallest, _N_DEFAULT_ALPHAS)


def _path(singular: Floats, basis: Floats, coordinates: Floats, centred: Centred) -> RidgePath:
    means = centred.means
    return RidgePath(singular, basis, coordinates, means[: centred.width], means[centred.width :], centred.weight)


def _path_from_factor(factor: Floats, coordinates: Floats, centred: Centred) -> RidgePath:
    """From X = Q · factor, with coordinates QᵀY."""
    u, singular, vt = svd(factor)
    is_positive = singular > 0
    return _path(singular[is_positive], vt[is_positive].T, u[:, is_positive].T @ coordinates, centred)


def path_from_triangle(centred: Centred) -> RidgePath:
    """The path by the slow route, which is always accurate."""
    triangle, order, units, coordinates = pivoted_qr(centred)
    factor = (triangle * units)[:, np.argsort(order)]
    return _path_from_factor(factor, coordinates, centred)


def path_from_gram(centred: Centred, least_alpha: float | None) -> RidgePath | None:
    """The path by the fast route, or None if that is not accurate down to the least alpha."""
    xtx, xty = centred.gram_blocks()
    found = spectrum(xtx, least_alpha)
    if found is not None:
        coordinates = found.vectors.T @ xty / found.singular[:, None]
        return _path(found.singular, np.ascontiguousarray(found.vectors), coordinates, centred)
    # Cholesky's method is blind to units, so it succeeds if only they were at fault.
    factored = cholesky(xtx, 0.0)
    if factored is None:
        return None
    coordinates = linalg.solve_triangular(factored.triangle, xty, trans="T")
    return _path_from_factor(factored.triangle, coordinates, centred)
