"""Figures of a whole set of predictions that are not means over its rows, such as AUC and R².

Their standard errors come from a bootstrap, which gives each independent unit a random weight.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from nearfit.auto.score import Score
from nearfit.auto.target import Classes, Target
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.stored import require
from nearfit.runtime.text import rounded
from nearfit.selection.moments import mean_and_se
from nearfit.selection.ranking import Ranking

TITLES = {
    "auc": "AUC",
    "average_precision": "average precision",
    "lift": "lift in the top tenth",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R²",
    "typical_error": "typical error",
}
_TOP_SHARE = 0.1
_MOST_RESAMPLES = 200
_FEWEST_RESAMPLES = 25
_MOST_RESAMPLED_ROWS = 4_000_000
_SHARES_FLAGGED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_MOST_CLASSES_SHOWN = 12

# From (n_rows,) weights to figures by name. Each is one number, or one for each class.
Figures = Callable[[Floats], dict[str, Any]]


class Outcomes(NamedTuple):
    """What was predicted for some rows, beside the truth. Each has shape (n_rows,)."""

    truth: Array  # class codes, with -1 for one never seen, or numbers
    answers: Array
    chances: Floats  # of the positive class, if there is one
    gains: Floats  # the baseline's log loss or squared error, less the model's

    @classmethod
    def of(cls, target: Target, outputs: Floats, baseline: Floats, y: Array) -> Self:
        """From the outputs of a model and of the baseline."""
        theirs, ours = (target.losses(own, y)[target.choosing_loss] for own in (baseline, outputs))
        return cls(y, target.answers(outputs), target.chances(outputs), theirs - ours)


class ClassScores(NamedTuple):
    """The share of a class's rows that were found, and the share of its predictions that were right."""

    label: Any
    n_rows: int
    recall: Score
    precision: Score


class Threshold(NamedTuple):
    """What comes of flagging the rows whose chance of the positive class is at least `threshold`."""

    threshold: float
    n_flagged: int
    precision: float
    recall: float


def _figures_of_classes(outcomes: Outcomes, target: Classes) -> Figures:
    truth, answers = outcomes.truth, outcomes.answers
    is_right = truth == answers
    ranking = Ranking(outcomes.chances, truth == target.positive) if target.n_classes == 2 else None

    def figures(weights: Floats) -> dict[str, Any]:
        n_right = np.bincount(answers[is_right], weights[is_right], target.n_classes)
        n_true = np.bincount(truth + 1, weights, target.n_classes + 1)[1:]
        recalls = n_right / n_true
        found: dict[str, Any] = {
            "recall": recalls,
            "precision": n_right / np.bincount(answers, weights, target.n_classes),
        }
        if ranking is not None:
            tally = ranking.tally(weights)
            found |= {"auc": tally.auc(), "average_precision": tally.average_precision()}
            found["lift"] = tally.lift(_TOP_SHARE)
        return found | {"balanced_accuracy": np.nanmean(recalls)}

    return figures


def _figures_of_numbers(outcomes: Outcomes) -> Figures:
    # In units of the largest, so that no square overflows.
    unit = np.abs(outcomes.truth).max() or 1
    truth, errors = outcomes.truth / unit, (outcomes.answers - outcomes.truth) / unit
    relative_errors = np.abs(errors) / truth if truth.min() > 0 else None
    ascending = None if relative_errors is None else np.argsort(relative_errors)

    def figures(weights: Floats) -> dict[str, Any]:
        scatter = weights @ np.square(truth - weights @ truth / weights.sum())
        found = {"r2": 1 - weights @ np.square(errors) / scatter if scatter else np.nan}
        if relative_errors is not None and ascending is not None:
            totals = weights[ascending].cumsum()
            middle = [np.searchsorted(totals, totals[-1] / 2, side) for side in ("left", "right")]
            found["typical_error"] = relative_errors[ascending[np.minimum(middle, len(totals) - 1)]].mean()
        return found

    return figures


