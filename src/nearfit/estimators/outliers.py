"""The local outlier factor of Breunig et al. (2000)."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from nearfit.estimators.base import fitting
from nearfit.estimators.search_base import SEARCH_CONSTRAINTS, SearchEstimator
from nearfit.runtime.arrays import Floats, Ints, UserData, spans
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.runtime.threads import thread_map
from nearfit.search.neighbors import Neighbors

# The factor above which a row is an outlier, unless a share of outliers is given.
_USUAL_LIMIT = 1.5
# A block of this many neighbours stays in the cache.
_ENTRIES_PER_BLOCK = 1 << 16


def _reaches(found: Neighbors) -> Floats:
    """Each row's distance from its k-th neighbour or, if that is a copy of it, from the nearest row that is not.

    A reach of 0 would make a group of copies infinitely dense, and every row beside it an outlier.
    """
    reaches = found.distances[:, -1].copy()
    is_crowded = reaches == 0
    if is_crowded.any():
        nearest_other = np.full(len(reaches), np.inf)
        is_other = found.distances > 0
        np.minimum.at(nearest_other, found.rows[is_other], found.distances[is_other])
        # Other rows list only the first few of a group of copies, and so do the copies themselves.
        of_group = np.minimum(nearest_other, nearest_other[found.rows].min(axis=1))[is_crowded]
        typical = 1.0 if is_crowded.all() else np.median(reaches[~is_crowded])
        reaches[is_crowded] = np.where(of_group < np.inf, of_group, typical)
    return reaches


def _means_by_block(values_of: Callable[[slice], Floats], shape: tuple[int, ...]) -> Floats:
    """Each row's mean of some (n_rows, k) values, which are made for a block of rows at a time."""
    n_rows, k = shape
    blocks = spans(n_rows, _ENTRIES_PER_BLOCK // k + 1)
    return np.concatenate(thread_map(lambda block: np.einsum("ij->i", values_of(block)) / k, blocks))


def _for_new_rows(model: "LocalOutlierFactor") -> bool:
    if not model.novelty:
        raise AttributeError(
            "Scoring new rows is not available when novelty=False. For the training rows, use fit_predict."
        )
    return True


def _for_training_rows(model: "LocalOutlierFactor") -> bool:
    if model.novelty:
        raise AttributeError(
            "fit_predict is not available when novelty=True. To label the training rows, turn that off."
        )
    return True


class LocalOutlierFactor(OutlierMixin, SearchEstimator):
    """Finds rows that lie in a sparser place than their neighbours do.

    A row's *reach* is its distance from its k-th neighbour, and its *spacing* is the mean over its neighbours of the
    larger of their distance and their reach. Its factor is the mean of its spacing over each neighbour's. That is near
    1 inside a cluster, and well above 1 for an outlier.

    Parameters
    ----------
    n_neighbors : int, default=20
        The number of neighbours, k. It is lowered if the other rows are fewer.
    contamination : float or "auto", default="auto"
        The share of the training rows to call outliers, up to 0.5. "auto" takes those with a factor above 1.5.
    novelty : bool, default=False
        False labels the training rows, by `fit_predict`. True scores new rows, by `predict`, `decision_function` and
        `score_samples`.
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
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Minus each training row's factor, so lower is odder.
    offset_ : float
        The value of that below which a row is an outlier.
    n_neighbors_ : int
        The k that was used.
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
    >>> from nearfit import LocalOutlierFactor
    >>> model = LocalOutlierFactor(n_neighbors=2)
    >>> model.fit_predict([[0], [1], [2], [3], [12]]).tolist()
    [1, 1, 1, 1, -1]
    >>> model.negative_outlier_factor_.round(1)
    array([-1. , -1. , -1. , -1. , -6.3])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "novelty": ["boolean"],
    }
    contamination: float | str
    novelty: bool

    negative_outlier_factor_: Annotated[Floats, Shape("n_rows")]
    offset_: Finite
    n_neighbors_: int
    _reaches: Annotated[Floats, Shape("n_rows")]
    _spacings: Annotated[Floats, Shape("n_rows")]

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        contamination: float | str = "auto",
        novelty: bool = False,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: UserData = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: UserData = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.novelty = novelty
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
        """Find each training row's factor.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        metric = self._given_metric()
        self._store(self._rows(X, metric, reset=True), metric)
        n_rows = self.n_samples_fit_
        if n_rows < 2:
            raise ValueError("A row needs another to be compared with, but n_samples = 1.")
        k = self._checked_k(None)
        if k > n_rows:
            warnings.warn(
                f"n_neighbors will be set to (n_samples - 1), since {k} is more than the {n_rows} rows.", stacklevel=3
            )
        self.n_neighbors_ = min(k, n_rows - 1)
        found = self._finite_neighbours(None)
        self._reaches = _reaches(found)
        self._spacings = self._spacings_of(found)
        self.negative_outlier_factor_ = self._negative_factors(self._spacings, found.rows)
        self.offset_ = -_USUAL_LIMIT
        if not isinstance(self.contamination, str):
            self.offset_ = float(np.quantile(self.negative_outlier_factor_, self.contamination))
        return self

    def _finite_neighbours(self, X: UserData) -> Neighbors:
        found = self._nearest(X, self.n_neighbors_)
        is_isolated = found.distances[:, -1] == np.inf
        if is_isolated.any():
            raise ValueError(
                f"Row {is_isolated.argmax()} shares a filled column with fewer than {self.n_neighbors_} rows."
            )
        return found

    def _spacings_of(self, found: Neighbors) -> Floats:
        def spacings(block: slice) -> Floats:
            return np.maximum(found.distances[block], self._reaches.take(found.rows[block]))

        return _means_by_block(spacings, found.rows.shape)

    def _negative_factors(self, spacings: Floats, neighbours: Ints) -> Floats:
        def ratios(block: slice) -> Floats:
            return spacings[block, None] / self._spacings.take(neighbours[block])

        return -_means_by_block(ratios, neighbours.shape)

    def _check_state(self) -> None:
        super()._check_state()
        is_whole = self._kept is None and len(self._spacings) == self.n_samples_fit_ > self.n_neighbors_ > 0
        require(is_whole and (self._spacings > 0).all(), "its densities do not match its rows")

    @available_if(_for_training_rows)  # type: ignore[untyped-decorator]
    def fit_predict(self, X: UserData, y: UserData = None) -> Ints:
        """Fit, and label the training rows. It needs novelty=False.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for any other row.
        """
        return np.where(self.fit(X).negative_outlier_factor_ < self.offset_, -1, 1)

    @available_if(_for_new_rows)  # type: ignore[untyped-decorator]
    def score_samples(self, X: UserData) -> Floats:
        """Minus the factor of each new row. It needs novelty=True.

        Parameters
        ----------
        X : array-like of n_queries rows
            The queries, in the same form as the training rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            Near -1 for an ordinary row, and lower for an odd one.
        """
        self._require_fitted()
        found = self._finite_neighbours(X)
        return self._negative_factors(self._spacings_of(found), found.rows)

    @available_if(_for_new_rows)  # type: ignore[untyped-decorator]
    def decision_function(self, X: UserData) -> Floats:
        """`score_samples` less `offset_`. It needs novelty=True.

        Parameters
        ----------
        X : array-like of n_queries rows
            The queries, in the same form as the training rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for an outlier.
        """
        scores: Floats = self.score_samples(X) - self.offset_
        return scores

    @available_if(_for_new_rows)  # type: ignore[untyped-decorator]
    def predict(self, X: UserData = None) -> Ints:
        """Label new rows. It needs novelty=True.

        Parameters
        ----------
        X : array-like of n_queries rows, default=None
            The queries, in the same form as the training rows. None labels the training rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            -1 for an outlier, and 1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)
