"""One training set with its targets. It is the only source of folds, so groups and order reach every step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from nearfit.auto.holdout import Holdout
from nearfit.auto.intake import Inputs, Intake
from nearfit.auto.preparation import Preparation, Prepared
from nearfit.auto.target import Target
from nearfit.encoding.calendar import calendar_among
from nearfit.encoding.categories import CategoryColumn
from nearfit.encoding.columns import TableColumns
from nearfit.encoding.numbers import NumberColumn, numbers_in
from nearfit.encoding.roles import Role
from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.search.metrics import RowKind
from nearfit.selection.folds import Fold, sample_rows

Result = TypeVar("Result")

# A few settings are chosen well enough on this many held-out rows.
MOST_SCORED = 5000
# Each series that is scored must be warped against the others, for a vote that seldom leads the blend.
_MOST_SCORED_SERIES = 150
# Keeps the sample of scored rows apart from the other samples that the seed draws.
_SCORING_STREAM = 1000
_DAYS_IN_A_YEAR = 365


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, as the members need them.

    Attributes
    ----------
    members : tuple of str
        The names of the members that may be used.
    plain : bool
        Whether the user asked for one simple model, with standardised columns and nothing else learned about them.
    """

    members: tuple[str, ...]
    plain: bool
    rule: str
    seed: int
    metric: str | None
    metric_params: dict[str, Any] | None
    n_neighbors: UserData
    weights: UserData
    bandwidth: float | None


@dataclass(frozen=True, eq=False)
class Task:
    """Training rows, their targets, and the rules for holding them out.

    Attributes
    ----------
    y : ndarray of shape (n_rows,)
        Class codes, or numbers.
    weights : ndarray of shape (n_rows,) or None
        Positive, and about 1 on average.
    times : sequence of str
        The columns that order the rows, from the coarsest, if any do.
    earlier : Preparation or None
        When members that were tuned on some of these rows are to be refitted, the preparation that they had.
    keeps_columns : bool
        Whether its summaries of the columns are kept as they are.
    """

    intake: Intake
    roles: dict[str, Role]
    inputs: Inputs
    target: Target
    y: Array
    holdout: Holdout
    settings: Settings
    weights: Floats | None = None
    times: Sequence[str] = ()
    earlier: Preparation | None = None
    keeps_columns: bool = False

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def time(self) -> str | None:
        """The first of the `times`."""
        return self.times[0] if self.times else None

    def take(self, rows: Ints) -> Self:
        """The task of just these rows."""
        inputs, holdout = self.inputs.take(rows), self.holdout.take(rows)
        return replace(self, inputs=inputs, y=self.y[rows], holdout=holdout, weights=self.weights_of(rows))

    def weights_of(self, rows: Ints) -> Floats | None:
        """The weights of some rows, if any were given."""
        return None if self.weights is None else self.weights[rows]

    @cached_property
    def row_weights(self) -> Floats:
        """The (n_rows,) weights, also where none were given."""
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def with_targets(self, target: Target, y: Array) -> Self:
        """The same prepared rows and folds, with other targets."""
        task = replace(self, target=target, y=y)
        vars(task).update(preparation=self.preparation, rows=replace(self.rows, _shared={}))
        return task

    def is_the_time(self, column: NumberColumn | CategoryColumn) -> bool:
        """Whether a column's values are the order itself, and not a part of it that comes round again."""
        return column.name == self.time and isinstance(column, NumberColumn) and column.is_a_measure

    def _misleads_later(self, column: NumberColumn | CategoryColumn) -> bool:
        """Whether a column is the month of under a year's rows. It runs with the time in them, but will start again."""
        if not (column.name == self.time and isinstance(column, NumberColumn) and column.part == "month"):
            return False
        days = numbers_in(self.inputs.table.columns[column.name], "days")
        return bool(np.nanmax(days) - np.nanmin(days) < _DAYS_IN_A_YEAR)

    @cached_property
    def _mean_targets(self) -> Floats:
        return self.target.for_means(self.y)

    @cached_property
    def preparation(self) -> Preparation:
        """What these rows show of their columns, text and images."""
        if self.earlier is None:
            calendar = calendar_among(self.inputs.table, self.times)
            learned = TableColumns.learn(self.inputs.table, self.roles, self._mean_targets, calendar)
            columns = replace(learned, columns=[own for own in learned.columns if not self._misleads_later(own)])
        elif self.keeps_columns:
            columns = self.earlier.columns
        else:  # The earlier features keep their meaning.
            columns = self.earlier.columns.relearn(self.inputs.table, self.roles, self._mean_targets)
        return Preparation.learn(self.intake, self.inputs, columns)

    @cached_property
    def rows(self) -> Prepared:
        """The training rows, in which no mean target gives a row's own target away."""
        readings = self.preparation.columns.read_training(
            self.inputs.table, self._mean_targets, self.holdout.parts(), independent=self.holdout.rows_are_independent
        )
        return Prepared(readings, self.preparation.finish_blocks(self.inputs))

    @cached_property
    def regressands(self) -> Floats:
        """What least-squares members fit, of shape (n_rows, n_regressands)."""
        return self.target.regressands(self.y)

    @cached_property
    def folds(self) -> list[Fold] | None:
        """The folds on which settings are chosen, or None for leave-one-out."""
        return self.holdout.choosing_folds()

    @property
    def blends_series(self) -> bool:
        """Whether the rows are series, and the vote is one member among others."""
        return self.intake.row_kind is RowKind.SERIES and len(self.settings.members) > 1

    @property
    def _most_scored(self) -> int:
        return _MOST_SCORED_SERIES if self.blends_series else MOST_SCORED

    @cached_property
    def scored_folds(self) -> list[Fold] | None:
        """The folds, with their held-out rows cut down to a sample."""
        if self.folds is None:
            return None
        most = max(1, self._most_scored // len(self.folds))
        return [(train, test[sample_rows(len(test), most, self.settings.seed)]) for train, test in self.folds]

    @cached_property
    def scored(self) -> Ints:
        """The rows, in order, on which settings are chosen."""
        if self.scored_folds is None:
            return sample_rows(self.n_rows, self._most_scored, self.settings.seed + _SCORING_STREAM)
        return np.unique(np.concatenate([test for _, test in self.scored_folds]))

    def once(self, work: Callable[["Task"], Result]) -> Result:
        """The result of work on this task that several members need."""
        return self.rows.once(work, lambda: work(self))
