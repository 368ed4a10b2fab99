"""Blend the members by their readings of held-out rows, fit those that earn it, and estimate the error."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from nearfit.auto.blend import BASELINE, BLEND, Blend
from nearfit.auto.blending import Recipe, rows_of
from nearfit.auto.estimate import Estimate, row_losses
from nearfit.auto.members.base import Member
from nearfit.auto.members.registry import MEMBERS
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.views import BlockView
from nearfit.auto.members.vote import Vote
from nearfit.auto.task import Task
from nearfit.auto.trials import Scored, Trial, affordable, kinds_of, score_folds, side_by_side, teams_of
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.stored import Shape
from nearfit.runtime.threads import thread_map

# Up to this many rows the final members are tuned afresh. Above it they take the settings of one fold's.
_MOST_TUNED_AFRESH = 2500
# If a fold has this share of the rows, its summaries of the columns serve for all of them.
_NEARLY_ALL = 0.95
# When every row is held out in turn, two neighbours each predict the other and so err together. The variance grows by
# a factor between 1, for a stable model, and 2, if all rows pair off.
_MUTUAL_VARIANCE = 0.5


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
    weights : ndarray of shape (n_held_out,) or None
    """

    rows: Annotated[Ints, Shape("n_held_out")]
    answers: Annotated[Array, Shape("n_held_out")]
    confidences: Annotated[Floats, Shape("n_held_out")]
    losses: Annotated[Floats, Shape("n_held_out")]
    weights: Annotated[Floats, Shape("n_held_out")] | None = None


class Fit(NamedTuple):
    """The final model, and what held-out rows showed of it."""

    blend: Blend
    recipe: Recipe
    estimate: Estimate
    trials: list[Trial]
    scored: Scored
    outputs: Floats  # (n_held_out, n_scores), under a recipe that was fitted without each row
    parts: list[Ints]  # the places of the held-out rows, in parts that may learn from each other


def _yardsticks(task: Task, members: list[Member], kept: list[Member]) -> list[Member]:
    """Of the members with no weight: each block's vote, which finds like rows, and the linear probe on vectors."""
    idle = [member for member in members if member not in kept]
    votes: list[Member] = [own for own in idle if isinstance(own, Vote) and isinstance(own.view, BlockView)]
    return votes + [own for own in idle if isinstance(own, Linear) and task.intake.width]


def _final_blend(task: Task, trial: Trial, recipe: Recipe) -> Blend:
    """The members that earned a weight, fitted on all the rows."""
    kept = [member for member in trial.members if member.label in recipe.kept]
    last_vote = next((member for member in reversed(trial.members) if isinstance(member, Vote)), None)
    yardsticks = _yardsticks(task, trial.members, kept)
    needed = [member for member in trial.members if member in kept + yardsticks or member is last_vote]
    task = replace(task, earlier=trial.preparation, keeps_columns=trial.n_rows >= _NEARLY_ALL * task.n_rows)
    _ = task.rows

    def finish(team: list[type[Member]]) -> dict[str, Member]:
        own = [member for member in needed if type(member) in team]
        if task.n_rows <= _MOST_TUNED_AFRESH and any(member in kept for member in own):
            fresh = {member.label: member for kind in team for member in kind.tune(task)}
            if all(member.label in fresh for member in own):
                return fresh
        return {member.label: member.refit(task) for member in own}

    teams = teams_of(kinds_of(needed))
    final = {
        label: member for members in side_by_side(finish, teams, task, "Fitting") for label, member in members.items()
    }
    guide = None if last_vote is None or last_vote in kept else final[last_vote.label]
    assert guide is None or isinstance(guide, Vote)
    return Blend(
        name=BLEND if len(trial.members) > 1 else trial.members[0].name,
        target=task.target,
        preparation=task.preparation,
        members=[final[label] for label in recipe.kept],
        calibrations=[recipe.calibrations[label] for label in recipe.kept],
        mix=recipe.mix,
        baseline=task.target.baseline(task.y, task.weights),
        guide=guide,
        yardsticks=[(final[member.label], recipe.calibrations[member.label]) for member in yardsticks],
    )


def _parts(task: Task, rows: Ints) -> list[Ints]:
    """Places among held-out rows, in parts. A row that was held out several times is in just one."""
    distinct, place_of = np.unique(rows, return_inverse=True)
    parts = replace(task.holdout, given=()).take(distinct).parts()
    return [np.flatnonzero(np.isin(place_of, part)) for part in parts]


def _cross_blended(task: Task, scored: Scored, parts: list[Ints]) -> dict[str, Floats]:
    """Each member's outputs and the blend's, for each part of the rows under the recipe that the other parts give."""
    y = task.y[scored.rows]
    scores = {label: np.empty(scored.baseline.shape) for label in (*scored.readings, BLEND)}

    def blend(part: Ints) -> None:
        others = np.delete(np.arange(len(y)), part) if len(parts) > 1 else part
        weights = task.weights_of(scored.rows[others])
        recipe = Recipe.fit(
            task.target, rows_of(scored.readings, others), y[others], weights, plain=task.settings.plain
        )
        of_members = recipe.member_scores(rows_of(scored.readings, part))
        for label, own in (of_members | {BLEND: recipe.blended(of_members)}).items():
            scores[label][part] = own

    thread_map(blend, parts)
    return {label: task.target.outputs(own) for label, own in scores.items()}


def _estimate(
    task: Task, trial: Trial, scored: Scored, outputs: dict[str, Floats], name: str, n_folds: int
) -> Estimate:
    target, y = task.target, task.y[scored.rows]
    worst_first = sorted(trial.members, key=lambda member: -target.mean_loss(outputs[member.label], y))
    best_labels = {member.name: member.label for member in worst_first}
    of_members = {member.name: outputs[best_labels[member.name]] for member in trial.members}
    of_all = of_members | {name: outputs[BLEND], BASELINE: scored.baseline}
    share_held_out = len(np.unique(scored.rows)) / task.n_rows
    widening = (1 + _MUTUAL_VARIANCE * share_held_out) ** 0.5 if n_folds > 1 else 1.0
    return Estimate.of(
        target,
        row_losses(target, of_all, name, y),
        task.holdout.describe(n_folds),
        groups=task.holdout.units(scored.rows),
        weights=task.weights_of(scored.rows),
        widening=widening,
    )


def fit_and_estimate(task: Task) -> Fit:
    """The blend for all of a task's rows, with an estimate from rows that took no part in any choice."""
    folds = affordable(task, task.holdout.scoring_folds())
    if not folds:
        raise ValueError("All rows are in one group, so none can be held out.")
    trials, scored = score_folds(task, folds, [kind for kind in MEMBERS if kind.name in task.settings.members])
    y, weights = task.y[scored.rows], task.weights_of(scored.rows)
    recipe = Recipe.fit(task.target, scored.readings, y, weights, plain=task.settings.plain)
    blend = _final_blend(task, trials[-1], recipe)
    parts = _parts(task, scored.rows)
    outputs = _cross_blended(task, scored, parts)
    estimate = _estimate(task, trials[-1], scored, outputs, blend.name, len(folds))
    return Fit(blend, recipe, estimate, trials, scored, outputs[BLEND], parts)
