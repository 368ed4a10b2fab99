"""How rows may be held out from each other: at random, by group, forwards in time, or as the user's splits say."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np

from nearfit.encoding.targets import MEAN_PARTS, shuffled_parts
from nearfit.runtime.arrays import Array, Ints, UserData
from nearfit.selection.folds import Fold, folds_among, make_folds

_USUAL_FOLDS = 5
# Forwards in time, settings are chosen on this many periods, which follow this many that are only learned from.
_FORWARD_FOLDS_FOR_CHOOSING = 3
_PERIODS_OF_HISTORY = 2
# Folds are scored until they have held out this many rows, groups, and rows outside the commonest class.
_ENOUGH_ROWS = 2000
_ENOUGH_GROUPS = 100
_ENOUGH_RARER_ROWS = 400
# However rare a class is, the folds together train on no more rows than this for its sake.
_MOST_TRAINED_FOR_RARER_ROWS = 100_000
# On a large table a fold is smaller, down to a tenth, since a model that lacks a fifth of the rows looks clearly worse.
_SMALLEST_SHARE = 0.1
_FOLD_ROWS = 1000
_MOST_FOLD_ROWS = 20_000
_PERIODS_THAT_ERR_APART = 12


def _period_of(moments: Ints, n_periods: int) -> Ints:
    """Each row's place among consecutive, about equally full periods. No moment is split, so they may be fewer."""
    ordered = np.sort(moments)
    middles = (np.searchsorted(ordered, moments, "left") + np.searchsorted(ordered, moments, "right") - 1) // 2
    return np.unique(middles * n_periods // len(moments), return_inverse=True)[1]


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
            given=tuple(folds_among(list(self.given), rows, self.n_rows)),
        )

    @property
    def rows_are_independent(self) -> bool:
        """Whether any row may be predicted from all the others."""
        return self.groups is None and self.moments is None and not self.given

    @property
    def _n_groups(self) -> int:
        return self.n_rows if self.groups is None else len(np.unique(self.groups))

    def dealt(self, n_folds: int) -> list[Fold]:
        """Folds at random that keep the groups together. They are fewer than asked, or none, if the groups are."""
        n_folds = min(n_folds, self._n_groups)
        if n_folds < 2:
            return []
        return make_folds(n_folds, self.n_rows, classes=self.strata, groups=self.groups, seed=self.seed) or []

    def _without_shared_groups(self, train: Ints, test: Ints, turn: int) -> Fold:
        """An earlier and a later period with no group in both. If most span both, a third of them are held out."""
        if self.groups is None:
            return train, test
        if np.isin(self.groups[train], self.groups[test]).mean() > 0.5:
            shuffled = np.random.default_rng(self.seed).permutation(np.unique(self.groups))
            test = test[np.isin(self.groups[test], shuffled[turn % 3 :: 3])]
        return train[~np.isin(self.groups[train], self.groups[test])], test

    def forwards(self, n_folds: int, n_periods: int) -> list[Fold]:
        """Each of the last periods, held out from the rows before it."""
        assert self.moments is not None
        period_of = _period_of(self.moments, n_periods)
        folds = [
            self._without_shared_groups(np.flatnonzero(period_of < period), np.flatnonzero(period_of == period), period)
            for period in range(1, period_of.max() + 1)[-n_folds:]
        ]
        return [(train, test) for train, test in folds if len(train) > 1 and len(test)]

    def scoring_folds(self) -> list[Fold]:
        """The folds that the estimate comes from. There are none if the groups or moments are too few."""
        if self.given:
            return list(self.given)
        if self.moments is not None:
            n_folds = self.n_folds or _USUAL_FOLDS
            # Only the later half is scored: a model with less history than that says little of the final one.
            return self.forwards(n_folds, 2 * n_folds)
        n_groups = self._n_groups
        by_size = min(self.n_rows // _FOLD_ROWS, round(1 / _SMALLEST_SHARE))
        by_size = min(max(by_size, self.n_rows // _MOST_FOLD_ROWS), n_groups // _ENOUGH_GROUPS)
        share_needed = max(_ENOUGH_ROWS / self.n_rows, _ENOUGH_GROUPS / n_groups)
        share_for_rarer = self._share_for_rarer_classes()
        # Larger folds reach a rare class's rows with fewer fits.
        n_folds = _USUAL_FOLDS if share_for_rarer > share_needed else max(_USUAL_FOLDS, by_size)
        folds = self.dealt(self.n_folds or n_folds)
        n_for_rarer = min(math.ceil(share_for_rarer * len(folds)), _MOST_TRAINED_FOR_RARER_ROWS // self.n_rows)
        return folds[: max(math.ceil(share_needed * len(folds)), n_for_rarer)]

    def _share_for_rarer_classes(self) -> float:
        """The share of the rows that holds enough from outside the commonest class. Those carry the evidence."""
        if self.strata is None or self.n_rows > _MOST_TRAINED_FOR_RARER_ROWS:
            return 0.0
        n_rarer = self.n_rows - int(np.bincount(self.strata).max())
        return _ENOUGH_RARER_ROWS / max(1, n_rarer)

    def choosing_folds(self) -> list[Fold] | None:
        """The folds on which settings are chosen, or None for leave-one-out."""
        if self.given:
            return list(self.given)
        if self.moments is not None:
            n_folds = self.n_folds or _FORWARD_FOLDS_FOR_CHOOSING
            return self.forwards(n_folds, n_folds + _PERIODS_OF_HISTORY) or None
        if self.groups is None and self.n_folds is None:
            return None
        return self.dealt(self.n_folds or _USUAL_FOLDS) or None

    def parts(self) -> list[Ints]:
        """All the rows in parts, each of which may learn from the targets of the others."""
        tests = [test for _, test in self.given]
        if len(tests) > 1 and (np.bincount(np.concatenate(tests), minlength=self.n_rows) == 1).all():
            return tests
        if self.groups is not None and self._n_groups > 1:
            return [test for _, test in self.dealt(MEAN_PARTS)]
        if self.moments is not None:
            period_of = _period_of(self.moments, MEAN_PARTS)
            return [np.flatnonzero(period_of == period) for period in range(period_of.max() + 1)]
        return [part for part in shuffled_parts(self.n_rows) if len(part)]

    def representatives(self) -> Ints:
        """One row of each group if the groups are many, and otherwise all the rows."""
        if self.groups is None or self._n_groups < _ENOUGH_GROUPS:
            return np.arange(self.n_rows)
        return np.sort(np.unique(self.groups, return_index=True)[1])

    def units(self, rows: Ints) -> Ints:
        """A code for each of some held-out rows that those which err together share: its group, period or self."""
        if self.groups is not None:
            return self.groups[rows]
        return rows if self.moments is None else _period_of(self.moments[rows], _PERIODS_THAT_ERR_APART)

    def describe(self, n_folds: int) -> str:
        """How this many scoring folds held their rows out, in words."""
        if self.given:
            return f"the {n_folds} given splits"
        if self.moments is not None:
            how = f"{n_folds} later periods" if n_folds > 1 else "a later period"
        else:
            how = f"{n_folds} folds, held out from every choice" if n_folds > 1 else "held out from every choice"
        return how if self.groups is None else f"{how}, keeping groups together"
