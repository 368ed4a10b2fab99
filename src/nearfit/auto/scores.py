"""Losses on labelled rows, each with its standard error."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.text import text_table
from nearfit.selection.losses import class_losses

MODEL_TITLES = {"knn": "kNN", "local": "local linear", "linear": "linear", "blend": "blend", "baseline": "baseline"}
_LOSS_TITLES = {
    "error": "error",
    "top5_error": "top-5 error",
    "log_loss": "log loss",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
}


class Score(NamedTuple):
    mean: float
    se: float

    @classmethod
    def of(cls, losses: Array, groups: Array | None, widening: float) -> "Score":
        """Rows of one group err together, so the groups are the independent units."""
        gaps = losses - losses.mean()
        totals = gaps if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], gaps)
        n_units = len(totals)
        se = math.hypot(*totals) * math.sqrt(n_units / (n_units - 1)) / len(losses) if n_units > 1 else math.nan
        return cls(float(losses.mean()), se * widening)

    def text(self, loss: str) -> str:
        if loss.endswith("error"):
            digits = 1 if self.se >= 0.002 or not self.se else 2
            return f"{100 * self.mean:.{digits}f}% ± {100 * self.se:.{digits}f}%"
        size = self.se if self.se > 0 else abs(self.mean) or 1
        digits = max(0, 1 - math.floor(math.log10(size))) if math.isfinite(size) else 0
        if digits > 7 or self.mean > 1e12:
            return f"{self.mean:.3g} ± {self.se:.2g}"
        return f"{self.mean:,.{digits}f} ± {self.se:,.{digits}f}"


def row_losses(predictions: Array, y: Array, n_classes: int) -> dict[str, Array]:
    """y holds numbers, or class codes with -1 for a class that the model never saw."""
    if not n_classes:
        return {"mse": np.square(predictions[:, 0] - y), "mae": np.abs(predictions[:, 0] - y)}
    losses = {loss: class_losses(loss, predictions, y) for loss in ("error", "log_loss")}
    if n_classes > 5:
        # Classes with no votes all tie for last, so beating the sixth outright takes at least one vote.
        sixth = np.partition(predictions, -6, axis=1)[:, -6]
        losses["top5_error"] = ((y < 0) | (predictions[np.arange(len(y)), y] <= sixth)).astype(np.float64)
    return losses


@dataclass(frozen=True)
class Estimate:
    """What to expect on new rows. `scores[model][loss]` is a (mean, se) pair; `model` names the one that predicts."""

    method: str
    n_rows: int
    model: str
    scores: dict[str, dict[str, Score]]

    @classmethod
    def of(
        cls, parts: list[dict[str, dict[str, Array]]], groups: Array | None, method: str, widening: float = 1.0
    ) -> "Estimate":
        """From batches of row losses, by model and then by loss. `widening` multiplies the models' standard errors."""

        def score(model: str, loss: str) -> Score:
            losses = np.concatenate([part[model][loss] for part in parts])
            return Score.of(losses, groups, 1.0 if model == "baseline" else widening)

        scores = {model: {loss: score(model, loss) for loss in losses} for model, losses in parts[0].items()}
        n_rows = sum(len(next(iter(part["baseline"].values()))) for part in parts)
        for own in scores.values():
            # No mistake in n rows is not certainty, so it gets the standard error of one mistake.
            own |= {loss: Score(0.0, 1 / n_rows) for loss in own if loss.endswith("error") and not own[loss].mean}
            if "mse" in own:
                root = math.sqrt(own["mse"].mean)
                own["rmse"] = Score(root, own["mse"].se / (2 * root) if root else 0.0)
        return cls(method, n_rows, "blend" if "blend" in scores else next(iter(scores)), scores)

    @property
    def loss(self) -> str:
        return "error" if "error" in self.scores[self.model] else "mse"

    @property
    def mean(self) -> float:
        return self.scores[self.model][self.loss].mean

    @property
    def se(self) -> float:
        return self.scores[self.model][self.loss].se

    @property
    def baseline(self) -> float:
        """The same loss for the majority class or the mean."""
        return self.scores["baseline"][self.loss].mean

    def rows(self) -> list[list[str]]:
        losses = [loss for loss in _LOSS_TITLES if loss in self.scores[self.model]]
        guess = "majority class" if self.loss == "error" else "mean"
        titles = MODEL_TITLES | {"baseline": f"baseline ({guess})"}
        body = [[titles[model], *(own[loss].text(loss) for loss in losses)] for model, own in self.scores.items()]
        return [["model", *(_LOSS_TITLES[loss] for loss in losses)], *body]

    def __str__(self) -> str:
        return f"{text_table(self.rows())}\n± one standard error, on {self.n_rows:,} rows ({self.method})."
