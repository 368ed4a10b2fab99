"""Losses on labelled rows, each with its standard error."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from nearfit.auto.blend import BASELINE, BLEND
from nearfit.auto.members.registry import TITLES
from nearfit.auto.quality import Outcomes, Quality
from nearfit.auto.score import Score, is_a_rate
from nearfit.auto.target import Target
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.stored import require
from nearfit.runtime.text import printable, rounded, text_table
from nearfit.selection.moments import mean_and_se

# Each row's losses, by model and then by loss.
RowLosses: TypeAlias = dict[str, dict[str, Floats]]

# Among `RowLosses`, whether each row's interval held its truth, and how wide it was.
INTERVALS = "intervals"
USUAL_LEVEL = 0.9

GIVEN = "given for testing"

_LOSS_TITLES = {
    "error": "error",
    "top5_error": "top-5 error",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
}
# Among `RowLosses`, the fields of `Outcomes`.
OUTCOMES = "outcomes"


def _root_of(mse: Score) -> Score:
    rmse = math.sqrt(mse.mean)
    return Score(rmse, mse.se / (2 * rmse) if rmse else 0.0)


def _scores(
    losses: dict[str, Floats], groups: Ints | None, weights: Floats | None, widening: float
) -> dict[str, Score]:
    scores = {}
    for loss, values in losses.items():
        mean, se = mean_and_se(values, groups, weights)
        # No mistake in n rows is not certainty, so it gets the standard error of one mistake.
        is_flawless = is_a_rate(loss) and not mean
        scores[loss] = Score(mean, 1 / len(values) if is_flawless else se * widening)
    if "mse" in scores:
        scores["rmse"] = _root_of(scores["mse"])
    return scores


def row_losses(target: Target, outputs: dict[str, Floats], name: str, y: Array) -> RowLosses:
    """The losses of the outputs of several models and the baseline, and the outcomes of the one that predicts."""
    outcomes = Outcomes.of(target, outputs[name], outputs[BASELINE], y)
    return {model: target.losses(own, y) for model, own in outputs.items()} | {OUTCOMES: outcomes._asdict()}


def interval_losses(lower: Floats, upper: Floats, y: Array) -> RowLosses:
    """Whether each interval holds its truth, and how wide it is."""
    return {INTERVALS: {"coverage": np.where((lower <= y) & (y <= upper), 1.0, 0.0), "width": upper - lower}}


def joined(parts: list[RowLosses]) -> RowLosses:
    """The losses of several batches of rows, for the models that all have. A small fold can lack a member."""
    models = [model for model in parts[0] if all(model in part for part in parts)]
    return {
        model: {loss: np.concatenate([part[model][loss] for part in parts]) for loss in parts[0][model]}
        for model in models
    }


class Alternative(NamedTuple):
    """The headline loss, which is the error rate or the mean squared error, for another kind of row."""

    applies_to: str
    mean: float
    se: float


@dataclass(frozen=True)
class Estimate:
    """What to expect on new rows.

    Attributes
    ----------
    method : str
        How the scored rows were held out.
    n_rows : int
        How many rows were scored.
    model : str
        The key in `scores` of the model that predicts.
    scores : dict
        `scores[model][loss]` is a (mean, se) pair, for each member, the blend and the baseline.
    applies_to : str
        The kind of row that the losses are for, or "" if there is only one.
    alternatives : tuple of (applies_to, mean, se)
        The error rate or mean squared error for other kinds of row, such as those of a known patient.
    coverage, width : (mean, se) or None
        From a regressor's `evaluate`: the share of rows that their 90% intervals held, and the mean width.
    quality : Quality or None
        AUC, R² and the like, with a table of the classes and of thresholds. None for a model saved in format 1.
    """

    method: str
    n_rows: int
    model: str
    scores: dict[str, dict[str, Score]]
    applies_to: str = ""
    alternatives: tuple[Alternative, ...] = ()
    coverage: Score | None = None
    width: Score | None = None
    quality: Quality | None = None

    @classmethod
    def of(
        cls,
        target: Target,
        losses: RowLosses,
        method: str,
        *,
        groups: Ints | None = None,
        weights: Floats | None = None,
        widening: float = 1.0,
        threshold: float | None = None,
    ) -> Self:
        """Summarise the losses of rows. `widening` multiplies the standard errors of all but the baseline."""
        scores = {
            model: _scores(own, groups, weights, 1.0 if model == BASELINE else widening)
            for model, own in losses.items()
            if model != OUTCOMES
        }
        of_intervals = scores.pop(INTERVALS, {})
        has_outcomes = OUTCOMES in losses
        return cls(
            method=method if weights is None else f"{method}, weighted",
            n_rows=len(next(iter(losses[BASELINE].values()))),
            model=BLEND if BLEND in scores else next(iter(scores)),
            scores=scores,
            coverage=of_intervals.get("coverage"),
            width=of_intervals.get("width"),
            quality=Quality.of(Outcomes(**losses[OUTCOMES]), target, groups, weights, widening, threshold)
            if has_outcomes
            else None,
        )

    def beside(self, other: "Estimate", applies_to: str) -> Self:
        """The same, with another estimate's headline loss as an alternative."""
        return replace(self, alternatives=(*self.alternatives, Alternative(applies_to, other.mean, other.se)))

    def _check_state(self) -> None:
        require(
            {self.model, BASELINE} <= self.scores.keys() <= {*TITLES, BLEND, BASELINE}, "its estimate lacks a model"
        )
        losses = self.scores[self.model].keys()
        needed = {"error"} if "error" in losses else {"mse", "rmse"}
        require(all(own.keys() == losses >= needed for own in self.scores.values()), "its estimate lacks a loss")

    @property
    def loss(self) -> str:
        """The headline loss: "error" for the error rate, or "mse"."""
        return "error" if "error" in self.scores[self.model] else "mse"

    @property
    def mean(self) -> float:
        """The headline loss of the model that predicts."""
        return self.scores[self.model][self.loss].mean

    @property
    def se(self) -> float:
        """The standard error of `mean`."""
        return self.scores[self.model][self.loss].se

    @property
    def baseline(self) -> float:
        """The same loss for the majority class or the mean."""
        return self.scores[BASELINE][self.loss].mean

    def rows(self) -> list[list[str]]:
        """A table of every model's losses, with a heading row."""
        losses = [loss for loss in _LOSS_TITLES if loss in self.scores[self.model]]
        guess = "majority class" if self.loss == "error" else "mean"
        titles = TITLES | {BLEND: BLEND, BASELINE: f"baseline ({guess})"}
        body = [[titles[model], *(own[loss].text(loss) for loss in losses)] for model, own in self.scores.items()]
        return [["model", *(_LOSS_TITLES[loss] for loss in losses)], *body]

    def _in_words(self, mean: float, se: float) -> str:
        if self.loss == "error":
            return f"error {Score(mean, se).text('error')}"
        return f"RMSE {_root_of(Score(mean, se)).text('rmse')}"

    def remarks(self) -> list[str]:
        """Whom each figure applies to, and how the intervals did, in sentences."""
        kinds = [Alternative(self.applies_to, self.mean, self.se), *self.alternatives] if self.applies_to else []
        remarks = [f"For {applies_to}: {self._in_words(mean, se)}." for applies_to, mean, se in kinds]
        if self.coverage is not None and self.width is not None:
            remarks.append(
                f"{USUAL_LEVEL:.0%} intervals cover {self.coverage.text('error')} of the rows, "
                f"and are {rounded(self.width.mean)} wide on average."
            )
            if self.coverage.mean + 2 * self.coverage.se < USUAL_LEVEL:
                remarks.append("That is clearly too few, so these rows are unlike those that the model was fitted on.")
        return remarks

    def __str__(self) -> str:
        basis = f"± one standard error, on {self.n_rows:,} rows ({self.method})."
        parts = ["\n".join([text_table(self.rows()), basis, *map(printable, self.remarks())])]
        if self.quality is not None:
            tables = self.quality.score_rows(), self.quality.class_rows(), self.quality.threshold_rows()
            parts += [text_table(rows) for rows in tables if rows]
        return "\n\n".join(parts)
