"""The neighbour classifier and regressor with a given k."""

from typing import Any, ClassVar

import numpy as np

from nearfit.estimators.growing_votes import GrowingClassifier, GrowingRegressor
from nearfit.estimators.voting import VOTE_CONSTRAINTS
from nearfit.estimators.voting_models import CLASSIFIER_CONSTRAINTS
from nearfit.runtime.arrays import UserData
from nearfit.voting.vote import WeightFunction


class KNeighborsClassifier(GrowingClassifier):
    """Classification by a vote of the k nearest training rows.

    Rows tied at the k-th distance share the last places, so the order of the rows never matters. A row that cannot
    be compared with the query, as under "nan_euclidean", does not vote.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    weights : str or callable, default="uniform"
        How much each neighbour counts.

        - "uniform": all count equally.
        - "distance": 1 / distance. Exact matches take the whole vote.
        - "epanechnikov", "tricube", "gaussian", "exponential" or "sharp": that kernel of distance / bandwidth.
        - A function from an array of distances to an array of weights of the same shape.
    bandwidth : float, default=None
        The kernel's width, in units of distance. None gives each query its own: the distance to the nearest row
        that does not vote.
    pseudo_count : float, default=None
        Added to each class's count of votes, so that no probability is 0. Give this or `beta`, not both.
    beta : float, default=None
        Makes the probabilities a softmax of beta / k times the counts of votes; larger is more confident.
        If neither is given, the probabilities are the plain shares of the vote.
    tie_break : {"nearest", "random"}, default="nearest"
        Who wins when classes have equal votes: the class with the nearest member, or one drawn at random.
    random_state : int or RandomState, default=None
        Seeds the draws of tie_break="random".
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
    classes_ : ndarray of shape (n_classes,), or a list of them with one for each output
        The labels, sorted.
    outputs_2d_ : bool
        Whether y had several columns.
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
    KNeighborsClassifierCV : Chooses k, the kernel and the smoothing itself.

    Examples
    --------
    >>> from nearfit import KNeighborsClassifier
    >>> X = [[0], [1], [2], [8], [9]]
    >>> y = ["low", "low", "low", "high", "high"]
    >>> model = KNeighborsClassifier(n_neighbors=3).fit(X, y)
    >>> model.predict([[1.5], [7]]).tolist()
    ['low', 'high']
    >>> model.classes_.tolist()
    ['high', 'low']
    >>> model.predict_proba([[7]]).round(2)
    array([[0.67, 0.33]])

    Rows may be strings, given a metric on them:

    >>> words = KNeighborsClassifier(n_neighbors=1, metric="levenshtein").fit(["colour", "color"], ["UK", "US"])
    >>> words.predict(["colours"]).tolist()
    ['UK']
    """

    _parameter_constraints: ClassVar = CLASSIFIER_CONSTRAINTS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | WeightFunction | None = "uniform",
        bandwidth: float | None = None,
        pseudo_count: float | None = None,
        beta: float | None = None,
        tie_break: str = "nearest",
        random_state: int | np.random.RandomState | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.bandwidth = bandwidth
        self.pseudo_count = pseudo_count
        self.beta = beta
        self.tie_break = tie_break
        self.random_state = random_state
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device


class KNeighborsRegressor(GrowingRegressor):
    """Regression by the weighted mean of the targets of the k nearest training rows.

    Rows tied at the k-th distance share the last places, so the order of the rows never matters. A row that cannot
    be compared with the query, as under "nan_euclidean", does not vote.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    weights : str or callable, default="uniform"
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
    KNeighborsRegressorCV : Chooses k and the kernel itself.
    LocalLinearRegressor : Fits a plane to the neighbours, and so follows a trend.

    Examples
    --------
    >>> from nearfit import KNeighborsRegressor
    >>> X = [[0], [1], [3], [7]]
    >>> y = [0, 10, 30, 70]
    >>> KNeighborsRegressor(n_neighbors=2).fit(X, y).predict([[2.5]])
    array([20.])
    >>> KNeighborsRegressor(n_neighbors=2, weights="distance").fit(X, y).predict([[2.5]]).round(6)
    array([25.])

    X=None predicts each training row from the others:

    >>> KNeighborsRegressor(n_neighbors=1).fit(X, y).predict(None)
    array([10.,  0., 10., 30.])
    """

    _parameter_constraints: ClassVar = VOTE_CONSTRAINTS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | WeightFunction | None = "uniform",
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
        self.weights = weights
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
