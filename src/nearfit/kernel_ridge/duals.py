"""Kernel ridge's dual coefficients, exactly or on landmarks, and its held-out residuals at every alpha."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nearfit.kernel_ridge.named import NamedKernel
from nearfit.linear import lapack
from nearfit.linear.design import Design
from nearfit.linear.factors import GRAM_LIMIT, positive_spectrum
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.path import RidgePath
from nearfit.runtime.arrays import Floats, Matrix, spans
from nearfit.selection.folds import Fold

_CELLS_AT_ONCE = 1 << 23
_N_DEFAULT_ALPHAS = 50
# An eigenvalue this far below zero, as a share of the largest, is more than float32's rounding.
_INDEFINITE = 1e-5
# Landmarks are whitened by the roots of their eigenvalues, which would magnify the rounding in smaller ones.
_LEAST_LANDMARK_EIGENVALUE = 1e-12


def _solve(make_matrix: Callable[[], Floats], Y: Floats, alphas: Floats) -> Floats:
    """(matrix + alpha I)⁻¹ Y, with one alpha for each target. `make_matrix` gives a new lower triangle each time."""

    def system(alpha: float) -> Floats:
        matrix = make_matrix()
        matrix.flat[:: len(matrix) + 1] += alpha
        return matrix

    solution = np.empty(Y.shape)
    for alpha in np.unique(alphas):
        own = alphas == alpha
        factor = system(alpha)
        largest = factor.diagonal().max()
        # Rounding can let a singular matrix through, with a pivot that is only noise.
        if lapack.factorise(factor) and factor.diagonal().min() ** 2 > len(factor) * np.finfo(float).eps * largest:
            solution[:, own] = lapack.solve_factorised(factor, Y[:, own])
        else:
            solution[:, own] = linalg.pinvh(system(alpha), lower=True) @ Y[:, own]
    return solution


def _weighted(matrix: Floats, weights: Floats | None) -> Floats:
    if weights is not None:
        roots = np.sqrt(weights)
        matrix *= roots
        matrix *= roots[:, None]
    return matrix


def exact_duals(make_matrix: Callable[[], Floats], Y: Floats, weights: Floats | None, alphas: Floats) -> Floats:
    """The (n_rows, n_targets) coefficients of all the rows. A singular system gets the least ones that fit best."""
    roots = 1.0 if weights is None else np.sqrt(weights)[:, None]
    return roots * _solve(lambda: _weighted(make_matrix(), weights), roots * Y, alphas)


def _decomposed(matrix: Floats) -> tuple[Floats, Floats]:
    """The roots of a kernel matrix's positive eigenvalues, largest first, and their vectors. It is overwritten."""
    eigenvalues, vectors = linalg.eigh(matrix.T, lower=False, overwrite_a=True, driver="evd")
    if eigenvalues[0] < -_INDEFINITE * eigenvalues[-1]:
        raise ValueError("Tuning alpha and using landmarks need a positive semi-definite kernel. This one is not.")
    return positive_spectrum(eigenvalues, vectors)


class Landmarks(NamedTuple):
    """Nyström's features: ridge on them is kernel ridge that gives coefficients only to some rows."""

    kernel: NamedKernel
    centres: Matrix  # (n_landmarks, width)
    whitening: Floats  # (n_landmarks, rank)

    @classmethod
    def of(cls, kernel: NamedKernel, centres: Matrix) -> "Landmarks":
        """The features that some rows span."""
        roots, vectors = _decomposed(kernel.matrix(centres, centres, lower=True))
        is_kept = roots**2 > _LEAST_LANDMARK_EIGENVALUE * roots.max(initial=0) ** 2
        return cls(kernel, centres, vectors[:, is_kept] / roots[is_kept])

    def features(self, X: Matrix) -> Floats:
        """Of shape (n_rows, rank)."""
        return self.kernel.matrix(X, self.centres) @ self.whitening

    def duals(self, X: Matrix, Y: Floats, weights: Floats | None, alphas: Floats) -> Floats:
        """The (n_landmarks, n_targets) coefficients that fit all the rows best, from one pass over them."""
        n_landmarks, rank = self.whitening.shape
        gram, moments = np.zeros((rank, rank)), np.zeros((rank, Y.shape[1]))
        for rows in spans(len(Y), _CELLS_AT_ONCE // n_landmarks):
            roots = 1.0 if weights is None else np.sqrt(weights[rows])[:, None]
            features = roots * self.features(X[rows])
            gram += features.T @ features
            moments += features.T @ (roots * Y[rows])
        return self.whitening @ (_solve(gram.copy, moments, alphas) if rank else moments)


def held_out_kernel(
    matrix: Floats, Y: Floats, weights: Floats | None, alphas: Floats | None, folds: list[Fold] | None
) -> HeldOutRidge:
    """Kernel ridge as ridge on the axes of a matrix's lower triangle, which is overwritten. No weight may be 0."""
    singular, u = _decomposed(_weighted(matrix, weights))
    if not len(singular):
        raise ValueError("The kernel is 0 for every pair of rows, so alpha cannot be chosen.")
    roots = np.ones((len(Y), 1)) if weights is None else np.sqrt(weights)[:, None]
    rank, total_weight = len(singular), float(np.square(roots).sum())
    path = RidgePath(singular, np.eye(rank), u.T @ (roots * Y), np.zeros(rank), np.zeros(Y.shape[1]), total_weight)
    if alphas is None:
        alphas = singular[0] ** 2 * np.geomspace(10, 2 / GRAM_LIMIT, _N_DEFAULT_ALPHAS)
    return HeldOutRidge(Design(u * (singular / roots), Y, weights, intercept=False), alphas, folds, path_on_axes=path)
