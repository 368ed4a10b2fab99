"""What the ridge estimators that choose their own alpha share."""

import copy
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.linear_base import SHARED_CONSTRAINTS, LinearModel, checked_alphas, require_numbers
from nearfit.estimators.linear_scorers import Scorer, ScorerSearch
from nearfit.estimators.targets import gathered
from nearfit.linear.design import Design
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.solve import Solution
from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.runtime.shards import is_dask
from nearfit.runtime.stored import MayBeAbsent
from nearfit.selection.curve import RULES, Selection
from nearfit.selection.folds import Fold, make_folds
from nearfit.selection.plot import plot_path
from nearfit.tuning.ridge import held_out_residuals, select_alpha
from nearfit.tuning.ridge_scores import select_by_named_score

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TUNING_CONSTRAINTS: dict[str, Any] = {
    **SHARED_CONSTRAINTS,
    "scoring": [StrOptions(set(get_scorer_names())), callable, None],
    "rule": [StrOptions(set(RULES))],
}
_MOST_PATH_CELLS = 1 << 20


class AlphaChoice(NamedTuple):
    """The outcome of tuning one alpha."""

    selection: Selection
    alpha: float
    best_score: float
    solution: Solution  # on all the rows
    cv_results: Floats | None  # (n_held_out_rows, n_targets, n_alphas), if they are to be stored


class TunedRidge(LinearModel):
    """A ridge model that chooses alpha on held-out rows."""

    alphas: UserData
    cv: UserData
    loss: str
    scoring: str | Scorer | None
    rule: str
    store_cv_results: bool

    # The first four have an entry for each target if each has its own alpha, and there is then no `coef_path_`.
    alpha_: float | Floats
    best_score_: Annotated[float | Floats, MayBeAbsent]
    dof_: float | Floats
    selection_: Selection | list[Selection]
    coef_path_: Annotated[Floats, MayBeAbsent]
    cv_results_: Annotated[Floats, MayBeAbsent]  # only with `store_cv_results`

    def _folds(self, design: Design, y: UserData, groups: UserData, codes: Ints | None = None) -> list[Fold] | None:
        cv = "loo" if self.cv is None else self.cv
        return make_folds(cv, design.n_rows, classes=codes, groups=gathered(groups), y=gathered(y))

    def _hold_out(self, design: Design, folds: list[Fold] | None) -> HeldOutRidge:
        if self.alphas is None:
            return HeldOutRidge(design, None, folds)
        largest_first = np.unique(checked_alphas(self.alphas))[::-1].copy()
        return HeldOutRidge(design, largest_first, folds)

    def _choose(self, held_out: HeldOutRidge, X: UserData, y: Array) -> AlphaChoice:
        """Tune alpha. Only a scorer sees X, as the user gave it, and y, the checked targets or labels."""
        selection, best_score = self._select(held_out, X, y)
        alpha = selection.pick(self.rule)
        cv_results = self._cv_results(held_out) if self.store_cv_results else None
        return AlphaChoice(selection, alpha, best_score, held_out.solve(alpha), cv_results)

    def _select(self, held_out: HeldOutRidge, X: UserData, y: Array) -> tuple[Selection, float]:
        """The tuning curve and the best score on it."""
        if self.scoring is None:
            selection = select_alpha(held_out, self.loss, leave_one_out=held_out.folds is None)
            return selection, -float(selection.mean.min())

        classes = getattr(self, "classes_", None)
        if isinstance(self.scoring, str):
            found = select_by_named_score(held_out, self.scoring, classes=classes is not None)
            if found is not None:
                return found

        is_local_frame = hasattr(X, "columns") and not is_dask(X)
        template = copy.copy(self)
        if not is_local_frame:
            X = held_out.design.X
            if hasattr(template, "feature_names_in_"):
                del template.feature_names_in_
        search = ScorerSearch(held_out, check_scoring(self, self.scoring), X, y, classes, template._fold_model)
        name = self.scoring if isinstance(self.scoring, str) else "score"
        selection = search.select(name, needs_se=self.rule == "one_se")
        return selection, -float(selection.mean.min())

    def _fold_model(self, solution: Solution, *, alpha: float, beta: float, n_rows: int) -> Self:
        """A fitted copy for a scorer. It has `alpha` too, as the `Ridge` that scikit-learn would show it does."""
        model = copy.copy(self)
        is_classifier = hasattr(self, "classes_")
        model.alpha = model.alpha_ = alpha
        model.dof_ = solution.dof
        if is_classifier:
            model.beta_ = beta
        model._adopt([solution], n_rows, one_target=len(solution.intercepts) == 1 and not is_classifier)
        return model

    def _cv_results(self, held_out: HeldOutRidge) -> Floats:
        """As in scikit-learn: squared errors, but predictions if there is a scorer, with the alphas in given order."""
        alphas = held_out.alphas if self.alphas is None else checked_alphas(self.alphas)
        residuals = held_out_residuals(held_out, alphas).in_row_order()
        results = np.square(residuals.values) if self.scoring is None else residuals.predictions()
        return results.swapaxes(1, 2)

    def _record(self, held_out: HeldOutRidge, choice: AlphaChoice) -> None:
        """Keep what was learned of one alpha for all the targets."""
        self.selection_ = choice.selection
        self.alpha_ = choice.alpha
        self.best_score_ = choice.best_score
        self.dof_ = choice.solution.dof
        cells_per_target = self.n_features_in_ * len(held_out.alphas)
        path = held_out.coefficients(held_out.alphas, most_targets=max(1, _MOST_PATH_CELLS // cells_per_target))
        self.coef_path_ = np.ascontiguousarray(path.transpose(1, 2, 0))
        if choice.cv_results is not None:
            self.cv_results_ = choice.cv_results

    def plot_path(
        self, ax: "Axes | None" = None, *, target: int = 0, x: Literal["candidates", "dof"] = "candidates"
    ) -> "Axes":
        """Draw each coefficient against alpha, with the chosen alpha marked and the 10 largest named.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        target : int, default=0
            Whose coefficients to draw: a column of y or, with over two classes, a place in `classes_`.
        x : {"candidates", "dof"}, default="candidates"
            The horizontal axis: alpha, or the degrees of freedom.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        self._require_fitted()
        if not isinstance(self.selection_, Selection) or not 0 <= target < self.coef_path_.shape[1]:
            raise ValueError(f"The model has no coefficient path for target {target}.")
        return plot_path(self.selection_, self.coef_path_[:, target], self._feature_names(), self.rule, ax, x)

    def _check_state(self) -> None:
        super()._check_state()
        n_targets = len(np.atleast_2d(self.coef_))
        if isinstance(self.selection_, list):
            if len(self.selection_) != n_targets:
                raise ValueError("its selection_ does not have a curve for each target")
            for selection in self.selection_:
                _check_curve(selection)
            shape: tuple[int, ...] = (n_targets,)
        else:
            _check_curve(self.selection_)
            n_alphas = len(self.selection_.candidates)
            path_shapes = [(n_alphas, n_kept, self.n_features_in_) for n_kept in range(n_targets, 0, -1)]
            require_numbers("coef_path_", self.coef_path_, *path_shapes)
            shape = ()
        require_numbers("alpha_", self.alpha_, shape, finite=True)
        require_numbers("dof_", self.dof_, shape)


def _check_curve(selection: object) -> None:
    if not (isinstance(selection, Selection) and np.size(selection.candidates)):
        raise ValueError("its selection_ is not a tuning curve")
    for name in ("candidates", "mean", "se", "dof"):
        require_numbers(f"selection_.{name}", getattr(selection, name), (np.size(selection.candidates),))
