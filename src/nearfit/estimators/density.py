"""The kernel density estimate."""

import math
from functools import cached_property
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.density.bandwidth import leave_one_out_bandwidth
from nearfit.density.kernels import KERNELS, log_volume
from nearfit.density.sums import KernelSums
from nearfit.estimators.base import fitting, predicting
from nearfit.estimators.indexed import INDEX_CONSTRAINTS, IndexedEstimator
from nearfit.estimators.targets import row_weights
from nearfit.runtime.arrays import Floats, UserData
from nearfit.runtime.shards import is_dask
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.search.metrics import Metric, RowKind

_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


class KernelDensity(IndexedEstimator):
    """A density that is the mean of a kernel around each training row. It is exact to rounding, also far from them.

    The density integrates to 1 under Euclidean distance. Under another metric it does so only up to a constant.

    Parameters
    ----------
    bandwidth : float or {"loo", "scott", "silverman"}, default=1.0
        The kernel's width, in units of distance. "loo" chooses the one under which each row is likeliest given the
        others, leaving out its exact copies too; a table of over 5,000 rows is scored on a sample. The other two are
        rules of thumb that suit only columns with a standard deviation of 1.
    kernel : str, default="gaussian"
        "gaussian", "exponential" or "sharp"; or one that is 0 beyond the bandwidth: "tophat", "epanechnikov",
        "linear", "cosine" or "tricube".
    metric : str, default="euclidean"
        Any of scikit-learn's names for a distance between dense rows.
    metric_params : dict, default=None
        The metric's own arguments, such as "p".
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted as in scikit-learn, and ignored.
    atol, rtol : float, default=0
        Accepted as in scikit-learn, and ignored: the answer always has full accuracy.
    breadth_first : bool, default=True
        Accepted as in scikit-learn, and ignored.
    leaf_size : int, default=40
        Accepted as in scikit-learn, and ignored.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    bandwidth_ : float
        The bandwidth that is used.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. Present only if X was a frame whose names are all strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> import numpy as np
    >>> from nearfit import KernelDensity
    >>> np.exp(KernelDensity(kernel="tophat").fit([[0], [1]]).score_samples([[0.5], [1.5], [3]]))
    array([0.5 , 0.25, 0.  ])
    >>> round(KernelDensity(bandwidth="loo").fit([[0], [2]]).bandwidth_, 2)
    2.0
    """

    _parameter_constraints: ClassVar = {
        **{name: rule for name, rule in INDEX_CONSTRAINTS.items() if name != "p"},
        "bandwidth": [Interval(Real, 0, None, closed="neither"), StrOptions({"loo", "scott", "silverman"})],
        "kernel": [StrOptions(set(KERNELS))],
        "atol": [_NOT_NEGATIVE],
        "rtol": [_NOT_NEGATIVE],
        "breadth_first": ["boolean"],
    }
    bandwidth: float | str
    kernel: str

    bandwidth_: Finite
    _weights: Annotated[Floats, Shape("n_rows")]  # of the rows that have weight

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        kernel: str = "gaussian",
        metric: UserData = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    def _rows(self, X: UserData, metric: Metric, *, reset: bool) -> Floats:
        if metric.row_kind not in (RowKind.NUMBERS, RowKind.ANYTHING) or is_dask(X):
            raise ValueError("A density needs rows of numbers in memory, and a metric on them.")
        rows: Floats = self._matrix(X, reset=reset, accept_sparse=False)
        return rows

    @cached_property
    def _sums(self) -> KernelSums:
        is_euclidean = self._metric.name == "euclidean" and not self._metric.params
        return KernelSums(self._index, self._weights, is_euclidean=is_euclidean)

    @fitting
    def fit(self, X: UserData, y: UserData = None, sample_weight: UserData = None) -> Self:
        """Store the rows, and settle the bandwidth.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers. An array of over 4 MiB is not copied, so it must not be changed while the model is in use.
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's share of the density, up to a common factor. None gives all the same.

        Returns
        -------
        self
            The fitted estimator.
        """
        metric = self._given_metric()
        rows = self._rows(X, metric, reset=True)
        n_rows, width = rows.shape
        weights = row_weights(sample_weight, n_rows)
        self._weights = np.ones(n_rows) if weights is None else weights[weights > 0]
        self._store(rows, metric, None if weights is None or weights.all() else np.flatnonzero(weights))
        if self.bandwidth == "loo":
            self.bandwidth_ = leave_one_out_bandwidth(
                self._sums, self._index, self._weights, KERNELS.index(self.kernel)
            )
        elif isinstance(self.bandwidth, str):
            size = n_rows if self.bandwidth == "scott" else n_rows * (width + 2) / 4
            self.bandwidth_ = size ** (-1 / (width + 4))
        else:
            self.bandwidth_ = float(self.bandwidth)
        return self

    def _check_state(self) -> None:
        super()._check_state()
        is_whole = len(self._weights) == self._index.n_rows and (self._weights > 0).all()
        require(
            is_whole and self.bandwidth_ > 0 and not sparse.issparse(self._X), "its weights or bandwidth are not valid"
        )

    @predicting
    def score_samples(self, X: UserData) -> Floats:
        """The logarithm of the density at each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
            Minus infinity where the density is 0.
        """
        queries = self._rows(X, self._metric, reset=False)
        kind = KERNELS.index(self.kernel)
        log_total = log_volume(kind, self.bandwidth_, queries.shape[1]) + math.log(self._weights.sum())
        return self._sums.logarithms(queries, kind, self.bandwidth_) - log_total

    def score(self, X: UserData, y: UserData = None) -> float:
        """The log likelihood of some rows.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        y : ignored, default=None
            Accepted so that the estimator fits in a pipeline.

        Returns
        -------
        float
            The sum of `score_samples`.
        """
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: UserData = None) -> Floats:
        """Draw rows from the density, for the "gaussian" and "tophat" kernels under Euclidean distance.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int or RandomState, default=None
            A seed gives the same rows as it does in scikit-learn.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        self._require_fitted()
        if self.kernel not in ("gaussian", "tophat"):
            raise NotImplementedError(f"sample needs the 'gaussian' or 'tophat' kernel, not {self.kernel!r}.")
        rng = check_random_state(random_state)
        running_weights = self._weights.cumsum()
        centres = np.asarray(self._X)[
            np.searchsorted(running_weights, rng.uniform(size=n_samples) * running_weights[-1])
        ]
        steps = rng.normal(size=centres.shape)
        if self.kernel == "tophat":
            # A normal step's length, put through its own distribution, is uniform. So is the volume within a radius.
            width = centres.shape[1]
            lengths = np.linalg.norm(steps, axis=1, keepdims=True)
            steps *= special.chdtr(width, lengths**2) ** (1 / width) / lengths
        drawn: Floats = centres + self.bandwidth_ * steps
        return drawn

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
