"""Neighbour graphs as sparse matrices: two transformers for pipelines, and two functions."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.indexed import IndexedEstimator
from nearfit.estimators.radius_base import RADIUS_CONSTRAINTS, RadiusEstimator
from nearfit.estimators.search import NearestNeighbors
from nearfit.estimators.search_base import SEARCH_CONSTRAINTS, SearchEstimator
from nearfit.estimators.unsupervised import Unsupervised
from nearfit.runtime.arrays import UserData
from nearfit.runtime.threads import using_threads

_MODES: dict[str, Any] = {"mode": [StrOptions({"distance", "connectivity"})]}


class GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Unsupervised):
    """A transformer with one output column for each training row."""

    mode: str

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


def _nearest_with_self(model: SearchEstimator, k: int, mode: str) -> sparse.csr_matrix:
    with using_threads(model.n_jobs):
        return model._nearest_graph(model._index.query(model._X, k), mode)


def _within_with_self(model: RadiusEstimator, radius: float, mode: str, *, by_distance: bool) -> sparse.csr_matrix:
    with using_threads(model.n_jobs):
        starts, distances, rows = model._index.within(model._X, radius, by_distance=by_distance)
    return model._graph(distances, rows, starts, mode)


class KNeighborsTransformer(GraphTransformer, SearchEstimator):
    """Turns rows into the graph of their nearest training rows, for a later step that takes metric="precomputed".

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether an entry is the distance or 1.
    n_neighbors : int, default=5
        The entries in each row. With mode="distance" there is one more, since a training row is its own neighbour.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted as in scikit-learn, and ignored: the index is chosen from the data, and never changes an answer.
    leaf_size : int, default=30
        Accepted as in scikit-learn, and ignored.
    metric : str or callable, default="minkowski"
        The distance between two rows: any of scikit-learn's names, "gower" for a frame, "levenshtein" for strings,
        "dtw" for series, "wl" for graphs, "precomputed", or a function of two rows.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments, such as column weights "w", or keywords for your own function.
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

    Examples
    --------
    >>> from sklearn.manifold import Isomap
    >>> from sklearn.pipeline import make_pipeline
    >>> from nearfit import KNeighborsTransformer
    >>> steps = KNeighborsTransformer(n_neighbors=2), Isomap(n_neighbors=2, n_components=1, metric="precomputed")
    >>> make_pipeline(*steps).fit_transform([[0, 0], [1, 1], [2, 4], [3, 9]]).shape
    (4, 1)
    """

    _parameter_constraints: ClassVar = SEARCH_CONSTRAINTS | _MODES

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    @property
    def _n_entries(self) -> int:
        return self._checked_k(None) + (self.mode == "distance")

    def transform(self, X: UserData) -> sparse.csr_matrix:
        """The graph from some rows to their nearest training rows.

        Parameters
        ----------
        X : array-like of n_queries rows
            The queries, in the same form as the training rows.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are stored nearest first.
        """
        return self.kneighbors_graph(X, self._n_entries, self.mode)

    def fit_transform(self, X: UserData, y: UserData = None) -> sparse.csr_matrix:
        """Store the rows, and give the graph among them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_samples)
            Each row's entries are stored nearest first.
        """
        self.fit(X)
        return (
            self.transform(X) if self._metric.is_precomputed else _nearest_with_self(self, self._n_entries, self.mode)
        )


class RadiusNeighborsTransformer(GraphTransformer, RadiusEstimator):
    """Turns rows into the graph of the training rows within a radius, for a step that takes metric="precomputed".

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether an entry is the distance or 1.
    radius : float, default=1.0
        The greatest distance that gets an entry.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted as in scikit-learn, and ignored: the index is chosen from the data, and never changes an answer.
    leaf_size : int, default=30
        Accepted as in scikit-learn, and ignored.
    metric : str or callable, default="minkowski"
        The distance between two rows: any of scikit-learn's names, "gower" for a frame, "levenshtein" for strings,
        "dtw" for series, "wl" for graphs, "precomputed", or a function of two rows.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments, such as column weights "w", or keywords for your own function.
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

    Examples
    --------
    >>> from sklearn.cluster import DBSCAN
    >>> from sklearn.pipeline import make_pipeline
    >>> from nearfit import RadiusNeighborsTransformer
    >>> steps = RadiusNeighborsTransformer(radius=1.5), DBSCAN(1.5, min_samples=2, metric="precomputed")
    >>> make_pipeline(*steps).fit_predict([[0], [1], [5], [6], [20]]).tolist()
    [0, 0, 1, 1, -1]
    """

    _parameter_constraints: ClassVar = RADIUS_CONSTRAINTS | _MODES

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def transform(self, X: UserData) -> sparse.csr_matrix:
        """The graph from some rows to the training rows within the radius.

        Parameters
        ----------
        X : array-like of n_queries rows
            The queries, in the same form as the training rows.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are stored nearest first.
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)

    def fit_transform(self, X: UserData, y: UserData = None) -> sparse.csr_matrix:
        """Store the rows, and give the graph among them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_samples)
            Each row's entries are stored nearest first.
        """
        return _within_with_self(self.fit(X), self.radius, self.mode, by_distance=True)


