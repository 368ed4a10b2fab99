"""Copies that were altered on the way: given a source or a timestamp, left with a gap, or blurred by much noise.

They do not stand out by distance. They do by the cells that they share exactly, or by sharing a rare target.
"""

from typing import NamedTuple

import numpy as np

from nearfit.auto.survey.copies import TIMES_AS_OFTEN_EQUAL, are_many, components, nearest_others, row_hashes, sets_of
from nearfit.auto.target import Target
from nearfit.runtime.arrays import Array, Bools, Floats, Ints
from nearfit.search.metrics import Metric
from nearfit.selection.folds import sample_rows

_FEWEST_ROWS = 30
# Joining copies compares every pair of rows.
_MOST_ROWS = 50_000
_SAMPLE_ROWS = 1000
# A copy differs in at most this many cells, and in at most this share as many as the next row does.
_MOST_ALTERED_CELLS = 3
_GAP = 0.34
# Copies' targets differ by at most this share of what those of the next rows do.
_MOST_DISAGREEMENT = 0.05
# Chance gives a few rows a near miss. It takes this share of the rows to show anything else.
_LEAST_SHARE = 0.05
# Rounding makes neighbours' targets equal too, unless the nearest unequal one is this many steps away.
_STEPS_BEYOND_ROUNDING = 5


class AlteredCopies(NamedTuple):
    """What joins copies, and where they differ."""

    sets: Ints  # (n_rows,) a code that copies share
    is_altered: Bools  # (n_columns,) the columns in which most copies differ, though they are equal in others


def _sharing_cells(X: Floats, y: Array, target: Target, sample: Ints) -> AlteredCopies | None:
    """Copies that differ in a few cells, where any other row differs in many."""
    index = Metric.parse("hamming").index(X)
    shares, neighbours = nearest_others(index, X, sample)
    n_cells = np.round(shares * X.shape[1])  # (n_sampled, n_neighbours), ascending
    most_cells = min(_MOST_ALTERED_CELLS, int(_GAP * np.median(n_cells[:, -1])))
    n_copies = (n_cells <= most_cells).sum(axis=1)
    lines = np.flatnonzero((n_copies > 0) & (n_copies < n_cells.shape[1]))
    if not are_many(len(lines), len(lines) / len(sample), _LEAST_SHARE):
        return None

    rows, copies, next_rows = sample[lines], neighbours[lines, 0], neighbours[lines, n_copies[lines]]
    stand_apart = np.mean(n_cells[lines, 0] <= _GAP * n_cells[lines, n_copies[lines]]) > 0.9
    from_copy, from_next = (target.differences(y[rows], y[others]).mean() for others in (copies, next_rows))
    if not (stand_apart and from_copy < _MOST_DISAGREEMENT * from_next):
        return None
    found = nearest_others(index, X, np.arange(len(X)))
    is_copy = np.round(found.distances * X.shape[1]) <= most_cells
    return AlteredCopies(components(found.rows, is_copy), (X[rows] != X[copies]).mean(axis=0) > 0.5)


def _sharing_targets(X: Floats, y: Array, sample: Ints) -> AlteredCopies | None:
    """Neighbours with exactly the same number as their target, where other rows hardly ever have it."""
    index = Metric.parse("euclidean").index(X)
    gaps = np.abs(y[nearest_others(index, X, sample).rows] - y[sample, None])
    is_equal = gaps == 0
    n_near, n_far = int(is_equal[:, 0].sum()), int(is_equal[:, -1].sum())
    if n_near < TIMES_AS_OFTEN_EQUAL * n_far or not are_many(n_near, n_near / len(sample), _LEAST_SHARE):
        return None
    usual_step = np.median(np.diff(np.unique(y)))
    usual_gap = np.median(np.take_along_axis(gaps, is_equal.argmin(axis=1, keepdims=True), axis=1))
    if usual_gap < _STEPS_BEYOND_ROUNDING * usual_step:
        return None
    neighbours = nearest_others(index, X, np.arange(len(X))).rows
    return AlteredCopies(components(neighbours, y[neighbours] == y[:, None]), np.zeros(X.shape[1], bool))


def find_altered_copies(X: Floats, y: Array, target: Target) -> AlteredCopies | None:
    """Altered copies among the rows of a table, which has one standardised number or code for each cell."""
    if len(X) > _MOST_ROWS:
        return None
    firsts, exact_sets = sets_of(row_hashes(X))
    if len(firsts) < _FEWEST_ROWS:
        return None
    sample = sample_rows(len(firsts), _SAMPLE_ROWS)
    found = _sharing_cells(X[firsts], y[firsts], target, sample)
    if found is None and not target.n_classes:
        found = _sharing_targets(X[firsts], y[firsts], sample)
    return None if found is None else found._replace(sets=found.sets[exact_sets])
