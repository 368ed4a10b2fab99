"""The whole fitted procedure: a blend with its intervals or sets, and the special care of rows that are not new."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from nearfit.auto.blend import Blend
from nearfit.auto.fitting import Fit, HeldOut
from nearfit.auto.intake import Inputs
from nearfit.auto.intervals import Errors, Intervals, conformal_quantile
from nearfit.auto.lookup import CopyLookup
from nearfit.auto.task import Task
from nearfit.encoding.categories import CategoryColumn
from nearfit.runtime.arrays import Array, Bools, Floats
from nearfit.runtime.stored import require
from nearfit.tables.table import gaps_in

Answers = TypeVar("Answers", bound=Array)

_ROOM_FOR_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Predictor:
    """A blend, and what its held-out errors say of its next ones."""

    blend: Blend
    held_out: HeldOut
    intervals: Intervals | None
    lookup: CopyLookup | None = None

    @classmethod
    def of(cls, task: Task, fit: Fit) -> Self:
        """The predictor for a task's fit."""
        target, rows, outputs = task.target, fit.scored.rows, fit.outputs
        y = task.y[rows]
        mistakes = target.losses(outputs, y)[target.mistake_loss]
        held_out = HeldOut(rows, target.answers(outputs), outputs.max(axis=1), mistakes, task.weights_of(rows))
        if not target.has_intervals:
            return cls(fit.blend, held_out, None)
        readings = fit.blend.preparation.columns.read(task.inputs.table.take(rows))
        errors = Errors(readings, outputs[:, 0], fit.scored.surroundings, y - outputs[:, 0], fit.parts)
        intervals = Intervals.fit(fit.blend.preparation.columns, errors, task.time, task.settings.seed)
        return cls(fit.blend, held_out, intervals)

    def _check_state(self) -> None:
        target = self.blend.target
        require(target.holds(self.held_out.answers), "its held-out predictions are not valid")
        require(target.has_intervals == (self.intervals is not None), "its intervals do not match its target")
        require(self.lookup is None or self.lookup.target is target, "its copies do not match its target")
        widths = self.intervals.widths if self.intervals else None
        require(widths is None or widths.encoding.columns is self.blend.preparation.columns, "its intervals do not fit")

    def _with_copies(self, outputs: Floats, inputs: Inputs) -> Floats:
        return outputs if self.lookup is None else self.lookup.mixed_into(outputs, inputs)

    def outputs(self, inputs: Inputs) -> Floats:
        """(n_rows, n_classes) probabilities or (n_rows, 1) numbers."""
        return self._with_copies(self.blend.outputs(self.blend.preparation.apply(inputs)), inputs)

    def member_outputs(self, inputs: Inputs) -> dict[str, Floats]:
        """The outputs of each kind of member, and of the baseline."""
        return self.blend.member_outputs(self.blend.preparation.apply(inputs))

    def bounds(self, inputs: Inputs, level: float) -> Floats:
        """Each row's prediction, lower bound and upper bound, of shape (n_rows, 3)."""
        assert self.intervals is not None
        rows = self.blend.preparation.apply(inputs)
        predictions = self._with_copies(self.blend.outputs(rows), inputs)[:, 0]
        bounds = self.intervals.bounds(self.blend, rows, predictions, level)
        return np.column_stack([predictions, self.blend.target.within_limits(bounds)])

    def sets(self, inputs: Inputs, level: float) -> Bools:
        """Which classes are as likely as the truth was in `level` of the held-out rows; (n_rows, n_classes)."""
        most_log_loss = conformal_quantile(self.held_out.losses, level)
        return self.outputs(inputs) >= math.exp(-most_log_loss * _ROOM_FOR_ROUNDING)


@dataclass(frozen=True, eq=False)
class KnownEntities:
    """A predictor that uses an identifier, for rows whose entity it has seen."""

    column: CategoryColumn
    predictor: Predictor

    def recognises(self, inputs: Inputs) -> Bools:
        """Whether each row's entity was in training."""
        cells = inputs.table.columns[self.column.name]
        return (self.column.codes(cells) < len(self.column.levels)) & ~gaps_in(cells)


@dataclass(frozen=True, eq=False)
class Router:
    """Gives each row to the predictor that suits it."""

    general: Predictor
    known: KnownEntities | None = None

    @property
    def predictors(self) -> list[Predictor]:
        """One or two."""
        return [self.general] if self.known is None else [self.general, self.known.predictor]

    def predictor_for(self, row: Inputs) -> Predictor:
        """The predictor of a single row."""
        return self.known.predictor if self.known and self.known.recognises(row).all() else self.general

    def answer(self, inputs: Inputs, ask: Callable[[Predictor, Inputs], Answers]) -> Answers:
        """What `ask` gives for each row, from that row's predictor."""
        if self.known is None:
            return ask(self.general, inputs)
        is_known = self.known.recognises(inputs)
        if is_known.all() or not is_known.any():
            return ask(self.predictor_for(inputs), inputs)
        of_known = ask(self.known.predictor, inputs.take(is_known))
        answers = np.empty_like(of_known, shape=(inputs.n_rows, *of_known.shape[1:]))
        answers[is_known] = of_known
        answers[~is_known] = ask(self.general, inputs.take(~is_known))
        return answers
