"""What `LinearRegression` says of single rows: intervals for new ones, and diagnostics of the training rows."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.metaestimators import available_if

from nearfit.estimators.linear_base import checked_scores
from nearfit.estimators.linear_inference import InferringLinear
from nearfit.estimators.linear_terms import naming_gaps
from nearfit.estimators.targets import number_targets, row_weights
from nearfit.linear.running import MOST_KEPT_COLUMNS
from nearfit.regression.covariance import Covariance
from nearfit.regression.influence import PLOTS, Influence
from nearfit.regression.statistics import t_quantile
from nearfit.runtime.arrays import Floats, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.runtime.threads import using_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _may_have_intervals(model: "DiagnosedLinear") -> bool:
    if model.__sklearn_is_fitted__() and model._stored_statistics is None:
        raise AttributeError("A model that was saved by nearfit 0.1 has no intervals until it is fitted again.")
    return True


class DiagnosedLinear(InferringLinear):
    """The model keeps nothing for each row, so these methods are given the rows."""

    def _known_covariance(self) -> Covariance:
        self._require_fitted()
        if self.residual_dof_ <= 0:
            raise ValueError("There are no more rows than terms, so nothing is left to measure the noise.")
        if self._covariance is None:
            raise ValueError(
                "This needs the coefficients' covariance, which a model lacks if it has `positive`, is wider than "
                f"tall, was fitted on a matrix of over {MOST_KEPT_COLUMNS:,} columns, or was saved by nearfit 0.1."
            )
        return self._covariance

    def _rows_and_fits(self, X: UserData) -> tuple[Matrix | Shards, Floats]:
        """The terms of X, and their (n_rows, n_targets) fitted values."""
        with naming_gaps(X):
            rows = self._matrix(X, reset=False)
            return rows, checked_scores(rows, self.coef_.T, self.intercept_).reshape(rows.shape[0], -1)

    @property
    def typical_weight_(self) -> float:
        """The geometric mean of the training rows' weights."""
        return float(np.exp(self._statistics.mean_log_weight or 0))

    @available_if(_may_have_intervals)  # type: ignore[untyped-decorator]
    def predict_interval(
        self, X: UserData, level: float = 0.95, *, mean: bool = False, sample_weight: UserData = None
    ) -> Floats:
        """An interval for each new row's target, or for the mean of all such rows.

        A new row's interval takes its noise to be normal, with the variance that its weight implies.

        Parameters
        ----------
        X : table or array-like of shape (n_queries, n_features)
            In the columns that `fit` was given.
        level : float, default=0.95
            The confidence level, between 0 and 1.
        mean : bool, default=False
            Whether to leave out the row's own noise.
        sample_weight : float or array-like of shape (n_queries,), default=None
            The new rows' precisions, on the scale of those in `fit`. None gives every row 1.

        Returns
        -------
        ndarray of shape (n_queries, 2) or (n_queries, n_targets, 2)
            The lower and upper limits. They are NaN for a row that separates terms which were aliased in training.

        Examples
        --------
        >>> from nearfit import LinearRegression
        >>> model = LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8])
        >>> model.predict_interval([[5]]).round(2), model.predict_interval([[5]], mean=True).round(2)
        (array([[ 9.47, 12.23]]), array([[ 9.78, 11.92]]))
        """
        covariance = self._known_covariance()
        quantile = t_quantile(self._statistics.test_dof if mean else self.residual_dof_, level)
        self._check_alignment(X, sample_weight=sample_weight)
        with using_threads(self.n_jobs):
            rows, fitted = self._rows_and_fits(X)
            variances = covariance.variances_of_fits(rows)
        if not mean:
            weights = row_weights(sample_weight, len(fitted))
            with np.errstate(divide="ignore"):
                variances += 1 if weights is None else 1 / weights[:, None]
        reach = quantile * self.residual_sd_ * np.sqrt(variances)
        intervals = np.stack([fitted - reach, fitted + reach], axis=-1)
        return intervals if self._target_shape else intervals[:, 0]

    def _training_weights(self, sample_weight: UserData, n_rows: int) -> Floats | None:
        if sample_weight is None and self._statistics.mean_log_weight is not None:
            raise ValueError("The model was fitted with weights, so pass the same rows' sample_weight here.")
        return row_weights(sample_weight, n_rows)

    def leverage(self, X: UserData, y: UserData = None, sample_weight: UserData = None) -> Floats:
        """How much each training row's own target counts in its fitted value.

        Parameters
        ----------
        X : table or array-like of shape (n_rows, n_features)
            The training rows, or some of them.
        y : ignored, default=None
            Accepted so that all the diagnostics take the same arguments.
        sample_weight : array-like of shape (n_rows,), default=None
            Their weights, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows,)
            From 0 to 1. Over all the training rows they add up to the number of independent parameters.
        """
        whitening = self._known_covariance().whitening
        self._check_alignment(X, sample_weight=sample_weight)
        with using_threads(self.n_jobs):
            rows, _ = self._rows_and_fits(X)
            return whitening.leverages(rows, self._training_weights(sample_weight, rows.shape[0]))

    def influence(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Influence:
        """All the diagnostics from one pass over the rows.

        Parameters
        ----------
        X : table or array-like of shape (n_rows, n_features)
            The training rows, or some of them.
        y : array-like of shape (n_rows,)
            Their targets. The model must have one.
        sample_weight : array-like of shape (n_rows,), default=None
            Their weights, if `fit` was given any.

        Returns
        -------
        Influence
            Its `fitted`, `leverages`, `internal`, `external` and `cooks` each have the shape (n_rows,).
        """
        whitening = self._known_covariance().whitening
        if np.size(self.residual_sd_) > 1:
            raise ValueError("The diagnostics are for a model of one target. Fit each target by itself.")
        if self._statistics.is_perfect.any():
            raise ValueError("The fit is perfect, so its residuals are only rounding.")
        self._check_alignment(X, y=y, sample_weight=sample_weight)
        with using_threads(self.n_jobs):
            rows, fitted = self._rows_and_fits(X)
            weights = self._training_weights(sample_weight, len(fitted))
            leverages = whitening.leverages(rows, weights)
        residuals = (number_targets(self, y, len(fitted)).reshape(fitted.shape) - fitted)[:, 0] / self.residual_sd_
        if weights is not None:
            residuals *= np.where(weights > 0, np.sqrt(weights), np.nan)
        n_parameters = self._statistics.n_rows - self.residual_dof_
        return Influence(fitted[:, 0], residuals, leverages, self.residual_dof_, n_parameters)

    def studentised_residuals(
        self, X: UserData, y: UserData, sample_weight: UserData = None, *, external: bool = True
    ) -> Floats:
        """Each training row's residual over its standard error.

        Parameters
        ----------
        X, y, sample_weight : table, array-like and array-like or None
            The training rows, or some of them, as `fit` was given them.
        external : bool, default=True
            Whether the noise is estimated without the row itself, so that the result follows Student's t.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row of leverage 1 or weight 0.
        """
        influence = self.influence(X, y, sample_weight)
        return influence.external if external else influence.internal

    def cooks_distance(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Floats:
        """How far the fit would move if each training row were left out. Near 1 is a long way.

        Parameters
        ----------
        X, y, sample_weight : table, array-like and array-like or None
            The training rows, or some of them, as `fit` was given them.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row of leverage 1 or weight 0.
        """
        return self.influence(X, y, sample_weight).cooks

    def plot_diagnostics(self, X: UserData, y: UserData, sample_weight: UserData = None) -> "Figure":
        """Draw the residuals against the fit and against normal quantiles, their spread, and their leverage.

        Parameters
        ----------
        X, y, sample_weight : table, array-like and array-like or None
            The training rows, or some of them, as `fit` was given them.

        Returns
        -------
        matplotlib.figure.Figure
            Four plots. Each labels its three most extreme rows by their numbers, from 0. The dotted lines are Cook's
            distances of 0.5 and 1.
        """
        import matplotlib.pyplot as plt

        influence = self.influence(X, y, sample_weight)
        figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
        for ax, (title, draw) in zip(axes.flat, PLOTS.items(), strict=True):
            draw(ax, influence, np.arange(len(influence.fitted)))
            ax.set_title(title, size="medium")
        return figure
