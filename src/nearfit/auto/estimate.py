"""Losses on labelled rows, each with its standard error."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from nearfit.auto.blend import BASELINE, BLEND
from nearfit.auto.members.registry import TITLES
from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.stored import require
from nearfit.runtime.text import printable, text_table
from nearfit.selection.moments import mean_and_se

# Each row's losses, by model and then by loss.
RowLosses: TypeAlias = dict[str, dict[str, Floats]]

# Among `RowLosses`, whether each row's interval held its truth, and how wide it was.
INTERVALS, USUAL_LEVEL = "intervals", 0.9

_LOSS_TITLES = {
    "error": "error",
    "top5_error": "top-5 error",
    "log_loss": "log loss",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
}
_SE_NEEDING_TWO_DIGITS = 0.002
_MOST_DECIMALS, _LARGEST_IN_FULL = 7, 1e12


def _is_a_rate(loss: str) -> bool:
    return loss.endswith("error")


class Score(NamedTuple):
    """A mean loss and its standard error."""

    mean: float
    se: float

    def text(self, loss: str) -> str:
        """The two in words, to the digits that the standard error supports."""
        if _is_a_rate(loss):
            digits = 2 if 0 < self.se < _SE_NEEDING_TWO_DIGITS else 1
            return f"{100 * self.mean:.{digits}f}% ± {100 * self.se:.{digits}f}%"
        size = self.se if self.se > 0 else abs(self.mean) or 1
        digits = max(0, 1 - math.floor(math.log10(size))) if math.isfinite(size) else 0
        if digits > _MOST_DECIMALS or self.mean > _LARGEST_IN_FULL:
            return f"{self.mean:.3g} ± {self.se:.2g}"
        return f"{self.mean:,.{digits}f} ± {self.se:,.{digits}f}"


def _root_of(mse: Score) -> Score:
    rmse = math.sqrt(mse.mean)
    return Score(rmse, mse.se / (2 * rmse) if rmse else 0.0)


def _scores(losses: dict[str, Floats], groups: Ints | None, widening: float) -> dict[str, Score]:
    scores = {}
    for loss, values in losses.items():
        mean, se = mean_and_se(values, groups)
        # No mistake in n rows is not certainty, so it gets the standard error of one mistake.
        is_flawless = _is_a_rate(loss) and not mean
        scores[loss] = Score(mean, 1 / len(values) if is_flawless else se * widening)
    if "mse" in scores:
        scores["rmse"] = _root_of(scores["mse"])
    return scores


def joined(parts: list[RowLosses]) -> RowLosses:
    """The losses of several batches of rows, for the models that all have. A small fold can lack a member."""
    models = [model for model in parts[0] if all(model in part for part in parts)]
    return {
        model: {loss: np.concatenate([part[model][loss] for part in parts]) for loss in parts[0][model]}
        for model in models
    }


class Alternative(NamedTuple):
    """The headline loss for another kind of row."""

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
        The headline loss for other kinds of row, such as those of a known patient.
    coverage, width : (mean, se) or None
        From a regressor's `evaluate`: the share of rows that their 90% intervals held, and the mean width.
    """

    method: str
    n_rows: int
    model: str
    scores: dict[str, dict[str, Score]]
    applies_to: str = ""
    alternatives: tuple[Alternative, ...] = ()
    coverage: Score | None = None
    width: Score | None = None

    @classmethod
    def of(cls, losses: RowLosses, groups: Ints | None, method: str, widening: float = 1.0) -> Self:
        """Summarise the losses of rows. `widening` multiplies the standard errors of all but the baseline."""
        scores = {model: _scores(own, groups, 1.0 if model == BASELINE else widening) for model, own in losses.items()}
        n_rows = len(next(iter(losses[BASELINE].values())))
        of_intervals = scores.pop(INTERVALS, {})
        model = BLEND if BLEND in scores else next(iter(scores))
        return cls(
            method, n_rows, model, scores, coverage=of_intervals.get("coverage"), width=of_intervals.get("width")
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
                f"and are {self.width.mean:,.4g} wide on average."
            )
        return remarks

    def __str__(self) -> str:
        basis = f"± one standard error, on {self.n_rows:,} rows ({self.method})."
        return "\n".join([text_table(self.rows()), basis, *map(printable, self.remarks())])
