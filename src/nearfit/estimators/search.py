"""`NearestNeighbors`: search with no targets."""

from typing import Any, ClassVar, Self

from nearfit.estimators.growing import Growing
from nearfit.estimators.radius_base import RADIUS_CONSTRAINTS, RadiusEstimator
from nearfit.estimators.search_base import SEARCH_CONSTRAINTS, SearchEstimator
from nearfit.estimators.unsupervised import Unsupervised
from nearfit.runtime.arrays import UserData


class NearestNeighbors(Growing, Unsupervised, SearchEstimator, RadiusEstimator):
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
        - Frames of numbers, dates, categories and gaps: "gower".
        - Strings: "levenshtein", "damerau", "normalized_levenshtein" and "jaro_winkler".
        - Series of any lengths: "dtw". Graphs: "wl" and "graph_edit".
        - Anything: a function of two rows, or "kernel".
        - "precomputed": each row holds its distances to the training rows.
    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, and 2 is Euclidean.
    metric_params : dict, default=None
        The metric's own arguments: column weights "w" for the Minkowski metrics; "V" or "VI" for "seuclidean" and
        "mahalanobis", which are otherwise learned; "window" for "dtw"; "iterations", "node_label" and
        "edge_label" for graphs; the "categorical" columns of codes for "gower"; the function "kernel"; or keywords for
        your own function.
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

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, **RADIUS_CONSTRAINTS}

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

    def partial_fit(self, X: UserData, y: UserData = None) -> Self:
        """Add rows. The answers are then those of one `fit` on all the rows so far, in order.

        Parameters
        ----------
        X : array-like of n_samples rows
            In the same form as the earlier rows. They are copied.
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        self
            The fitted estimator. After an error it is as it was.
        """
        return self._grow(X, lambda model, rows: model.fit(rows), lambda part, n_rows: None)
