"""Cells of rows around k-means centres, and a lower bound on a query's distance from all the rows of each.

A row's *score* for a centre c is ‖c‖² - 2 x·c, which is its squared distance less ‖x‖². The gap between its scores
for a and for c changes by at most 2‖a - c‖ for each unit that it moves. So if that gap is at least m for every row in
c's cell, and is g for a query, the query is at least (m - g) / 2‖a - c‖ from them all. This holds for any centres and
any cells, and is closest when a is the query's nearest centre. m is the *margin* of c from a.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.jit import lean_kernel
from nearfit.search.dense.skipping.prefix import ShortRows, sum_of_squares
from nearfit.search.dense.space import CLIP, ROUNDING

_MEANS_ROUNDS = 4


class Centres(NamedTuple):
    """The centres, in the form that gives scores."""

    values: Floats  # (n_cells, width)
    squares: Floats  # (n_cells,)

    @classmethod
    def of(cls, values: Floats) -> Self:
        """From float32 centres."""
        return cls(values, np.einsum("ij,ij->i", values, values))

    def scores(self, rows: Floats) -> Floats:
        """Of shape (n_rows, n_cells)."""
        scores: Floats = (-2 * rows) @ self.values.T
        scores += self.squares
        return scores

    def nearest(self, rows: Floats) -> Ints:
        """Each row's nearest centre, to within rounding."""
        cells: Ints = self.scores(rows).argmin(axis=1)
        return cells

    def gaps(self) -> Floats:
        """The (n_cells, n_cells) distances between the centres, rounded up."""
        exact = self.values.astype(np.float64)
        squares = np.square(exact).sum(axis=1)
        gaps: Floats = np.sqrt(np.add.outer(squares, squares) * (1 + 1e-10) - 2 * exact @ exact.T) + 1 / CLIP
        return gaps

    @property
    def score_error(self) -> float:
        """A gap between a row's scores for a and c errs by less than this times ‖a‖² + ‖c‖² + ‖x‖²."""
        return 2 * ROUNDING * (int(self.values.shape[1]) + 16)


def _chain(centres: Centres) -> list[int]:
    """The centres in an order in which each is the nearest one left to the last."""
    gaps = centres.gaps()
    chain = [0]
    for _ in range(len(gaps) - 1):
        gaps[:, chain[-1]] = np.inf
        chain.append(int(gaps[chain[-1]].argmin()))
    return chain


def k_means(sample: Floats, count: int) -> Centres:
    """At most `count` centres for a shuffled sample. Those with consecutive numbers tend to be near each other."""
    centres = Centres.of(sample[:count])
    for _ in range(_MEANS_ROUNDS):
        _, cells, sizes = np.unique(centres.nearest(sample), return_inverse=True, return_counts=True)
        shares = sparse.csc_array((1 / sizes[cells], cells, np.arange(len(cells) + 1)), dtype=np.float32)
        centres = Centres.of(shares @ sample)
    return Centres.of(centres.values[_chain(centres)])


@lean_kernel
def _lower_margins(rows: Floats, score_error: float, scores: Floats, cells: Ints, margins: Floats) -> None:
    for row, cell in enumerate(cells):
        own_score = np.float32(scores[row, cell] + score_error * sum_of_squares(rows[row]))
        row_scores = scores[row]
        cell_margins = margins[cell]
        for other in range(len(row_scores)):
            gap = row_scores[other] - own_score
            cell_margins[other] = gap if gap < cell_margins[other] else cell_margins[other]


class Census:
    """What some rows show of their cells' extent. Each thread keeps its own.

    Attributes
    ----------
    margins : ndarray of shape (n_cells, n_cells)
        margins[c, a] is that of c from a.
    errors : ndarray of shape (n_cells,)
        The most that rounding has moved a row of each cell.
    """

    def __init__(self, centres: Centres) -> None:
        n_cells = len(centres.values)
        self._centres = centres
        self.margins = np.full((n_cells, n_cells), np.inf, np.float32)
        self.errors = np.zeros(n_cells, np.float32)

    def add(self, rows: ShortRows) -> Ints:
        """Put rows in their nearest cells, and return those."""
        scores = self._centres.scores(rows.values)
        cells: Ints = scores.argmin(axis=1)
        _lower_margins(rows.values, self._centres.score_error, scores, cells, self.margins)
        np.maximum.at(self.errors, cells, rows.errors)
        return cells


class Walls(NamedTuple):
    """What bounds a query's distance from every cell."""

    centres: Centres
    margins: Floats  # (n_cells, n_cells) by a query's own cell and then the other, less the centres' errors
    slopes: Floats  # (n_cells, n_cells) one over twice the distance between two centres, rounded down
    errors: Floats  # (n_cells,) as in `Census`

    @classmethod
    def of(cls, centres: Centres, censuses: list[Census]) -> Self:
        """From censuses that together hold every row."""
        margins = np.min([census.margins for census in censuses], axis=0).T
        # The error is met twice, for the rows and for the query. The constant covers underflow.
        allowances = 2 * centres.score_error * np.add.outer(centres.squares, centres.squares) + CLIP**-2
        slopes = ((1 - 4 * ROUNDING) / (2 * centres.gaps())).astype(np.float32)
        errors = np.max([census.errors for census in censuses], axis=0)
        return cls(centres, np.ascontiguousarray(margins - allowances), slopes, errors)

    def bounds(self, queries: ShortRows) -> Floats:
        """Lower bounds of shape (n_queries, n_cells). None is below 0, but that of a query's own cell is -inf."""
        bounds = self.centres.scores(queries.values)
        _bound_cells(self, queries, self.centres.score_error, bounds.argmin(axis=1), bounds)
        return bounds


@lean_kernel
def _bound_cells(walls: Walls, queries: ShortRows, score_error: float, own_cells: Ints, scores: Floats) -> None:
    """Turn the queries' scores into their bounds."""
    for query, own in enumerate(own_cells):
        line = scores[query]
        margins = walls.margins[own]
        slopes = walls.slopes[own]
        own_score = np.float32(line[own] + score_error * sum_of_squares(queries.values[query]))
        error = queries.errors[query]
        for cell in range(len(line)):
            bound = (line[cell] - own_score + margins[cell]) * slopes[cell] - walls.errors[cell] - error
            line[cell] = bound if bound > 0 else 0
        line[own] = -np.inf
