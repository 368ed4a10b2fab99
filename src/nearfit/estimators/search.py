"""`NearestNeighbors`: search with no targets."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils._param_validation import Interval

from nearfit.estimators.base import fitting
from nearfit.estimators.search_base import SEARCH_CONSTRAINTS, SearchEstimator
from nearfit.runtime.arrays import Array, UserData
from nearfit.runtime.threads import using_threads
from nearfit.search.matches import Matches


class NearestNeighbors(SearchEstimator):
    """Exact search for the nearest rows, or for all rows within a radius.

    The answers are those of computing every distance in float64 and sorting by distance and then by row.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours that `kneighbors` finds by default.
    radius : float, default=1.0
        The distance within which `radius_neighbors` looks by default.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted as in scikit-learn, and ignored: the index is chosen from the data, and never changes an answer.
    leaf_size : int, default=30
        Accepted as in scikit-learn, and ignored.
    metric : str or callable, default="minkowski"
        The distance between two rows.

        - Dense or sparse numbers: "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming" and
          "sqeuclidean".
        - Dense numbers: "seuclidean", "mahalanobis", "correlation", "haversine", "nan_euclidean" and scikit-learn's
          other names.
        - Strings: "levenshtein", "damerau", "normalized_levenshtein" and "jaro_winkler".
        - Series of any lengths: "dtw". Graphs: "wl" and "graph_edit".
        - Anything: a function of two rows, or "kernel".
        - "precomputed": each row holds its distances to the training rows.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments: column weights "w" for the Minkowski metrics; "V" or "VI" for "seuclidean" and
        "mahalanobis", which are otherwise learned; "window" for "dtw"; "iterations", "node_label" and
        "edge_label" for graphs; the function "kernel"; or keywords for your own function.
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
        The number of columns. Absent if the rows are strings, series, graphs or other objects.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. Present only if X was a frame whose names are all strings.
    n_samples_fit_ : int
        The number of training rows.

    See Also
    --------
    KNeighborsClassifier : Predicts labels from the nearest rows.
    KNeighborsRegressor : Predicts numbers from the nearest rows.

    Examples
    --------
    >>> from nearfit import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> distances, rows = model.kneighbors([[6, 8]])
    >>> distances
    array([[0., 5.]])
    >>> rows
    array([[2, 1]])

    Rows may be strings, given a metric on them:

    >>> words = NearestNeighbors(n_neighbors=1, metric="levenshtein").fit(["kitten", "sitting"])
    >>> words.kneighbors(["mitten"])
    (array([[1.]]), array([[0]]))
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, "radius": [Interval(Real, 0, None, closed="both"), None]}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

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

    def _within(self, X: UserData, radius: ArrayLike | None, *, by_distance: bool) -> Matches:
        self._require_fitted()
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
