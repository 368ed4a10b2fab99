"""The local linear regressor."""

from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils._param_validation import Interval

from nearfit.estimators.base import predicting
from nearfit.estimators.growing_votes import GrowingRegressor
from nearfit.estimators.voting import VOTE_CONSTRAINTS
from nearfit.runtime.arrays import Array, Floats, UserData
from nearfit.runtime.shards import is_dask
from nearfit.search.metrics import Metric, RowKind
from nearfit.voting.local import LocalRidge
from nearfit.voting.neighbourhoods import Neighbourhood
from nearfit.voting.vote import WeightFunction

_DEFAULT_K = 30


class LocalLinearRegressor(GrowingRegressor):
    """Regression by a ridge fit to each query's nearest training rows.

    Unlike a mean of the neighbours, the fit follows a trend, also at the edge of the data. The neighbours' kernel
    weights are scaled to add up to k, and rows tied at the k-th distance share the last places.

    Parameters
    ----------
    n_neighbors : int, default=None
        The number of neighbours, k. None takes 30, or every row if there are fewer.
    alpha : float, default=1.0
        The penalty on the squares of the local slopes. 0 is local least squares, and a very large one gives the
        weighted mean of the neighbours.
    weights : str or callable, default="tricube"
        How much each neighbour counts.

        - "uniform": all count equally.
        - "distance": 1 / distance. Exact matches take the whole vote.
        - "epanechnikov", "tricube", "gaussian", "exponential" or "sharp": that kernel of distance / bandwidth.
        - A function from an array of distances to an array of weights of the same shape.
    bandwidth : float, default=None
        The kernel's width, in units of distance. None gives each query its own: the distance to the nearest row
        that does not vote.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted as in scikit-learn, and ignored: the index is chosen from the data, and never changes an answer.
    leaf_size : int, default=30
        Accepted as in scikit-learn, and ignored.
    metric : str or callable, default="minkowski"
        The distance that chooses and weighs the neighbours: "euclidean", "manhattan", "chebyshev", "minkowski",
        "cosine", any other of scikit-learn's names for dense numbers, or a function of two rows. The fit itself uses
        the columns as they are, so they must be finite.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments: column weights "w" for the Minkowski metrics; "V" or "VI" for "seuclidean" and
        "mahalanobis", which are otherwise learned; or keywords for your own function.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.
    device : str or torch.device, default=None
        "cuda" speeds up Euclidean and cosine search of dense rows on a GPU, with the same answers. None is the CPU.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric's standard name, such as "euclidean" for "minkowski" with p=2, or your function.
    effective_metric_params_ : dict
        Its arguments.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. Present only if X was a frame whose names are all strings.
    n_samples_fit_ : int
        The number of training rows.

    See Also
    --------
    KNeighborsRegressor : The weighted mean of the neighbours.
    Ridge : One fit to all the rows.

    Examples
    --------
    >>> from nearfit import LocalLinearRegressor
    >>> X = [[0], [1], [2], [3], [4], [5], [6]]
    >>> y = [6, 4, 2, 0, 2, 4, 6]
    >>> model = LocalLinearRegressor(n_neighbors=3, alpha=0).fit(X, y)
    >>> model.predict([[0.5], [7]]).round(6)
    array([5., 8.])
    """

    _parameter_constraints: ClassVar = {**VOTE_CONSTRAINTS, "alpha": [Interval(Real, 0, None, closed="left")]}

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        alpha: float = 1.0,
        weights: str | WeightFunction | None = "tricube",
        bandwidth: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.weights = weights
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    @property
    def _k(self) -> int:
        if self.n_neighbors is not None:
            return int(self.n_neighbors)
        return max(1, min(_DEFAULT_K, int(self._finder.total_weight)))

    def _rows(self, X: UserData, metric: Metric, *, reset: bool) -> Array:
        if metric.is_precomputed or metric.row_kind is RowKind.TABLE or metric.compares_objects or is_dask(X):
            raise ValueError("A local linear model needs rows of numbers in memory, and a metric on them.")
        rows: Array = self._matrix(X, reset=reset, accept_sparse=False)
        # These metrics may accept gaps, but a fit cannot. The search checks for the others.
        if metric.definition.allows_nan or metric.is_callable:
            assert_all_finite(rows, input_name="X")
        return rows

    def _prepare(self) -> None:
        super()._prepare()
        _ = self._ridge

    @cached_property
    def _ridge(self) -> LocalRidge:
        return LocalRidge(self._finder.sites, np.asarray(self._X), self._values)

    def _training_rows(self) -> Array:
        """All the (n_samples, n_features) rows that were given, those of weight 0 too."""
        rows = np.asarray(self._all_rows())
        assert_all_finite(rows, input_name="X")
        return rows

    @predicting
    def predict(self, X: UserData) -> Floats:
        """Predict the value at each query of a ridge fit to its neighbours.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), or None
            The queries. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions, in float64.
        """
        if self._has_parts:
            return self._as_one().predict(X)
        queries = self._queries(X)
        rows = self._training_rows() if queries.rows is None else np.asarray(queries.rows)
        predictions = np.empty((queries.n_rows, self._ridge.n_outputs))

        def fit_locally(near: Neighbourhood) -> None:
            """Fill in the predictions for one batch of queries."""
            fitted = self._ridge.predict(rows[near.queries], near, self._k, self._weighting, [self.alpha])
            predictions[near.queries] = fitted[:, 0]

        queries.for_each_batch(self._ridge.counter, fit_locally)
        return self._shaped_like_y(predictions)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = False
        return tags
