"""Ridge regression and classification that choose alpha on held-out rows."""

from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight

from nearfit.estimators.base import fitting, keep_arguments, predicting
from nearfit.estimators.linear import LinearModel, LinearRegressor, checked_alphas
from nearfit.estimators.scoring import Classifier
from nearfit.estimators.targets import encode_labels, gathered, label_targets, row_weights
from nearfit.linear.design import Design
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.solve import Solution
from nearfit.runtime.arrays import Array
from nearfit.selection.curve import RULES, Selection
from nearfit.selection.folds import Fold, make_folds
from nearfit.selection.losses import CLASS_LOSSES, NUMBER_LOSSES
from nearfit.selection.plot import plot_path
from nearfit.selection.softmax import lift_winners, softmax
from nearfit.tuning.ridge import class_columns, class_scores, fit_temperatures, held_out_residuals, select_alpha

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOSS_OF_SCORING = {
    "neg_mean_squared_error": "mse",
    "neg_root_mean_squared_error": "mse",
    "r2": "mse",
    "neg_mean_absolute_error": "mae",
    "accuracy": "error",
    "neg_log_loss": "log_loss",
    "neg_brier_score": "brier",
}
_PATH_CELLS = 1 << 20


def _constraints(losses: tuple[str, ...]) -> dict[str, Any]:
    return {
        "fit_intercept": ["boolean"],
        "loss": [StrOptions(set(losses))],
        "scoring": [StrOptions({name for name, loss in _LOSS_OF_SCORING.items() if loss in losses}), None],
        "rule": [StrOptions(set(RULES))],
        "n_jobs": [Integral, None],
    }


