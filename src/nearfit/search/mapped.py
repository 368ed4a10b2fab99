"""Metrics that are a plain one after a change of coordinates, and so run on its fast paths."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array, read_only
from nearfit.runtime.jit import kernel
from nearfit.search.dense.points import require_finite
from nearfit.search.index import Index, Neighbors

Transform = Callable[[Any], Any]


class MappedIndex(Index):
    """Searches `transform(X)`, and passes the distances through the increasing function `report`."""

    def __init__(
        self, X: Any, build: Callable[[Any], Index], transform: Transform, report: Transform | None = None
    ) -> None:
        super().__init__(X)
        self._transform, self._report = transform, report
        self._inner = build(transform(X))

    def distinct(self) -> tuple[Index, Array | None]:
        groups, group_of = self._inner.distinct()
        if group_of is None:
            return self, None
        rows = self.data[np.unique(group_of, return_index=True)[1]]
        return MappedIndex(rows, lambda _: groups, self._transform, self._report), group_of

    def route(self, X: Any, k: int) -> str:
        return self._inner.route(self._transform(X), k)

    def _search(self, X: Any, k: int) -> Neighbors:
        found = self._inner.query(self._inner.data if X is self.data else self._transform(X), k)
        return Neighbors(self._report(found.distances), found.rows) if self._report else found


def _floats(X: Any) -> Array:
    if hasattr(X, "toarray"):
        raise ValueError("This metric needs dense input.")
    require_finite(X)
    return np.asarray(X, np.float64)


def _per_column(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(values, np.float64)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"metric_params['{name}'] must be finite with shape {shape}, but has shape {values.shape}.")
    return values  # type: ignore[no-any-return]


def _scaling(X: Array, factors: Array) -> Transform:
    # Subtracting a real row first is exact for near rows, so a large offset costs no digits.
    origin = _floats(X[:1])
    return lambda rows: (_floats(rows) - origin) * factors


def weighting(X: Array, w: Any, p: float) -> Transform:
    w = _per_column("w", w, X.shape[1:])
    if (w < 0).any():
        raise ValueError("metric_params['w'] cannot hold negative weights.")
    return _scaling(X, w ** (1 / p) if p < np.inf else (w > 0).astype(np.float64))


def standardising(X: Array, V: Any = None) -> Transform:
    """Divide by the standard deviations of the training rows, or by √V. Constant columns are ignored."""
    if V is None:
        V = (_floats(X) - _floats(X[:1])).var(axis=0, ddof=min(1, len(X) - 1))
    V = _per_column("V", V, X.shape[1:])
    if (V < 0).any():
        raise ValueError("metric_params['V'] cannot hold negative variances.")
    return _scaling(X, np.divide(1, np.sqrt(V), out=np.zeros_like(V), where=V > 0))


@kernel
def _multiply(rows: Array, matrix: Array, out: Array) -> None:
    """A matrix product in one fixed order. BLAS would round a row differently in batches of different sizes."""
    for row in range(len(rows)):
        for inner in range(len(matrix)):
            for column in range(matrix.shape[1]):
                out[row, column] += rows[row, inner] * matrix[inner, column]


def whitening(X: Array, V: Any = None, VI: Any = None) -> Transform:
    """Mahalanobis coordinates, from the covariance V, its inverse VI, or the training rows' covariance."""
    width, inverted = X.shape[1], VI is not None
    if V is None and VI is None:
        V = np.cov(_floats(X) - _floats(X[:1]), rowvar=False, ddof=min(1, len(X) - 1)).reshape(width, width)
    given = _per_column("VI" if inverted else "V", VI if inverted else V, (width, width))
    # Decomposed as a correlation matrix, so that what counts as singular does not depend on units.
    units = np.sqrt(np.where(np.diag(given) > 0, np.diag(given), 1.0))
    values, vectors = np.linalg.eigh((given + given.T) / 2 / np.outer(units, units))
    if values[0] < -1e-8 * values[-1]:
        raise ValueError("The Mahalanobis matrix must be positive semi-definite.")
    kept, sign = values > 1e-14 * width * values[-1], 1 if inverted else -1
    matrix = read_only(units[:, None] ** sign * vectors * np.where(kept, values, 1) ** (sign / 2) * kept)
    centred = _scaling(X, np.ones(width))

    def whiten(rows: Any) -> Array:
        out = np.zeros(rows.shape)
        _multiply(read_only(centred(rows)), matrix, out)
        return out

    return whiten


def unchanged(X: Any) -> Any:
    """The rows as they are."""
    return X


def centre_rows(X: Array) -> Array:
    shifted = np.ascontiguousarray(_floats(X) - _floats(X[:, :1]))
    centred: Array = shifted - shifted.mean(axis=1, keepdims=True)
    return centred


def onto_sphere(X: Array) -> Array:
    if X.shape[1] != 2:
        raise ValueError(f"Haversine distance needs 2 columns, latitude and longitude in radians, not {X.shape[1]}.")
    latitude, longitude = np.ascontiguousarray(_floats(X).T)
    return np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def arc_of_chord(chords: Array) -> Array:
    arcs: Array = 2 * np.arcsin(np.minimum(chords / 2, 1))
    return arcs