def _bootstrapped(figures: Figures, weights: Floats, units: Ints, widening: float) -> dict[str, list[Score]]:
    rng = np.random.default_rng(0)
    n_resamples = int(np.clip(_MOST_RESAMPLED_ROWS // len(units), _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    n_units = int(units.max()) + 1
    with warnings.catch_warnings(
        action="ignore", category=RuntimeWarning
    ):  # A class may be absent, or never predicted.
        resamples = [figures(weights * rng.poisson(size=n_units)[units]) for _ in range(n_resamples)]
        spreads = {name: np.nanstd([own.get(name, np.nan) for own in resamples], axis=0) for name in resamples[0]}
        return {
            name: list(map(Score, np.ravel(value).tolist(), np.ravel(widening * spreads[name]).tolist()))
            for name, value in figures(weights).items()
        }


def _never_certain(share: Score, n_rows: int) -> Score:
    """All or none of n rows is not certainty, so it gets the standard error of one exception."""
    return Score(share.mean, 1 / n_rows) if n_rows and not share.se else share


def _thresholds(outcomes: Outcomes, positive: int, weights: Floats, chosen: float | None) -> list[Threshold]:
    """The chosen one or else round thresholds that flag from a hundredth to half of the rows, and that of even odds."""
    chances, is_positive = outcomes.chances, outcomes.truth == positive
    candidates = {float(f"{chance:.2g}") for chance in np.quantile(chances, 1 - np.array(_SHARES_FLAGGED))}
    found = []
    for threshold in sorted({0.5, *candidates}, reverse=True) if chosen is None else [chosen]:
        is_flagged = chances >= threshold
        if is_flagged.any() and is_positive.any():
            hits = float(weights @ (is_flagged & is_positive))
            shares = hits / float(weights @ is_flagged), hits / float(weights @ is_positive)
            found.append(Threshold(threshold, int(is_flagged.sum()), *shares))
    return found


@dataclass(frozen=True)
class Quality:
    """How useful the predictions were.

    Attributes
    ----------
    scores : dict of str to (mean, se)
        For classes "balanced_accuracy", and with two of them "auc", "average_precision" and "lift", which is how many
        times commoner the positive class is in the top tenth. For numbers "r2" and, if all are positive,
        "typical_error", the median of |error| / truth.
    gain : (mean, se)
        The baseline's log loss or squared error, less the model's.
    positive : label or None
        The class of interest, of two.
    classes : list of (label, n_rows, recall, precision)
    thresholds : list of (threshold, n_flagged, precision, recall)
        For the positive class, from the strictest.
    """

    scores: dict[str, Score]
    gain: Score
    positive: Any = None
    classes: list[ClassScores] = field(default_factory=list)
    thresholds: list[Threshold] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        outcomes: Outcomes,
        target: Target,
        units: Ints | None,
        weights: Floats | None,
        widening: float,
        threshold: float | None = None,
    ) -> Self:
        """Measure some outcomes. Rows with the same one of `units` err together."""
        n_rows = len(outcomes.truth)
        weights = np.ones(n_rows) if weights is None else weights
        units = np.arange(n_rows) if units is None else np.unique(units, return_inverse=True)[1]
        figures = (
            _figures_of_classes(outcomes, target) if isinstance(target, Classes) else _figures_of_numbers(outcomes)
        )
        found = _bootstrapped(figures, weights, units, widening)
        scores = {name: found[name][0] for name in TITLES if name in found}
        gain = Score(*mean_and_se(outcomes.gains, units, weights))
        if not isinstance(target, Classes):
            return cls(scores, gain)
        labels = target.classes.tolist()
        counts = np.bincount(outcomes.truth + 1, minlength=len(labels) + 1)[1:].tolist()
        n_predicted = np.bincount(outcomes.answers, minlength=len(labels)).tolist()
        recalls, precisions = (
            map(_never_certain, found["recall"], counts),
            map(_never_certain, found["precision"], n_predicted),
        )
        classes = list(map(ClassScores, labels, counts, recalls, precisions))
        if len(labels) > 2:
            return cls(scores, gain, None, classes)
        return cls(
            scores, gain, labels[target.positive], classes, _thresholds(outcomes, target.positive, weights, threshold)
        )

    def _check_state(self) -> None:
        require(self.scores.keys() <= TITLES.keys(), "its estimate has an unknown figure")

    @property
    def beats_the_baseline(self) -> bool:
        """Whether the loss is clearly lower than the baseline's, or is lower and the ranking clearly beats chance."""
        auc = self.scores.get("auc")
        ranks_well = auc is not None and auc.mean - 2 * auc.se > 0.5
        return self.gain.mean > 2 * self.gain.se or (ranks_well and self.gain.mean > 0)

    def score_rows(self) -> list[list[str]]:
        """Each figure's title and value."""
        of_positive = "" if self.positive is None else f", for {self.positive}"
        return [
            [TITLES[name] + (of_positive if name in ("average_precision", "lift") else ""), score.text(name)]
            for name, score in self.scores.items()
        ]

    def class_rows(self) -> list[list[Any]]:
        """A table of the classes, with a heading row. Of many, it has those that are missed most."""
        shown = [own for own in self.classes if own.n_rows]
        are_many = len(shown) > _MOST_CLASSES_SHOWN
        if are_many:
            shown = sorted(shown, key=lambda own: own.recall.mean)[:_MOST_CLASSES_SHOWN]
        body = [
            [own.label, f"{own.n_rows:,}", own.recall.text("recall"), own.precision.text("precision")] for own in shown
        ]
        return [["hardest classes" if are_many else "class", "rows", "recall", "precision"], *body] if body else []

    def threshold_rows(self) -> list[list[str]]:
        """A table of the thresholds, with a heading row."""
        n_rows = sum(own.n_rows for own in self.classes) or 1
        body = [
            [rounded(threshold), f"{n_flagged:,} ({n_flagged / n_rows:.1%})", f"{precision:.1%}", f"{recall:.1%}"]
            for threshold, n_flagged, precision, recall in self.thresholds
        ]
        return [[f"threshold for {self.positive}", "flagged", "precision", "recall"], *body] if body else []