class TunedRidge(LinearModel):
    alphas: Any
    cv: Any
    loss: str
    scoring: str | None
    rule: str
    store_cv_results: bool
    selection_: Any
    alpha_: Any

    def _folds(self, design: Design, y: Any, groups: Any, classes: Array | None = None) -> list[Fold] | None:
        cv = "loo" if self.cv is None else self.cv
        return make_folds(cv, design.n_rows, classes=classes, groups=gathered(groups), y=gathered(y))

    def _tune(self, design: Design, folds: list[Fold] | None) -> tuple[HeldOutRidge, Selection, Solution]:
        held_out = HeldOutRidge(
            design, None if self.alphas is None else np.unique(checked_alphas(self.alphas))[::-1].copy(), folds
        )
        selection = select_alpha(
            held_out, _LOSS_OF_SCORING.get(self.scoring or "", self.loss), leave_one_out=folds is None
        )
        return held_out, selection, held_out.solve(selection.pick(self.rule))

    def _record(self, held_out: HeldOutRidge, selection: Selection, solution: Solution) -> None:
        self.selection_, self.alpha_, self.dof_ = selection, selection.pick(self.rule), solution.dof
        self.best_score_ = -float(selection.mean.min())
        n_targets = max(1, _PATH_CELLS // (self.n_features_in_ * len(selection.candidates)))
        self.coef_path_ = np.ascontiguousarray(
            held_out.coefficients(selection.candidates, n_targets).transpose(1, 2, 0)
        )
        if self.store_cv_results:
            given = selection.candidates if self.alphas is None else checked_alphas(self.alphas)
            residuals = held_out_residuals(held_out, given)
            self.cv_results_ = np.square(residuals.values[np.argsort(residuals.rows)]).swapaxes(1, 2)

    def plot_path(self, ax: "Axes | None" = None, *, target: int = 0, x: str = "candidates") -> "Axes":
        """Draw each coefficient against alpha or, with x="dof", the degrees of freedom."""
        self._require_fitted()
        if not isinstance(self.selection_, Selection) or not 0 <= target < self.coef_path_.shape[1]:
            raise ValueError(f"The model has no coefficient path for target {target}.")
        return plot_path(self.selection_, self.coef_path_[:, target], self._names(), self.rule, ax, x)


class RidgeCV(TunedRidge, LinearRegressor):
    """`Ridge` with alpha chosen from one factorisation.

    Parameters
    ----------
    alphas : the candidates. None takes 50 that span the data's spectrum.
    cv : "loo", a number of folds, a scikit-learn splitter, or a list of (train, test) index pairs.
    loss : "mse" or "mae". `scoring` takes scikit-learn's names for the same.
    rule : "best" or "one_se".
    alpha_per_target : choose for each target alone; `alpha_` and `selection_` then list them.
    store_cv_results : keep each row's squared held-out errors in `cv_results_`.
    gcv_mode : accepted, and changes nothing.

    Attributes
    ----------
    alpha_, selection_, coef_, intercept_, dof_
    coef_path_ : (n_alphas, n_targets, n_features), for the first targets only if that is over a million numbers.
    """

    _parameter_constraints: ClassVar = _constraints(NUMBER_LOSSES)
    alpha_per_target: bool

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        cv: Any = "loo",
        loss: str = "mse",
        rule: str = "best",
        scoring: str | None = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        design, one_target = self._read(X, y, sample_weight)
        folds = self._folds(design, y, groups)
        if self.alpha_per_target and design.Y.shape[1] > 1:
            each = [self._tune(self._design(design.X, column, design.weights), folds)[1:] for column in design.Y.T]
            self.selection_, solution = (
                [selection for selection, _ in each],
                Solution.side_by_side([s for _, s in each]),
            )
            self.alpha_, self.dof_ = (
                np.array([selection.pick(self.rule) for selection in self.selection_]),
                solution.dof,
            )
        else:
            held_out, selection, solution = self._tune(design, folds)
            self._record(held_out, selection, solution)
            if self.store_cv_results and one_target:
                self.cv_results_ = self.cv_results_[:, 0]
        self._adopt(solution, design.n_rows, one_target=design.Y.shape[1] == 1)
        return self


class RidgeClassifierCV(Classifier, TunedRidge):
    """Ridge regression onto ±1 for each class, with a softmax whose temperature is fitted on held-out scores.

    As `RidgeCV`, but `loss` may also be "error", "log_loss" or "brier", and `class_weight` is a dict or
    "balanced". `beta_` is the softmax's inverse temperature.
    """

    _parameter_constraints: ClassVar = {
        **_constraints(NUMBER_LOSSES + CLASS_LOSSES),
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }
    class_weight: Any

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        cv: Any = "loo",
        loss: str = "mse",
        rule: str = "best",
        class_weight: Any = None,
        scoring: str | None = None,
        store_cv_results: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X = self._matrix(X, reset=True)
        labels, weights = label_targets(self, y, X.shape[0], many_outputs=False), row_weights(sample_weight, X.shape[0])
        self.classes_, codes = encode_labels(labels)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs at least 2 classes, but y has only one class.")
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=labels, sample_weight=weights)
            weights = row_weights(
                np.nan_to_num(by_class, posinf=0)[codes] * (1 if weights is None else weights), len(codes)
            )
        design = self._design(X, class_columns(codes, len(self.classes_)), weights)
        held_out, selection, solution = self._tune(design, self._folds(design, y, groups, codes))
        self._record(held_out, selection, solution)
        self.beta_ = float(fit_temperatures(held_out, np.array([self.alpha_]))[0])
        self._adopt(solution, design.n_rows, one_target=False)
        return self

    @predicting
    def decision_function(self, X: Any) -> Array:
        """(n_queries, n_classes) scores or, for two classes, the (n_queries,) scores of the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @predicting
    def predict(self, X: Any) -> Array:
        return self.classes_[class_scores(self._scores(X)).argmax(axis=1)]  # type: ignore[no-any-return]

    @predicting
    def predict_proba(self, X: Any) -> Array:
        scores = class_scores(self._scores(X))
        probabilities = softmax(scores, self.beta_)
        lift_winners(probabilities, scores.argmax(axis=1))
        return probabilities
