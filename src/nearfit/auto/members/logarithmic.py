"""Ridge on the logarithm of a skewed target, whose effects often multiply."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from nearfit.auto.members.base import Member, Whole
from nearfit.auto.members.ridge import Linear
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Numbers
from nearfit.auto.task import Task
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import Finite, require
from nearfit.selection.folds import sample_rows

_LEAST_SKEW = 0.7
# If there are zeros, this share of the median of the other targets is added to all of them.
_SHIFT = 0.1
# A prediction may be at most this many times the largest training target.
_MOST_GROWTH = 10.0
_ROWS_FOR_FACTOR = 5000


def _on_log_scale(task: Task, shift: float) -> Task:
    return task.with_targets(Numbers(), np.log(task.y + shift))


@dataclass(frozen=True, eq=False)
class LogLinear(Member):
    """factor × exp(linear) - shift. The factor makes up for the mean of a logarithm being below that of the numbers."""

    name: ClassVar[str] = "linear"
    title: ClassVar[str] = "linear"
    own_label: ClassVar[str] = "linear in logarithms"

    linear: Linear
    shift: Finite
    ceiling: Finite  # of the linear model's predictions
    factor: Finite

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        y = task.y
        if task.settings.plain or task.target.n_classes or y.min() < 0 or not y.std():
            return []
        if np.mean(((y - y.mean()) / y.std()) ** 3) < _LEAST_SKEW:
            return []
        shift = 0.0 if y.min() > 0 else _SHIFT * float(np.median(y[y > 0]))
        return [cls._of(linear, task, shift) for linear in Linear.tune(_on_log_scale(task, shift))]

    @classmethod
    def _of(cls, linear: Linear, task: Task, shift: float) -> Self:
        unscaled = cls(linear, 0.0, float(np.log(_MOST_GROWTH * (task.y.max() + shift))), 1.0)
        rows = sample_rows(task.n_rows, _ROWS_FOR_FACTOR)
        weights = task.row_weights[rows]
        factor = weights @ (task.y[rows] + shift) / (weights @ unscaled.predict(task.rows.take(rows)).ravel())
        return replace(unscaled, shift=shift, factor=float(factor))

    def refit(self, task: Task) -> Self:
        # The rows that are new here may hold the first zero or negative number.
        shift = self.shift if task.y.min() + self.shift > 0 else _SHIFT * float(np.median(task.y)) - float(task.y.min())
        return self._of(self.linear.refit(_on_log_scale(task, shift)), task, shift)

    def predict(self, rows: Prepared) -> Floats:
        return self.factor * np.exp(np.minimum(self.linear.predict(rows), self.ceiling)) - self.shift

    def require_part_of(self, whole: Whole) -> None:
        require(
            not whole.target.n_classes and self.ceiling < np.log(np.finfo(float).max), "its logarithms are not valid"
        )
        self.linear.require_part_of(whole._replace(target=self.linear.target))
