"""What every neighbour estimator has: the training rows, their index, and the methods that search it."""

from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import Estimator
from nearfit.estimators.rows import RowSample, copy_values, is_numeric_table, objects_in, rows_to_keep
from nearfit.runtime.arrays import Floats, Ints, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.runtime.threads import using_threads
from nearfit.search.index import Index, count_rows
from nearfit.search.metrics import Metric
from nearfit.search.neighbors import Neighbors

SEARCH_CONSTRAINTS: dict[str, Any] = {
    "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
    "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
    "leaf_size": [Interval(Integral, 1, None, closed="left")],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
}


class SearchEstimator(Estimator):
    """The base of the neighbour estimators.

    Rows of weight 0 are nobody's neighbours, so the index leaves them out. Every row number that a user sees counts
    all the rows that were given.
    """

    n_neighbors: UserData
    metric: UserData
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    device: UserData

    effective_metric_: UserData
    effective_metric_params_: dict[str, Any]
    _metric_parts: tuple[str, float, dict[str, Any]]  # its name, p and parameters
    _X: Matrix | Shards  # the rows that have weight, as numbers or objects; a precomputed matrix is kept whole
    _kept: Ints | None  # the numbers of the rows that have weight, unless all do
    _weightless_X: Matrix | Shards | None  # the other rows, unless `_X` has them. Only X=None asks for them.

    def _given_metric(self) -> Metric:
        return Metric.parse(self.metric, self.p, self.metric_params, self.device)

    def _takes_objects(self, X: UserData, metric: Metric, *, reset: bool) -> bool:
        if not metric.is_callable:
            return metric.compares_objects
        # A function takes numbers if it was fitted on a table of them.
        return not (is_numeric_table(X) if reset else "n_features_in_" in vars(self))

    def _rows(self, X: UserData, metric: Metric, *, reset: bool) -> Matrix | Shards:
        """Checked training rows or, without `reset`, queries."""
        if self._takes_objects(X, metric, reset=reset):
            return objects_in(X, metric)
        rows = self._matrix(X, reset=reset)
        if isinstance(rows, Shards):
            is_fitted_on_dask = reset or isinstance(self._X, Shards)
            if metric.is_precomputed or not is_fitted_on_dask:
                raise ValueError(
                    "Dask rows can be searched only for a model fitted on Dask rows, and not by 'precomputed'."
                )
        return rows

    def _store(self, X: Matrix | Shards, metric: Metric, kept: Ints | None = None) -> None:
        """Keep checked rows, of which those numbered `kept` have weight, and mark the estimator as fitted."""
        n_rows = count_rows(X)
        self._kept = kept
        if kept is None or metric.is_precomputed:
            self._X = rows_to_keep(X, metric)
            self._weightless_X = None
        else:
            self._X = rows_to_keep(X[kept], metric)
            self._weightless_X = rows_to_keep(X[np.delete(np.arange(n_rows), kept)], metric)
        params = copy_values(metric.params)
        self._metric_parts = metric.name, metric.p, params
        self.effective_metric_ = self.metric if callable(self.metric) else metric.name
        self.effective_metric_params_ = {"p": metric.p, **params} if metric.definition.takes_p else dict(params)
        self._prepare()
        self.n_samples_fit_ = n_rows

    def _prepare(self) -> None:
        """Build the derived state at once, so that bad rows fail at `fit` and predicting changes nothing."""
        _ = self._index, self._row_sample

    def _require_fitted(self) -> None:
        """A model whose training rows have changed is no longer the one that was fitted."""
        super()._require_fitted()
        self._row_sample.require_unchanged()

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__():
            self._require_fitted()
        return super().__getstate__()

    def _loaded_rows(self, X: Matrix | Shards) -> Matrix | Shards:
        """Rows from a file, checked as far as the index does not check them."""
        if isinstance(X, Shards):
            return X
        if self._metric.compares_objects:
            return self._metric.objects(X)
        if X.ndim != 2 or X.shape[1] != self.n_features_in_ or X.dtype.kind not in "biuf":
            raise ValueError("its rows have the wrong shape")
        return X

    def _check_state(self) -> None:
        super()._check_state()
        self._X = self._loaded_rows(self._X)
        n_kept = self.n_samples_fit_ if self._kept is None else len(self._kept)
        if not 0 < self._index.n_rows == n_kept:
            raise ValueError("it has the wrong number of rows")
        if self._kept is not None:
            bounded = np.concatenate([[-1], self._kept, [self.n_samples_fit_]])
            if self._kept.dtype.kind != "i" or not (np.diff(bounded) > 0).all():
                raise ValueError("its row numbers are not valid")
        if self._weightless_X is not None:
            self._weightless_X = self._loaded_rows(self._weightless_X)
            if count_rows(self._weightless_X) != self.n_samples_fit_ - n_kept:
                raise ValueError("it has the wrong number of rows of weight 0")
        self._prepare()

    @cached_property
    def _metric(self) -> Metric:
        return Metric.parse(*self._metric_parts, self.device)

    @cached_property
    def _index(self) -> Index:
        return self._metric.index(self._X, self._kept if self._metric.is_precomputed else None)

    @cached_property
    def _row_sample(self) -> RowSample:
        return RowSample(self._X)

    @property
    def _k(self) -> int:
        k: int = self.n_neighbors
        return k

    def _weightless(self, kept: Ints) -> tuple[Ints, Matrix | Shards]:
        """The numbers of the rows of weight 0, and those rows."""
        numbers = np.delete(np.arange(self.n_samples_fit_), kept)
        if self._metric.is_precomputed:
            return numbers, self._X[numbers]
        if self._weightless_X is None:
            raise ValueError(
                "X=None needs the training rows of weight 0, which this model's file does not hold. "
                "Fit the model again, or pass the rows."
            )
        return numbers, self._weightless_X

    def _search_training_rows(self, k: int) -> Neighbors:
        """The neighbours of every training row, each without itself."""
        of_kept = self._index.query_others(k)
        if self._kept is None:
            return of_kept
        numbers, rows = self._weightless(self._kept)
        found = Neighbors.empty(self.n_samples_fit_, k)
        found.distances[self._kept], found.rows[self._kept] = of_kept
        found.distances[numbers], found.rows[numbers] = self._index.query(rows, k)
        return found

    def _checked_k(self, n_neighbors: int | None) -> int:
        k: object = self._k if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        return int(k)

    def kneighbors(
        self, X: UserData = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Ints] | Ints:
        """Find the nearest training rows to each query, exactly.

        Parameters
        ----------
        X : array-like of n_queries rows, default=None
            The queries, in the same form as the training rows. None queries every training row, and leaves each out
            of its own list.
        n_neighbors : int, default=None
            How many rows to find. None uses the model's k.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            In float64, nearest first. Returned only if `return_distance` is true.
        rows : ndarray of shape (n_queries, n_neighbors)
            The neighbours' positions among the training rows. Of rows at equal distances, the earlier comes first.
            A row of weight 0 is never a neighbour.

        Examples
        --------
        >>> from nearfit import NearestNeighbors
        >>> model = NearestNeighbors(n_neighbors=2).fit([[0], [1], [3]])
        >>> model.kneighbors([[2.5]])
        (array([[0.5, 1.5]]), array([[2, 1]]))
        >>> model.kneighbors(n_neighbors=1, return_distance=False).tolist()
        [[1], [0], [1]]
        """
        distances, rows = self._nearest(X, n_neighbors)
        return (distances, rows) if return_distance else rows

    def _nearest(self, X: UserData, n_neighbors: int | None) -> Neighbors:
        self._require_fitted()
        k = self._checked_k(n_neighbors)
        with using_threads(self.n_jobs):
            if X is None:
                queries = self._X
                found = self._search_training_rows(k)
            else:
                queries = self._rows(X, self._metric, reset=False)
                found = self._index.query(queries, k)
        is_sparse_graph = self._metric.is_precomputed and sparse.issparse(queries)
        if is_sparse_graph and np.isinf(found.distances).any():
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have fewer in the sparse matrix."
            )
        return found if self._kept is None else Neighbors(found.distances, self._kept[found.rows])

    def kneighbors_graph(
        self, X: UserData = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> sparse.csr_matrix:
        """The nearest training rows to each query, as a sparse matrix.

        Parameters
        ----------
        X : array-like of n_queries rows, default=None
            The queries, in the same form as the training rows. None queries every training row, and leaves each out
            of its own list.
        n_neighbors : int, default=None
            How many rows to find. None uses the model's k.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an entry is 1 or the distance.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Entry (i, j) is stored if training row j is a neighbour of query i.

        Examples
        --------
        >>> from nearfit import NearestNeighbors
        >>> NearestNeighbors(n_neighbors=1).fit([[0], [1], [3]]).kneighbors_graph(mode="distance").toarray()
        array([[0., 1., 0.],
               [1., 0., 0.],
               [0., 2., 0.]])
        """
        distances, rows = self._nearest(X, n_neighbors)
        n_queries, k = rows.shape
        return self._graph(distances.ravel(), rows.ravel(), np.arange(n_queries + 1) * k, mode)

    def _graph(self, distances: Floats, rows: Ints, starts: Ints, mode: str) -> sparse.csr_matrix:
        """From all the queries' lists end to end, and the (n_queries + 1,) places where they start."""
        if mode not in ("connectivity", "distance"):
            raise ValueError(f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead')
        values = distances if mode == "distance" else np.ones(len(rows))
        return sparse.csr_matrix((values, rows, starts), (len(starts) - 1, self.n_samples_fit_))

    def __sklearn_tags__(self) -> Tags:
        name = self.metric if isinstance(self.metric, str) else None
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = name == "precomputed"
        tags.input_tags.positive_only = name == "precomputed"
        tags.input_tags.allow_nan = name == "nan_euclidean"
        return tags
