"""Metrics that are a plain one after a change of coordinates, and so run on its fast paths."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, read_only
from nearfit.runtime.jit import kernel
from nearfit.search.answers import Answers
from nearfit.search.dense.points import require_finite
from nearfit.search.index import Index

# From rows of shape (n_rows, width) to the same rows in other coordinates.
Transform = Callable[[Matrix], Matrix]

# Relative to the largest eigenvalue: one below minus the first is negative, and one below width times the second is 0.
_NEGATIVE_EIGENVALUE = 1e-8
_ZERO_EIGENVALUE = 1e-14
# Covers the rounding of a radius on its way to the other coordinates.
_RADIUS_ROUNDING = 1e-12


class Report(NamedTuple):
    """An increasing function from distances in the other coordinates to the metric's own, and its inverse."""

    forwards: Callable[[Floats], Floats]
    backwards: Callable[[Floats], Floats]


class MappedIndex(Index):
    """Searches `transform(X)` with the index that `build` makes, and passes the distances through `report`."""

    def __init__(
        self, X: Matrix, build: Callable[[Matrix], Index], transform: Transform, report: Report | None = None
    ) -> None:
        super().__init__(X)
        self._transform = transform
        self._report = report
        self._inner = build(transform(X))

    def distinct(self) -> tuple[Index, Ints | None]:
        """As for `Index`. Rows are copies if they are equal once transformed."""
        groups, group_of = self._inner.distinct()
        if group_of is None:
            return self, None
        _, first_rows = np.unique(group_of, return_index=True)
        return MappedIndex(self.data[first_rows], lambda _: groups, self._transform, self._report), group_of

    def route(self, X: Matrix, k: int) -> str:
        """The route among the transformed rows."""
        return self._inner.route(self._transform(X), k)

    def fill(self, X: Matrix, answers: Answers) -> None:
        """Search among the transformed rows."""
        queries = self._inner.data if X is self.data else self._transform(X)
        if self._report is None:
            self._inner.fill(queries, answers)
            return
        inner = Answers(answers.n_queries, answers.k, self._report.backwards(answers.cutoffs) * (1 + _RADIUS_ROUNDING))
        self._inner.fill(queries, inner)
        answers.found = inner.found._replace(distances=self._report.forwards(inner.found.distances))
        for pairs in inner.pairs:
            pairs["distance"] = self._report.forwards(pairs["distance"])
            answers.pairs.append(pairs[pairs["distance"] < answers.cutoffs[pairs["query"]]])


def _floats(X: Matrix) -> Floats:
    if sparse.issparse(X):
        raise ValueError("This metric needs dense input.")
    require_finite(X)
    return np.asarray(X, np.float64)


def _parameter(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"metric_params['{name}'] must be finite with shape {shape}, but has shape {array.shape}.")
    return array


def _shifted(X: Matrix) -> Floats:
    """Subtracting a real row is exact for near rows, so a large offset then costs no digits."""
    return _floats(X) - _floats(X[:1])


def _scaling(X: Matrix, factors: Floats) -> Transform:
    origin = _floats(X[:1])  # as in `_shifted`
    return lambda rows: (_floats(rows) - origin) * factors


def unchanged(X: Matrix) -> Matrix:
    """The rows as they are."""
    return X


def weighting(X: Matrix, w: ArrayLike, p: float) -> Transform:
    """Scale the columns so that each one's p-th power has its weight in w, of shape (width,)."""
    weights = _parameter("w", w, X.shape[1:])
    if (weights < 0).any():
        raise ValueError("metric_params['w'] cannot hold negative weights.")
    factors = weights ** (1 / p) if p < np.inf else (weights > 0).astype(np.float64)
    return _scaling(X, factors)


def standardising(X: Matrix, V: ArrayLike | None = None) -> Transform:
    """Divide by the standard deviations of the training rows, or by √V. Constant columns are ignored."""
    if V is None:
        V = _shifted(X).var(axis=0, ddof=min(1, len(X) - 1))
    variances = _parameter("V", V, X.shape[1:])
    if (variances < 0).any():
        raise ValueError("metric_params['V'] cannot hold negative variances.")
    return _scaling(X, np.divide(1, np.sqrt(variances), out=np.zeros_like(variances), where=variances > 0))


@kernel
def _multiply(rows: Floats, matrix: Floats, out: Floats) -> None:
    """A matrix product in one fixed order. BLAS would round a row differently in batches of different sizes."""
    for row in range(len(rows)):
        for inner in range(len(matrix)):
            for column in range(matrix.shape[1]):
                out[row, column] += rows[row, inner] * matrix[inner, column]


def _factor(matrix: Floats, power: int) -> Floats:
    """F such that F Fᵀ is the matrix to the power 1 or -1, leaving out the directions in which it is singular."""
    # Decomposed as a correlation matrix, so that what counts as singular does not depend on units.
    diagonal = np.diag(matrix)
    units = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    symmetric = (matrix + matrix.T) / 2
    values, vectors = np.linalg.eigh(symmetric / np.outer(units, units))
    if values[0] < -_NEGATIVE_EIGENVALUE * values[-1]:
        raise ValueError("The Mahalanobis matrix must be positive semi-definite.")
    is_kept = values > _ZERO_EIGENVALUE * len(matrix) * values[-1]
    roots = np.zeros_like(values)
    roots[is_kept] = values[is_kept] ** (power / 2)
    return read_only(units[:, None] ** power * vectors * roots)


def whitening(X: Matrix, V: ArrayLike | None = None, VI: ArrayLike | None = None) -> Transform:
    """Mahalanobis coordinates, from the covariance V, its inverse VI, or the training rows' covariance."""
    width = X.shape[1]
    if VI is not None:
        factor = _factor(_parameter("VI", VI, (width, width)), power=1)
    else:
        if V is None:
            V = np.cov(_shifted(X), rowvar=False, ddof=min(1, len(X) - 1)).reshape(width, width)
        factor = _factor(_parameter("V", V, (width, width)), power=-1)
    shift = _scaling(X, np.ones(width))

    def whiten(rows: Matrix) -> Floats:
        out = np.zeros(rows.shape)
        _multiply(read_only(shift(rows)), factor, out)
        return out

    return whiten


def centre_rows(X: Matrix) -> Floats:
    """Each row less its own mean, which turns cosine distance into correlation distance."""
    shifted = np.ascontiguousarray(_floats(X) - _floats(X[:, :1]))
    centred: Floats = shifted - shifted.mean(axis=1, keepdims=True)
    return centred


def onto_sphere(X: Matrix) -> Floats:
    """Latitudes and longitudes in radians, of shape (n_rows, 2), as unit vectors of shape (n_rows, 3)."""
    if X.shape[1] != 2:
        raise ValueError(f"Haversine distance needs 2 columns, latitude and longitude in radians, not {X.shape[1]}.")
    latitude, longitude = np.ascontiguousarray(_floats(X).T)
    from_axis = np.cos(latitude)
    return np.column_stack([from_axis * np.cos(longitude), from_axis * np.sin(longitude), np.sin(latitude)])


def _arc_of_chord(chords: Array) -> Floats:
    """Distances along the unit sphere, from straight ones through it."""
    arcs: Floats = 2 * np.arcsin(np.minimum(chords / 2, 1))
    return arcs


def _chord_of_arc(arcs: Floats) -> Floats:
    # The floor keeps the least cutoff from being halved to 0.
    chords: Floats = 2 * np.sin(np.clip(arcs, np.finfo(float).tiny, np.pi) / 2)
    return chords


SQUARES = Report(np.square, np.sqrt)
ARCS = Report(_arc_of_chord, _chord_of_arc)
