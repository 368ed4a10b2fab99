"""The classifier and the regressor in which every row within a radius votes."""

import warnings
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.base import fitting, predicting
from nearfit.estimators.radius_base import RADIUS_CONSTRAINTS, RadiusEstimator
from nearfit.estimators.scoring import Classifier, Regressor
from nearfit.estimators.targets import encode_outputs, label_targets, number_targets
from nearfit.runtime.arrays import Array, Bools, Floats, Ints, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.runtime.stored import require
from nearfit.runtime.text import abridged
from nearfit.search.index import count_rows
from nearfit.voting.counting import Votes
from nearfit.voting.kernels import KERNELS
from nearfit.voting.radius import Recorder, vote_within
from nearfit.voting.sites import Sites, Targets
from nearfit.voting.smoothing import Smoothing, Tally
from nearfit.voting.vote import VoteCounter, WeightFunction, Weighting, averages, winners

_CONSTRAINTS: dict[str, Any] = {**RADIUS_CONSTRAINTS, "weights": [StrOptions(set(KERNELS)), callable, None]}
_MOST_LISTED = 10


class RadiusVoting(MultiOutputMixin, RadiusEstimator):
    """What the two share. Subclasses say what the rows vote for."""

    weights: UserData
    _y: Array  # (n_rows, n_outputs) class codes, or numbers in the shape of y

    def _store_targets(self, y: UserData, n_rows: int) -> None:
        raise NotImplementedError

    def _targets(self) -> list[Targets]:
        raise NotImplementedError

    @fitting
    def fit(self, X: UserData, y: UserData) -> Self:
        """Store the training rows and their targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels of any type for the classifier, and numbers for the regressor.

        Returns
        -------
        self
            The fitted estimator.
        """
        metric = self._given_metric()
        rows = self._rows(X, metric, reset=True)
        self._store_targets(y, count_rows(rows))
        self._store(rows, metric)
        return self

    def _prepare(self) -> None:
        super()._prepare()
        _ = self._counters

    def _check_state(self) -> None:
        super()._check_state()
        require(self._kept is None and np.isfinite(self._y).all(), "its targets are not valid")

    @cached_property
    def _counters(self) -> list[VoteCounter]:
        sites = Sites.of_single_rows(self._index.n_rows)
        return [VoteCounter(sites, targets) for targets in self._targets()]

    def _checked_queries(self, X: UserData) -> tuple[Matrix | Shards, Ints | None]:
        """The queries, and the row that each leaves out if X is None."""
        if X is None:
            return self._X, np.arange(self.n_samples_fit_)
        return self._rows(X, self._metric, reset=False), None

    def _vote(self, queries: Matrix | Shards, own: Ints | None, record: Recorder) -> Bools:
        """Returns which queries have a voter."""
        # Rows within a radius of 0 are exact matches, which any bandwidth weighs alike.
        weighting = Weighting(self.weights or "uniform", self.radius or 1.0)
        return vote_within(self._index, queries, self.radius, own, self._counters, weighting, record)


