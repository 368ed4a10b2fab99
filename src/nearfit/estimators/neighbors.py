"""The neighbour estimators with a given k."""

from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval

from nearfit.estimators.base import keep_arguments, predicting
from nearfit.estimators.voting import CLASSIFIER_CONSTRAINTS, VOTE_CONSTRAINTS, VotingClassifier, VotingRegressor
from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import is_dask
from nearfit.runtime.threads import serial_blas
from nearfit.search.metrics import Metric
from nearfit.voting.electorate import Neighbourhood
from nearfit.voting.local import LocalFits


class KNeighborsClassifier(VotingClassifier):
    """Classification by the k nearest rows. Rows tied at the k-th distance share its vote.

    Parameters
    ----------
    n_neighbors : k.
    weights : "uniform", "distance", "epanechnikov", "tricube", "gaussian", "exponential", "sharp" or a function of
        distances.
    bandwidth : the kernel's width. None adapts it to the nearest row that does not vote.
    pseudo_count : added to each class's count, so that none is impossible.
    beta : the inverse temperature of a softmax over the counts. Give this or `pseudo_count`.
    tie_break : "nearest" gives a tied vote to the class with the nearest member; "random" uses `random_state`.

    The other parameters are those of `NearestNeighbors`.
    """

    _parameter_constraints: ClassVar = CLASSIFIER_CONSTRAINTS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        bandwidth: float | None = None,
        pseudo_count: float | None = None,
        beta: float | None = None,
        tie_break: str = "nearest",
        random_state: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        keep_arguments(self, locals())


class KNeighborsRegressor(VotingRegressor):
    """Regression by the weighted mean of the k nearest rows. The parameters are those of `KNeighborsClassifier`."""

    _parameter_constraints: ClassVar = VOTE_CONSTRAINTS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        bandwidth: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        keep_arguments(self, locals())


class LocalLinearRegressor(VotingRegressor):
    """Ridge regression fitted to each query's kernel-weighted neighbours, whose weights add up to k.

    `alpha` penalises the local slopes: 0 is local least squares, and a large one gives `KNeighborsRegressor`.
    `n_neighbors=None` takes 30, or every row if there are fewer. The other parameters are the regressor's.
    """

    _parameter_constraints: ClassVar = {**VOTE_CONSTRAINTS, "alpha": [Interval(Real, 0, None, closed="left")]}
    alpha: float

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        alpha: float = 1.0,
        weights: Any = "tricube",
        bandwidth: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        keep_arguments(self, locals())

    @property
    def _k(self) -> int:
        return self.n_neighbors or max(1, min(30, int(self._electorate.roll.row_weights.sum())))

    def _rows(self, X: Any, metric: Metric, *, reset: bool) -> Any:
        if metric.name == "precomputed" or metric.compares_objects or is_dask(X):
            raise ValueError("A local linear model needs rows of numbers in memory, and a metric on them.")
        return self._matrix(X, reset=reset, accept_sparse=False)

    def _store(self, X: Any, metric: Metric, kept: Array | None = None) -> None:
        super()._store(X, metric, kept)
        self._fits  # noqa: B018

    @cached_property
    def _fits(self) -> LocalFits:
        return LocalFits(self._electorate.roll, self._X, self._y.reshape(len(self._y), -1))

    @predicting
    def predict(self, X: Any) -> Array:
        queries, own = self._queries(X)
        predictions = np.empty((len(queries), self._polls[0].n_columns))

        def fit(near: Neighbourhood) -> None:
            fitted = self._fits.predict(queries[near.queries], near, self._k, self._weighting, [self.alpha])
            predictions[near.queries] = fitted[:, 0]

        with serial_blas:
            self._canvass(queries, own, self._fits.poll, fit)
        return predictions.reshape(-1, *self._y.shape[1:])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
