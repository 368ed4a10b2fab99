"""Ridge on many small convolutions of each series."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from nearfit.auto.intake import WHOLE
from nearfit.auto.members.base import Member, Whole
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.series import SeriesEncoder
from nearfit.linear.design import Design
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import solve
from nearfit.runtime.arrays import Floats, spans
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.search.metrics import RowKind
from nearfit.selection.folds import folds_among, sample_rows
from nearfit.tuning.ridge import select_alpha

_MOST_FEATURES = 10_000
_FEWEST_FEATURES = 2500
# Rows × features are kept near this, until the features are fewest.
_CELLS = 30_000_000
_MOST_ROWS = 100_000
_MOST_ALPHA_ROWS = 1000
_ROWS_AT_ONCE = 1024
# For each feature, of unit variance.
_RELATIVE_ALPHAS = np.geomspace(30, 1e-3, 10)
# Added to each feature's spread, so that one which hardly varies in training cannot rule a later row.
_LEAST_SPREAD = 0.01


@dataclass(frozen=True, eq=False)
class ConvolutionRidge(Member):
    """The coefficients are those of the encoder's features as they come. `alpha` is for each one, standardised."""

    name: ClassVar[str] = "linear"
    title: ClassVar[str] = "linear"
    own_label: ClassVar[str] = "ridge on convolutions"
    slowness: ClassVar[int] = 1

    target: Target
    encoder: SeriesEncoder
    coefficients: Annotated[Floats, Shape("n_features n_regressands")]
    intercepts: Annotated[Floats, Shape("n_regressands")]
    alpha: Finite

    @classmethod
    def _fit(cls, task: Task, alpha: float | None) -> Self:
        if task.n_rows > _MOST_ROWS:
            task = task.take(sample_rows(task.n_rows, _MOST_ROWS, task.settings.seed))
        width = int(np.clip(_CELLS // task.n_rows, _FEWEST_FEATURES, _MOST_FEATURES))
        encoder = SeriesEncoder(width, random_state=task.settings.seed)
        series = task.rows.blocks[WHOLE]
        X = np.asarray(encoder.fit(series).transform(series))
        spreads = X[sample_rows(task.n_rows, _MOST_ALPHA_ROWS)].std(axis=0) + _LEAST_SPREAD
        X /= spreads
        design = Design(X, task.regressands, task.weights, True)
        if alpha is None:
            rows = sample_rows(task.n_rows, _MOST_ALPHA_ROWS, task.settings.seed)
            folds = None if task.folds is None else folds_among(task.folds, rows, task.n_rows) or None
            ridge = HeldOutRidge(design.subset(rows).compacted(), width * _RELATIVE_ALPHAS, folds)
            alpha = select_alpha(ridge, "mse", leave_one_out=folds is None).pick(task.settings.rule) / width
        solution = solve(design, alpha * width)
        return cls(task.target, encoder, solution.coefficients / spreads[:, None], solution.intercepts, alpha)

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        return [cls._fit(task, None)] if task.intake.row_kind is RowKind.SERIES else []

    def refit(self, task: Task) -> Self:
        return self._fit(task, self.alpha)

    def predict(self, rows: Prepared) -> Floats:
        def fitted(some: slice) -> Floats:
            features = np.asarray(self.encoder.transform(rows.blocks[WHOLE][some]))
            return linear_scores(features, self.coefficients, self.intercepts, same_in_any_batch=True)

        return self.target.scores_of_regression(np.concatenate(list(map(fitted, spans(rows.n_rows, _ROWS_AT_ONCE)))))

    def require_part_of(self, whole: Whole) -> None:
        fits = self.target is whole.target and whole.row_kind is RowKind.SERIES
        require(fits and self.encoder.__sklearn_is_fitted__(), f"the {self.label} does not fit the rest")

    def describe(self) -> dict[str, str]:
        return {"convolutions": f"{len(self.coefficients):,} features, penalty {self.alpha:.2g} for each"}
