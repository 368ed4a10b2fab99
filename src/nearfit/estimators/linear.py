"""Least squares and ridge at a given penalty."""

from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils._param_validation import Interval

from nearfit.estimators.base import Estimator, fitting, keep_arguments, predicting
from nearfit.estimators.scoring import Regressor
from nearfit.estimators.targets import number_targets, row_weights
from nearfit.linear.design import Design
from nearfit.linear.inference import Coefficients
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import Solution, solve, solve_positive
from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards

_SHARED_CONSTRAINTS: dict[str, Any] = {
    "fit_intercept": ["boolean"],
    "positive": ["boolean"],
    "n_jobs": [Integral, None],
}


def _checked_scores(coefficients: Array, intercepts: Any, X: Any) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        scores = linear_scores(X, coefficients.T, intercepts)
    # Some BLAS builds skip zero coefficients, and so would hide a NaN.
    if not (np.isfinite(scores).all() and coefficients.all()):
        Design(X, np.empty((X.shape[0], 0)), None, False).require_finite()
    return scores


class LinearModel(Estimator):
    fit_intercept: bool
    coef_: Array
    intercept_: Any

    def _design(self, X: Any, Y: Array, weights: Array | None) -> Design:
        return Design(X, Y.reshape(len(Y), -1), weights, bool(self.fit_intercept))

    def _adopt(self, solution: Solution, n_rows: int, *, one_target: bool) -> None:
        self.coef_ = np.ascontiguousarray(solution.coefficients.T[0] if one_target else solution.coefficients.T)
        self.intercept_ = (
            0.0 if not self.fit_intercept else solution.intercepts[0] if one_target else solution.intercepts
        )
        self.n_samples_fit_ = n_rows

    def _scores(self, X: Any) -> Array:
        X, score = self._matrix(X, reset=False), partial(_checked_scores, self.coef_, self.intercept_)
        return X.gather(score) if isinstance(X, Shards) else score(X)

    def _check_state(self) -> None:
        super()._check_state()
        if not np.isfinite(np.zeros(self.n_features_in_) @ self.coef_.T + self.intercept_).all():
            raise ValueError("its coefficients are not finite")

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(MultiOutputMixin, Regressor, LinearModel):
    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Design, bool]:
        X = self._matrix(X, reset=True)
        y = number_targets(self, y, X.shape[0])
        return self._design(X, y, row_weights(sample_weight, X.shape[0])), y.ndim == 1

    @predicting
    def predict(self, X: Any) -> Array:
        return self._scores(X)


class LinearRegression(LinearRegressor):
    """Least squares, with standard errors. Dependent columns get the minimum-norm answer.

    `positive` forbids negative coefficients. `copy_X` and `tol` are accepted and change nothing.
    Sample weights are precisions: scaling them all changes no standard error.

    Attributes
    ----------
    coef_, coef_se_, coef_t_ : (n_features,) or (n_targets, n_features)
    intercept_, intercept_se_, intercept_t_ : a number or (n_targets,)
    rank_ : of X, after centring if there is an intercept. None where it was not computed.
    residual_sd_, residual_dof_ : the estimate of the noise, and its degrees of freedom
    """

    _parameter_constraints: ClassVar = _SHARED_CONSTRAINTS
    positive: bool

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        design, one_target = self._read(X, y, sample_weight)
        solution = (solve_positive if self.positive else solve)(design, 0.0)
        n_rows = design.n_rows if design.weights is None else np.count_nonzero(design.weights)
        self.rank_ = None if np.isnan(solution.dof) else int(solution.dof)
        self.residual_dof_ = int(n_rows - design.intercept - (self.rank_ or 0))
        noise, spreads = np.full(design.Y.shape[1], np.nan), np.full(design.width + 1, np.nan)
        if solution.residual_squares is not None and solution.variances is not None and self.residual_dof_ > 0:
            noise, spreads = (
                np.sqrt(np.maximum(solution.residual_squares, 0) / self.residual_dof_),
                np.sqrt(solution.variances),
            )
        self.residual_sd_ = noise[0] if one_target else noise
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.multiply.outer(self.residual_sd_, spreads)
            self.coef_se_, self.intercept_se_ = errors[..., :-1], errors[..., -1][()]
            self._adopt(solution, design.n_rows, one_target=one_target)
            self.coef_t_, self.intercept_t_ = self.coef_ / self.coef_se_, self.intercept_ / self.intercept_se_
        return self

    def _table(self, target: int) -> Coefficients:
        values = np.append(
            np.atleast_2d(self.coef_)[target], np.atleast_1d(self.intercept_)[target * self.fit_intercept]
        )
        errors = np.append(np.atleast_2d(self.coef_se_)[target], np.atleast_1d(self.intercept_se_)[target])
        order = np.arange(-1 if self.fit_intercept else 0, self.n_features_in_)
        names = [*self._names(), "intercept"]
        return Coefficients([names[place] for place in order], values[order], errors[order], self.residual_dof_)

    def conf_int(self, level: float = 0.95) -> Array:
        """Confidence intervals as (n_terms, 2), or (n_targets, n_terms, 2). An intercept is the first term."""
        self._require_fitted()
        intervals = np.array([self._table(target).intervals(level) for target in range(np.size(self.residual_sd_))])
        return intervals if self.coef_.ndim == 2 else intervals[0]

    def summary(self, level: float = 0.95) -> str:
        """A table of the coefficients with their standard errors, t and p values and confidence intervals."""
        self._require_fitted()
        sections = []
        for target, noise in enumerate(np.atleast_1d(self.residual_sd_)):
            heading = f"Least squares{f', target {target}' * (self.coef_.ndim == 2)}: {self.n_samples_fit_:,} rows"
            heading += f", residual SD {noise:.5g} on {self.residual_dof_:,} degrees of freedom"
            if self.rank_ is not None and self.rank_ < self.n_features_in_:
                heading += (
                    f"\nThe {self.n_features_in_} columns have rank {self.rank_}; this is the minimum-norm answer."
                )
            sections.append(f"{heading}\n{self._table(target).render(level)}")
        return "\n\n".join(sections)


class Ridge(LinearRegressor):
    """Least squares plus alpha ‖w‖². A penalty λ on the mean squared error is alpha = n λ.

    `alpha` may give one value for each target. `positive` forbids negative coefficients. `copy_X`, `max_iter`,
    `tol`, `solver` and `random_state` are accepted and change nothing. `dof_` is Σ s² / (s² + alpha).
    """

    _parameter_constraints: ClassVar = {
        **_SHARED_CONSTRAINTS,
        "alpha": [Interval(Real, 0, None, closed="left"), "array-like"],
    }
    alpha: Any
    positive: bool

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        design, _ = self._read(X, y, sample_weight)
        alphas, solver = checked_alphas(self.alpha), solve_positive if self.positive else solve
        if len(alphas) == 1:
            solution = solver(design, float(alphas[0]))
        elif len(alphas) == design.Y.shape[1]:
            each = [
                solver(self._design(design.X, y, design.weights), alpha)
                for y, alpha in zip(design.Y.T, alphas, strict=True)
            ]
            solution = Solution.side_by_side(each)
        else:
            raise ValueError(f"There are {design.Y.shape[1]} targets but {len(alphas)} values of alpha.")
        self.dof_, self.n_iter_ = solution.dof, 1
        self._adopt(solution, design.n_rows, one_target=design.Y.shape[1] == 1)
        return self


def checked_alphas(alphas: Any) -> Array:
    values = np.ravel(np.asarray(alphas, np.float64))
    if not (len(values) and np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(f"Each alpha must be a finite number that is not negative, but got {alphas!r}.")
    return values
