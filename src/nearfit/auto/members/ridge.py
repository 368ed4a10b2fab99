"""Ridge regression on all the features: straight in each number or, if held-out rows prefer it, bent."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import sparse

from nearfit.auto.members.base import Member, Whole
from nearfit.auto.members.design import LinearFeatures
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.numbers import NumberColumn
from nearfit.encoding.styles import CURVED, PLAIN_LINEAR, STRAIGHT
from nearfit.linear.design import Design, dense
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import Solution, solve
from nearfit.runtime.arrays import Floats, Ints, Matrix
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.selection.curve import Selection
from nearfit.selection.folds import sample_rows
from nearfit.tuning.ridge import select_alpha

INTERCEPT = "(intercept)"
_MOST_BENDS = 1500
# Alpha is chosen on all rows up to the first limit. The second bounds rows × features × regressands.
_MOST_ALPHA_ROWS = 20_000
_MOST_ALPHA_CELLS = 1 << 28
_FEWEST_ALPHA_ROWS = 1000
_ROWS_FOR_VARIANCE = 500
_ROWS_FOR_MEANS = 20_000
# In units of a typical feature's sum of squares. The grid stops before it would need the slow factorisation.
_RELATIVE_ALPHAS = np.geomspace(1e3, 3e-5, 24)
# A held-out error below this share of the variance is that of an exact law, so the penalty can all but go.
_EXACT = 1e-7
# Bends must lower the held-out error by this share, since a smaller gain is as likely to be chance.
_LEAST_GAIN_FROM_BENDS = 0.005


def _alphas(X: Matrix) -> Floats:
    n_rows = X.shape[0]
    sample = dense(X[:: n_rows // _ROWS_FOR_VARIANCE + 1]).astype(np.float64)
    return float(n_rows * sample.var(axis=0).mean() or 1) * _RELATIVE_ALPHAS


def _means(X: Matrix) -> Floats:
    sample = X[:: X.shape[0] // _ROWS_FOR_MEANS + 1]
    return np.asarray(sample.mean(axis=0, dtype=np.float64)).ravel()


def _rows_for_alpha(task: Task, width: int) -> Ints | None:
    """The held-out rows on which alpha is chosen, or None for all."""
    most = max(_FEWEST_ALPHA_ROWS, _MOST_ALPHA_CELLS // (width * task.regressands.shape[1]))
    if task.n_rows <= min(most, _MOST_ALPHA_ROWS):
        return None
    return task.scored[sample_rows(len(task.scored), most)]


def _is_exact(task: Task, selection: Selection) -> bool:
    return bool(selection.mean.min() < _EXACT * task.regressands.var(axis=0).mean())


def _curved_features(task: Task) -> list[LinearFeatures]:
    """Every number with bends, and also all but the time. Its trend then goes on, beside the bends of the seasons."""
    curved = LinearFeatures.of(task, CURVED)
    encoding = curved.encoding
    pairs = zip(encoding.features, encoding.sources, strict=True)
    kept = [feature for feature, column in pairs if not (feature.kind == "bend" and task.is_the_time(column))]
    if len(kept) == len(encoding.features):
        return [curved]
    return [curved, replace(curved, encoding=replace(encoding, features=kept))]


def _in_own_units(features: LinearFeatures, solution: Solution) -> dict[str, list[float]]:
    """The intercepts and the table's coefficients, taken back from standardised features to the columns' units."""
    encoding = features.encoding
    if not encoding.features:
        return {}
    intercepts = solution.intercepts
    slopes = {}
    for place, (feature, column, label) in enumerate(
        zip(encoding.features, encoding.sources, encoding.labels, strict=True)
    ):
        own = solution.coefficients[place]
        if isinstance(column, NumberColumn) and feature.kind == "value":
            own = own / column.scale
            intercepts = intercepts - own * column.centre
        slopes[label] = own.tolist()
    return {INTERCEPT: intercepts.tolist(), **slopes}


@dataclass(frozen=True, eq=False)
class Linear(Member):
    """Ridge on the regressands.

    Attributes
    ----------
    means : ndarray of shape (n_features,)
        The features of the average training row.
    slopes : dict of str to list of float
        The straight model's coefficients, in the columns' own units, for reading and not for predicting.
    """

    name: ClassVar[str] = "linear"
    title: ClassVar[str] = "linear"

    target: Target
    features: LinearFeatures
    coefficients: Annotated[Floats, Shape("n_features n_regressands")]
    intercepts: Annotated[Floats, Shape("n_regressands")]
    means: Annotated[Floats, Shape("n_features")]
    alpha: Finite
    selection: Selection
    slopes: dict[str, list[float]]

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        if task.intake.holds_objects:
            return []
        straight = cls._tune_on(task, LinearFeatures.of(task, PLAIN_LINEAR if task.settings.plain else STRAIGHT))
        columns = task.preparation.columns.columns
        n_bends = sum(column.n_bends for column in columns if isinstance(column, NumberColumn))
        has_sparse_blocks = any(map(sparse.issparse, task.rows.blocks.values()))
        if (
            task.settings.plain
            or has_sparse_blocks
            or _is_exact(task, straight.selection)
            or not 0 < n_bends < _MOST_BENDS
        ):
            return [straight]
        curved = min(
            (cls._tune_on(task, own) for own in _curved_features(task)), key=lambda own: own.selection.mean.min()
        )
        if curved.selection.mean.min() < (1 - _LEAST_GAIN_FROM_BENDS) * straight.selection.mean.min():
            return [replace(curved, slopes=straight.slopes)]
        return [straight]

    @classmethod
    def _tune_on(cls, task: Task, features: LinearFeatures) -> Self:
        target = task.target
        X = features.matrix(task.rows)
        ridge = HeldOutRidge(
            Design(X, task.regressands, task.weights, True), None if task.settings.plain else _alphas(X), task.folds
        )
        selection = select_alpha(ridge, "mse", leave_one_out=task.folds is None, only=_rows_for_alpha(task, X.shape[1]))
        alpha = selection.pick(task.settings.rule)
        if _is_exact(task, selection) and not task.settings.plain:
            alpha *= _EXACT

        solution = ridge.solve(alpha)
        return cls(
            target=target,
            features=features,
            coefficients=solution.coefficients,
            intercepts=solution.intercepts,
            means=_means(X),
            alpha=alpha,
            selection=selection,
            slopes={} if features.has_bends else _in_own_units(features, solution),
        )

    def refit(self, task: Task) -> Self:
        is_curved = self.features.encoding.bounded
        straight_style = PLAIN_LINEAR if task.settings.plain else STRAIGHT
        features = LinearFeatures.of(task, CURVED if is_curved else straight_style)
        X = features.matrix(task.rows)
        solution = solve(Design(X, task.regressands, task.weights, True), self.alpha)
        return replace(
            self,
            features=features,
            coefficients=solution.coefficients,
            intercepts=solution.intercepts,
            means=_means(X),
            slopes=self.slopes if is_curved else _in_own_units(features, solution),
        )

    def predict(self, rows: Prepared) -> Floats:
        fitted = linear_scores(self.features.matrix(rows), self.coefficients, self.intercepts, same_in_any_batch=True)
        return self.target.scores_of_regression(fitted)

    def terms(self, row: Prepared, score: int) -> tuple[list[str], Floats]:
        """For one row: each feature's column, and how far it moves one score from that of the average row."""
        gaps = dense(self.features.matrix(row))[0] - self.means
        slopes = self.target.scores_of_regression(self.coefficients)[0, :, score]
        return self.features.column_names(row), gaps * slopes

    def require_part_of(self, whole: Whole) -> None:
        features = self.features
        is_of_the_rows = features.encoding.columns is whole.columns and features.blocks.keys() <= whole.block_names
        require(self.target is whole.target and is_of_the_rows, "the linear model does not fit the rest")

    def describe(self) -> dict[str, str]:
        return {"alpha": f"{self.alpha:.4g} (best {self.selection.best:.4g}, one-SE {self.selection.one_se:.4g})"}

    def curves(self) -> dict[str, Selection]:
        return {"Ridge penalty, alpha": self.selection}
