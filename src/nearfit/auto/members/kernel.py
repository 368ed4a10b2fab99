"""Kernel ridge on the table, under a metric that is learned from it."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nearfit.auto.members.base import COMPARABLE_ROWS, Comparable, Member, Whole
from nearfit.auto.members.views import TableView, leading_features
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.styles import WEIGHTED
from nearfit.kernel_ridge.cells import CellRidge
from nearfit.kernel_ridge.matrices import Family
from nearfit.kernel_ridge.metric import learn_metric
from nearfit.linear.scores import linear_scores
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import Finite, Shape, require

MOST_REGRESSANDS = 1 << 24


def standardised(regressands: Floats) -> tuple[Floats, Floats, float]:
    """The regressands at unit size, with their means and their spread."""
    means = regressands.mean(axis=0)
    spread = float(np.sqrt(regressands.var(axis=0).mean())) or 1.0
    return (regressands - means) / spread, means, spread


def _points(view: TableView, weights: Floats, mixing: Floats | None, rows: Prepared) -> NDArray[np.float32]:
    """The rows under the metric, of shape (n_rows, width)."""
    weighted = view.matrix(rows) * weights
    mixed = weighted if mixing is None else linear_scores(weighted, mixing, 0.0, same_in_any_batch=True)
    return mixed.astype(np.float32, copy=False)


def _timeless_view(task: Task) -> TableView:
    """The table without the time itself. A kernel that used it would find no training row near any later one."""
    encoding = leading_features(task, WEIGHTED)
    pairs = zip(encoding.features, encoding.sources, strict=True)
    kept = [feature for feature, column in pairs if not task.is_the_time(column)]
    return TableView(replace(encoding, features=kept), None)


@dataclass(frozen=True, eq=False)
class Kernel(Member):
    """Subclasses name the family. Rows are multiplied by the `weights`, and then by any `mixing`."""

    name: ClassVar[str] = "kernel"
    title: ClassVar[str] = "kernel ridge"
    slowness: ClassVar[int] = 2
    family: ClassVar[Family]

    target: Target
    view: TableView
    weights: Annotated[Floats, Shape("width")]
    mixing: Annotated[Floats, Shape("width width")] | None
    penalty: Finite
    ridge: CellRidge
    means: Annotated[Floats, Shape("n_regressands")]
    spread: Finite

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        view = task.once(_timeless_view)
        if not view.encoding.features or task.n_rows * task.target.n_scores > MOST_REGRESSANDS:
            return []
        Y, means, spread = standardised(task.regressands)
        # Rows that are held out together would otherwise teach the metric to find each other.
        rows = task.holdout.representatives()
        weights, mixing, penalty = learn_metric(cls.family, view.matrix(task.rows)[rows], Y[rows], task.settings.seed)
        penalty *= task.n_rows / len(rows)
        ridge = CellRidge.fit(
            cls.family, _points(view, weights, mixing, task.rows), Y, penalty / task.row_weights, task.settings.seed
        )
        return [cls(task.target, view, weights, mixing, penalty, ridge, means, spread)]

    def refit(self, task: Task) -> Self:
        view = self.view.following(task)
        Y, means, spread = standardised(task.regressands)
        points = _points(view, self.weights, self.mixing, task.rows)
        ridge = CellRidge.fit(self.family, points, Y, self.penalty / task.row_weights, task.settings.seed)
        return replace(self, view=view, ridge=ridge, means=means, spread=spread)

    def predict(self, rows: Prepared) -> Floats:
        fitted = self.ridge.predict(_points(self.view, self.weights, self.mixing, rows))
        return self.target.scores_of_regression(self.means + self.spread * fitted)

    def comparable(self, row: Prepared, training: Prepared) -> Comparable:
        rows, distances, similarities = self.ridge.nearest(
            _points(self.view, self.weights, self.mixing, row), COMPARABLE_ROWS
        )
        return Comparable.of(rows, distances, similarities)

    def require_part_of(self, whole: Whole) -> None:
        is_of_the_rows = self.view.is_part_of(whole) and self.ridge.points.shape[0] == whole.n_rows
        is_of_the_rows = is_of_the_rows and self.ridge.family == self.family
        require(self.target is whole.target and is_of_the_rows, "a kernel does not fit the rest")

    def describe(self) -> dict[str, str]:
        n_cells = len(self.ridge.sizes)
        return {
            self.label: f"penalty {self.penalty:.2g}, "
            + (f"{n_cells:,} local fits" if n_cells > 1 else "one exact fit")
        }


@dataclass(frozen=True, eq=False)
class LaplaceKernel(Kernel):
    """exp(-d) on a weighted Manhattan distance, which suits steps and effects that add up."""

    family: ClassVar[Family] = "laplace"
    own_label: ClassVar[str] = "Laplace kernel"


@dataclass(frozen=True, eq=False)
class MaternKernel(Kernel):
    """(1 + d) exp(-d) on a Euclidean distance between mixed features, which suits smooth surfaces."""

    family: ClassVar[Family] = "matern"
    own_label: ClassVar[str] = "Matérn kernel"
