"""Tune the members without each fold, blend them by their scores on it, and fit the final model on all the rows."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from nearfit.auto.blend import BASELINE, BLEND, Blend
from nearfit.auto.estimate import Estimate, RowLosses
from nearfit.auto.intake import WHOLE
from nearfit.auto.task import Task
from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.stored import Shape
from nearfit.runtime.threads import thread_map
from nearfit.selection.folds import Fold, sample_rows

# Up to this many rows the final members are tuned afresh. Above it they take the settings of the last fold's.
_MOST_TUNED_AFRESH = 2500
# Smaller fits gain more from running side by side than from threads inside each.
_MOST_SIDE_BY_SIDE = 50_000
_MOST_HELD_OUT_ROWS, _FEWEST_HELD_OUT_ROWS, _MOST_HELD_OUT_SCORES = 20_000, 2000, 1 << 22
# When every row is held out in turn, two neighbours each predict the other and so err together. The variance grows by
# a factor between 1, for a stable model, and 2, if all rows pair off.
_MUTUAL_VARIANCE = 0.5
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


class Scored(NamedTuple):
    """What members that were tuned without some rows made of them."""

    rows: Ints  # (n_rows,)
    scores: dict[str, Floats]  # (n_rows, n_scores) for each member, by its label
    baseline: Floats  # (n_rows, n_scores)
    surroundings: Floats  # (n_rows, n_signals)


class Fit(NamedTuple):
    """The final model, and what held-out rows showed of it."""

    blend: Blend
    estimate: Estimate
    scored: Scored
    outputs: Floats  # (n_held_out, n_scores), under weights that were fitted without each row
    parts: list[Ints]  # the places of the held-out rows, in parts that may learn from each other


def _affordable(task: Task, folds: list[Fold]) -> list[Fold]:
    """The folds, with no more held-out rows than are worth scoring and no more mapped rows than can be copied."""
    most = min(_MOST_HELD_OUT_ROWS, max(_FEWEST_HELD_OUT_ROWS, _MOST_HELD_OUT_SCORES // task.target.n_scores))
    most_training_rows = task.n_rows
    vectors = task.inputs.blocks.get(WHOLE)
    if isinstance(vectors, np.memmap):
        most_training_rows = _MAPPED_BYTES // vectors.strides[0]
    return [
        (train[sample_rows(len(train), most_training_rows)], test[sample_rows(len(test), most // len(folds) + 1)])
        for train, test in folds
    ]


def score_fold(task: Task, fold: Fold) -> tuple[Blend, Scored]:
    """Members that are tuned on a fold's training rows, and their scores for its held-out rows."""
    train, test = fold
    blend = Blend.tune(task.take(train))
    rows = blend.preparation.apply(task.inputs.take(test))
    surroundings = blend.surroundings(rows) if task.target.has_intervals else np.empty((len(test), 0))
    return blend, Scored(test, blend.scores_by_label(rows), np.tile(blend.baseline, (len(test), 1)), surroundings)


def _joined(folds: list[Scored], labels: list[str]) -> Scored:
    """The scores of all the folds, for those members that every fold has. A small fold can lack one."""
    shared = [label for label in labels if all(label in fold.scores for fold in folds)]
    return Scored(
        rows=np.concatenate([fold.rows for fold in folds]),
        scores={label: np.concatenate([fold.scores[label] for fold in folds]) for label in shared},
        baseline=np.concatenate([fold.baseline for fold in folds]),
        surroundings=np.concatenate([fold.surroundings for fold in folds]),
    )


def _parts(task: Task, rows: Ints) -> list[Ints]:
    """Places among held-out rows, in parts. A row that was held out several times is in just one."""
    distinct, place_of = np.unique(rows, return_inverse=True)
    parts = replace(task.holdout, given=()).take(distinct).parts()
    return [np.flatnonzero(np.isin(place_of, part)) for part in parts]


def _cross_blended(task: Task, scored: Scored, parts: list[Ints]) -> Floats:
    """The blend's outputs for each part of the held-out rows, under the weights that the other parts give."""
    scores, y = np.array(list(scored.scores.values())), task.y[scored.rows]
    blended = np.empty(scores.shape[1:])
    for part in parts:
        others = np.delete(np.arange(len(y)), part) if len(parts) > 1 else part
        weights = task.target.blend_weights(scores[:, others], y[others])
        blended[part] = np.einsum("m,mij->ij", weights, scores[:, part])
    return task.target.outputs(blended)


def _estimate(task: Task, blend: Blend, scored: Scored, outputs: Floats, n_folds: int) -> Estimate:
    target, y = task.target, task.y[scored.rows]
    of_members = {member.name: target.outputs(scored.scores[member.label]) for member in blend.leaders()}
    of_all = of_members | {BLEND if len(scored.scores) > 1 else blend.name: outputs, BASELINE: scored.baseline}
    losses: RowLosses = {name: target.losses(own, y) for name, own in of_all.items()}
    share_held_out = len(np.unique(scored.rows)) / task.n_rows
    widening = (1 + _MUTUAL_VARIANCE * share_held_out) ** 0.5 if n_folds > 1 else 1.0
    return Estimate.of(losses, task.holdout.units(scored.rows), task.holdout.describe(n_folds), widening)


def fit_and_estimate(task: Task) -> Fit:
    """The blend for all of a task's rows, with an estimate from rows that took no part in any choice."""
    folds = _affordable(task, task.holdout.scoring_folds())
    if not folds:
        raise ValueError("All rows are in one group, so none can be held out.")
    tunes_afresh = task.n_rows <= _MOST_TUNED_AFRESH
    tuned: dict[str, Blend] = {}

    with progress.task("Fitting", len(folds) + 1) as advance:

        def run(fold: Fold | None) -> Scored | None:
            blend, scored = (Blend.tune(task), None) if fold is None else score_fold(task, fold)
            if fold is None or (fold is folds[-1] and not tunes_afresh):
                tuned["final"] = blend
            advance(1)
            return scored

        jobs = [None, *folds] if tunes_afresh else folds[::-1]
        results = thread_map(run, jobs) if task.n_rows <= _MOST_SIDE_BY_SIDE else list(map(run, jobs))
        final = tuned["final"]
        scored = _joined([result for result in results if result], [member.label for member in final.members])
        weights = task.target.blend_weights(np.array(list(scored.scores.values())), task.y[scored.rows])
        blend = final.weighted(dict(zip(scored.scores, weights.tolist(), strict=True)))
        if not tunes_afresh:
            blend = blend.refit(task)

    parts = _parts(task, scored.rows)
    outputs = _cross_blended(task, scored, parts)
    return Fit(blend, _estimate(task, blend, scored, outputs, len(folds)), scored, outputs, parts)
