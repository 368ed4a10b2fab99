"""The nearest centroid classifier, with the shrinkage of Tibshirani et al. (2002)."""

import warnings
from numbers import Integral, Real
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.sparsefuncs import csc_median_axis_0

from nearfit.estimators.base import Estimator, fitting, predicting
from nearfit.estimators.scoring import Classifier
from nearfit.estimators.targets import encode_labels, label_targets
from nearfit.linear.design import dense
from nearfit.linear.rounding import varies_only_by_rounding
from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, UserData, spans
from nearfit.runtime.shards import is_dask
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import thread_map
from nearfit.search.index import Index
from nearfit.search.metrics import Metric

_CELLS_AT_ONCE = 1 << 18


def _class_means(X: Matrix, codes: Ints, sizes: Ints) -> Floats:
    membership = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(sizes), len(codes)))
    means: Floats = dense(membership @ X) / sizes[:, None]
    return means


def _class_medians(X: Matrix, codes: Ints, n_classes: int) -> Floats:
    def median(code: int) -> Floats:
        rows = X[codes == code].astype(np.float64)
        medians: Floats = csc_median_axis_0(rows.tocsc()) if sparse.issparse(rows) else np.median(rows, axis=0)
        return medians

    return np.array(thread_map(median, range(n_classes)))


