"""One training set with its labels, and the rules for choosing on it."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from nearfit.auto.source import Source
from nearfit.inputs.encoder import standard_targets
from nearfit.runtime.arrays import Array
from nearfit.selection.folds import Fold, make_folds, sample_rows
from nearfit.tuning.problem import SAMPLE_ROWS


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, as the members need them."""

    model: str
    cv: Any
    rule: str
    seed: int
    metric: str | None
    metric_params: dict[str, Any] | None
    n_neighbors: Any
    weights: Any
    bandwidth: float | None


@dataclass(frozen=True)
class Task:
    source: Source
    y: Array  # class codes, or numbers
    n_classes: int  # 0 for regression
    groups: Array | None
    settings: Settings

    def take(self, rows: Array) -> "Task":
        groups = None if self.groups is None else self.groups[rows]
        return Task(self.source.take(rows), self.y[rows], self.n_classes, groups, self.settings)

    def split(self, cv: Any) -> list[Fold] | None:
        """Folds that respect the groups, and are fewer than asked if the rows or groups are."""
        n_units = len(self.y) if self.groups is None else len(np.unique(self.groups))
        if n_units < 2 and self.groups is not None:
            return None
        cv = min(int(cv), n_units) if isinstance(cv, Integral) else cv
        classes = self.y if self.n_classes else None
        return make_folds(cv, len(self.y), classes=classes, groups=self.groups, y=self.y, seed=self.settings.seed)

    @cached_property
    def folds(self) -> list[Fold] | None:
        """The folds for choosing, or None for leave-one-out. A list of index pairs cannot apply inside a fold."""
        cv = self.settings.cv
        return self.split(
            cv if isinstance(cv, Integral) or hasattr(cv, "get_n_splits") else "loo" if self.groups is None else 5
        )

    @cached_property
    def scored_folds(self) -> list[Fold] | None:
        """The folds with their held-out rows cut down to a sample."""
        if self.folds is None:
            return None
        most = SAMPLE_ROWS // len(self.folds)
        return [(train, test[sample_rows(len(test), most, self.settings.seed)]) for train, test in self.folds]

    @cached_property
    def scored(self) -> Array:
        """The rows on which choices are made, in order."""
        if self.scored_folds is None:
            return sample_rows(len(self.y), SAMPLE_ROWS, self.settings.seed + 1000)
        return np.unique(np.concatenate([test for _, test in self.scored_folds]))

    @cached_property
    def standard_targets(self) -> Array:
        return standard_targets(self.y, self.n_classes)
