"""`KDTree` and `BallTree`: the query methods of scikit-learn's trees, on the one index."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nearfit.estimators.density import KernelDensity
from nearfit.estimators.search import NearestNeighbors
from nearfit.estimators.targets import row_weights
from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.search.registry import METRICS, RowKind


class _Tree:
    valid_metrics: ClassVar[list[str]] = [name for name, own in METRICS.items() if own.row_kind is RowKind.NUMBERS]

    def __init__(
        self,
        X: ArrayLike,
        leaf_size: int = 40,
        metric: UserData = "minkowski",
        sample_weight: ArrayLike | None = None,
        **metric_params: UserData,
    ) -> None:
        self._search = NearestNeighbors(leaf_size=leaf_size, metric=metric, metric_params=metric_params or None)
        self._search.fit(np.asarray(X))
        self.sample_weight = row_weights(sample_weight, self._search.n_samples_fit_)

    @property
    def data(self) -> Array:
        """The rows."""
        return np.asarray(self._search._X)

    def _queries(self, X: ArrayLike) -> tuple[Array, tuple[int, ...]]:
        """The queries as a matrix, and the shape that they came in, less the last axis."""
        queries = np.asarray(X)
        if queries.ndim < 2 or queries.shape[-1] != self.data.shape[1]:
            raise ValueError(f"The queries have shape {queries.shape}, but the rows have {self.data.shape[1]} columns.")
        return queries.reshape(-1, queries.shape[-1]), queries.shape[:-1]

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> tuple[Floats, Ints] | Ints:
        """Find the k nearest rows to each query, nearest first.

        Parameters
        ----------
        X : array-like of shape (..., n_features)
        k : int, default=1
        return_distance : bool, default=True
            Whether to return the distances too.
        dualtree, breadth_first, sort_results : bool
            Accepted as in scikit-learn, and ignored.

        Returns
        -------
        distances : ndarray of shape (..., k)
            Returned only if `return_distance` is true.
        rows : ndarray of shape (..., k)
        """
        queries, shape = self._queries(X)
        found = self._search._nearest(queries, k)
        distances = found.distances.reshape(*shape, k)
        rows = found.rows.reshape(*shape, k)
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Find or count the rows within a distance of each query.

        Parameters
        ----------
        X : array-like of shape (..., n_features)
        r : float or array-like of shape (...)
            The greatest distance; rows exactly that far are included.
        return_distance : bool, default=False
            Whether to return the distances too, after the rows.
        count_only : bool, default=False
            Whether to return just the number of rows.
        sort_results : bool, default=False
            Whether each query's rows come nearest first. Otherwise they are in the order of `data`.

        Returns
        -------
        rows : object ndarray of shape (...)
            An array for each query; or, with `count_only`, an integer.
        distances : object ndarray of shape (...)
            Returned only if `return_distance` is true.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        queries, shape = self._queries(X)
        radii = np.broadcast_to(r, shape)
        if count_only:
            batches = self._search._index.within_by_batch(queries, radii)
            return np.concatenate([np.diff(matches.starts) for _, matches in batches]).reshape(shape)
        matches = self._search._within(queries, radii, by_distance=sort_results)
        rows = matches.split(matches.rows).reshape(shape)
        return (rows, matches.split(matches.distances).reshape(shape)) if return_distance else rows

    def two_point_correlation(self, X: ArrayLike, r: ArrayLike, dualtree: bool = False) -> Ints:
        """Count the pairs of a query and a row that lie within each distance.

        Parameters
        ----------
        X : array-like of shape (..., n_features)
        r : float or array-like of shape (n_radii,)
        dualtree : bool, default=False
            Accepted as in scikit-learn, and ignored.

        Returns
        -------
        ndarray of shape (n_radii,)
        """
        radii = np.ravel(r)
        counts = np.zeros(len(radii), np.int64)
        for _, matches in self._search._index.within_by_batch(self._queries(X)[0], radii.max()):
            counts += np.searchsorted(np.sort(matches.distances), radii, "right")
        return counts

    def kernel_density(
        self,
        X: ArrayLike,
        h: float,
        kernel: str = "gaussian",
        atol: float = 0,
        rtol: float = 1e-8,
        breadth_first: bool = True,
        return_log: bool = False,
    ) -> Floats:
        """The sum at each query of a kernel around every row, each of which integrates to the row's weight.

        Parameters
        ----------
        X : array-like of shape (..., n_features)
        h : float
            The bandwidth.
        kernel : str, default="gaussian"
            "gaussian", "exponential", "sharp", "tophat", "epanechnikov", "linear", "cosine" or "tricube".
        atol, rtol, breadth_first : float, float, bool
            Accepted as in scikit-learn, and ignored: the answer always has full accuracy.
        return_log : bool, default=False
            Whether to return the logarithm, which does not underflow.

        Returns
        -------
        ndarray of shape (...)
        """
        queries, shape = self._queries(X)
        density = KernelDensity(
            bandwidth=h, kernel=kernel, metric=self._search.metric, metric_params=self._search.metric_params
        )
        density.fit(self.data, sample_weight=self.sample_weight)
        total_weight = len(self.data) if self.sample_weight is None else self.sample_weight.sum()
        logarithms: Floats = density.score_samples(queries).reshape(shape) + np.log(total_weight)
        return logarithms if return_log else np.exp(logarithms)


class KDTree(_Tree):
    """Exact search among fixed rows, through the methods of scikit-learn's class of this name.

    Whether a tree is built depends on the rows and the queries, and never changes an answer.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite numbers. An array of over 4 MiB is not copied, so it must not be changed while this is in use.
    leaf_size : int, default=40
        Accepted as in scikit-learn, and ignored.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's names for a distance between dense rows, or a function of two rows.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's weight in `kernel_density`.
    **metric_params : dict
        The metric's own arguments, such as p.

    Attributes
    ----------
    data : ndarray of shape (n_samples, n_features)
        The rows.
    valid_metrics : list of str
        The names that `metric` takes.

    Examples
    --------
    >>> from nearfit import KDTree
    >>> tree = KDTree([[0, 0], [3, 4], [6, 8]])
    >>> tree.query([[6, 8]], k=2)
    (array([[0., 5.]]), array([[2, 1]]))
    >>> tree.query_radius([[0, 0]], r=5, count_only=True)
    array([2])
    """


class BallTree(_Tree):
    """Exact search among fixed rows, through the methods of scikit-learn's class of this name.

    Whether a tree is built depends on the rows and the queries, and never changes an answer.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite numbers. An array of over 4 MiB is not copied, so it must not be changed while this is in use.
    leaf_size : int, default=40
        Accepted as in scikit-learn, and ignored.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's names for a distance between dense rows, or a function of two rows.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's weight in `kernel_density`.
    **metric_params : dict
        The metric's own arguments, such as p.

    Attributes
    ----------
    data : ndarray of shape (n_samples, n_features)
        The rows.
    valid_metrics : list of str
        The names that `metric` takes.

    Examples
    --------
    >>> from nearfit import BallTree
    >>> tree = BallTree([[0, 0], [3, 4], [6, 8]])
    >>> tree.query([[6, 8]], k=2)
    (array([[0., 5.]]), array([[2, 1]]))
    >>> tree.query_radius([[0, 0]], r=5, count_only=True)
    array([2])
    """
