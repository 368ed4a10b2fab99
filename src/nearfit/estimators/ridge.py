"""Ridge regression and classification at a given penalty."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_sample_weight

from nearfit.estimators.base import fitting
from nearfit.estimators.linear_base import (
    SHARED_CONSTRAINTS,
    LinearModel,
    checked_alphas,
    require_numbers,
)
from nearfit.estimators.linear_classifier import LinearClassifier
from nearfit.estimators.linear_growing import GrowingLinear
from nearfit.estimators.targets import label_targets, row_weights
from nearfit.linear.design import Design
from nearfit.linear.running import RunningSums
from nearfit.linear.solve import Solution, solve, solve_positive
from nearfit.runtime.arrays import Array, Floats, UserData

_CONSTRAINTS: dict[str, Any] = {
    **SHARED_CONSTRAINTS,
    "positive": ["boolean"],
    "alpha": [Interval(Real, 0, None, closed="left"), "array-like"],
}


class Penalised(LinearModel):
    """A linear model with one given alpha, or one for each target."""

    alpha: UserData
    positive: bool

    dof_: float | Floats
    n_iter_: int

    def _solve_each(self, n_targets: int, solve_for: Callable[[float, slice], Solution]) -> list[Solution]:
        """One solution for all the targets, or one for each. `solve_for` takes an alpha and some of the targets."""
        alphas = checked_alphas(self.alpha).tolist()
        self.n_iter_ = 1
        if len(alphas) == 1:
            solution = solve_for(alphas[0], slice(None))
            self.dof_ = solution.dof
            return [solution]
        if len(alphas) != n_targets:
            raise ValueError(f"There are {n_targets} targets but {len(alphas)} values of alpha.")
        solutions = [solve_for(alpha, slice(target, target + 1)) for target, alpha in enumerate(alphas)]
        self.dof_ = np.array([solution.dof for solution in solutions], np.float64)
        return solutions

    def _solve(self, design: Design) -> list[Solution]:
        solver = solve_positive if self.positive else solve
        return self._solve_each(
            design.n_targets,
            lambda alpha, targets: solver(self._design(design.X, design.Y[:, targets], design.weights), alpha),
        )

    def _check_state(self) -> None:
        super()._check_state()
        require_numbers("dof_", self.dof_, (), self._target_shape)


class Ridge(Penalised, GrowingLinear):
    """Least squares with a penalty on the size of the coefficients.

    Minimises ‖Xw + b - y‖² + alpha ‖w‖² over the coefficients w and the intercept b. A penalty λ on the mean squared
    error of n rows is alpha = nλ. The rows or the columns must number at most 30,000, unless X is sparse.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty, or one for each target. It may not be negative, and 0 is least squares.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised. Beside one, a column that varies only by rounding
        counts as constant, and gets a coefficient of 0.
    copy_X : bool, default=True
        Accepted as in scikit-learn, and ignored: X is never changed.
    max_iter : int, default=None
        Accepted as in scikit-learn, and ignored.
    tol : float, default=1e-4
        Accepted as in scikit-learn, and ignored: the answer always has full accuracy.
    solver : str, default="auto"
        Accepted as in scikit-learn, and ignored: the fastest method that is accurate for the data is used.
    positive : bool, default=False
        Whether to forbid negative coefficients.
    random_state : int or RandomState, default=None
        Accepted as in scikit-learn, and ignored: nothing is random.
    n_jobs : int, default=None
        The number of threads that pass over the rows. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. They have two axes if there are several targets.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.0 if none is fitted.
    dof_ : float or ndarray of shape (n_targets,)
        The degrees of freedom, Σ s² / (s² + alpha) over the singular values s of X, for each alpha given. NaN with
        `positive`, and for sparse data of over 2,000 rows and columns that is solved by iteration.
    n_iter_ : int
        Always 1.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from nearfit import Ridge
    >>> model = Ridge(alpha=2).fit([[-1], [1]], [7, 13])
    >>> model.coef_.round(2), round(model.dof_, 2)
    (array([1.5]), 0.5)
    >>> model.predict([[2]]).round(2)
    array([13.])
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Find the coefficients.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            Finite numbers. X is never changed, and a NumPy array or memory map is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error. None gives every row 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        design, _ = self._read(X, y, sample_weight, may_iterate=not self.positive)
        solutions = self._solve(design)
        self._adopt(solutions, design.n_rows, one_target=design.n_targets == 1)
        self._keep_sums(design, solutions[0].summary if len(solutions) == 1 else None)
        return self

    def _solve_from(self, sums: RunningSums, *, is_flat: bool) -> None:
        solutions = self._solve_each(sums.n_targets, partial(sums.solve, positive=self.positive))
        self._adopt(solutions, sums.n_rows, one_target=sums.n_targets == 1)


