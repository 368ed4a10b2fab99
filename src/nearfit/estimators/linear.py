"""Ordinary least squares."""

from typing import ClassVar, Self

import numpy as np

from nearfit.estimators.base import fitting
from nearfit.estimators.linear_base import SHARED_CONSTRAINTS, require_numbers
from nearfit.estimators.linear_growing import GrowingLinear
from nearfit.linear.design import Design
from nearfit.linear.inference import CoefficientTable
from nearfit.linear.running import RunningSums
from nearfit.linear.solve import Solution, solve, solve_positive
from nearfit.runtime.arrays import Floats, UserData


class LinearRegression(GrowingLinear):
    """Ordinary least squares, with standard errors.

    Minimises ‖Xw + b - y‖² over the coefficients w and the intercept b. If columns are dependent, the answer is
    the one of least norm. The rows or the columns must number at most 30,000, unless X is sparse.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept. Beside one, a column that varies only by rounding
        counts as constant, and gets a coefficient of 0.
    copy_X : bool, default=True
        Accepted as in scikit-learn, and ignored: X is never changed.
    tol : float, default=1e-6
        Accepted as in scikit-learn, and ignored: the answer always has full accuracy.
    n_jobs : int, default=None
        The number of threads that pass over the rows. None and -1 use every core that the process is allowed.
    positive : bool, default=False
        Whether to forbid negative coefficients. Such a fit has no standard errors.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. They have two axes if y had.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.0 if none is fitted.
    coef_se_, coef_t_ : ndarray of the shape of `coef_`
        The coefficients' standard errors, and the coefficients over them. They are NaN if no degrees of freedom
        are left for the noise, if `rank_` is None, and mostly if the columns outnumber the rows.
    intercept_se_, intercept_t_ : float or ndarray of shape (n_targets,)
        The same for the intercept.
    rank_ : int or None
        The rank of X, after centring if there is an intercept. None with `positive`, and for sparse data of over
        2,000 rows and columns that is solved by iteration.
    residual_sd_ : float or ndarray of shape (n_targets,)
        The estimated standard deviation of the noise, in a row of weight 1.
    residual_dof_ : int
        Its degrees of freedom: the rows with a positive weight, less the rank and the intercept.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from nearfit import LinearRegression
    >>> model = LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8])
    >>> model.coef_.round(2), model.coef_se_.round(2)
    (array([1.94]), array([0.09]))
    >>> model.predict([[5]]).round(2)
    array([10.85])
    """

    _parameter_constraints: ClassVar = {**SHARED_CONSTRAINTS, "positive": ["boolean"]}
    positive: bool

    coef_se_: Floats
    coef_t_: Floats
    intercept_se_: float | Floats
    intercept_t_: float | Floats
    rank_: int | None
    residual_sd_: float | Floats
    residual_dof_: int

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Find the coefficients and their standard errors.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            Finite numbers. X is never changed, and a NumPy array or memory map is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error. None gives every row 1.
            Weights are precisions, so scaling them all changes no standard error.

        Returns
        -------
        self
            The fitted estimator.
        """
        design, y = self._read(X, y, sample_weight, may_iterate=not self.positive)
        solver = solve_positive if self.positive else solve
        solution = solver(design, 0.0)
        self._adopt([solution], design.n_rows, one_target=y.ndim == 1)
        self._estimate_errors(design, solution)
        self._keep_sums(design, solution.summary)
        return self

    def _solve_from(self, sums: RunningSums, *, is_flat: bool) -> None:
        solution = sums.solve(0.0, positive=self.positive)
        self._adopt([solution], sums.n_rows, one_target=is_flat)
        self._estimate_errors(sums, solution)

    def _estimate_errors(self, design: Design | RunningSums, solution: Solution) -> None:
        self.rank_ = None if np.isnan(solution.dof) else int(solution.dof)
        n_intercepts = 1 if design.intercept else 0
        self.residual_dof_ = design.n_weighted_rows - n_intercepts - (self.rank_ or 0)

        if solution.residual_squares is None or solution.variances is None or self.residual_dof_ <= 0:
            residual_sds = np.full(design.n_targets, np.nan)
            errors_at_unit_noise = np.full(design.width + 1, np.nan)
        else:
            residual_sds = np.sqrt(np.maximum(solution.residual_squares, 0) / self.residual_dof_)
            errors_at_unit_noise = np.sqrt(solution.variances)
        self.residual_sd_ = residual_sds if self._target_shape else residual_sds[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            self.coef_se_ = np.multiply.outer(self.residual_sd_, errors_at_unit_noise[:-1])
            self.intercept_se_ = self.residual_sd_ * errors_at_unit_noise[-1]
            self.coef_t_ = self.coef_ / self.coef_se_
            self.intercept_t_ = self.intercept_ / self.intercept_se_

    def _tables(self) -> list[CoefficientTable]:
        """One for each target."""
        names = self._feature_names()
        values = np.atleast_2d(self.coef_)
        errors = np.atleast_2d(self.coef_se_)
        if self.fit_intercept:
            names = ["intercept", *names]
            values = np.insert(values, 0, self.intercept_, axis=1)
            errors = np.insert(errors, 0, self.intercept_se_, axis=1)
        return [CoefficientTable(names, *target, self.residual_dof_) for target in zip(values, errors, strict=True)]

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals for the intercept and the coefficients, from Student's t.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_terms, 2) or (n_targets, n_terms, 2)
            The lower and upper limits. The terms are the intercept, if one is fitted, and then the columns.

        Examples
        --------
        >>> from nearfit import LinearRegression
        >>> LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8]).conf_int().round(2)
        array([[0.08, 2.22],
               [1.55, 2.33]])
        """
        self._require_fitted()
        intervals = np.array([table.intervals(level) for table in self._tables()])
        return intervals if self._target_shape else intervals[0]

    def summary(self, level: float = 0.95) -> str:
        """A table of the coefficients with their standard errors, t and p values and confidence intervals.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        str
            Text to print, with one table for each target.

        Examples
        --------
        >>> from nearfit import LinearRegression
        >>> print(LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8]).summary())
        Least squares: 4 rows, residual SD 0.20248 on 2 degrees of freedom
                    coefficient   std. error         t         p                95% interval
        intercept          1.15        0.248      4.64     0.043           0.082977 to 2.217
        x0                 1.94      0.09055      21.4    0.0022            1.5504 to 2.3296
        """
        self._require_fitted()
        sections = []
        for target, table in enumerate(self._tables()):
            title = f"Least squares, target {target}" if self._target_shape else "Least squares"
            residual_sd = np.atleast_1d(self.residual_sd_)[target]
            lines = [
                f"{title}: {self.n_samples_fit_:,} rows, "
                f"residual SD {residual_sd:.5g} on {self.residual_dof_:,} degrees of freedom"
            ]
            if self.rank_ is not None and self.rank_ < self.n_features_in_:
                lines.append(
                    f"The {self.n_features_in_} columns have rank {self.rank_}; this is the minimum-norm answer."
                )
            lines.append(table.render(level))
            sections.append("\n".join(lines))
        return "\n\n".join(sections)

    def _check_state(self) -> None:
        super()._check_state()
        for name in ("coef_se_", "coef_t_"):
            require_numbers(name, getattr(self, name), self.coef_.shape)
        for name in ("intercept_se_", "intercept_t_", "residual_sd_"):
            require_numbers(name, getattr(self, name), self._target_shape)
        require_numbers("residual_dof_", self.residual_dof_, (), finite=True)
        if self.rank_ is not None and self.rank_ not in range(self.n_features_in_ + 1):
            raise ValueError("its rank_ is not a count of columns")
