"""Least squares or ridge at one alpha, from a summary."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from nearfit.linear.dependencies import Dependencies
from nearfit.linear.factors import PivotedQR, cholesky, dependent_column_noise, inverse_of_triangle, pivoted_qr
from nearfit.linear.path import path_from_triangle
from nearfit.linear.summaries import Centred
from nearfit.runtime.arrays import Floats


class Inverse(NamedTuple):
    """(XᵀX + alpha I)⁺ = root · rootᵀ, with the coefficients that it gives."""

    root: Floats  # (width, rank)
    coefficients: Floats  # (width, n_targets)
    dof: float
    condition: float  # by about this factor the coefficients have lost accuracy
    dependencies: Dependencies  # as least squares sees them; ridge sees only constant columns


def inverse_from_gram(centred: Centred, alpha: float) -> Inverse | None:
    """The fast route, or None if the Gram matrix is too badly conditioned. Constant columns get 0."""
    xtx, xty = centred.gram_blocks()
    varies = xtx.diagonal() > 0
    rank = np.count_nonzero(varies)
    if not rank:
        return None
    factored = cholesky(xtx if rank == centred.width else xtx[np.ix_(varies, varies)], alpha)
    if factored is None:
        return None
    root = np.zeros((centred.width, rank))
    root[varies] = inverse_of_triangle(factored.triangle)
    dof = rank - alpha * np.square(root).sum() if alpha else rank
    return Inverse(root, root @ (root.T @ xty), float(dof), factored.condition, Dependencies.of_constants(varies))


def inverse_from_triangle(centred: Centred, alpha: float) -> Inverse:
    """The slow route, which is always accurate."""
    return _ridge_inverse(centred, alpha) if alpha else _least_squares_inverse(centred)


def _ridge_inverse(centred: Centred, alpha: float) -> Inverse:
    path = path_from_triangle(centred)
    alphas = np.array([alpha])
    root = path.basis / np.hypot(path.singular, np.sqrt(alpha))
    constants = Dependencies.of_constants(np.abs(root).sum(axis=1) > 0)
    return Inverse(root, path.coefficients(alphas)[:, 0], float(path.dof(alphas)[0]), np.inf, constants)


def _least_squares_inverse(centred: Centred) -> Inverse:
    """Solve on a basis of independent columns, then spread the answer over the rest with the least norm."""
    qr = pivoted_qr(centred)
    rank = len(qr.triangle)
    root = np.zeros((centred.width, rank))
    if not rank:
        return Inverse(root, root @ qr.coordinates, 0, 1.0, Dependencies.of_constants(np.zeros(len(root), bool)))
    inverse = inverse_of_triangle(qr.triangle[:, :rank])
    on_basis = inverse / qr.units[:rank, None]
    recipes = _columns_in_basis(qr, inverse, dependent_column_noise(centred))
    root[qr.order] = on_basis if rank == centred.width else _least_norm(recipes, on_basis)
    order = qr.order.astype(np.int64)
    dependencies = Dependencies(order[:rank], order[rank:], recipes[rank:])
    return Inverse(root, root @ qr.coordinates, rank, float(np.abs(inverse).max()) ** 2, dependencies)


def _columns_in_basis(qr: PivotedQR, inverse: Floats, noise: float) -> Floats:
    """Each column as a combination of the independent ones: (width, rank), in pivoted order."""
    rank = len(inverse)
    combinations = inverse @ qr.triangle[:, rank:]
    # Left in, rounding here would be magnified by the ratio of units and tie unrelated columns together.
    is_noise = np.abs(combinations) < noise * np.abs(inverse).max(axis=1, keepdims=True)
    combinations[is_noise] = 0
    in_own_units = combinations * qr.units[rank:] / qr.units[:rank, None]
    return np.vstack([np.eye(rank), in_own_units.T])


def _least_norm(constraints: Floats, wanted: Floats) -> Floats:
    """The (width, any) Z of least norm with constraintsᵀ Z = wanted."""
    # With its rows sorted by size, QR is accurate for the small ones too.
    largest_first = np.argsort(-np.abs(constraints).max(axis=1), kind="stable")
    q, r, pivots = linalg.qr(constraints[largest_first], mode="economic", pivoting=True)
    answer = np.empty((len(constraints), wanted.shape[1]))
    answer[largest_first] = q @ linalg.solve_triangular(r, wanted[pivots], trans="T")
    return answer
