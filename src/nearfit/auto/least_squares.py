"""What plain least squares borrows from the auto models: judging a table's columns, and an honest held-out error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit.auto.blend import BASELINE
from nearfit.auto.estimate import Estimate, joined, row_losses
from nearfit.auto.holdout import Holdout
from nearfit.auto.intake import Inputs, Intake
from nearfit.auto.survey.order import is_named_as_a_count, is_running_number
from nearfit.auto.survey.plan import Plan
from nearfit.auto.target import Numbers
from nearfit.encoding.roles import roles_of
from nearfit.linear.design import Design
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import solve
from nearfit.regression.terms import Terms
from nearfit.runtime.arrays import Floats, Matrix
from nearfit.tables.table import Table, Text

_REASONS = {"empty": "empty", "identifier": "an identifier", "text": "free text", "image": "paths of images"}
# A row that is alone at its level is fitted exactly, and so tells nothing of the other terms.
_MOST_ROWS_ALONE = 1 / 3
_FEWEST_NAMES = 10
_UNNAMED = "column_1"


def _is_mostly_names(cells: Text) -> bool:
    counts = cells.counts()
    return bool(np.count_nonzero(counts == 1) > max(_FEWEST_NAMES, _MOST_ROWS_ALONE * counts.sum()))


def unusable_columns(table: Table) -> dict[str, str]:
    """The columns that can be no term, each with the reason. Numbers go only if their name says that they count."""
    unusable = {}
    for name, role in roles_of(table).items():
        cells = table.columns[name]
        if role in _REASONS and (isinstance(cells, Text) or role == "empty"):
            unusable[name] = _REASONS[role]
        elif isinstance(cells, Text) and _is_mostly_names(cells):
            unusable[name] = "too many levels of one row"
        elif isinstance(cells, np.ndarray) and len(table.columns) > 1:
            counts_rows = role == "identifier" or is_running_number(cells)
            if counts_rows and (is_named_as_a_count(name) or name == _UNNAMED):
                unusable[name] = _REASONS["identifier"]
    return unusable


class Surveyed(NamedTuple):
    """The rows to fit, in which a repeated identifier has become a category, and how to hold them out."""

    X: Table | Matrix
    holdout: Holdout
    applies_to: str
    findings: list[str]


def surveyed(X: Table | Matrix, y: Floats, holdout: Holdout, time: str | None) -> Surveyed:
    """Look for an order in time, repeated identifiers, copies and leaks, as the auto models do."""
    if isinstance(X, Table):
        inputs = Inputs(X, {})
        roles = roles_of(X)
        # Every column here is a term, whatever it looks like.
        for name, role in roles.items():
            if role in _REASONS:
                roles[name] = "category" if isinstance(X.columns[name], Text) else "number"
    else:
        intake, inputs = Intake.learn(X, "euclidean", None, None)
        roles = intake.roles
    plan = Plan(roles, inputs, Numbers(), y, holdout)
    plan.look_over(time, is_a_table=isinstance(X, Table))
    kinds = []
    if plan.entity is not None:
        plan.findings.append(f"{plan.entity!r} is a repeated identifier, so each of its values has a term of its own.")
        if holdout.groups is None and plan.among_known is not None:
            plan.holdout = plan.among_known
            kinds.append(f"are of a known {plan.entity!r}")
    if plan.copies is not None:
        kinds.append("have no copy among these")
    if plan.time is not None:
        kinds.append(f"come later by {plan.time!r}")
    applies_to = f"rows that {' and '.join(kinds)}" if kinds else ""
    return Surveyed(plan.table if isinstance(X, Table) else X, plan.holdout, applies_to, plan.findings)


def held_out_error(rows: Surveyed, y: Floats, weights: Floats | None) -> Estimate | None:
    """The losses of least squares on rows that it was not fitted on, or None if none can be held out."""
    X = rows.X
    if isinstance(X, Table):
        X = Terms.learn(X, intercept=True)[0].matrix(X)
    design = Design(X, y[:, None], weights, intercept=True)
    target = Numbers()
    folds = rows.holdout.scoring_folds()
    if not folds:
        return None
    losses = []
    for train, test in folds:
        solution = solve(design.subset(train), 0.0)
        baseline = target.baseline(y[train], None if weights is None else weights[train])
        outputs = {
            "linear": linear_scores(X[test], solution.coefficients, solution.intercepts),
            BASELINE: np.tile(baseline, (len(test), 1)),
        }
        losses.append(row_losses(target, outputs, "linear", y[test]))
    scored = np.concatenate([test for _, test in folds])
    estimate = Estimate.of(
        target,
        joined(losses),
        rows.holdout.describe(len(folds)),
        groups=rows.holdout.units(scored),
        weights=None if weights is None else weights[scored],
    )
    return replace(estimate, applies_to=rows.applies_to)
