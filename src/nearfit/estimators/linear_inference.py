"""The errors, tests and summary of `LinearRegression`."""

from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from nearfit.estimators.linear_base import require_numbers
from nearfit.estimators.linear_terms import TermsReader
from nearfit.linear.running import MOST_KEPT_COLUMNS
from nearfit.regression.covariance import Covariance
from nearfit.regression.inference import Inference
from nearfit.regression.statistics import FTests, Statistics, t_quantile
from nearfit.regression.summary import RegressionSummary, Results, term_names
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import MayBeAbsent, require


class JointTest(NamedTuple):
    """An F test of the claim that a category's level makes no difference."""

    f: float | Floats
    dof: int
    denominator_dof: int
    p: float | Floats


class InferringLinear(TermsReader):
    """A least-squares fit that knows how sure it is."""

    coef_se_: Floats
    coef_t_: Floats
    intercept_se_: float | Floats
    intercept_t_: float | Floats
    rank_: int | None
    residual_sd_: float | Floats
    residual_dof_: int
    # Format 1 has neither.
    _stored_statistics: Annotated[Statistics | None, MayBeAbsent] = None
    _covariance: Annotated[Covariance | None, MayBeAbsent] = None

    def _shaped(self, by_target: Floats) -> Floats:
        """Without the first axis, unless y had one for its targets."""
        shaped: Floats = by_target if self._target_shape else by_target[0]
        return shaped

    def _adopt_inference(self, inference: Inference, dof: float) -> None:
        self._forget_derived()
        self._stored_statistics = inference.statistics
        is_worth_its_size = self._terms is not None or self._width <= MOST_KEPT_COLUMNS
        self._covariance = inference.covariance if is_worth_its_size else None
        self.rank_ = None if np.isnan(dof) else int(dof)
        self.residual_dof_ = inference.statistics.residual_dof
        self.residual_sd_ = self._shaped(inference.noise_sds)
        self.coef_se_ = self._shaped(inference.errors[:, :-1])
        self.intercept_se_ = self._shaped(inference.errors[:, -1])
        # A perfect fit's errors are rounding, so a ratio to them would mean nothing.
        divisors = np.where(
            inference.statistics.is_perfect[:, None] | (inference.errors == 0), np.nan, inference.errors
        )
        self.coef_t_ = self.coef_ / self._shaped(divisors[:, :-1])
        self.intercept_t_ = self.intercept_ / self._shaped(divisors[:, -1])

    @cached_property
    def _unknown_statistics(self) -> Statistics:
        return Statistics.unknown(self._width, np.size(self.residual_sd_), self.n_samples_fit_, self.residual_dof_)

    @property
    def _statistics(self) -> Statistics:
        self._require_fitted()
        return self._stored_statistics or self._unknown_statistics

    @property
    def coef_p_(self) -> Floats:
        """The coefficients' two-sided p values."""
        return self._statistics.p_of_t(self.coef_t_)

    @property
    def intercept_p_(self) -> Floats:
        """The intercept's two-sided p value."""
        return self._statistics.p_of_t(self.intercept_t_)

    @property
    def r2_(self) -> Floats:
        """R² on the training rows."""
        return self._shaped(self._statistics.r2)

    @property
    def adjusted_r2_(self) -> Floats:
        """R², adjusted for the number of terms."""
        return self._shaped(self._statistics.adjusted_r2)

    @property
    def target_mean_(self) -> Floats:
        """The weighted mean of the training targets."""
        return self._shaped(self._statistics.target_means)

    @property
    def f_(self) -> Floats:
        """F for the claim that no term makes a difference."""
        return self._shaped(self._statistics.overall.f)

    @property
    def f_p_(self) -> Floats:
        """The p value of `f_`."""
        return self._shaped(self._statistics.p_of_f(self._statistics.overall))

    @property
    def log_likelihood_(self) -> Floats:
        """The log-likelihood under normal noise."""
        return self._shaped(self._statistics.log_likelihood)

    @property
    def aic_(self) -> Floats:
        """Akaike's information criterion."""
        return self._shaped(self._statistics.aic)

    @property
    def bic_(self) -> Floats:
        """The Bayesian information criterion."""
        return self._shaped(self._statistics.bic)

    @property
    def vif_(self) -> Floats:
        """Each term's variance inflation factor."""
        return self._statistics.inflations

    @property
    def n_clusters_(self) -> int | None:
        """The number of clusters, if the errors are cluster-robust."""
        return self._statistics.n_clusters or None

    @property
    def aliased_(self) -> list[str]:
        """The terms whose own effect the data cannot tell."""
        return [self.terms_[term] for term in np.flatnonzero(self._statistics.is_aliased[:-1])]

    def _joint_test(self, tests: FTests) -> JointTest:
        own = self._statistics
        return JointTest(self._shaped(tests.f), tests.dof, own.test_dof, self._shaped(own.p_of_f(tests)))

    @property
    def joint_tests_(self) -> dict[str, JointTest]:
        """For each category, the test of all its terms together."""
        return {name: self._joint_test(tests) for name, tests in self._statistics.by_category.items()}

    def _with_intercept(self, of_terms: Floats, of_intercept: float | Floats) -> Floats:
        """(n_targets, n_terms), after a column for the intercept if one is fitted."""
        by_target = np.atleast_2d(of_terms)
        return np.insert(by_target, 0, of_intercept, axis=1) if self.fit_intercept else by_target

    def _intervals(self, level: float) -> Floats:
        """(n_targets, n_terms, 2)."""
        quantile = t_quantile(self._statistics.test_dof, level)
        values = self._with_intercept(self.coef_, self.intercept_)
        reach = quantile * self._with_intercept(self.coef_se_, self.intercept_se_)
        return np.stack([values - reach, values + reach], axis=-1)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals for the intercept and the coefficients, from Student's t.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_terms, 2) or (n_targets, n_terms, 2)
            The lower and upper limits: of the intercept, if one is fitted, and then of each of `terms_`.

        Examples
        --------
        >>> from nearfit import LinearRegression
        >>> LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8]).conf_int().round(2)
        array([[0.08, 2.22],
               [1.55, 2.33]])
        """
        return self._shaped(self._intervals(level))

    def summary(self, level: float = 0.95) -> RegressionSummary:
        """The fit's figures, each category's joint test, and the coefficients with their errors, tests and intervals.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        str
            Text to print, with one part for each target. A notebook shows it as tables.

        Examples
        --------
        >>> from nearfit import LinearRegression
        >>> LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8]).summary()
        Least squares: 4 rows, residual SD 0.20248 on 2 degrees of freedom
        R² 0.9957, adjusted R² 0.9935
        F 458.98 on 1, 2 degrees of freedom, p 0.0022
        Log-likelihood 2.10, AIC -0.20, BIC -1.43
        The standard errors are classical: they take the rows to be independent, with even noise.
        <BLANKLINE>
                   coefficient  std. error     t       p       95% interval  VIF
        intercept         1.15       0.248  4.64   0.043  0.082977 to 2.217    -
        x0                1.94     0.09055  21.4  0.0022   1.5504 to 2.3296    1
        """
        results = [
            Results(
                title=f"Least squares, target {target}" if self._target_shape else "Least squares",
                target=target,
                names=term_names(self.terms_, has_intercept=bool(self.fit_intercept)),
                has_intercept=bool(self.fit_intercept),
                values=self._with_intercept(self.coef_, self.intercept_)[target],
                errors=self._with_intercept(self.coef_se_, self.intercept_se_)[target],
                t_values=self._with_intercept(self.coef_t_, self.intercept_t_)[target],
                intervals=intervals,
                level=level,
                noise_sd=np.atleast_1d(self.residual_sd_)[target],
                rank=self.rank_,
                statistics=self._statistics,
                categories=self._categories,
            )
            for target, intervals in enumerate(self._intervals(level))
        ]
        return RegressionSummary.of([own.section() for own in results])

    def _check_state(self) -> None:
        super()._check_state()
        for name in ("coef_se_", "coef_t_"):
            require_numbers(name, getattr(self, name), self.coef_.shape)
        for name in ("intercept_se_", "intercept_t_", "residual_sd_"):
            require_numbers(name, getattr(self, name), self._target_shape)
        require_numbers("residual_dof_", self.residual_dof_, (), finite=True)
        require(self.rank_ is None or self.rank_ in range(self._width + 1), "its rank_ is not a count of columns")
        own = self._statistics
        shape = len(own.is_perfect), len(own.inflations)
        require(shape == np.atleast_2d(self.coef_).shape, "its statistics do not match its terms")
        require(own.by_category.keys() <= self._categories.keys(), "its tests do not match its categories")
        if self._covariance is not None:
            whitening, sandwich = self._covariance.whitening, self._covariance.sandwich
            n_targets = shape[0] if sandwich is None else len(sandwich.matrices)
            require((n_targets, len(whitening.means)) == shape, "its covariance does not match its terms")
