"""Ridge regression on each query's nearest rows of the weighted table."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from nearfit.auto.members.base import Comparable, Member, Whole
from nearfit.auto.members.views import TableView, neighbourhoods
from nearfit.auto.members.vote import fitted_like, vote_trials, voters_of
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.estimators.local import LocalLinearRegressor
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import require
from nearfit.tuning.local import tune_local

_MOST_REGRESSANDS = 30
# Values of k and alpha. Numbers can be far less noisy than class indicators.
_GRIDS = {
    "classification": ((30, 100), (0.3, 3.0, 30.0)),
    "regression": ((15, 40, 100), (0.03, 0.3, 3.0, 30.0)),
}


@dataclass(frozen=True, eq=False)
class Local(Member):
    """A local linear model, tuned on the neighbourhoods that the vote has already found."""

    name: ClassVar[str] = "local"
    title: ClassVar[str] = "local linear"
    team: ClassVar[str] = "neighbours"
    slowness: ClassVar[int] = 2

    target: Target
    view: TableView
    model: LocalLinearRegressor

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        view, vote, _ = task.once(vote_trials)[-1]
        if not isinstance(view, TableView) or task.regressands.shape[1] > _MOST_REGRESSANDS:
            return []
        target = task.target
        tuned = tune_local(vote, task.regressands, *_GRIDS[target.task])
        model = LocalLinearRegressor(tuned.k, alpha=tuned.alpha, metric="manhattan")
        return [cls(target, view, model.fit(view.matrix(task.rows), task.regressands, task.weights))]

    def refit(self, task: Task) -> Self:
        view = self.view.following(task)
        return replace(
            self, view=view, model=fitted_like(self.model, view.matrix(task.rows), task.regressands, task.weights)
        )

    @property
    def n_neighbours(self) -> int:
        return int(self.model.n_neighbors)

    def predict(self, rows: Prepared) -> Floats:
        fitted = self.model.predict(neighbourhoods(self.view, rows, self.model))
        return self.target.scores_of_regression(fitted)

    def comparable(self, row: Prepared, training: Prepared) -> Comparable:
        return voters_of(self.model, self.view.matrix(row))

    def require_part_of(self, whole: Whole) -> None:
        is_of_the_rows = self.view.is_part_of(whole) and self.model.n_samples_fit_ == whole.n_rows
        require(self.target is whole.target and is_of_the_rows, "the local linear model does not fit the rest")