def _searcher(X: UserData, n_jobs: int | None, **metric: UserData) -> Any:
    """A search among the rows X or, if X is a fitted estimator with the same metric, among its rows."""
    if not isinstance(X, IndexedEstimator):
        return NearestNeighbors(n_jobs=n_jobs, **metric).fit(X)
    for name, value in metric.items():
        if not np.array_equal(value, getattr(X, name)):
            raise ValueError(
                f"Got {value} for {name}, while the estimator has {getattr(X, name)} for the same parameter."
            )
    X._require_fitted()
    if X._kept is not None:
        raise ValueError("A model with rows of weight 0 has no graph that includes them. Pass the rows themselves.")
    return X._as_one()


def _includes_self(include_self: bool | str, mode: str) -> bool:
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    return mode == "connectivity" if include_self == "auto" else bool(include_self)


def kneighbors_graph(
    X: UserData,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: UserData = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> sparse.csr_matrix:
    """The graph from each row to its nearest rows.

    Parameters
    ----------
    X : array-like of n_samples rows, or a fitted neighbour estimator
        The rows, in a form that `metric` takes.
    n_neighbors : int
        The entries in each row of the graph.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether an entry is 1 or the distance.
    metric : str or callable, default="minkowski"
        The distance between two rows: any of scikit-learn's names, "gower" for a frame, "levenshtein" for strings,
        "dtw" for series, "wl" for graphs, "precomputed", or a function of two rows.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments, such as column weights "w", or keywords for your own function.
    include_self : bool or "auto", default=False
        Whether a row counts as its own neighbour. "auto" means so under "connectivity".
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.

    Returns
    -------
    scipy.sparse.csr_matrix of shape (n_samples, n_samples)
        Entry (i, j) is stored if row j is a neighbour of row i.

    Examples
    --------
    >>> from nearfit import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [3]], 1).indices.tolist()
    [1, 0, 1]
    """
    model = _searcher(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    if _includes_self(include_self, mode):
        return _nearest_with_self(model, model._checked_k(n_neighbors), mode)
    return model.kneighbors_graph(None, n_neighbors, mode)


def radius_neighbors_graph(
    X: UserData,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: UserData = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> sparse.csr_matrix:
    """The graph from each row to all the rows within a radius.

    Parameters
    ----------
    X : array-like of n_samples rows, or a fitted neighbour estimator
        The rows, in a form that `metric` takes.
    radius : float
        The greatest distance that gets an entry.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether an entry is 1 or the distance.
    metric : str or callable, default="minkowski"
        The distance between two rows: any of scikit-learn's names, "gower" for a frame, "levenshtein" for strings,
        "dtw" for series, "wl" for graphs, "precomputed", or a function of two rows.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments, such as column weights "w", or keywords for your own function.
    include_self : bool or "auto", default=False
        Whether a row counts as its own neighbour. "auto" means so under "connectivity".
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.

    Returns
    -------
    scipy.sparse.csr_matrix of shape (n_samples, n_samples)
        Entry (i, j) is stored if row j lies within the radius of row i.

    Examples
    --------
    >>> from nearfit import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [1], [3]], 1.5).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    if not radius >= 0:
        raise ValueError(f"The radius must be 0 or more, not {radius!r}.")
    model = _searcher(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    if _includes_self(include_self, mode):
        return _within_with_self(model, radius, mode, by_distance=False)
    return model.radius_neighbors_graph(None, radius, mode)
