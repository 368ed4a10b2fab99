"""What every neighbour estimator has: the training rows and their index."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import Estimator
from nearfit.estimators.rows import RowSample, copy_values, is_numeric_table, objects_in, rows_to_keep
from nearfit.estimators.table_coder import TableCoder
from nearfit.runtime.arrays import Floats, Ints, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.runtime.stored import MayBeAbsent
from nearfit.search.index import Index, count_rows
from nearfit.search.metrics import Metric, RowKind
from nearfit.search.registry import METRICS
from nearfit.tables.memory import has_names, read_known
from nearfit.tables.table import Table

INDEX_CONSTRAINTS: dict[str, Any] = {
    "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
    "leaf_size": [Interval(Integral, 1, None, closed="left")],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
}


class IndexedEstimator(Estimator):
    """The base of the neighbour estimators.

    Rows of weight 0 are nobody's neighbours, so the index leaves them out. Every row number that a user sees counts
    all the rows that were given.
    """

    metric: UserData
    metric_params: dict[str, Any] | None
    n_jobs: int | None

    effective_metric_: UserData
    effective_metric_params_: dict[str, Any]
    _metric_parts: tuple[str, float, dict[str, Any]]  # its name, p and parameters
    _X: Matrix | Shards  # the rows that have weight, as numbers or objects; a precomputed matrix is kept whole
    _kept: Ints | None  # the numbers of the rows that have weight, unless all do
    _weightless_X: Matrix | Shards | None  # the other rows, unless `_X` has them. Only X=None asks for them.
    _table_coder: Annotated[TableCoder, MayBeAbsent]  # only under a metric on tables

    def _given_metric(self) -> Metric:
        return Metric.parse(self.metric, getattr(self, "p", 2), self.metric_params, getattr(self, "device", None))

    def _takes_objects(self, X: UserData, metric: Metric, *, reset: bool) -> bool:
        if not metric.is_callable:
            return metric.compares_objects
        # A function takes numbers if it was fitted on a table of them.
        return not (is_numeric_table(X) if reset else "n_features_in_" in vars(self))

    def _rows(self, X: UserData, metric: Metric, *, reset: bool) -> Matrix | Shards:
        """Checked training rows or, without `reset`, queries."""
        if self._takes_objects(X, metric, reset=reset):
            return objects_in(X, metric)
        if metric.row_kind is RowKind.TABLE:
            return self._table_rows(X, metric, reset=reset)
        rows = self._matrix(X, reset=reset)
        if isinstance(rows, Shards):
            is_fitted_on_dask = reset or isinstance(self._X, Shards)
            if metric.is_precomputed or not is_fitted_on_dask:
                raise ValueError(
                    "Dask rows can be searched only for a model fitted on Dask rows, and not by 'precomputed'."
                )
        return rows

    def _known_table(self, X: UserData) -> Table:
        by_name = hasattr(self, "feature_names_in_") and has_names(X)
        return read_known(X, self._table_coder.columns, by_name, owner=type(self).__name__)

    def _table_rows(self, X: UserData, metric: Metric, *, reset: bool) -> Floats:
        """A frame as numbers, with codes for its categories and NaN in its gaps."""
        if not reset:
            return self._table_coder.encode(self._known_table(X))
        self._table_coder, table = TableCoder.learn(X, metric.params.get("categorical", ()))
        self.n_features_in_ = len(table.columns)
        if has_names(X):
            self.feature_names_in_ = np.array(list(table.columns), object)
        return self._table_coder.encode(table)

    def _for_these_rows(self, metric: Metric) -> Metric:
        """The metric, told which columns hold categories if it is one on tables."""
        if metric.row_kind is not RowKind.TABLE:
            return metric
        return replace(metric, params={"categorical": self._table_coder.category_places})

    def _store(self, X: Matrix | Shards, metric: Metric, kept: Ints | None = None) -> None:
        """Keep checked rows, of which those numbered `kept` have weight, and mark the estimator as fitted."""
        n_rows = count_rows(X)
        metric = self._for_these_rows(metric)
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
        if self._metric.row_kind is RowKind.TABLE:
            coder = self._table_coder
            if len(coder.columns) != self.n_features_in_ or self._metric.params != {
                "categorical": coder.category_places
            }:
                raise ValueError("its columns do not match its rows")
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
        return Metric.parse(*self._metric_parts, getattr(self, "device", None))

    @cached_property
    def _index(self) -> Index:
        return self._metric.index(self._X, self._kept if self._metric.is_precomputed else None)

    @cached_property
    def _row_sample(self) -> RowSample:
        return RowSample(self._X)

    @property
    def _has_parts(self) -> bool:
        """Whether `partial_fit` has left the rows in several parts, of which `_X` is only the first."""
        return False

    def _as_one(self) -> Self:
        """The same model with all its rows in one part."""
        return self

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
        tags.input_tags.allow_nan = name in METRICS and METRICS[name].allows_nan
        return tags
