"""The methods that find the training rows within a radius."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils._param_validation import Interval

from nearfit.estimators.indexed import INDEX_CONSTRAINTS, IndexedEstimator
from nearfit.runtime.arrays import Array, UserData
from nearfit.runtime.threads import using_threads
from nearfit.search.matches import Matches

RADIUS_CONSTRAINTS: dict[str, Any] = {**INDEX_CONSTRAINTS, "radius": [Interval(Real, 0, None, closed="both"), None]}


class RadiusEstimator(IndexedEstimator):
    """The base of the estimators that have a radius."""

    radius: float

    def _within(self, X: UserData, radius: ArrayLike | None, *, by_distance: bool) -> Matches:
        self._require_fitted()
        if X is None and self._has_parts:
            return self._as_one()._within(X, radius, by_distance=by_distance)
        if radius is None:
            radius = self.radius
        with using_threads(self.n_jobs):
            if X is None:
                return self._index.within(self._X, radius, np.arange(self.n_samples_fit_), by_distance=by_distance)
            queries = self._rows(X, self._metric, reset=False)
            return self._index.within(queries, radius, None, by_distance=by_distance)

    def radius_neighbors(
        self,
        X: UserData = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Find all the training rows within a distance of each query.

        Parameters
        ----------
        X : array-like of n_queries rows, default=None
            The queries, in the same form as the training rows. None queries every training row, and leaves each out
            of its own list.
        radius : float or array-like of shape (n_queries,), default=None
            The greatest distance; rows exactly that far are included. None uses the model's `radius`.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether each query's rows come nearest first. Otherwise they are in the order of the training rows.

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            An array of distances for each query. Returned only if `return_distance` is true.
        rows : object ndarray of shape (n_queries,)
            For each query, an array of its neighbours' positions among the training rows.

        Examples
        --------
        >>> from nearfit import NearestNeighbors
        >>> distances, rows = NearestNeighbors().fit([[0], [1], [3]]).radius_neighbors([[2], [9]], radius=1)
        >>> rows[0], distances[0]
        (array([1, 2]), array([1., 1.]))
        >>> len(rows[1])
        0
        """
        matches = self._within(X, radius, by_distance=sort_results)
        rows = matches.split(matches.rows)
        return (matches.split(matches.distances), rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: UserData = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> sparse.csr_matrix:
        """The training rows within a distance of each query, as a sparse matrix.

        Parameters
        ----------
        X : array-like of n_queries rows, default=None
            The queries, in the same form as the training rows. None queries every training row, and leaves each out
            of its own list.
        radius : float or array-like of shape (n_queries,), default=None
            The greatest distance; rows exactly that far are included. None uses the model's `radius`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an entry is 1 or the distance.
        sort_results : bool, default=False
            Whether each query's rows come nearest first. Otherwise they are in the order of the training rows.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Entry (i, j) is stored if training row j lies within the radius of query i.

        Examples
        --------
        >>> from nearfit import NearestNeighbors
        >>> NearestNeighbors(radius=1.5).fit([[0], [1], [3]]).radius_neighbors_graph().toarray()
        array([[0., 1., 0.],
               [1., 0., 0.],
               [0., 0., 0.]])
        """
        starts, distances, rows = self._within(X, radius, by_distance=sort_results)
        return self._graph(distances, rows, starts, mode)
