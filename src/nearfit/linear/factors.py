"""Factorisations of a summary: for one alpha an `Inverse`, for all of them a `RidgePath`.

Every decision about rank or conditioning is made on columns of equal length, so that units play no part in it.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from nearfit.linear.summaries import Centred
from nearfit.runtime.arrays import Array

EPSILON = float(np.finfo(np.float64).eps)
# A Gram matrix is used up to this condition number, which leaves 8 digits for refinement to build on.
GRAM_LIMIT = 1e8
# Past this ratio of column lengths, only the Jacobi SVD finds the small singular values accurately.
_GRADED = 1e6


class Inverse(NamedTuple):
    """(XᵀX + alpha I)⁺ = root · rootᵀ, with the coefficients that it gives."""

    root: Array
    coefficients: Array
    dof: float
    condition: float  # by about this factor the coefficients have lost accuracy


class RidgePath(NamedTuple):
    """The SVD X = U S Vᵀ without U: enough for the coefficients and degrees of freedom at every alpha."""

    singular: Array
    basis: Array  # V: (width, rank)
    coordinates: Array  # UᵀY: (rank, n_targets)
    means: Array
    weight: float

    def coefficients(self, alphas: Array) -> Array:
        """(width, n_alphas, n_targets)."""
        gains = 1 / (self.singular[:, None] + alphas / self.singular[:, None])
        return np.tensordot(self.basis, gains[:, :, None] * self.coordinates[:, None], 1)

    def dof(self, alphas: Array) -> Array:
        return (1 / (1 + alphas / self.singular[:, None] / self.singular[:, None])).sum(axis=0)  # type: ignore[no-any-return]


def _lengths(columns: Array) -> Array:
    peaks = np.abs(columns).max(axis=0, initial=0)
    return peaks * np.linalg.norm(columns / np.where(peaks > 0, peaks, 1), axis=0)  # type: ignore[no-any-return]


def cholesky(gram: Array, alpha: float, limit: float = GRAM_LIMIT) -> tuple[Array, float] | None:
    """The upper R with RᵀR = gram + alpha I and its scaled condition number, or None if that passes the limit."""
    units = np.sqrt(gram.diagonal() + alpha)
    if not units.all():
        return None
    scaled = gram / units / units[:, None]
    np.fill_diagonal(scaled, 1)
    norm = np.abs(scaled).sum(axis=0).max()
    triangle, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    reciprocal = 0 if failed else lapack.dpocon(triangle, norm)[0]
    return (triangle * units, 1 / reciprocal) if reciprocal * limit > 1 else None


def inverse_from_gram(centred: Centred, alpha: float) -> Inverse | None:
    width = centred.width
    gram, across = centred.matrix[:width, :width], centred.matrix[:width, width:]
    if (varies := gram.diagonal() > _noise(centred) ** 2 * centred.weight * centred.means[:width] ** 2).all():
        factored = cholesky(gram, alpha)
    else:
        factored = cholesky(gram[np.ix_(varies, varies)], alpha) if varies.any() else None
    if factored is None:
        return None
    root = np.zeros((width, len(factored[0])))
    root[varies] = lapack.dtrtri(factored[0])[0]
    dof = root.shape[1] - (alpha * np.square(root).sum() if alpha else 0)
    return Inverse(root, root @ (root.T @ across), float(dof), factored[1])


def _noise(centred: Centred) -> float:
    """What rounding leaves of a dependent column, relative to its length before centring."""
    return float(EPSILON * (16 + 4 * min(centred.width, centred.n_rows) + np.sqrt(centred.n_rows)))


class _Pivoted(NamedTuple):
    """X[:, order] / units = Q · triangle, cut down to its numerical rank."""

    triangle: Array
    order: Array
    units: Array
    coordinates: Array  # QᵀY


def _pivoted(centred: Centred) -> _Pivoted:
    factor, targets = np.hsplit(centred.matrix, [centred.width])
    units = np.hypot(_lengths(factor), np.sqrt(centred.weight) * centred.means[: centred.width])
    units[units == 0] = 1
    if not len(factor):
        return _Pivoted(factor, np.arange(centred.width), units, targets)
    q, triangle, order = linalg.qr(factor / units, mode="economic", pivoting=True, check_finite=False)
    rank = int((np.abs(triangle.diagonal()) > _noise(centred)).sum())
    return _Pivoted(triangle[:rank], order, units[order], q[:, :rank].T @ targets)


def least_squares_inverse(centred: Centred) -> Inverse:
    """Solve on a basis of independent columns, then spread the answer over the rest with the least norm."""
    triangle, order, units, coordinates = _pivoted(centred)
    rank, root = len(triangle), np.zeros((centred.width, len(triangle)))
    if not rank:
        return Inverse(root, root @ coordinates, 0, 1.0)
    inverse = lapack.dtrtri(triangle[:, :rank])[0]
    condition, basic = float(np.abs(inverse).max()), inverse / units[:rank, None]
    if rank < centred.width:
        mixtures = inverse @ triangle[:, rank:]
        # Left in, rounding here would be magnified by the ratio of units and tie unrelated columns together.
        mixtures[np.abs(mixtures) < _noise(centred) * np.abs(inverse).max(axis=1, keepdims=True)] = 0
        constraints = np.vstack([np.eye(rank), (mixtures * units[rank:] / units[:rank, None]).T])
        largest_first = np.argsort(-np.abs(constraints).max(axis=1), kind="stable")
        q, r, columns = linalg.qr(constraints[largest_first], mode="economic", pivoting=True)
        basic, order = q @ linalg.solve_triangular(r, basic[columns], trans="T"), order[largest_first]
    root[order] = basic
    return Inverse(root, root @ coordinates, rank, condition**2)


def _svd(matrix: Array) -> tuple[Array, Array, Array]:
    lengths = _lengths(matrix)
    if not matrix.size or lengths.max() < _GRADED * lengths[lengths > 0].min():
        return np.linalg.svd(matrix, full_matrices=False)
    # Relative accuracy under any scaling of rows and columns; no small value is set to zero.
    values, left, right, scale, _, _ = lapack.dgejsv(matrix.T, joba=2, jobu=0, jobv=0, jobr=0, jobt=1, jobp=1)
    return right, values * (scale[0] / scale[1]), left.T


def _path(factor: Array, coordinates: Array, centred: Centred) -> RidgePath:
    u, singular, vt = _svd(factor)
    real = singular > 0
    return RidgePath(singular[real], vt[real].T, u[:, real].T @ coordinates, centred.means, centred.weight)


def path_from_triangle(centred: Centred) -> RidgePath:
    triangle, order, units, coordinates = _pivoted(centred)
    return _path((triangle * units)[:, np.argsort(order)], coordinates, centred)


def ridge_inverse(centred: Centred, alpha: float) -> Inverse:
    path, alphas = path_from_triangle(centred), np.array([alpha])
    root = path.basis / np.hypot(path.singular, np.sqrt(alpha))
    return Inverse(root, path.coefficients(alphas)[:, 0], float(path.dof(alphas)[0]), np.inf)


def spectrum(gram: Array, least_alpha: float | None, limit: float = GRAM_LIMIT) -> tuple[Array, Array] | None:
    """A Gram matrix's singular values and vectors, or None if its rounding would show at the least alpha.

    None for that stands for a grid that will end a little below the smallest singular value.
    """
    values, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    real = values > 16 * EPSILON * values[-1]
    if least_alpha is None:
        # The diagonal shows a column whose units are so small that it would pass for a dependent one.
        weakest = min(values[real].min(initial=np.inf), gram.diagonal()[gram.diagonal() > 0].min(initial=np.inf))
    else:
        weakest = max(values[0], 0) + least_alpha
    if weakest * limit < values[-1]:
        return None
    return np.sqrt(values[real][::-1]), vectors[:, real][:, ::-1]


def path_from_gram(centred: Centred, least_alpha: float | None) -> RidgePath | None:
    width = centred.width
    gram, across = centred.matrix[:width, :width], centred.matrix[:width, width:]
    if found := spectrum(gram, least_alpha):
        singular, basis = found
        return RidgePath(
            singular, np.ascontiguousarray(basis), basis.T @ across / singular[:, None], centred.means, centred.weight
        )
    if factored := cholesky(gram, 0.0):  # Only the units were at fault.
        return _path(factored[0], linalg.solve_triangular(factored[0], across, trans="T"), centred)
    return None
