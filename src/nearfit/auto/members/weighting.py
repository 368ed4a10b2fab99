"""The table under learned column weights, which the vote and the local ridge share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearfit.auto.members.views import TableView
from nearfit.auto.task import MOST_SCORED, Task
from nearfit.encoding.columns import Encoding
from nearfit.encoding.styles import WEIGHTED
from nearfit.runtime.arrays import Floats, Ints
from nearfit.tuning.columns import learn_weights

_FEWEST_TO_CROSS_FIT = 20
# With fewer rows than this for each weight, the weights fit noise.
_ROWS_PER_WEIGHT = 60
_CROSS_FIT_PARTS, _CROSS_FIT_ROUNDS = 3, 2

# Fits a member's settings on weighted rows with their targets, and gives its scores for some queries.
# Without queries, it scores each row from the others.
FitAndScore = Callable[[Floats, Ints, Floats | None], Floats]


def weighted_view(task: Task) -> TableView:
    """The table with one learned weight for each feature of a Manhattan distance."""
    encoding = Encoding.in_style(task.preparation.columns, WEIGHTED)
    if not encoding.features:
        return TableView(encoding, None)
    features = encoding.matrix(task.rows.readings)
    return TableView(encoding, learn_weights(features, task.y, task.target.n_classes, task.folds, task.settings.seed))


class _Part(NamedTuple):
    train: Ints
    test: Ints
    weighted: Floats  # all the task's rows, under weights that were learned without `test`


def _cross_fitted_parts(task: Task) -> list[_Part]:
    encoding = task.once(weighted_view).encoding
    enough_rows = min(MOST_SCORED, _ROWS_PER_WEIGHT * len(encoding.features))
    if not _FEWEST_TO_CROSS_FIT <= task.n_rows < enough_rows:
        return []
    features = encoding.matrix(task.rows.readings)
    parts = []
    for train, test in task.holdout.split(_CROSS_FIT_PARTS):
        others = task.take(train)
        weights = learn_weights(
            features[train], others.y, task.target.n_classes, others.folds, task.settings.seed, _CROSS_FIT_ROUNDS
        )
        parts.append(_Part(train, np.intersect1d(test, task.scored), features * weights))
    return [part for part in parts if len(part.test)]


def cross_fitted(task: Task, held_out: Floats, fit_and_score: FitAndScore) -> Floats:
    """Held-out scores, made again on a small table with weights that were learned without each row.

    Otherwise the blend would trust the neighbours too much.
    """
    scores = held_out.copy()
    for train, test, weighted in task.once(_cross_fitted_parts):
        places = np.searchsorted(task.scored, test)
        if task.folds is None:  # The other rows of the same part may still vote.
            scores[places] = fit_and_score(weighted, np.arange(task.n_rows), None)[test]
        else:
            scores[places] = fit_and_score(weighted[train], train, weighted[test])
    return scores
