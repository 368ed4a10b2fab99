"""Ridge regression on a kernel."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import Estimator, fitting, predicting
from nearfit.estimators.linear_base import checked_alphas, require_numbers
from nearfit.estimators.scoring import Regressor
from nearfit.estimators.targets import gathered, number_targets, row_weights
from nearfit.kernel_ridge.duals import Landmarks, exact_duals, held_out_kernel
from nearfit.kernel_ridge.named import NamedKernel
from nearfit.linear.design import Design, dense
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.limits import MOST_FACTORED
from nearfit.runtime.arrays import Floats, Ints, Matrix, UserData, spans
from nearfit.runtime.stored import require
from nearfit.selection.curve import RULES, Selection
from nearfit.selection.folds import folds_with_weight, make_folds, sample_rows
from nearfit.selection.losses import NUMBER_LOSSES
from nearfit.tuning.ridge import select_alpha

_DEFAULT_LANDMARKS = 2000
_CELLS_AT_ONCE = 1 << 24
# With landmarks, alpha is chosen on as many rows as have this many features between them.
_MOST_TUNED_CELLS = 1 << 26
_CONSTRAINTS: dict[str, Any] = {
    "kernel": [StrOptions({*PAIRWISE_KERNEL_FUNCTIONS, "precomputed"}), callable],
    "gamma": [Interval(Real, 0, None, closed="left"), None],
    "degree": [Interval(Real, 0, None, closed="left")],
    "coef0": [Interval(Real, None, None, closed="neither")],
    "kernel_params": [dict, None],
    "n_landmarks": [Interval(Integral, 1, MOST_FACTORED, closed="both"), None],
    "n_jobs": [Integral, None],
}


def _with_weight(weights: Floats | None, n_rows: int, most: int) -> Ints:
    """The rows that have weight, or a fixed sample of them."""
    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    return rows[sample_rows(len(rows), most)]


class KernelModel(MultiOutputMixin, Regressor, Estimator):
    """An estimator that predicts kernel(X, X_fit_) @ dual_coef_."""

    _most_exact_rows: ClassVar[int]

    kernel: str | Callable[..., float]
    gamma: float | None
    degree: float
    coef0: float
    kernel_params: dict[str, Any] | None
    n_landmarks: int | None

    X_fit_: Matrix
    dual_coef_: Floats

    @property
    def _kernel(self) -> NamedKernel:
        if callable(self.kernel):
            return NamedKernel(self.kernel, self.kernel_params or {})
        return NamedKernel(self.kernel, {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0})

    @property
    def _is_precomputed(self) -> bool:
        return self.kernel == "precomputed"

    def _rows(self, X: UserData, *, reset: bool) -> Matrix:
        rows = self._matrix(gathered(X), reset=reset)
        return check_array(rows, accept_sparse="csr", dtype=np.float64, input_name="X")

    def _read(self, X: UserData, y: UserData, sample_weight: UserData) -> tuple[Matrix, Floats, Floats | None]:
        rows = self._rows(X, reset=True)
        if self._is_precomputed and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, but its shape is {rows.shape}.")
        return rows, number_targets(self, y, rows.shape[0]), row_weights(sample_weight, rows.shape[0])

    def _landmarks(self, X: Matrix, weights: Floats | None) -> Landmarks | None:
        """None if every row is to have a coefficient."""
        n_rows = X.shape[0]
        if self._is_precomputed or n_rows <= (self.n_landmarks or self._most_exact_rows):
            return None
        return Landmarks.of(self._kernel, X[_with_weight(weights, n_rows, self.n_landmarks or _DEFAULT_LANDMARKS)])

    def _lower_triangle(self, X: Matrix) -> Floats:
        return np.array(dense(X), order="C") if self._is_precomputed else self._kernel.matrix(X, X, lower=True)

    def _solve(self, X: Matrix, y: Floats, weights: Floats | None, alphas: Floats, landmarks: Landmarks | None) -> Self:
        Y = y.reshape(len(y), -1)
        if len(alphas) not in (1, Y.shape[1]):
            raise ValueError(f"There are {len(alphas)} alphas, but {Y.shape[1]} targets.")
        alphas = np.broadcast_to(alphas, Y.shape[1])
        if landmarks is None:
            duals = exact_duals(partial(self._lower_triangle, X), Y, weights, alphas)
            self.X_fit_ = np.empty((len(y), 0)) if self._is_precomputed else X.copy()
        else:
            duals = landmarks.duals(X, Y, weights, alphas)
            self.X_fit_ = landmarks.centres
        if not np.isfinite(duals).all():
            raise ValueError("The kernel's values are too large or not numbers. Scale X, or choose another kernel.")
        self.dual_coef_ = duals.reshape(-1, *y.shape[1:])
        self.n_samples_fit_ = len(y)
        return self

    @predicting
    def predict(self, X: UserData) -> Floats:
        """Predict with the kernel model: kernel(X, X_fit_) @ dual_coef_.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Finite numbers. For a precomputed kernel, its (n_queries, n_samples) values against the training rows.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
            The predictions, in float64.
        """
        rows = self._rows(X, reset=False)
        if self._is_precomputed:
            return np.asarray(rows @ self.dual_coef_)
        blocks = spans(rows.shape[0], _CELLS_AT_ONCE // len(self.dual_coef_))
        return np.concatenate([self._kernel.matrix(rows[block], self.X_fit_) @ self.dual_coef_ for block in blocks])

    def _check_state(self) -> None:
        super()._check_state()
        require(self.X_fit_.ndim == 2 and self.X_fit_.dtype == np.float64, "its X_fit_ is not a matrix of numbers")
        check_array(self.X_fit_, accept_sparse="csr", ensure_min_features=0, input_name="X_fit_")
        n_centres, width = self.X_fit_.shape
        require(n_centres and self.n_features_in_ == (n_centres if self._is_precomputed else width), "X_fit_ is cut")
        require_numbers("dual_coef_", self.dual_coef_, (n_centres, *self.dual_coef_.shape[1:2]), finite=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._is_precomputed
        return tags


class KernelRidge(KernelModel):
    """Ridge regression on a kernel, with scikit-learn's arguments and, up to 20,000 rows, its answers.

    Solves (K + alpha I) c = y for the kernel matrix K of the rows. There is no intercept. If that system is singular,
    c is the shortest of the best solutions.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1
        The penalty, or one for each target.
    kernel : str or callable, default="linear"
        A name that `sklearn.metrics.pairwise_kernels` takes, such as "laplacian", "rbf" or "poly"; "precomputed";
        or a function of two rows.
    gamma : float, default=None
        The scale of a named kernel. None is 1 / n_features.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Keyword arguments for a kernel that is a function.
    n_landmarks : int, default=None
        With more rows than this, only a fixed sample of so many get a coefficient, fitted to all the rows
        (Nyström's method). That bounds the memory. None is exact up to 20,000 rows, and takes 2,000 beyond.
    n_jobs : int, default=None
        The number of threads that compute the kernel. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_centres,) or (n_centres, n_targets)
        The coefficient of each row of `X_fit_`.
    X_fit_ : {ndarray, sparse matrix} of shape (n_centres, n_features)
        A copy of the training rows, or of the landmarks. It has no columns if the kernel is precomputed.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from nearfit import KernelRidge
    >>> model = KernelRidge(alpha=0.01, kernel="rbf").fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> model.predict([[1], [2]]).round()
    array([1., 4.])
    """

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "alpha": [Interval(Real, 0, None, closed="left"), "array-like"]}
    _most_exact_rows = 20_000

    def __init__(
        self,
        alpha: ArrayLike = 1,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Find the dual coefficients.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Finite numbers, or the symmetric (n_samples, n_samples) matrix if the kernel is precomputed.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The numbers to predict.
        sample_weight : float or array-like of shape (n_samples,), default=None
            How many times each row's squared error counts.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows, targets, weights = self._read(X, y, sample_weight)
        return self._solve(rows, targets, weights, checked_alphas(self.alpha), self._landmarks(rows, weights))


class KernelRidgeCV(KernelModel):
    """Kernel ridge regression that chooses its penalty on held-out rows.

    One eigendecomposition of the kernel matrix gives the exact leave-one-out predictions at every alpha. Folds take
    one more each. The kernel must be positive semi-definite.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), default=None
        The penalties to try. None takes 50, from 10 times the matrix's largest eigenvalue to 2e-8 times it.
    kernel : str or callable, default="linear"
        As in `KernelRidge`.
    gamma : float, default=None
        The scale of a named kernel. None is 1 / n_features.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial kernel.
    kernel_params : dict, default=None
        Keyword arguments for a kernel that is a function.
    cv : "loo", None, int, splitter or iterable of (train, test) index pairs, default="loo"
        How rows are held out, as in `RidgeCV`.
    loss : {"mse", "mae"}, default="mse"
        The held-out loss to minimise: the mean squared or absolute error.
    rule : {"best", "one_se"}, default="best"
        "best" takes the largest alpha at the lowest mean loss. "one_se" takes the largest within one standard
        error of that.
    n_landmarks : int, default=None
        As in `KernelRidge`, but None is exact up to 10,000 rows. With landmarks, alpha is chosen on a sample of
        2²⁶ / n_landmarks rows, and all the rows are then fitted.
    n_jobs : int, default=None
        The number of threads that compute the kernel. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    best_score_ : float
        Minus the lowest mean loss.
    selection_ : Selection
        The tuning curve, with the largest alpha first.
    dual_coef_ : ndarray of shape (n_centres,) or (n_centres, n_targets)
        The coefficient of each row of `X_fit_`, at `alpha_`.
    X_fit_ : {ndarray, sparse matrix} of shape (n_centres, n_features)
        A copy of the training rows, or of the landmarks. It has no columns if the kernel is precomputed.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from nearfit import KernelRidgeCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> KernelRidgeCV([0.001, 0.1, 10], kernel="laplacian").fit(X, y).alpha_
    0.1
    """

    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "loss": [StrOptions(set(NUMBER_LOSSES))],
        "rule": [StrOptions(set(RULES))],
    }
    _most_exact_rows = 10_000

    alpha_: float
    best_score_: float
    selection_: Selection

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        cv: UserData = "loo",
        loss: str = "mse",
        rule: str = "best",
        n_landmarks: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.cv = cv
        self.loss = loss
        self.rule = rule
        self.n_landmarks = n_landmarks
        self.n_jobs = n_jobs

    def _hold_out(
        self, X: Matrix, y: Floats, weights: Floats | None, groups: UserData, landmarks: Landmarks | None
    ) -> HeldOutRidge:
        n_rows = len(y)
        alphas = None if self.alphas is None else np.unique(checked_alphas(self.alphas))[::-1].copy()
        folds = make_folds("loo" if self.cv is None else self.cv, n_rows, groups=gathered(groups), y=y)
        most_rows = n_rows if landmarks is None else _MOST_TUNED_CELLS // len(landmarks.whitening)
        kept = _with_weight(weights, n_rows, most_rows)
        if len(kept) < n_rows:
            folds = None if folds is None else folds_with_weight(folds, kept, n_rows)
            X = X[kept][:, kept] if self._is_precomputed else X[kept]
        Y = y[kept].reshape(len(kept), -1)
        weights = None if weights is None else weights[kept]
        if landmarks is None:
            return held_out_kernel(self._lower_triangle(X), Y, weights, alphas, folds)
        return HeldOutRidge(Design(landmarks.features(X), Y, weights, intercept=False), alphas, folds)

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None, groups: UserData = None) -> Self:
        """Choose alpha on held-out rows, and then fit all the rows with it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Finite numbers, or the symmetric (n_samples, n_samples) matrix if the kernel is precomputed.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The numbers to predict.
        sample_weight : float or array-like of shape (n_samples,), default=None
            How many times each row's error counts, in the fit and when it is held out.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value are held out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows, targets, weights = self._read(X, y, sample_weight)
        landmarks = self._landmarks(rows, weights)
        held_out = self._hold_out(rows, targets, weights, groups, landmarks)
        self.selection_ = select_alpha(held_out, self.loss, leave_one_out=held_out.folds is None)
        del held_out  # Its axes are as large as the matrix that the fit needs.
        self.alpha_ = self.selection_.pick(self.rule)
        self.best_score_ = -float(self.selection_.mean.min())
        return self._solve(rows, targets, weights, np.array([self.alpha_]), landmarks)
