"""`partial_fit` for `Ridge` and `LinearRegression`."""

import copy
from typing import Annotated, Self

from nearfit.estimators.linear_base import LinearRegressor
from nearfit.estimators.targets import number_targets, row_weights
from nearfit.linear.design import Design
from nearfit.linear.running import RunningSums
from nearfit.linear.summaries import Summary
from nearfit.runtime.arrays import UserData
from nearfit.runtime.stored import MayBeAbsent, require
from nearfit.runtime.threads import using_threads


class GrowingLinear(LinearRegressor):
    """A linear regressor that keeps the sums of its rows, and so can take more."""

    n_jobs: int | None

    _sums: Annotated[RunningSums | None, MayBeAbsent]  # None if they were too large to keep; format 1 has none

    def _keep_sums(self, design: Design, summary: Summary | None) -> None:
        self._sums = RunningSums.kept_by_fit(design, summary)

    def _solve_from(self, sums: RunningSums, *, is_flat: bool) -> None:
        """Become fitted from the sums alone. `is_flat` says that y has one axis."""
        raise NotImplementedError

    def _add_rows(self, X: UserData, y: UserData, sample_weight: UserData) -> None:
        is_first = not self.__sklearn_is_fitted__()
        earlier = None if is_first else getattr(self, "_sums", None)
        if not is_first and earlier is None:
            raise ValueError(
                "This model kept no sums to add rows to, since it has too many columns or was saved by nearfit 0.1. "
                "Give the earlier rows to partial_fit on a new model first."
            )
        rows = self._matrix(X, reset=is_first)
        targets = number_targets(self, y, rows.shape[0])
        design = self._design(rows, targets, row_weights(sample_weight, len(targets)))
        if earlier is not None and (earlier.n_targets, earlier.intercept) != (design.n_targets, design.intercept):
            raise ValueError(
                f"The earlier rows had {earlier.n_targets} targets and fit_intercept={earlier.intercept}, "
                f"but these have {design.n_targets} and {design.intercept}."
            )
        self._sums = RunningSums.of(design) if earlier is None else earlier.plus(design)
        self._solve_from(self._sums, is_flat=targets.ndim == 1 if is_first else not self._target_shape)

    def partial_fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Add rows. The answer is then that of one `fit` on all the rows so far, to rounding.

        The model keeps only sums, whose size is the square of the number of columns. `fit` keeps them up to 2,048
        columns, or up to 256 if the columns outnumber the rows. Past that, start with this method.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            In the same columns as the earlier rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error. None gives every row 1.

        Returns
        -------
        self
            The fitted estimator. After an error it is as it was.

        Raises
        ------
        ValueError
            If the columns are so nearly dependent that sums would give fewer than about six digits.
        """
        self._validate_params()
        self._check_alignment(X, y=y, sample_weight=sample_weight)
        grown = copy.copy(self)
        with using_threads(self.n_jobs):
            grown._add_rows(X, y, sample_weight)
        self.__dict__ = grown.__dict__
        return self

    def _check_state(self) -> None:
        super()._check_state()
        sums = getattr(self, "_sums", None)
        require(sums is None or sums.width == self._width, "its sums do not match its columns")
