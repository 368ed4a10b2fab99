"""`NearestNeighbors`, and the search methods that every neighbour estimator has."""

from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import Estimator, fitting, keep_arguments
from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards
from nearfit.runtime.threads import using_threads
from nearfit.search.index import Index, count_rows
from nearfit.search.metrics import Metric

SEARCH_CONSTRAINTS: dict[str, Any] = {
    "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
    "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
    "leaf_size": [Interval(Integral, 1, None, closed="left")],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
}


def _is_numeric_table(X: Any) -> bool:
    if hasattr(X, "toarray"):
        return True
    try:
        array = np.asarray(X)
    except ValueError:  # Rows of unequal length.
        return False
    return array.ndim == 2 and array.dtype.kind in "biuf"


def objects_in(X: Any, metric: Metric) -> Array:
    """The checked objects of a list, an array or a frame. A table of one column stands for that column."""
    if isinstance(X, (str, bytes, dict)) or hasattr(X, "is_multigraph") or not np.iterable(X):
        raise ValueError(f"Expected a list or a column of rows, but got one {type(X).__name__}. Put it in a list.")
    X = np.asarray(X) if hasattr(X, "columns") else X
    one_column = isinstance(X, np.ndarray) and X.shape[1:] == (1,) and (metric.name != "dtw" or X.dtype == object)
    objects = metric.objects(X[:, 0] if one_column else X)
    if not len(objects):
        raise ValueError("Found 0 rows, while a minimum of 1 is required.")
    return objects


class SearchEstimator(Estimator):
    """Keeps a reference to the training rows, not a copy, so they must not change after `fit`."""

    n_neighbors: Any
    metric: Any
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    device: Any
    _X: Any
    _kept: Array | None  # the row numbers of _X among those given, if rows of weight 0 were dropped

    def _given_metric(self) -> Metric:
        return Metric.parse(self.metric, self.p, self.metric_params, self.device)

    def _rows(self, X: Any, metric: Metric, *, reset: bool) -> Any:
        if metric.compares_objects or (
            metric.is_callable and not (_is_numeric_table(X) if reset else "n_features_in_" in vars(self))
        ):
            return objects_in(X, metric)
        X = self._matrix(X, reset=reset)
        if isinstance(X, Shards) and (metric.name == "precomputed" or not (reset or isinstance(self._X, Shards))):
            raise ValueError(
                "Dask rows can be searched only for a model fitted on Dask rows, and not by 'precomputed'."
            )
        return X

    def _store(self, X: Any, metric: Metric, kept: Array | None = None) -> None:
        self._X, self._kept = X if kept is None or metric.name == "precomputed" else X[kept], kept
        self._metric_parts = metric.name, metric.p, metric.params
        self.effective_metric_ = self.metric if callable(self.metric) else metric.name
        self.effective_metric_params_ = (
            {"p": metric.p, **metric.params} if metric.name == "minkowski" else dict(metric.params)
        )
        self._index  # noqa: B018  (built now, so that bad rows fail at fit)
        self.n_samples_fit_ = count_rows(X)

    def _check_state(self) -> None:
        super()._check_state()
        if self._metric.compares_objects:
            self._X = self._metric.objects(self._X)
        elif self._X.ndim != 2 or self._X.shape[1] != self.n_features_in_ or self._X.dtype.kind not in "biuf":
            raise ValueError("its rows have the wrong shape")
        if not 0 < self._index.n_rows == (self.n_samples_fit_ if self._kept is None else len(self._kept)):
            raise ValueError("it has the wrong number of rows")

    @cached_property
    def _metric(self) -> Metric:
        return Metric.parse(*self._metric_parts, self.device)

    @cached_property
    def _index(self) -> Index:
        return self._metric.index(self._X, self._kept if self._metric.name == "precomputed" else None)

    @property
    def _k(self) -> Any:
        return self.n_neighbors

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and row numbers of the nearest training rows, each (n_queries, n_neighbors).

        They are sorted by (distance, row). X=None queries the training rows, each left out by its row number.
        """
        self._require_fitted()
        k = self._k if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        with using_threads(self.n_jobs):
            queries = None if X is None else self._rows(X, self._metric, reset=False)
            distances, rows = self._index.query_others(int(k)) if X is None else self._index.query(queries, int(k))
        if (
            self._metric.name == "precomputed"
            and hasattr(self._X if X is None else queries, "toarray")
            and np.isinf(distances).any()
        ):
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have fewer in the sparse matrix."
            )
        rows = rows if self._kept is None else self._kept[rows]
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """The neighbours as a sparse (n_queries, n_samples_fit) matrix of ones or, with mode="distance", distances."""
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1], mode)

    def _graph(self, distances: Array, rows: Array, starts: Array, mode: str) -> Any:
        if mode not in ("connectivity", "distance"):
            raise ValueError(f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead')
        values = distances if mode == "distance" else np.ones(len(rows))
        return sparse.csr_matrix((values, rows, starts), (len(starts) - 1, self.n_samples_fit_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = (
            isinstance(self.metric, str) and self.metric == "precomputed"
        )
        tags.input_tags.allow_nan = isinstance(self.metric, str) and self.metric == "nan_euclidean"
        return tags


class NearestNeighbors(SearchEstimator):
    """Exact nearest-neighbour search.

    Parameters
    ----------
    n_neighbors : the default k.
    radius : the default for `radius_neighbors`.
    metric, p, metric_params : the distance: a name, "precomputed", or a function of two rows.
    algorithm, leaf_size : accepted for scikit-learn's sake. The index is chosen from the data.
    n_jobs : threads. None uses the cores that the process is allowed.
    device : "cuda" screens Euclidean and cosine distance on a GPU.
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, "radius": [Interval(Real, 0, None, closed="both"), None]}
    radius: float

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        keep_arguments(self, locals())

    def _check_alignment(self, X: Any, **others: Any) -> None:
        """y is ignored, so its order cannot matter."""

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        metric = self._given_metric()
        self._store(self._rows(X, metric, reset=True), metric)
        return self

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Object arrays of the distances and row numbers within `radius` of each query, in row order."""
        self._require_fitted()
        with using_threads(self.n_jobs):
            queries = self._X if X is None else self._rows(X, self._metric, reset=False)
            own = np.arange(self.n_samples_fit_) if X is None else None
            radius = self.radius if radius is None else radius
            distances, rows = self._index.within(queries, radius, own, by_distance=sort_results)
        return (distances, rows) if return_distance else rows

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        distances, rows = self.radius_neighbors(X, radius, sort_results=sort_results)
        return self._graph(np.concatenate(distances), np.concatenate(rows), np.cumsum([0, *map(len, rows)]), mode)
