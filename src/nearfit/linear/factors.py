"""Factorisations that know when they are accurate.

Every decision about rank is made on columns of equal length, so that units play no part in it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from nearfit.linear.summaries import Centred, column_lengths
from nearfit.runtime.arrays import Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)
# A Gram matrix is used up to this condition number, which leaves 8 digits for refinement to build on.
GRAM_LIMIT = 1e8
# An eigenvalue under this share of the largest is what rounding leaves of zero.
_ZERO_EIGENVALUE = 16 * EPSILON
# Past this ratio of column lengths, only the Jacobi SVD finds the small singular values accurately.
_GRADED = 1e6
# However far a column lies from the origin, at most this share of its variation is put down to rounding.
_MOST_NOISE = 1 / 8


class Cholesky(NamedTuple):
    """The upper triangle R with RᵀR = gram + alpha I."""

    triangle: Floats  # (size, size)
    condition: float  # of RᵀR, scaled to a diagonal of 1


def cholesky(gram: Floats, alpha: float, limit: float = GRAM_LIMIT) -> Cholesky | None:
    """Factorise gram + alpha I, or return None if its condition number passes the limit."""
    units = np.sqrt(gram.diagonal() + alpha)
    if not units.all():
        return None
    scaled = gram / units
    scaled /= units[:, None]
    np.fill_diagonal(scaled, 1)
    norm = lapack.dlange("1", scaled.T)
    triangle, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    if failed:
        return None
    reciprocal_condition, _ = lapack.dpocon(triangle, norm)
    if reciprocal_condition * limit > 1:
        triangle *= units
        return Cholesky(triangle, 1 / reciprocal_condition)
    return None


def inverse_of_triangle(triangle: Floats) -> Floats:
    """The inverse of a square upper triangle."""
    inverse: Floats = lapack.dtrtri(triangle)[0]
    return inverse


def dependent_column_noise(centred: Centred) -> float:
    """What rounding leaves of a dependent column, relative to its length before centring."""
    n_qr_steps = min(centred.width, centred.n_rows)
    return EPSILON * (16 + 4 * n_qr_steps + math.sqrt(centred.n_rows))


class PivotedQR(NamedTuple):
    """X[:, order] / units = Q · triangle, cut down to its numerical rank."""

    triangle: Floats  # (rank, width)
    order: Ints  # (width,), independent columns first
    units: Floats  # (width,), in that order
    coordinates: Floats  # QᵀY: (rank, n_targets)


def pivoted_qr(centred: Centred) -> PivotedQR:
    """Find the rank of a centred triangle, and a basis among its columns."""
    factor, targets = np.hsplit(centred.matrix, [centred.width])
    noise = dependent_column_noise(centred)
    lengths = column_lengths(factor)
    # Rounding in the data follows the size of the values, not their spread, so lengths are taken before centring.
    units = np.hypot(lengths, math.sqrt(centred.weight) * centred.means[: centred.width])
    is_far_from_origin = noise * units > _MOST_NOISE * lengths
    units[is_far_from_origin] = _MOST_NOISE * lengths[is_far_from_origin] / noise
    units[units == 0] = 1
    if not len(factor):
        return PivotedQR(factor, np.arange(centred.width), units, targets)
    q, triangle, order = linalg.qr(factor / units, mode="economic", pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > noise)
    return PivotedQR(triangle[:rank], order, units[order], q[:, :rank].T @ targets)


def svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """The thin U, S and Vᵀ of a matrix with no more rows than columns, accurate whatever the columns' units."""
    lengths = column_lengths(matrix)
    if not matrix.size or lengths.max() < _GRADED * lengths[lengths > 0].min():
        return np.linalg.svd(matrix, full_matrices=False)
    # These options ask for relative accuracy under any scaling, and set no small value to zero.
    values, v, u, scale, _, _ = lapack.dgejsv(matrix.T, joba=2, jobu=0, jobv=0, jobr=0, jobt=1, jobp=1)
    return u, values * (scale[0] / scale[1]), v.T


class Spectrum(NamedTuple):
    """The square roots of a Gram matrix's positive eigenvalues, largest first, and their eigenvectors."""

    singular: Floats  # (rank,)
    vectors: Floats  # (size, rank)


def positive_spectrum(eigenvalues: Floats, vectors: Floats) -> Spectrum:
    """What is more than rounding of a decomposition whose eigenvalues ascend."""
    is_positive = eigenvalues > _ZERO_EIGENVALUE * eigenvalues[-1]
    return Spectrum(np.sqrt(eigenvalues[is_positive][::-1]), vectors[:, is_positive][:, ::-1])


def spectrum(gram: Floats, least_alpha: float | None, limit: float = GRAM_LIMIT) -> Spectrum | None:
    """Decompose a Gram matrix, or return None if its rounding would show at the least alpha.

    `least_alpha=None` stands for a grid that will end a little below the smallest eigenvalue.
    """
    eigenvalues, vectors, failed = lapack.dsyevd(gram, lower=True)
    if failed:
        return None
    largest = eigenvalues[-1]
    is_positive = eigenvalues > _ZERO_EIGENVALUE * largest
    if least_alpha is None:
        # The diagonal shows a column whose units are so small that it would pass for a dependent one.
        squares = gram.diagonal()
        weakest = min(eigenvalues[is_positive].min(initial=np.inf), squares[squares > 0].min(initial=np.inf))
    else:
        weakest = max(eigenvalues[0], 0) + least_alpha
    if weakest * limit < largest:
        return None
    return positive_spectrum(eigenvalues, vectors)