def _squares_about(X: Matrix, codes: Ints, centroids: Floats) -> Floats:
    """Each column's sum of squares about its rows' centroids. Sparse rows are never made dense."""
    if sparse.issparse(X):
        cells = sparse.coo_array(X)
        cells.sum_duplicates()
        n_zeros = np.repeat(np.bincount(codes)[:, None], X.shape[1], axis=1)
        np.subtract.at(n_zeros, (codes[cells.row], cells.col), 1)
        gaps = cells.data - centroids[codes[cells.row], cells.col]
        squares: Floats = np.bincount(cells.col, np.square(gaps), X.shape[1]) + (n_zeros * centroids**2).sum(axis=0)
        return squares

    def of_block(rows: slice) -> Floats:
        gaps = X[rows] - centroids[codes[rows]]
        block_squares: Floats = np.einsum("ij,ij->j", gaps, gaps)
        return block_squares

    return np.asarray(np.sum(thread_map(of_block, spans(len(X), _CELLS_AT_ONCE // X.shape[1])), axis=0))


def _is_euclidean(model: "NearestCentroid") -> bool:
    return model.metric == "euclidean"


class NearestCentroid(Classifier, Estimator):
    """Classification by the nearest of one central row for each class.

    As in scikit-learn, `predict` uses the plain distance if the priors are equal. Otherwise it uses the scores of
    `decision_function`, in which each column is divided by its spread within the classes.

    Parameters
    ----------
    metric : {"euclidean", "manhattan"}, default="euclidean"
        The distance. A centroid is the mean under the first, and the median under the second.
    shrink_threshold : float, default=None
        Moves each centroid towards the mean of all rows by this many standard errors in each column, so that columns
        which say little drop out.
    priors : {"uniform", "empirical"} or array-like of shape (n_classes,), default="uniform"
        How likely each class is beforehand: equally, by its share of the rows, or as given.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    centroids_ : ndarray of shape (n_classes, n_features)
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_prior_ : ndarray of shape (n_classes,)
    deviations_ : ndarray of shape (n_classes, n_features)
        How many standard errors each centroid lies from the mean of all rows, after any shrinking.
    within_class_std_dev_ : ndarray of shape (n_features,)
        Each column's spread within the classes.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. Present only if X was a frame whose names are all strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> from nearfit import NearestCentroid
    >>> model = NearestCentroid().fit([[0], [2], [8], [10]], ["low", "low", "high", "high"])
    >>> model.centroids_.ravel(), model.predict([[4]]).tolist()
    (array([9., 1.]), ['low'])
    """

    _parameter_constraints: ClassVar = {
        "metric": [StrOptions({"euclidean", "manhattan"})],
        "shrink_threshold": [Interval(Real, 0, None, closed="neither"), None],
        "priors": ["array-like", StrOptions({"empirical", "uniform"})],
        "n_jobs": [Integral, None],
    }
    metric: str

    centroids_: Annotated[Floats, Shape("n_classes n_features")]
    classes_: Annotated[Array, Shape("n_classes")]
    class_prior_: Annotated[Floats, Shape("n_classes")]
    deviations_: Annotated[Floats, Shape("n_classes n_features")]
    within_class_std_dev_: Annotated[Floats, Shape("n_features")]

    def __init__(
        self,
        metric: str = "euclidean",
        *,
        shrink_threshold: float | None = None,
        priors: UserData = "uniform",
        n_jobs: int | None = None,
    ) -> None:
        self.metric = metric
        self.shrink_threshold = shrink_threshold
        self.priors = priors
        self.n_jobs = n_jobs

    def _priors(self, sizes: Ints) -> Floats:
        if isinstance(self.priors, str):
            return sizes / sizes.sum() if self.priors == "empirical" else np.full(len(sizes), 1 / len(sizes))
        priors = np.asarray(self.priors, np.float64)
        if priors.shape != sizes.shape or not (np.isfinite(priors).all() and priors.min() >= 0 and priors.any()):
            raise ValueError(f"priors must be non-negative, with one for each of the {len(sizes)} classes.")
        if not np.isclose(priors.sum(), 1):
            warnings.warn("The priors do not sum to 1. Normalizing such that it sums to one.", stacklevel=4)
        return priors / float(priors.sum())

    @fitting
    def fit(self, X: UserData, y: UserData) -> Self:
        """Find the centroids.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Finite numbers.
        y : array-like of shape (n_samples,)
            Labels of any type, of at least two classes.

        Returns
        -------
        self
            The fitted estimator.
        """
        if is_dask(X):
            raise ValueError("NearestCentroid needs its training rows in memory. Pass X.compute().")
        rows = self._matrix(X, reset=True)
        assert_all_finite(rows, input_name="X")
        n_rows = rows.shape[0]
        self.classes_, codes = encode_labels(label_targets(self, y, n_rows, many_outputs=False))
        sizes = np.bincount(codes)
        if len(sizes) < 2:
            raise ValueError("A classifier needs at least 2 classes, but y has only one class.")
        self.class_prior_ = self._priors(sizes)
        means = _class_means(rows, codes, sizes)
        self.centroids_ = means if _is_euclidean(self) else _class_medians(rows, codes, len(sizes))
        spreads = np.sqrt(_squares_about(rows, codes, self.centroids_) / max(1, n_rows - len(sizes)))
        if varies_only_by_rounding(means.min(axis=0) - spreads, means.max(axis=0) + spreads).all():
            raise ValueError("All features have zero variance, so no class differs from another.")
        self.within_class_std_dev_ = spreads

        overall = sizes @ means / n_rows
        # The median keeps a column with almost no spread from looking certain.
        errors = np.sqrt(1 / sizes - 1 / n_rows)[:, None] * (spreads + np.median(spreads))
        self.deviations_ = np.divide(self.centroids_ - overall, errors, out=np.zeros_like(errors), where=errors > 0)
        if self.shrink_threshold:
            self.deviations_ -= self.deviations_.clip(-self.shrink_threshold, self.shrink_threshold)
            self.centroids_ = np.where(errors > 0, overall + errors * self.deviations_, self.centroids_)
        self.n_samples_fit_ = n_rows
        return self

    def _check_state(self) -> None:
        super()._check_state()
        is_whole = self.centroids_.size and self.centroids_.shape[1] == self.n_features_in_
        require(is_whole and self.class_prior_.min() >= 0 < self.class_prior_.max(), "its centroids are not valid")

    def _index_of(self, centroids: Floats, X: Matrix) -> Index:
        return Metric.parse(self.metric).index(sparse.csr_array(centroids) if sparse.issparse(X) else centroids)

    @property
    def _inverse_spreads(self) -> Floats:
        return 1 / np.where(self.within_class_std_dev_ > 0, self.within_class_std_dev_, 1)

    def _scores(self, X: UserData) -> Floats:
        """Each class's -distance² + 2 log prior, of shape (n_queries, n_classes), on standardised columns."""
        rows = self._matrix(X, reset=False)
        scaled = (
            sparse.csr_array(sparse.csr_array(rows) * self._inverse_spreads)
            if sparse.issparse(rows)
            else rows * self._inverse_spreads
        )
        distances, classes = self._index_of(self.centroids_ * self._inverse_spreads, rows).query(
            scaled, len(self.classes_)
        )
        scores = np.empty(distances.shape)
        np.put_along_axis(scores, classes, -np.square(distances), axis=1)
        with np.errstate(divide="ignore"):
            scores += 2 * np.log(self.class_prior_)
        return scores

    @predicting
    def predict(self, X: UserData) -> Array:
        """The class of the nearest centroid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`. A tie goes to the first.
        """
        if np.allclose(self.class_prior_, 1 / len(self.classes_)):
            rows = self._matrix(X, reset=False)
            codes = self._index_of(self.centroids_, rows).query(rows, 1).rows[:, 0]
        else:
            codes = self._scores(X).argmax(axis=1)
        return self.classes_[codes]

    @available_if(_is_euclidean)  # type: ignore[untyped-decorator]
    @predicting
    def decision_function(self, X: UserData) -> Floats:
        """Each class's score: twice its log prior, less the squared distance on standardised columns.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_classes) or (n_queries,)
            Two classes have only the second's score less the first's.
        """
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @available_if(_is_euclidean)  # type: ignore[untyped-decorator]
    @predicting
    def predict_log_proba(self, X: UserData) -> Floats:
        """The logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
        """
        logarithms: Floats = special.log_softmax(self._scores(X), axis=1)
        return logarithms

    @available_if(_is_euclidean)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: UserData) -> Floats:
        """The softmax of the classes' scores. It is not calibrated, and tends to be too sure.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            In the order of `classes_`.
        """
        probabilities: Floats = np.exp(self.predict_log_proba(X))
        return probabilities

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