def _has_many_columns(y: UserData) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and bool(shape[1] > 1)


class RidgeClassifier(Penalised, LinearClassifier):
    """Classification by ridge regression on a target for each class: +1 for its rows, and -1 for the others.

    The rows or the columns must number at most 30,000, unless X is sparse.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty, or one for each target. It may not be negative, and 0 is least squares.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised. Beside one, a column that varies only by rounding
        counts as constant, and gets a coefficient of 0.
    copy_X : bool, default=True
        Accepted as in scikit-learn, and ignored: X is never changed.
    max_iter : int, default=None
        Accepted as in scikit-learn, and ignored.
    tol : float, default=1e-4
        Accepted as in scikit-learn, and ignored: the answer always has full accuracy.
    class_weight : dict or "balanced", default=None
        The weight of each label's rows. "balanced" gives every class the same total.
    solver : str, default="auto"
        Accepted as in scikit-learn, and ignored: the fastest method that is accurate for the data is used.
    positive : bool, default=False
        Whether to forbid negative coefficients.
    random_state : int or RandomState, default=None
        Accepted as in scikit-learn, and ignored: nothing is random.
    n_jobs : int, default=None
        The number of threads that pass over the rows. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_features) or (n_features,)
        The coefficients. Two classes have only the second's.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercepts, or 0.0 if none is fitted.
    dof_ : float or ndarray of shape (n_targets,)
        The degrees of freedom for each alpha given, or NaN if the solver does not find them.
    n_iter_ : int
        Always 1.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names. Present only if X was a frame whose names are all strings.
    n_samples_fit_ : int
        The number of training rows.

    See Also
    --------
    RidgeClassifierCV : Chooses alpha itself, and gives probabilities.

    Examples
    --------
    >>> from nearfit import RidgeClassifier
    >>> RidgeClassifier().fit([[0], [1], [5], [6]], ["low", "low", "high", "high"]).predict([[2], [4]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "class_weight": [dict, StrOptions({"balanced"}), None]}
    _has_many_labels: bool

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: dict[UserData, float] | str | None = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.class_weight = class_weight
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Find the coefficients.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            Finite numbers. X is never changed, and a NumPy array or memory map is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            Labels of any type, of at least two classes; or 0 and 1 for each of several labels that a row may have.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error. None gives every row 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._has_many_labels = _has_many_columns(y)
        read = self._read_many_labels if self._has_many_labels else self._read_labels
        design, *_ = read(X, y, sample_weight, may_iterate=not self.positive)
        self._adopt(self._solve(design), design.n_rows, one_target=design.n_targets == 1)
        return self

    def _read_many_labels(
        self, X: UserData, y: UserData, sample_weight: UserData, *, may_iterate: bool
    ) -> tuple[Design]:
        rows = self._training_matrix(X, may_iterate=may_iterate)
        flags = label_targets(self, y, rows.shape[0], many_outputs=True)
        if not np.isin(flags, (0, 1)).all():
            raise ValueError("Unknown label type: a y of several columns must hold only 0 and 1.")
        self.classes_ = np.arange(flags.shape[1])
        weights = row_weights(sample_weight, len(flags))
        if self.class_weight is not None:
            weights = compute_sample_weight(self.class_weight, flags) * (1 if weights is None else weights)
        return (self._design(rows, np.where(flags, 1.0, -1.0), weights),)

    def _labels_of(self, scores: Floats) -> Array:
        return (scores > 0).astype(np.int64) if self._has_many_labels else super()._labels_of(scores)

    @property
    def _n_targets(self) -> int:
        return len(self.classes_) if self._has_many_labels else super()._n_targets

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
