"""Training rows that deserve a second look: likely wrong labels, near-duplicates and outliers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nearfit.auto.blend import Blend
from nearfit.auto.blending import Recipe
from nearfit.auto.intake import WHOLE
from nearfit.auto.members.views import BlockView
from nearfit.auto.members.vote import Vote
from nearfit.auto.survey.copies import dimension_of
from nearfit.auto.task import Task
from nearfit.auto.trials import kinds_of, score_folds
from nearfit.encoding.columns import Encoding
from nearfit.encoding.styles import plain_distances
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.search.metrics import Metric
from nearfit.search.neighbors import Neighbors, without_rows

if TYPE_CHECKING:
    import polars as pl

_FOLDS = 5
_NEIGHBOURS = 8
_SHOWN = 3
# A near-duplicate is within this share of the usual distance to a row's last neighbour, and nearer than chance would
# put all but this share of neighbours.
_NEAR = 0.2
_BY_CHANCE = 2e-5
# Tukey's fence for "far out": this many interquartile ranges above the upper quartile.
_FAR_OUT = 3


@dataclass(frozen=True)
class Audit:
    """Training rows that deserve a second look, the most suspect first.

    Each frame has `row`, counted from 0, its `target`, and `neighbors`: the nearby rows that suggest the finding.

    Attributes
    ----------
    mislabelled : polars.DataFrame
        Rows that a model fitted without them predicts otherwise, with the `suggested` target. `suspicion` is one less
        the chance that it gives to the row's class, or the size of its error in the target's units.
    duplicates : polars.DataFrame
        Rows that nearly repeat an earlier one, with their `distance` from it and whether their `targets_differ`.
    outliers : polars.DataFrame
        Rows far from all others. `distance` is the mean to their nearest rows, as a multiple of the usual one.
    """

    mislabelled: "pl.DataFrame"
    duplicates: "pl.DataFrame"
    outliers: "pl.DataFrame"


def _held_out_outputs(task: Task, blend: Blend) -> Floats:
    """Every row's (n_rows, n_scores) outputs, from the blend's kinds of member fitted without it."""
    folds = task.holdout.dealt(_FOLDS)
    _, scored = score_folds(task, folds, kinds_of(blend.members))
    recipe = Recipe.fit(task.target, scored.readings, task.y[scored.rows], None, plain=task.settings.plain)
    outputs = task.target.outputs(recipe.scores(scored.readings))
    return outputs[np.argsort(scored.rows)]


def _nearest(task: Task, blend: Blend) -> Neighbors:
    """Each row's nearest others. A table's columns all count alike, since a row can repeat or stray in any of them."""
    vote = blend.leading(Vote)
    k = min(_NEIGHBOURS, task.n_rows - 1)
    if vote is not None and isinstance(vote.view, BlockView):
        return Neighbors(*vote.model.kneighbors(None, k))
    encoding = Encoding.in_style(task.preparation.columns, plain_distances(task.n_rows))
    if encoding.features:
        points = encoding.matrix(encoding.columns.read(task.inputs.table))
    else:
        points = task.rows.blocks.get(WHOLE, next(iter(task.rows.blocks.values())))
    return without_rows(Metric.parse("euclidean").index(points).query(points, k + 1), np.arange(task.n_rows))


def _fence(values: Floats) -> float:
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(upper + _FAR_OUT * (upper - lower))


def _radius_of_copies(distances: Floats) -> float:
    """How near a near-duplicate is, given each row's ascending distances from its neighbours."""
    apart = distances[distances[:, 0] > 0]
    if not len(apart):
        return 0.0
    return min(_NEAR, _BY_CHANCE ** (1 / dimension_of(apart))) * float(np.median(apart[:, -1]))


class _Findings:
    """Makes the frames. `numbers` has each training row's number in the X that `fit` was given."""

    def __init__(self, task: Task, near: Neighbors, numbers: Ints) -> None:
        self._target, self._y = task.target, task.y
        self._near = near
        self._numbers = numbers

    def _frame(self, rows: Ints, neighbours: Ints, **more: object) -> "pl.DataFrame":
        import polars as pl

        columns = {"row": self._numbers[rows], "target": self._labels(self._y[rows]), **more}
        shown = pl.Series(self._numbers[neighbours].tolist(), dtype=pl.List(pl.Int64))
        return pl.DataFrame(columns | {"neighbors": shown})

    def _labels(self, y: Array) -> "pl.Series":
        import polars as pl

        return pl.Series(self._target.labels(y).tolist(), strict=False)

    def mislabelled(self, outputs: Floats) -> "pl.DataFrame":
        target, y = self._target, self._y
        answers = target.answers(outputs)
        losses = target.losses(outputs, y)[target.mistake_loss]
        is_suspect = answers != y if target.n_classes else losses > _fence(losses)
        rows = np.flatnonzero(is_suspect)[np.argsort(-losses[is_suspect], kind="stable")]
        suspicions = 1 - np.exp(-losses[rows]) if target.n_classes else losses[rows]
        neighbours = self._near.rows[rows]
        if target.n_classes:  # The nearest rows of the suggested class come first.
            backers_first = np.argsort(y[neighbours] != answers[rows, None], axis=1, kind="stable")
            neighbours = np.take_along_axis(neighbours, backers_first, axis=1)
        return self._frame(rows, neighbours[:, :_SHOWN], suggested=self._labels(answers[rows]), suspicion=suspicions)

    def duplicates(self) -> "pl.DataFrame":
        distances, neighbours = self._near
        radius = _radius_of_copies(distances)
        is_original = (distances <= radius) & (neighbours < np.arange(len(neighbours))[:, None])
        rows = np.flatnonzero(is_original.any(axis=1))
        places = is_original[rows].argmax(axis=1)
        originals, gaps = neighbours[rows, places], distances[rows, places]
        differ = self._y[rows] != self._y[originals]
        order = np.lexsort([~differ, gaps])
        return self._frame(rows[order], originals[order, None], distance=gaps[order], targets_differ=differ[order])

    def outliers(self) -> "pl.DataFrame":
        reaches = self._near.distances.mean(axis=1)
        apart = reaches[reaches > 0] if reaches.any() else np.ones(1)
        rows = np.argsort(-reaches, kind="stable")[: np.count_nonzero(reaches > _fence(apart))]
        return self._frame(rows, self._near.rows[rows, :_SHOWN], distance=reaches[rows] / np.median(apart))


def audit(task: Task, blend: Blend, numbers: Ints) -> Audit:
    """Audit the training rows of a blend."""
    findings = _Findings(task, _nearest(task, blend), numbers)
    return Audit(findings.mislabelled(_held_out_outputs(task, blend)), findings.duplicates(), findings.outliers())
