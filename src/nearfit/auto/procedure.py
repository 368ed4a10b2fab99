"""Carry out a plan: fit the predictors that it calls for, and say whom each estimate applies to."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit.auto.estimate import Estimate
from nearfit.auto.fitting import Fit, fit_and_estimate
from nearfit.auto.importance import importances
from nearfit.auto.lookup import CopyLookup
from nearfit.auto.predictor import KnownEntities, Predictor, Router
from nearfit.auto.score import Score
from nearfit.auto.survey.plan import Plan
from nearfit.auto.task import Task
from nearfit.auto.trials import kinds_of, score_folds
from nearfit.encoding.categories import CategoryColumn
from nearfit.runtime.arrays import Ints

_FEWEST_TO_TRY_LATEST = 100
_PERIODS_OF_OTHER_DATES = 5
# One loss is clearly above another if it is so by this many standard errors, and by this share.
_CLEARLY = 2.0
_MATERIALLY = 0.05


class Outcome(NamedTuple):
    """The fitted procedure, its estimate, and what was noticed on the way."""

    router: Router
    estimate: Estimate
    findings: list[str]
    importances: dict[str, float]


def _losses(task: Task, *estimates: Estimate) -> list[Score]:
    return [estimate.scores[estimate.model][task.target.choosing_loss] for estimate in estimates]


def _is_clearly_above(higher: Score, lower: Score, se: float) -> bool:
    gap = higher.mean - lower.mean
    return bool(gap > _CLEARLY * se and gap > _MATERIALLY * lower.mean)


def _estimate_for_latest(task: Task, fit: Fit, moments: Ints) -> Estimate | None:
    """The blend's losses on the latest rows by some date, when it learns from the earlier ones."""
    folds = replace(task.holdout, moments=moments).forwards(1, _PERIODS_OF_OTHER_DATES)
    if not folds or task.n_rows < _FEWEST_TO_TRY_LATEST:
        return None
    _, scored = score_folds(task, folds, kinds_of(fit.blend.members))
    if not set(fit.recipe.kept) <= scored.readings.keys():
        return None
    blended = fit.recipe.scores(scored.readings)
    y = task.y[scored.rows]
    outputs = {fit.estimate.model: task.target.outputs(blended), "baseline": scored.baseline}
    losses = {name: task.target.losses(own, y) for name, own in outputs.items()}
    groups, weights = task.holdout.units(scored.rows), task.weights_of(scored.rows)
    return Estimate.of(task.target, losses, "the latest rows", groups=groups, weights=weights)


def _with_later_dates(task: Task, plan: Plan, fit: Fit, outcome: Outcome) -> Outcome:
    for name, moments in plan.other_dates.items():
        latest = _estimate_for_latest(task, fit, moments)
        if latest is None:
            continue
        of_latest, of_any = _losses(task, latest, fit.estimate)
        if not _is_clearly_above(of_latest, of_any, np.hypot(of_latest.se, of_any.se)):
            continue
        estimate = outcome.estimate.beside(latest, f"rows with a later {name!r} than any of these")
        finding = (
            f"The rows with the latest {name!r} are clearly harder to predict from the others. If new rows will be "
            "later still, expect that loss, and name this column as the time."
        )
        applies_to = estimate.applies_to or f"rows whose {name!r} lies among these"
        outcome = outcome._replace(
            estimate=replace(estimate, applies_to=applies_to), findings=[*outcome.findings, finding]
        )
    return outcome


def _with_known_entities(task: Task, plan: Plan, outcome: Outcome) -> Outcome:
    """Add a predictor that uses the identifier, if that clearly helps."""
    assert plan.entity is not None and plan.among_known is not None
    name = plan.entity
    known_task = replace(task, roles=task.roles | {name: "category"}, holdout=plan.among_known)
    fit = fit_and_estimate(known_task)
    of_new, of_known = _losses(task, outcome.estimate, fit.estimate)
    # The loss on new entities is unsure if they are few, but that is no reason to serve the known ones badly.
    if not _is_clearly_above(of_new, of_known, of_known.se):
        return outcome
    column = CategoryColumn.learn(name, task.inputs.table.columns[name], None)
    assert column is not None
    known = KnownEntities(column, Predictor.of(known_task, fit))
    estimate = outcome.estimate.beside(fit.estimate, f"further rows of a known {name!r}")
    finding = (
        f"{name!r} is an identifier with {len(column.levels):,} values, and it carries the target. The estimate is for "
        "rows of a new one. Rows of a known one are predicted with its help, and have an estimate of their own."
    )
    estimate = replace(estimate, applies_to=f"rows of a new {name!r}")
    return Outcome(replace(outcome.router, known=known), estimate, [*outcome.findings, finding], outcome.importances)


def carry_out(plan: Plan, task: Task) -> Outcome:
    """Fit and score a task that holds its rows out as the plan says."""
    fit = fit_and_estimate(task)
    general = Predictor.of(task, fit)
    estimate = fit.estimate
    if plan.copies is not None:
        lookup = CopyLookup.fit(*plan.copies, task.inputs, task.y, task.target, fit.scored.rows, fit.outputs)
        general = replace(general, lookup=lookup)
        estimate = replace(estimate, applies_to="rows that have no copy among these")
    if plan.time is not None:
        estimate = replace(estimate, applies_to=f"rows that come later by {plan.time!r}")

    outcome = Outcome(Router(general), estimate, plan.findings, importances(task, fit.trials, fit.recipe))
    if plan.entity is not None:
        outcome = _with_known_entities(task, plan, outcome)
    outcome = _with_later_dates(task, plan, fit, outcome)
    if estimate.quality is not None and not estimate.quality.beats_the_baseline:
        whom = f" for {outcome.estimate.applies_to}" if outcome.estimate.alternatives else ""
        finding = f"The model is not clearly better than the baseline{whom}."
        return outcome._replace(findings=[*outcome.findings, finding])
    return outcome
