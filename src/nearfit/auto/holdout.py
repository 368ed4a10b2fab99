"""How rows may be held out from each other: at random, by group, forwards in time, or as the user's splits say."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np

from nearfit.encoding.targets import MEAN_PARTS, shuffled_parts
from nearfit.runtime.arrays import Array, Ints, UserData
from nearfit.selection.folds import Fold, make_folds

USUAL_FOLDS = 5


def _restricted(folds: list[Fold], rows: Ints, n_rows: int) -> list[Fold]:
    """The folds among some of the rows, renumbered. Those left with nothing on one side go."""
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    renumbered = [(places[train], places[test]) for train, test in folds]
    among = [(train[train >= 0], test[test >= 0]) for train, test in renumbered]
    return [(train, test) for train, test in among if len(train) and len(test)]


@dataclass(frozen=True)
class Holdout:
    """The rules for holding out one set of rows.

    Attributes
    ----------
    strata : ndarray of shape (n_rows,) or None
        Codes that every fold should have its share of.
    groups : ndarray of shape (n_rows,) or None
        Rows with the same code are held out together.
    moments : ndarray of shape (n_rows,) or None
        Each row's place in time. A row is predicted only from earlier moments.
    given : list of folds
        The user's own splits.
    n_folds : int or None
        The number of folds, if the user gave one.
    """

    n_rows: int
    seed: int
    strata: Ints | None = None
    groups: Ints | None = None
    moments: Ints | None = None
    given: tuple[Fold, ...] = ()
    n_folds: int | None = None

    def following(self, cv: UserData, y: Array) -> Self:
        """The same, with the user's `cv`. A splitter is asked once, as it may know its rows by their numbers."""
        if isinstance(cv, Integral):
            return replace(self, n_folds=int(cv))
        if cv is None or isinstance(cv, str):
            return self
        given = make_folds(cv, self.n_rows, groups=self.groups, y=y) or []
        run_forwards = bool(given) and all(train.max() < test.min() for train, test in given)
        return replace(self, given=tuple(given), moments=np.arange(self.n_rows) if run_forwards else self.moments)

    def take(self, rows: Ints) -> Self:
        """The rules for just these rows."""
        return replace(
            self,
            n_rows=len(rows),
            strata=None if self.strata is None else self.strata[rows],
            groups=None if self.groups is None else self.groups[rows],
            moments=None if self.moments is None else self.moments[rows],
            given=tuple(_restricted(list(self.given), rows, self.n_rows)),
        )

    @property
    def rows_are_independent(self) -> bool:
        """Whether any row may be predicted from all the others."""
        return self.groups is None and self.moments is None and not self.given

    @property
    def n_units(self) -> int:
        """How many rows, groups or moments there are to hold out."""
        units = self.groups if self.moments is None else self.moments
        return self.n_rows if units is None else len(np.unique(units))

    def split(self, n_folds: int) -> list[Fold]:
        """Folds that respect the groups or the order. They are fewer than asked, or none, if units are too few."""
        n_units = self.n_units
        if n_units < 2:
            return []
        if self.moments is not None:
            periods = self._periods(n_folds + 1)
            return [(np.sort(np.concatenate(periods[:turn])), periods[turn]) for turn in range(1, len(periods))]
        folds = make_folds(min(n_folds, n_units), self.n_rows, classes=self.strata, groups=self.groups, seed=self.seed)
        assert folds is not None
        return folds

    def _periods(self, count: int) -> list[Ints]:
        """The rows of consecutive, about equally full periods. No moment is split."""
        assert self.moments is not None
        n_earlier = np.searchsorted(np.sort(self.moments), self.moments)
        period_of = n_earlier * count // self.n_rows
        return [np.flatnonzero(period_of == period) for period in np.unique(period_of)]

    def choosing_folds(self) -> list[Fold] | None:
        """The folds on which settings are chosen, or None for leave-one-out."""
        if self.given:
            return list(self.given)
        if self.rows_are_independent and self.n_folds is None:
            return None
        return self.split(self.n_folds or USUAL_FOLDS) or None

    def parts(self) -> list[Ints]:
        """All the rows in parts, each of which may learn from the targets of the others."""
        tests = [test for _, test in self.given]
        if len(tests) > 1 and (np.bincount(np.concatenate(tests), minlength=self.n_rows) == 1).all():
            return tests
        if self.moments is not None:
            return self._periods(MEAN_PARTS)
        if self.groups is not None and self.n_units > 1:
            return [test for _, test in self.split(MEAN_PARTS)]
        return shuffled_parts(self.n_rows)
