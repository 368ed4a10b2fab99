"""Each column's part in a prediction, as a Shapley value of the whole model.

A *walk* starts at a usual training row, and turns it into the query one column at a time, in a random order. Each
step's change in the prediction is credited to its column. So a row's credits add up exactly, however few the walks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearfit.auto.hybrids import Mixer
from nearfit.auto.intake import Inputs
from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, Floats, Ints, spans

_STEPS_PER_ROW = 1400
_FEWEST_WALKS = 8
_MOST_WALKS = 256
_STEPS_AT_ONCE = 1 << 15
_CELLS_AT_ONCE = 1 << 23


class Contributions(NamedTuple):
    """For each row, `usual` plus its `credits` is its output for `subjects`: a class's code, or 0 for a number."""

    credits: Floats  # (n_rows, n_names)
    usual: Floats  # (n_rows,)
    subjects: Ints  # (n_rows,)


def usual_rows(y: Array, weights: Floats | None, n_names: int) -> Ints:
    """The training rows that walks start from. They are spread evenly over the targets, so few stand for all."""
    n_walks = int(np.clip(_STEPS_PER_ROW // max(1, n_names - 1), _FEWEST_WALKS, _MOST_WALKS))
    shuffled = np.random.default_rng(0).permutation(len(y))
    ascending = shuffled[np.argsort(y[shuffled], kind="stable")]
    totals = np.arange(1, len(y) + 1) if weights is None else weights[ascending].cumsum()
    rows: Ints = ascending[np.searchsorted(totals, (np.arange(n_walks) + 0.5) * totals[-1] / n_walks)]
    return rows


def _turns(n_walks: int, n_names: int) -> Ints:
    """The step at which each walk takes each column. Every second walk reverses the one before, to cancel its luck."""
    turns = np.argsort(np.random.default_rng(0).random((n_walks, n_names)), axis=1)
    turns[1::2] = n_names - 1 - turns[: n_walks // 2 * 2 : 2]
    return turns


def contributions(
    mixer: Mixer, usual: Inputs, queries: Inputs, predict: Callable[[Inputs], Floats], subject: int | None
) -> Contributions:
    """Credit the columns with one output of `predict`, or with each row's greatest if `subject` is None."""
    n_walks, n_names = usual.n_rows, len(mixer.names)
    turns = _turns(n_walks, n_names)
    # (n_walks, n_names - 1, n_names): whether a column is the query's after each step but the last.
    is_taken = turns[:, None] <= np.arange(n_names - 1)[:, None]
    starts, ends = predict(usual), predict(queries)
    subjects = ends.argmax(axis=1) if subject is None else np.full(queries.n_rows, subject)

    def credits_of(rows: slice) -> Floats:
        own_subjects = subjects[rows]
        lines = np.arange(len(own_subjects))
        path = np.empty((len(lines), n_walks, n_names + 1))
        path[:, :, 0] = starts[:, own_subjects].T
        path[:, :, -1] = ends[rows][lines, own_subjects, None]
        if n_names > 1:
            sources = np.where(is_taken, n_walks + lines[:, None, None, None], np.arange(n_walks)[:, None, None])
            outputs = predict(mixer.mixed(mixer.pooled(usual, queries.take(rows)), sources.reshape(-1, n_names)))
            path[:, :, 1:-1] = outputs.reshape(len(lines), n_walks, n_names - 1, -1)[lines, :, :, own_subjects]
        credits: Floats = np.take_along_axis(np.diff(path), turns[None], axis=2).mean(axis=1)
        return credits

    steps_at_once = min(_STEPS_AT_ONCE, _CELLS_AT_ONCE // max(n_names, ends.shape[1]))
    parts = []
    with progress.task("Finding reasons", queries.n_rows) as advance:
        for rows in spans(queries.n_rows, max(1, steps_at_once // (n_walks * n_names))):
            parts.append(credits_of(rows))
            advance(len(parts[-1]))
    return Contributions(np.concatenate(parts), starts.mean(axis=0)[subjects], subjects)
