"""Fit a blend on all the rows, and measure the same procedure on rows that it never saw."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit.auto.blend import Blend
from nearfit.auto.estimate import Estimate, RowLosses, joined
from nearfit.auto.holdout import USUAL_FOLDS
from nearfit.auto.intake import WHOLE
from nearfit.auto.task import Task
from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.stored import Shape
from nearfit.runtime.threads import thread_map
from nearfit.selection.folds import Fold, sample_rows

# Up to this many rows, or with fewer groups than this, the whole procedure is repeated in each fold.
_MOST_NESTED_ROWS, _MANY_GROUPS = 2500, 100
_FEWEST_FOR_TEN_FOLDS = 500
_MOST_HELD_OUT = 20_000
# Across folds, two neighbours each predict the other and so err together. The variance grows by a factor between
# 1, for a stable model, and 2, if all rows pair off.
_NESTED_WIDENING = 1.5**0.5
# Choosing copies its rows, so it takes only this much of a mapped file.
_MAPPED_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The final model's predictions for rows that it had not seen.

    Attributes
    ----------
    rows : ndarray of shape (n_held_out,)
        Their numbers among the training rows.
    answers : ndarray of shape (n_held_out,)
        Class codes, or numbers.
    confidences : ndarray of shape (n_held_out,)
        For classes, the probability of the answer.
    losses : ndarray of shape (n_held_out,)
        Log loss, or absolute error.
    """

    rows: Annotated[Ints, Shape("n_held_out")]
    answers: Annotated[Array, Shape("n_held_out")]
    confidences: Annotated[Floats, Shape("n_held_out")]
    losses: Annotated[Floats, Shape("n_held_out")]


class Fit(NamedTuple):
    """The final model, and what held-out rows showed of it."""

    blend: Blend
    estimate: Estimate
    held_out: HeldOut


class _ScoredFold(NamedTuple):
    outputs: Floats  # (n_test_rows, n_scores), of the final model
    losses: RowLosses


def _outer_folds(task: Task) -> tuple[list[Fold], str]:
    """The folds that the estimate comes from, and the method in words."""
    holdout = task.holdout
    if holdout.given:
        return list(holdout.given), f"the {len(holdout.given)} given splits"
    is_small = task.n_rows <= _MOST_NESTED_ROWS
    # Errors in numbers still fall quickly with more rows, so a model of four fifths would look clearly worse.
    needs_ten = task.target.task == "regression" and is_small and task.n_rows >= _FEWEST_FOR_TEN_FOLDS
    n_folds = holdout.n_folds or (10 if needs_ten else USUAL_FOLDS)
    grouped = "" if holdout.groups is None else ", keeping groups together"
    if is_small or holdout.n_units < _MANY_GROUPS:
        folds = holdout.split(n_folds)
        if not folds:
            raise ValueError("All rows are in one group, so none can be held out.")
        return folds, f"{len(folds)} nested folds{grouped}"
    train, test = holdout.split(max(n_folds, task.n_rows // _MOST_HELD_OUT))[0]
    vectors = task.inputs.blocks.get(WHOLE)
    if isinstance(vectors, np.memmap) and vectors.nbytes > _MAPPED_BYTES:
        train = train[sample_rows(len(train), _MAPPED_BYTES // vectors.strides[0])]
        return [(train, test)], f"held out from a model of {len(train):,} rows{grouped}"
    return [(train, test)], f"held out from every choice{grouped}"


def _score(blend: Blend, task: Task, rows: Ints) -> _ScoredFold:
    outputs = blend.predict_each(task.inputs.take(rows))
    losses = {name: task.target.losses(own, task.y[rows]) for name, own in outputs.items()}
    return _ScoredFold(outputs[blend.name], losses)


def _fit_nested(task: Task, folds: list[Fold], advance: progress.Advance) -> tuple[Blend, list[_ScoredFold]]:
    """Tune on all the rows, and again on the training rows of each fold."""

    def run(fold: Fold | None) -> Blend | _ScoredFold:
        result = Blend.tune(task) if fold is None else _score(Blend.tune(task.take(fold[0])), task, fold[1])
        advance(1)
        return result

    jobs = [None, *folds]
    # Small fits gain more from running side by side than from threads inside each.
    blend, *scored = thread_map(run, jobs) if task.n_rows <= _MOST_NESTED_ROWS else map(run, jobs)
    assert isinstance(blend, Blend)
    return blend, [fold for fold in scored if isinstance(fold, _ScoredFold)]


def _fit_once(task: Task, fold: Fold, advance: progress.Advance) -> tuple[Blend, list[_ScoredFold]]:
    """Tune without the held-out rows, and then refit those choices on all the rows."""
    train, test = fold
    blend = Blend.tune(task.take(train))
    scored = _score(blend, task, test)
    advance(1)
    return blend.refit(task), [scored]


def fit_and_estimate(task: Task) -> Fit:
    """The blend for all of a task's rows, with an estimate from rows that took no part in any choice."""
    folds, method = _outer_folds(task)
    is_nested = len(folds) > 1
    with progress.task("Fitting", len(folds) + 1) as advance:
        blend, scored = _fit_nested(task, folds, advance) if is_nested else _fit_once(task, folds[0], advance)

    target, groups = task.target, task.holdout.groups
    rows = np.concatenate([test for _, test in folds])
    outputs = np.concatenate([fold.outputs for fold in scored])
    mistakes = target.losses(outputs, task.y[rows])[target.mistake_loss]
    estimate = Estimate.of(
        joined([fold.losses for fold in scored]),
        None if groups is None else groups[rows],
        method,
        _NESTED_WIDENING if is_nested else 1.0,
    )
    return Fit(blend, estimate, HeldOut(rows, target.answers(outputs), outputs.max(axis=1), mistakes))
