"""Kernel ridge on any number of rows, in time and memory that grow in step with them.

A small table is one exact fit. A large one is covered by overlapping cells around k-means centres, each with an exact
fit of its own, and a query averages its nearest cells.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearfit.kernel_ridge.lattice import LatticeCentres, directions, on_lattice
from nearfit.kernel_ridge.matrices import Family, by_column, similarities
from nearfit.linear import lapack
from nearfit.linear.scores import linear_scores
from nearfit.runtime.arrays import Floats, Ints, Matrix, Sparse, spans
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import serial_map, thread_map
from nearfit.search.index import Index
from nearfit.search.metrics import Metric

_MOST_EXACT_ROWS = 4500
# Fitting takes about n_rows × cell_rows² operations. Cells shrink to keep that near this, down to a least size.
_OPERATIONS = 4.5e10
_MOST_CELL_ROWS = 1800
_FEWEST_CELL_ROWS = 400
# How many cells a row is in on average, how many it may be in, and how many a query asks.
_OVERLAP = 3
_CANDIDATE_CELLS = 8
_CELLS_ASKED = 3
_MEANS_ROUNDS = 6
_MEANS_ROWS_PER_CELL = 40
_MEANS_LONG_ROWS_PER_CELL = 130
# float32 factorises the system if the penalty is at least this much for each row.
_PENALTY_FOR_FLOAT32 = 5e-7
_SIMILARITIES_AT_ONCE = 1 << 18
_MOST_CACHED = 1 << 24
_METRICS = {"laplace": "manhattan", "matern": "euclidean"}

# The two families on a table's float32 features, and the one on long vectors.
Kind: TypeAlias = Family | Literal["lattice"]
Points: TypeAlias = NDArray[np.float32] | NDArray[np.int16] | Sparse
# Gives the (n_rows, n_centres) kernel between any rows and its own centres.
Similarity: TypeAlias = Callable[[Matrix], Floats]


class _Cell(NamedTuple):
    rows: Ints
    reach: float  # the largest excess of any of its rows


def _similarity_to(family: Kind, centres: Matrix) -> Similarity:
    return LatticeCentres(centres) if family == "lattice" else partial(similarities, family, columns=by_column(centres))


def _solve(family: Kind, points: Matrix, Y: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """The (n_rows, n_targets) dual coefficients and the (n_targets,) intercepts of one exact fit."""
    similarity = _similarity_to(family, points)
    precision = np.float32 if penalties.min() >= _PENALTY_FOR_FLOAT32 * len(Y) else np.float64
    while True:
        system: Floats = similarity(points).astype(precision, copy=False)
        system.flat[:: len(system) + 1] += penalties
        if lapack.factorise(system):
            break
        # Many equal rows can leave it indefinite by rounding.
        penalties, precision = 10 * penalties, np.float64
    means = Y.mean(axis=0)
    solved = lapack.solve_factorised(system, np.column_stack([Y - means, np.ones(len(Y))])).astype(np.float64)
    of_targets, of_ones = solved[:, :-1], solved[:, -1:]
    # This is the fit with a constant added to the kernel, which would have made the system worse conditioned.
    shifts = of_targets.sum(axis=0) / (1 + of_ones.sum())
    return of_targets - of_ones * shifts, means + shifts


def _index(family: Kind, centres: Matrix) -> Index | LatticeCentres:
    return LatticeCentres(centres) if family == "lattice" else Metric.parse(_METRICS[family]).index(centres)


def _nearest(index: Index | LatticeCentres, points: Matrix, count: int) -> tuple[Ints, Floats]:
    if isinstance(index, LatticeCentres):
        return index.nearest(points, count)
    distances, rows = index.query(points, min(count, index.n_rows))
    return rows, distances


def _nearest_cells(family: Kind, index: Index | LatticeCentres, points: Matrix, count: int) -> tuple[Ints, Floats]:
    """Each row's nearest cells, and its *excess* for each: how much farther it is than from the nearest."""
    cells, distances = _nearest(index, points, count)
    # Squared Euclidean distances differ in proportion to the distance from the boundary between two cells.
    distances = distances if family == "laplace" else np.square(distances)
    return cells, distances - distances[:, :1]


