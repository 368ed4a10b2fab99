"""The methods that find the k nearest training rows."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils._param_validation import Interval

from nearfit.estimators.indexed import INDEX_CONSTRAINTS, IndexedEstimator
from nearfit.runtime.arrays import Floats, Ints, UserData
from nearfit.runtime.threads import using_threads
from nearfit.search.neighbors import Neighbors

SEARCH_CONSTRAINTS: dict[str, Any] = {
    **INDEX_CONSTRAINTS,
    "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
}


class SearchEstimator(IndexedEstimator):
    """The base of the estimators that have a k."""

    n_neighbors: UserData
    p: float
    device: UserData

    @property
    def _k(self) -> int:
        k: int = self.n_neighbors
        return k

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
        if X is None and self._has_parts:
            return self._as_one()._nearest(X, n_neighbors)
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
        return self._nearest_graph(self._nearest(X, n_neighbors), mode)

    def _nearest_graph(self, found: Neighbors, mode: str) -> sparse.csr_matrix:
        distances, rows = found
        n_queries, k = rows.shape
        return self._graph(distances.ravel(), rows.ravel(), np.arange(n_queries + 1) * k, mode)
