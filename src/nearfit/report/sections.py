"""What the report says under each of its questions. Every chart is of held-out rows, or of usual training rows."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.model import AutoModel
from nearfit.report import figures
from nearfit.report.figures import chart
from nearfit.report.rows import Comparison, compare, labels
from nearfit.report.summary import importance_shares
from nearfit.runtime.arrays import Array, Floats
from nearfit.runtime.text import cell_text, rounded
from nearfit.selection.ranking import Ranking
from nearfit.tables.table import Dates, Text

_MISTAKES = 3
_NEIGHBOURS_OF_A_MISTAKE = 2
_MOST_IMPORTANCES = 15
_MOST_EFFECTS = 6
_EFFECT_HEIGHT = 2.7
# A column with less than this share of the leader's importance gets no plot.
_LEAST_PLOTTED = 0.02
# With more classes than this the confusion matrix is hard to read, so the commonest confusions are listed.
_MOST_READABLE_CLASSES = 5
_CONFUSIONS = 8


class Sections:
    """The charts and tables of one model."""

    def __init__(self, model: AutoModel) -> None:
        self._model = model
        self._held_out = held_out = model.held_out_
        self._truth: Array = model.training_targets_[held_out.rows]
        self._weights: Floats = np.ones(len(held_out.rows)) if held_out.weights is None else held_out.weights
        self._classes = getattr(model, "classes_", None)
        self._positive = None if self._classes is None else model.target_.subject

    @property
    def _chances(self) -> Floats:
        """Of the positive class."""
        held_out = self._held_out
        return np.where(held_out.answers == self._positive, held_out.confidences, 1 - held_out.confidences)

    def how_good(self) -> dict[str, str]:
        """Charts by their captions."""
        if self._classes is None:
            draw = partial(figures.truth_against_predictions, predicted=self._held_out.answers, truth=self._truth)
            return {"Truth against prediction": chart(draw)}
        is_positive = self._truth == self._positive
        if not is_positive.any():
            return {}
        tally, label = Ranking(self._chances, is_positive).tally(self._weights), self._classes[self._positive]
        return {
            "Gains": chart(partial(figures.gains, tally=tally, label=label)),
            "Precision and recall": chart(partial(figures.precision_recall, tally=tally, label=label)),
        }

    def reliability(self) -> dict[str, str]:
        """The chart that shows whether chances come true as often as they say, if there are classes."""
        if self._classes is None:
            return {}
        chances, came_true, outcome = self._held_out.confidences, self._truth == self._held_out.answers, "right"
        if self._positive is not None:
            chances, came_true = self._chances, self._truth == self._positive
            outcome = f"“{self._classes[self._positive]}”"
        caption = "Reliability: points on the line mean honest probabilities"
        return {caption: chart(lambda ax: figures.reliability(ax, chances, came_true, self._weights, outcome))}

    def importances(self) -> list[tuple[str, str, float]]:
        """The leading columns, each with its share of the total rise in loss as text and as a number."""
        shares = list(importance_shares(self._model).items())[:_MOST_IMPORTANCES]
        return [(name, f"{share:.0%}", share) for name, share in shares if round(share, 2)]

    def effects(self) -> dict[str, str]:
        """A chart for each leading column of numbers, dates or categories, all on one scale."""
        model, shares = self._model, self.importances()
        leading = [name for name, _, share in shares if share > _LEAST_PLOTTED * shares[0][2]]
        frames = {
            name: model.effect(name) for name in [own for own in leading if own not in model.encoders_][:_MOST_EFFECTS]
        }
        if self._positive is not None:
            frames = {name: frame.select("value", pl.nth(1 + self._positive)) for name, frame in frames.items()}
        span = max((float(np.ptp(frame.drop("value").to_numpy())) for frame in frames.values()), default=0)
        return {
            cell_text(name): chart(partial(figures.effect, frame=frame, span=span), _EFFECT_HEIGHT)
            for name, frame in frames.items()
        }

    def failures(self) -> dict[str, str]:
        """Charts of the errors, by their captions."""
        answers, truth, classes = self._held_out.answers, self._truth, self._classes
        if classes is None:
            charts = {"Residuals": chart(partial(figures.residuals, predicted=answers, truth=truth))}
        else:
            charts = {"Confusion matrix": chart(lambda ax: figures.confusion(ax, truth, answers, classes))}
        time = getattr(self._model, "time_", None)
        cells = self._model.training_rows_.columns.get(time or "")
        if cells is None or isinstance(cells, Text):
            return charts
        times = (cells.clock if isinstance(cells, Dates) else np.asarray(cells))[self._held_out.rows]
        is_dated = ~np.isnan(times)
        title = "mean absolute error" if classes is None else "log loss"
        dated = times[is_dated], self._held_out.losses[is_dated], self._weights[is_dated]
        return charts | {f"Error over {cell_text(time)}": chart(lambda ax: figures.error_over_time(ax, *dated, title))}

    def confusions(self) -> list[list[Any]]:
        """The commonest confusions among many classes."""
        classes, answers = self._classes, self._held_out.answers
        if classes is None or len(classes) <= _MOST_READABLE_CLASSES:
            return []
        is_wrong = self._truth != answers
        pairs = Counter(zip(self._truth[is_wrong], answers[is_wrong], strict=True)).most_common(_CONFUSIONS)
        return [[classes[true], classes[given], count] for (true, given), count in pairs]

    def _mistake(self, place: int) -> Comparison:
        model, held_out = self._model, self._held_out
        answer = labels(model, held_out.answers[[place]])[0]
        caption = f"Predicted {rounded(answer) if self._classes is None else cell_text(answer)}"
        if self._classes is not None:
            caption += f" with probability {held_out.confidences[place]:.0%}"
        row = int(held_out.rows[place])
        rows = [row, *model.rows_near(row, _NEIGHBOURS_OF_A_MISTAKE)]
        return compare(model, caption, model.training_row_numbers_[rows])

    def worst_mistakes(self) -> list[Comparison]:
        """The worst held-out predictions, each beside its nearest other rows."""
        wrong = np.flatnonzero(self._held_out.answers != self._truth)
        worst = wrong[np.argsort(-self._held_out.losses[wrong], kind="stable")[:_MISTAKES]]
        return list(map(self._mistake, worst.tolist()))