class RadiusNeighborsClassifier(Classifier, RadiusVoting):
    """Classification by a vote of all the training rows within a radius.

    Of classes with equal votes, the one with the nearest member wins.

    Parameters
    ----------
    radius : float, default=1.0
        The greatest distance at which a row votes.
    weights : str or callable, default="uniform"
        How much each neighbour counts.

        - "uniform": all count equally.
        - "distance": 1 / distance. Exact matches take the whole vote.
        - "epanechnikov", "tricube", "gaussian", "exponential" or "sharp": that kernel of distance / radius.
        - A function from an array of distances to an array of weights of the same shape.
    outlier_label : label, list of labels with one for each output, or "most_frequent", default=None
        What is predicted for a query that has no row within the radius. None makes such a query an error.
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
    classes_ : ndarray of shape (n_classes,), or a list of them with one for each output
        The labels, sorted.
    outputs_2d_ : bool
        Whether y had several columns.
    outlier_label_ : list with a label for each output, or None
        What is predicted for a query that has no voter.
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
    >>> from nearfit import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(radius=2, outlier_label="odd").fit([[0], [1], [8]], ["low", "low", "high"])
    >>> model.predict([[2], [7], [20]]).tolist()
    ['low', 'high', 'odd']
    """

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "outlier_label": [Integral, str, "array-like", None]}
    outlier_label: UserData

    classes_: Array | list[Array]
    outputs_2d_: bool
    outlier_label_: list[Any] | None

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: str | WeightFunction | None = "uniform",
        outlier_label: UserData = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.outlier_label = outlier_label
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    @property
    def _classes(self) -> list[Array]:
        return list(self.classes_) if self.outputs_2d_ else [np.asarray(self.classes_)]

    def _store_targets(self, y: UserData, n_rows: int) -> None:
        self.outputs_2d_, self.classes_, self._y = encode_outputs(label_targets(self, y, n_rows, many_outputs=True))
        self.outlier_label_ = None if self.outlier_label is None else self._outlier_labels()

    def _outlier_labels(self) -> list[Any]:
        given = self.outlier_label
        if isinstance(given, str) and given == "most_frequent":
            return [
                classes[np.bincount(codes).argmax()] for classes, codes in zip(self._classes, self._y.T, strict=True)
            ]
        labels = [given] * len(self._classes) if np.isscalar(given) else list(given)
        if len(labels) != len(self._classes):
            raise ValueError(
                f"outlier_label must have one label for each of the {len(self._classes)} outputs: {given}."
            )
        for classes, label in zip(self._classes, labels, strict=True):
            if not np.isscalar(label) or (
                classes.dtype != object and isinstance(label, str) != (classes.dtype.kind == "U")
            ):
                raise TypeError(f"outlier_label must be one label of the same type as the classes, not {label!r}.")
        return labels

    def _targets(self) -> list[Targets]:
        return [
            Targets.of_classes(codes, len(classes)) for codes, classes in zip(self._y.T, self._classes, strict=True)
        ]

    def _check_state(self) -> None:
        super()._check_state()
        require(
            self.outlier_label_ is None or len(self.outlier_label_) == len(self._classes), "its outlier labels are cut"
        )

    def _outlier_answers(self, has_voters: Bools) -> list[Any]:
        """The label of each output for the queries that have no voter. Empty if there are none."""
        if has_voters.all():
            return []
        if self.outlier_label_ is None:
            queries = abridged(list(map(str, np.flatnonzero(~has_voters))), _MOST_LISTED)
            raise ValueError(
                f"No neighbors found for test samples {queries}: no training row is within radius={self.radius}. "
                "Use a larger radius, or give an outlier_label."
            )
        return self.outlier_label_

    @predicting
    def predict(self, X: UserData) -> Array:
        """Predict the class with the largest share of each query's vote.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The labels.
        """
        queries, own = self._checked_queries(X)
        codes = np.zeros((len(self._classes), count_rows(queries)), np.int64)

        def record(numbers: Ints, by_output: list[Votes]) -> None:
            codes[:, numbers] = [winners(votes, None)[:, 0] for votes in by_output]

        has_voters = self._vote(queries, own, record)
        choices = self._classes
        for output, label in enumerate(self._outlier_answers(has_voters)):
            codes[output, ~has_voters] = len(choices[output])
            choices[output] = np.append(choices[output], label)
        labels = [classes[own_codes] for classes, own_codes in zip(choices, codes, strict=True)]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    @predicting
    def predict_proba(self, X: UserData) -> Floats | list[Floats]:
        """Estimate the probability of each class: its share of the vote.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them with one for each output
            In the order of `classes_`. A query with no voter is certain of `outlier_label` or, if that is no class,
            gets all zeros and a warning.
        """
        queries, own = self._checked_queries(X)
        probabilities: list[Floats] = [np.zeros((count_rows(queries), len(classes))) for classes in self._classes]

        def record(numbers: Ints, by_output: list[Votes]) -> None:
            for of_output, votes in zip(probabilities, by_output, strict=True):
                tally = Tally.of(votes, of_output.shape[1])
                of_output[numbers] = Smoothing().probabilities(tally, winners(votes, None)[:, 0])

        has_voters = self._vote(queries, own, record)
        for output, label in enumerate(self._outlier_answers(has_voters)):
            is_the_label = self._classes[output] == label
            probabilities[output][~has_voters] = is_the_label
            if not is_the_label.any():
                warnings.warn(
                    f"Outlier label {label} is not in training classes, so outliers get all zeros.", stacklevel=3
                )
        return probabilities if self.outputs_2d_ else probabilities[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class RadiusNeighborsRegressor(Regressor, RadiusVoting):
    """Regression by the weighted mean of the targets of all the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The greatest distance at which a row counts.
    weights : str or callable, default="uniform"
        How much each neighbour counts.

        - "uniform": all count equally.
        - "distance": 1 / distance. Exact matches take the whole vote.
        - "epanechnikov", "tricube", "gaussian", "exponential" or "sharp": that kernel of distance / radius.
        - A function from an array of distances to an array of weights of the same shape.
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
    >>> from nearfit import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(radius=1.5).fit([[0], [1], [3], [7]], [0, 10, 30, 70]).predict([[2], [6]])
    array([20., 70.])
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: str | WeightFunction | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def _store_targets(self, y: UserData, n_rows: int) -> None:
        self._y = number_targets(self, y, n_rows).copy()

    def _targets(self) -> list[Targets]:
        return [Targets.of_numbers(self._y.reshape(len(self._y), -1))]

    @predicting
    def predict(self, X: UserData) -> Floats:
        """Predict the weighted mean of the targets of the rows within the radius of each query.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions. A query with no row within the radius gets NaN, and a warning.
        """
        queries, own = self._checked_queries(X)
        n_outputs = self._counters[0].n_columns
        predictions = np.full((count_rows(queries), n_outputs), np.nan)

        def record(numbers: Ints, votes: list[Votes]) -> None:
            predictions[numbers] = averages(votes[0], n_outputs)[:, 0]

        if not self._vote(queries, own, record).all():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.", stacklevel=3
            )
        return predictions[:, 0] if self._y.ndim == 1 else predictions
