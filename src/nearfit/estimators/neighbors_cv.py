"""Neighbour estimators that choose k, the kernel and the smoothing on held-out rows."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.tuned import TUNING_CONSTRAINTS, TunedVoting
from nearfit.estimators.voting import VOTE_CONSTRAINTS
from nearfit.estimators.voting_models import CLASSIFIER_CONSTRAINTS, VotingClassifier, VotingRegressor
from nearfit.runtime.arrays import Ints, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.selection.folds import Fold
from nearfit.selection.losses import CLASS_LOSSES, NUMBER_LOSSES
from nearfit.tuning.candidates import as_list
from nearfit.tuning.neighbors import TunedVote
from nearfit.tuning.problem import Problem
from nearfit.voting.smoothing import Smoothing
from nearfit.voting.vote import WeightFunction


class KNeighborsClassifierCV(TunedVoting, VotingClassifier):
    """Classification by a vote of the nearest rows, with k, the kernel and the smoothing chosen on held-out rows.

    One search for each fold scores every candidate, so tuning costs little more than one cross-validation.
    Rows tied at the k-th distance share the last places, so the order of the rows never matters. A row that cannot
    be compared with the query, as under "nan_euclidean", does not vote.

    Parameters
    ----------
    n_neighbors : int or list of int, default=None
        The candidates for k. None tries each k below 10 and then steps of a fifth, up to twice the square root of
        the number of rows, but to at least 30 and at most 200.
    weights : str, callable or a list of them, default=None
        The candidates for how much each neighbour counts. None tries "uniform" and "distance" and, unless the loss is
        "error", "tricube" and "sharp".

        - "uniform": all count equally.
        - "distance": 1 / distance. Exact matches take the whole vote.
        - "epanechnikov", "tricube", "gaussian", "exponential" or "sharp": that kernel of distance / bandwidth.
        - A function from an array of distances to an array of weights of the same shape.
    cv : int, "loo", splitter or list of (train, test) index pairs, default=5
        How rows are held out. A number makes that many stratified folds, shuffled with a fixed seed. "loo" leaves
        out one row at a time, or one group if `fit` is given groups. One index pair is a tuning set.
    loss : {"error", "log_loss", "brier"}, default="error"
        What is minimised: the share of wrong labels, or one of the two scores of the probabilities.
    rule : {"best", "one_se"}, default="best"
        "best" picks the k with the lowest mean loss. "one_se" picks the largest k within one standard error of that.
    bandwidth : float, default=None
        The kernel's width, in units of distance. None gives each query its own: the distance to the nearest row
        that does not vote.
    pseudo_count : float, default=None
        Added to each class's count of votes, so that no probability is 0. Give this or `beta`, not both.
    beta : float, default=None
        Makes the probabilities a softmax of beta / k times the counts of votes; larger is more confident.
        If neither is given, both are fitted by held-out log loss, and the better is kept.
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
        "window" may list several candidates, and the best is chosen.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.
    device : str or torch.device, default=None
        "cuda" speeds up Euclidean and cosine search of dense rows on a GPU, with the same answers. None is the CPU.

    Attributes
    ----------
    n_neighbors_ : int
        The chosen k.
    weights_ : str or callable
        The chosen kernel.
    metric_params_ : dict
        The metric's arguments, with the chosen DTW window.
    selection_ : Selection
        The chosen kernel's held-out loss at each k: `candidates`, `mean`, `se`, `fold_losses`, `best`, `one_se` and
        `plot()`.
    pseudo_count_ : float or None, or a list of them with one for each output
        The pseudo count in use, or None if the softmax is.
    beta_ : float or None, or a list of them with one for each output
        The softmax's inverse temperature, or None if a pseudo count is in use.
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
    KNeighborsClassifier : The same vote with a given k.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearfit import KNeighborsClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = KNeighborsClassifierCV(n_neighbors=[1, 15, 60], weights="uniform", rule="one_se").fit(X, y)
    >>> model.selection_.candidates
    array([60, 15,  1])
    >>> model.selection_.mean.round(2)
    array([0.11, 0.05, 0.04])
    >>> model.selection_.best, model.n_neighbors_
    (1, 15)
    >>> model.predict([[5.0, 3.5, 1.4, 0.2]])
    array([0])
    """

    _parameter_constraints: ClassVar = {
        **CLASSIFIER_CONSTRAINTS,
        **TUNING_CONSTRAINTS,
        "loss": [StrOptions(set(CLASS_LOSSES))],
    }

    pseudo_count_: float | list[float | None] | None
    beta_: float | list[float | None] | None

    def __init__(
        self,
        n_neighbors: int | Iterable[int] | None = None,
        *,
        weights: str | WeightFunction | Iterable[str | WeightFunction] | None = None,
        cv: UserData = 5,
        loss: str = "error",
        rule: str = "best",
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
        self.cv = cv
        self.loss = loss
        self.rule = rule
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

    def _problem(self, X: Matrix | Shards, folds: list[Fold] | None) -> Problem:
        is_given = self.pseudo_count is not None or self.beta is not None
        smoothing = self._given_smoothing() if is_given else None
        return Problem(X, self._targets(), self._sample_weight, folds, self.loss, smoothing, self._tie_seed)

    def _strata(self, n_rows: int, kept: Ints | None) -> Ints:
        """The first output's classes. Rows of weight 0 make a stratum of their own."""
        strata = np.full(n_rows, -1)
        strata[slice(None) if kept is None else kept] = self._y[:, 0]
        return strata

    def _adopt(self, tuned: TunedVote) -> None:
        super()._adopt(tuned)
        pseudo_counts = [smoothing.pseudo_count for smoothing in tuned.smoothings]
        betas = [smoothing.beta for smoothing in tuned.smoothings]
        self.pseudo_count_ = pseudo_counts if self.outputs_2d_ else pseudo_counts[0]
        self.beta_ = betas if self.outputs_2d_ else betas[0]

    def _check_state(self) -> None:
        super()._check_state()
        amounts = [amount for smoothing in self._smoothings() for amount in smoothing if amount is not None]
        if len(self._smoothings()) != self._y.shape[1] or not all(0 <= amount < math.inf for amount in amounts):
            raise ValueError("its smoothing is not valid")

    def _smoothings(self) -> list[Smoothing]:
        return list(map(Smoothing, as_list(self.pseudo_count_), as_list(self.beta_)))


