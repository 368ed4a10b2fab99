"""The `fit` of the neighbour estimators that take no targets."""

from typing import Self

from nearfit.estimators.base import fitting
from nearfit.estimators.indexed import IndexedEstimator
from nearfit.runtime.arrays import UserData


class Unsupervised(IndexedEstimator):
    """An estimator that only stores its rows."""

    def _check_alignment(self, X: UserData, **others: UserData) -> None:
        """y is ignored, so its order cannot matter."""

    @fitting
    def fit(self, X: UserData, y: UserData = None) -> Self:
        """Store the rows to search among.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
            An array of over 4 MiB is not copied, so it must not be changed while the model is in use.
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        metric = self._given_metric()
        self._store(self._rows(X, metric, reset=True), metric)
        return self
