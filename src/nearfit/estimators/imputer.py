"""Filling gaps from the nearest rows."""

import inspect
from functools import cached_property, partial
from numbers import Integral
from typing import Annotated, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._missing import is_scalar_nan
from sklearn.utils._param_validation import Interval, MissingValues, StrOptions
from sklearn.utils.validation import FLOAT_DTYPES, _check_feature_names_in, validate_data

from nearfit.estimators.base import Estimator, fitting
from nearfit.runtime.arrays import Array, Bools, Floats, UserData
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import using_threads
from nearfit.search.metrics import Metric
from nearfit.voting.imputing import Donors
from nearfit.voting.vote import WeightFunction, Weighting


def _distance_or_infinity(function: UserData, a: Floats, b: Floats) -> float:
    """A user's function gives NaN for rows that it cannot compare."""
    distance = float(function(a, b))
    return np.inf if np.isnan(distance) else distance


class KNNImputer(TransformerMixin, Estimator):
    """Fills each gap with the mean of its column among the k nearest training rows that have a value there.

    Rows tied at the k-th distance share the last places. A row that can be compared with none gets the column's mean.

    Parameters
    ----------
    missing_values : float, int or None, default=np.nan
        The value that marks a gap.
    n_neighbors : int, default=5
        The number of neighbours, k. It is lowered for a column that has fewer values.
    weights : {"uniform", "distance"} or callable, default="uniform"
        How much each neighbour counts: equally, by 1 / distance, or by a function of an array of distances.
    metric : {"nan_euclidean", "gower"} or callable, default="nan_euclidean"
        The distance over the columns that two rows both fill. "gower" divides each column by its range, so it needs no
        scaling first. A function is given two rows, with NaN in their gaps.
    copy : bool, default=True
        Accepted as in scikit-learn, and ignored: X is never changed.
    add_indicator : bool, default=False
        Whether to add a column of 0 and 1 for the gaps in each column that had any in training.
    keep_empty_features : bool, default=False
        Whether a column that had no value in training is kept, as zeros. Otherwise it is dropped.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. Present only if X was a frame whose names are all strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> import numpy as np
    >>> from nearfit import KNNImputer
    >>> KNNImputer(n_neighbors=2).fit_transform([[1, 10], [2, np.nan], [3, 30], [9, 90]])[1]
    array([ 2., 20.])
    """

    _parameter_constraints: ClassVar = {
        "missing_values": [MissingValues()],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "metric": [StrOptions({"nan_euclidean", "gower"}), callable],
        "copy": ["boolean"],
        "add_indicator": ["boolean"],
        "keep_empty_features": ["boolean"],
        "n_jobs": [Integral, None],
    }
    _X: Annotated[Floats, Shape("n_rows n_features", gaps=True)]

    def __init__(
        self,
        *,
        missing_values: UserData = np.nan,
        n_neighbors: int = 5,
        weights: str | WeightFunction | None = "uniform",
        metric: UserData = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs

    @property
    def _gaps_are_nan(self) -> bool:
        """None and pandas' NA become NaN as numbers are read."""
        return bool(is_scalar_nan(self.missing_values)) or not isinstance(self.missing_values, int | float | np.number)

    def _read(self, X: UserData, *, reset: bool) -> Floats:
        """A copy of the rows, with NaN in the gaps."""
        finite = "allow-nan" if self._gaps_are_nan else True
        rows: Floats = validate_data(self, X, reset=reset, dtype=FLOAT_DTYPES, ensure_all_finite=finite, copy=True)
        if not self._gaps_are_nan:
            rows[rows == self.missing_values] = np.nan
        return rows

    def _check_alignment(self, X: UserData, **others: UserData) -> None:
        """y is ignored, so its order cannot matter."""

    @fitting
    def fit(self, X: UserData, y: UserData = None) -> Self:
        """Store the rows that gaps will be filled from.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, with gaps or without.
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._X = self._read(X, reset=True)
        _ = self._donors, self._share_of_gaps  # `transform` must leave the estimator as it is.
        self.n_samples_fit_ = len(self._X)
        return self

    def _check_state(self) -> None:
        super()._check_state()
        require(
            self._X.size and self._X.shape == (self.n_samples_fit_, self.n_features_in_),
            "its rows have the wrong shape",
        )

    @cached_property
    def _donors(self) -> Donors:
        metric = self.metric
        if callable(metric):
            if "missing_values" in inspect.signature(metric).parameters:
                metric = partial(metric, missing_values=np.nan)
            metric = partial(_distance_or_infinity, metric)
        return Donors(self._X, Metric.parse(metric))

    @cached_property
    def _share_of_gaps(self) -> Floats:
        shares: Floats = np.isnan(self._X).mean(axis=0)
        return shares

    @property
    def _is_kept(self) -> Bools:
        return (self._share_of_gaps < 1) | bool(self.keep_empty_features)

    @property
    def _is_flagged(self) -> Bools:
        return (self._share_of_gaps > 0) & bool(self.add_indicator)

    def transform(self, X: UserData) -> Floats:
        """Fill the gaps in some rows.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_features_out)
            The rows, and then any indicators. They stay in float32 if they came in it.
        """
        self._require_fitted()
        rows = self._read(X, reset=False)
        flags = np.isnan(rows[:, self._is_flagged])
        with using_threads(self.n_jobs):
            self._donors.fill(rows, self.n_neighbors, Weighting(self.weights or "uniform", None))
        rows[:, self._share_of_gaps == 1] = 0
        return np.hstack([rows[:, self._is_kept], flags])

    def get_feature_names_out(self, input_features: UserData = None) -> Array:
        """The names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns. None takes those seen by `fit`, or x0, x1 and so on.

        Returns
        -------
        ndarray of shape (n_features_out,), of str
        """
        self._require_fitted()
        names = _check_feature_names_in(self, input_features)
        return np.array(
            [*names[self._is_kept], *(f"missingindicator_{name}" for name in names[self._is_flagged])], object
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._gaps_are_nan
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