class KNeighborsRegressorCV(TunedVoting, VotingRegressor):
    """Regression by the weighted mean of the nearest rows, with k and the kernel chosen on held-out rows.

    One search for each fold scores every candidate, so tuning costs little more than one cross-validation.
    Rows tied at the k-th distance share the last places, so the order of the rows never matters. A row that cannot
    be compared with the query, as under "nan_euclidean", does not vote.

    Parameters
    ----------
    n_neighbors : int or list of int, default=None
        The candidates for k. None tries each k below 10 and then steps of a fifth, up to twice the square root of
        the number of rows, but to at least 30 and at most 200.
    weights : str, callable or a list of them, default=None
        The candidates for how much each neighbour counts. None tries "uniform", "distance", "tricube" and "sharp".

        - "uniform": all count equally.
        - "distance": 1 / distance. Exact matches take the whole vote.
        - "epanechnikov", "tricube", "gaussian", "exponential" or "sharp": that kernel of distance / bandwidth.
        - A function from an array of distances to an array of weights of the same shape.
    cv : int, "loo", splitter or list of (train, test) index pairs, default=5
        How rows are held out. A number makes that many folds, shuffled with a fixed seed. "loo" leaves
        out one row at a time, or one group if `fit` is given groups. One index pair is a tuning set.
    loss : {"mse", "mae"}, default="mse"
        What is minimised: the mean squared error or the mean absolute error, averaged over the outputs.
    rule : {"best", "one_se"}, default="best"
        "best" picks the k with the lowest mean loss. "one_se" picks the largest k within one standard error of that.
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
        "window" may list several candidates, and the best is chosen.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.
    device : str or torch.device, default=None
        "cuda" speeds up Euclidean and cosine search of dense rows on a GPU, with the same answers. None is the CPU.

    Attributes
    ----------
    n_neighbors_ : int
        The chosen k.
    weights_ : str or callable
        The chosen kernel.
    metric_params_ : dict
        The metric's arguments, with the chosen DTW window.
    selection_ : Selection
        The chosen kernel's held-out loss at each k: `candidates`, `mean`, `se`, `fold_losses`, `best`, `one_se` and
        `plot()`.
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
    KNeighborsRegressor : The same mean with a given k.

    Examples
    --------
    >>> from nearfit import KNeighborsRegressorCV
    >>> X = [[0], [1], [3], [7]]
    >>> y = [0, 2, 4, 10]
    >>> model = KNeighborsRegressorCV(n_neighbors=[1, 2, 3], weights="uniform", cv="loo").fit(X, y)
    >>> model.selection_.candidates
    array([3, 2, 1])
    >>> model.selection_.mean.round(2)
    array([24.89, 16.75, 12.  ])
    >>> model.n_neighbors_
    1
    >>> model.predict([[6]])
    array([10.])
    """

    _parameter_constraints: ClassVar = {
        **VOTE_CONSTRAINTS,
        **TUNING_CONSTRAINTS,
        "loss": [StrOptions(set(NUMBER_LOSSES))],
    }

    def __init__(
        self,
        n_neighbors: int | Iterable[int] | None = None,
        *,
        weights: str | WeightFunction | Iterable[str | WeightFunction] | None = None,
        cv: UserData = 5,
        loss: str = "mse",
        rule: str = "best",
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
        self.cv = cv
        self.loss = loss
        self.rule = rule
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
