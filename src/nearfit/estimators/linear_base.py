"""What the linear estimators share: reading the rows, holding coefficients, and scoring with them."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags

from nearfit.estimators.base import Estimator, predicting
from nearfit.estimators.scoring import Regressor
from nearfit.estimators.targets import number_targets, row_weights
from nearfit.linear.design import Design
from nearfit.linear.limits import require_factorable
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import Solution
from nearfit.runtime.arrays import Array, Floats, Matrix, UserData
from nearfit.runtime.shards import Shards

SHARED_CONSTRAINTS: dict[str, Any] = {"fit_intercept": ["boolean"], "n_jobs": [Integral, None]}


def checked_alphas(alphas: ArrayLike) -> Floats:
    """One or more penalties, as an (n_alphas,) array."""
    values = np.ravel(np.asarray(alphas, np.float64))
    if not (len(values) and np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(f"Each alpha must be a finite number that is not negative, but got {alphas!r}.")
    return values


def require_numbers(name: str, value: object, *shapes: tuple[int, ...], finite: bool = False) -> None:
    """Raise a ValueError unless a loaded attribute is a number or a float array, of one of the shapes."""
    is_float_array = isinstance(value, np.ndarray) and value.dtype == np.float64
    if not (is_float_array or isinstance(value, (int, float))):
        raise ValueError(f"its {name} does not hold numbers")
    numbers = np.asarray(value, np.float64)
    if numbers.shape not in shapes:
        raise ValueError(f"its {name} has shape {numbers.shape}, not {shapes[0]}")
    if finite and not np.isfinite(numbers).all():
        raise ValueError(f"its {name} is not finite")


def _scores_of_block(coefficients: Floats, intercepts: float | Floats, X: Matrix) -> Floats:
    """The scores, unless X holds NaN or infinity. That shows in the scores, so X is seldom read again."""
    with np.errstate(invalid="ignore", over="ignore"):
        scores = linear_scores(X, coefficients, intercepts)
    # Some BLAS builds skip zero coefficients, and so would hide a NaN.
    if not (np.isfinite(scores).all() and coefficients.all()):
        no_targets = np.empty((X.shape[0], 0))
        Design(X, no_targets, weights=None, intercept=False).require_finite()
    return scores


def checked_scores(X: Matrix | Shards, coefficients: Floats, intercepts: float | Floats) -> Floats:
    """X @ coefficients + intercepts. NaN or infinity in X is an error."""
    score = partial(_scores_of_block, coefficients, intercepts)
    return X.gather(score) if isinstance(X, Shards) else score(X)


class LinearModel(Estimator):
    """An estimator whose scores are X @ coef_.T + intercept_."""

    fit_intercept: bool

    coef_: Floats
    intercept_: float | Floats

    def _training_matrix(self, X: UserData, *, may_iterate: bool = False) -> Matrix | Shards:
        """X as numbers. Too large an X is refused from its shape, unless it is sparse and the solver `may_iterate`."""
        shape: tuple[Any, ...] = getattr(X, "shape", ())
        is_known = len(shape) == 2 and isinstance(shape[0], int) and isinstance(shape[1], int)
        if is_known and not (may_iterate and sparse.issparse(X)):
            require_factorable(*shape)
        return self._matrix(X, reset=True)

    def _design(self, X: Matrix | Shards, y: Floats, weights: Floats | None) -> Design:
        return Design(X, y.reshape(len(y), -1), weights, bool(self.fit_intercept))

    def _adopt(self, solutions: Sequence[Solution], n_rows: int, *, one_target: bool) -> None:
        """Become fitted, with the solutions' targets side by side. `one_target` drops the axis of the targets."""
        coefficients = np.concatenate([solution.coefficients.T for solution in solutions])
        intercepts = np.concatenate([solution.intercepts for solution in solutions])
        self.coef_ = np.ascontiguousarray(coefficients[0] if one_target else coefficients)
        self.intercept_ = intercepts[0] if one_target else intercepts
        if not self.fit_intercept:
            self.intercept_ = 0.0
        self.n_samples_fit_ = n_rows

    def _scores(self, X: UserData) -> Floats:
        """Of shape (n_queries,) or (n_queries, n_targets), as `coef_` has one axis or two."""
        return checked_scores(self._matrix(X, reset=False), self.coef_.T, self.intercept_)

    @property
    def _width(self) -> int:
        """The number of coefficients for each target."""
        return self.n_features_in_

    def _feature_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{column}" for column in range(self.n_features_in_)]

    @property
    def _target_shape(self) -> tuple[int, ...]:
        """(n_targets,), or () where `coef_` has no axis for them."""
        return self.coef_.shape[:-1]

    def _check_state(self) -> None:
        super()._check_state()
        if not (isinstance(self.coef_, np.ndarray) and self.coef_.ndim in (1, 2) and self.coef_.size):
            raise ValueError("its coef_ is not a row or a matrix of numbers")
        require_numbers("coef_", self.coef_, (*self._target_shape, self._width), finite=True)
        require_numbers("intercept_", self.intercept_, self._target_shape, (), finite=True)
        if np.shape(self._feature_names()) != (self.n_features_in_,):
            raise ValueError("its feature_names_in_ does not name each column")
        if not (isinstance(self.n_samples_fit_, int) and self.n_samples_fit_ > 0):
            raise ValueError("its n_samples_fit_ is not a count of rows")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(MultiOutputMixin, Regressor, LinearModel):
    """A linear model whose scores are its predictions."""

    def _read(
        self, X: UserData, y: UserData, sample_weight: UserData, *, may_iterate: bool = False
    ) -> tuple[Design, Array]:
        """The checked design, and y in its own shape: (n_rows,) or (n_rows, n_targets)."""
        rows = self._training_matrix(X, may_iterate=may_iterate)
        n_rows = rows.shape[0]
        targets = number_targets(self, y, n_rows)
        return self._design(rows, targets, row_weights(sample_weight, n_rows)), targets

    def _one_design_per_target(self, design: Design) -> list[Design]:
        return [self._design(design.X, y, design.weights) for y in design.Y.T]

    @predicting
    def predict(self, X: UserData) -> Floats:
        """Predict with the linear model: X @ coef_.T + intercept_.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_queries, n_features)
            Finite numbers, in the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
            The predictions, in float64. A Dask collection gets a Dask array.
        """
        return self._scores(X)