def _k_means(family: Kind, points: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    rows_per_cell = _MEANS_LONG_ROWS_PER_CELL if family == "lattice" else _MEANS_ROWS_PER_CELL
    sample = points[rng.permutation(points.shape[0])[: rows_per_cell * count]]
    centres = sample[:count] if family == "lattice" else np.unique(sample[:count], axis=0)
    for _ in range(_MEANS_ROUNDS):
        cells, _ = _nearest_cells(family, _index(family, centres), sample, 1)
        _, cell_of, sizes = np.unique(cells[:, 0], return_inverse=True, return_counts=True)
        means = sparse.csr_array((1 / sizes[cell_of], (cell_of, np.arange(len(cell_of))))) @ sample
        # In many dimensions the shortest mean would be the nearest to nearly every row.
        centres = on_lattice(directions(means)) if family == "lattice" else means.astype(np.float32)
    return centres


def _cover(family: Kind, points: Matrix, seed: int) -> tuple[Matrix, list[_Cell]]:
    """The centres, and the cell of each: the rows with the least excess for it."""
    n_rows = points.shape[0]
    if n_rows <= _MOST_EXACT_ROWS:
        return points[:1], [_Cell(np.arange(n_rows), 0.0)]
    size = int(np.clip(np.sqrt(_OPERATIONS / n_rows), _FEWEST_CELL_ROWS, _MOST_CELL_ROWS))
    rng = np.random.default_rng(seed)
    centres = _k_means(family, points, _OVERLAP * n_rows // size + 1, rng)
    # Shuffled, so that a cell which cannot take all its own rows takes a fair sample of them.
    shuffled = rng.permutation(n_rows)
    cells, excesses = _nearest_cells(family, _index(family, centres), points[shuffled], _CANDIDATE_CELLS)
    by_cell = np.argsort(cells.ravel(), kind="stable")
    used, starts = np.unique(cells.ravel()[by_cell], return_index=True)
    found = []
    for candidates in np.split(by_cell, starts[1:]):
        chosen = candidates[np.argsort(excesses.flat[candidates], kind="stable")[:size]]
        found.append(_Cell(shuffled[chosen // cells.shape[1]], float(excesses.flat[chosen[-1]])))
    return centres[used], found


@dataclass(frozen=True, eq=False)
class CellRidge:
    """A fitted kernel ridge regression, on rows whose metric has already been applied.

    Attributes
    ----------
    points : ndarray of shape (n_rows, width)
    centres : ndarray of shape (n_cells, width)
    reaches : ndarray of shape (n_cells,)
        The excess at which a cell's say falls to nothing.
    sizes : ndarray of shape (n_cells,)
    rows : ndarray of shape (n_entries,)
        The rows of each cell in turn.
    duals : ndarray of shape (n_entries, n_targets)
    intercepts : ndarray of shape (n_cells, n_targets)
    """

    family: Kind
    points: Annotated[Points, Shape("n_rows width")]
    centres: Annotated[Points, Shape("n_cells width")]
    reaches: Annotated[Floats, Shape("n_cells")]
    sizes: Annotated[Ints, Shape("n_cells")]
    rows: Annotated[Ints, Shape("n_entries")]
    duals: Annotated[Floats, Shape("n_entries n_targets")]
    intercepts: Annotated[Floats, Shape("n_cells n_targets")]

    @classmethod
    def fit(cls, family: Kind, points: Matrix, Y: Floats, penalties: Floats, seed: int) -> Self:
        """Fit (n_rows, n_targets) targets of about unit size. A row's penalty is alpha over its weight."""
        centres, cells = _cover(family, points, seed)
        solved = thread_map(lambda cell: _solve(family, points[cell.rows], Y[cell.rows], penalties[cell.rows]), cells)
        return cls(
            family=family,
            points=points,
            centres=centres,
            reaches=np.array([cell.reach for cell in cells]),
            sizes=np.array([len(cell.rows) for cell in cells]),
            rows=np.concatenate([cell.rows for cell in cells], dtype=np.int32),
            duals=np.concatenate([duals for duals, _ in solved], dtype=np.float32),
            intercepts=np.array([intercepts for _, intercepts in solved]),
        )

    def _check_state(self) -> None:
        require(len(self.sizes) and self.sizes.min() > 0 and self.sizes.sum() == len(self.rows), "a cell is cut short")
        require(self.rows.min() >= 0 and self.rows.max() < self.points.shape[0], "a cell's row does not exist")
        dtype = np.int16 if self.family == "lattice" else np.float32
        require(self.points.dtype == self.centres.dtype == dtype, "a kernel's rows are not of its kind")

    @cached_property
    def _entries(self) -> list[slice]:
        stops = self.sizes.cumsum().tolist()
        return list(map(slice, [0, *stops], stops))

    @cached_property
    def _centre_index(self) -> Index | LatticeCentres:
        return _index(self.family, self.centres)

    def _lay_out(self, cell: int) -> tuple[Similarity, Floats]:
        """A cell's rows and dual coefficients in the layouts that predicting reads fastest."""
        entries = self._entries[cell]
        similarity = _similarity_to(self.family, self.points[self.rows[entries]])
        return similarity, np.asfortranarray(self.duals[entries], np.float64)

    @cached_property
    def _laid_out(self) -> list[tuple[Similarity, Floats]]:
        cells_per_row = self.points.size // self.points.shape[0] + 2 * self.duals.shape[1]
        # Sparse centres also take a number for each column.
        n_cells = len(self.rows) * cells_per_row + len(self.sizes) * self.points.shape[1]
        is_small = n_cells <= _MOST_CACHED
        return list(map(self._lay_out, range(len(self.sizes)))) if is_small else []

    def _predict_in(self, cell: int, queries: Matrix) -> Floats:
        similarity, duals = self._laid_out[cell] if self._laid_out else self._lay_out(cell)

        def predict(block: slice) -> Floats:
            of_block = similarity(queries[block])
            return linear_scores(of_block, duals, self.intercepts[cell], same_in_any_batch=True)

        return np.concatenate(thread_map(predict, spans(queries.shape[0], _SIMILARITIES_AT_ONCE // len(duals))))

    def predict(self, queries: Matrix) -> Floats:
        """Predictions of shape (n_queries, n_targets), for queries of the same kind as the points."""
        if len(self.sizes) == 1:
            return self._predict_in(0, queries)
        cells, excesses = _nearest_cells(self.family, self._centre_index, queries, _CELLS_ASKED)
        says = np.square(np.maximum(1 - excesses / np.maximum(self.reaches[cells], np.finfo(np.float32).tiny), 0))
        answers = np.zeros((*cells.shape, self.duals.shape[1]))
        asked = np.flatnonzero(says)
        asked = asked[np.argsort(cells.flat[asked], kind="stable")]

        def ask(places: Ints) -> None:
            lines, turns = np.divmod(places, cells.shape[1])
            answers[lines, turns] = self._predict_in(int(cells.flat[places[0]]), queries[lines])

        by_cell = np.split(asked, np.flatnonzero(np.diff(cells.flat[asked])) + 1)
        run = serial_map if len(cells) == 1 else thread_map
        run(ask, by_cell)
        predictions: Floats = (says[:, :, None] * answers).sum(axis=1) / says.sum(axis=1, keepdims=True)
        return predictions

    def nearest(self, query: Matrix, count: int) -> tuple[Ints, Floats, Floats]:
        """For one query, of shape (1, width): the nearest rows, their distances and their similarities."""
        (rows,), (distances,) = _nearest(_index(self.family, self.points), query, count)
        return rows, distances, _similarity_to(self.family, self.points[rows])(query)[0]
