"""Which columns are combinations of others, and so which questions about the coefficients have an answer."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg

from nearfit.linear.design import dense
from nearfit.runtime.arrays import Bools, Floats, Ints, Matrix
from nearfit.runtime.stored import Shape, require

# A row keeps to a dependency if it misses by less than this share of the values in it. float32 rows can.
_TOLERANCE = 1e-6


class Dependencies(NamedTuple):
    """About their means, X[:, dependent] = X[:, basis] @ recipes.T. A constant column's recipe is all zeros."""

    basis: Annotated[Ints, Shape("rank")]
    dependent: Annotated[Ints, Shape("n_dependent")]
    recipes: Annotated[Floats, Shape("n_dependent rank")]

    @classmethod
    def of_constants(cls, varies: Bools) -> Self:
        """Where all the columns that vary are independent."""
        (basis,) = varies.nonzero()
        (constant,) = (~varies).nonzero()
        return cls(basis, constant, np.zeros((len(constant), len(basis))))

    def _check_state(self) -> None:
        columns = np.sort(np.append(self.basis, self.dependent))
        require(np.array_equal(columns, np.arange(len(columns))), "its dependent columns are not its own")

    def is_aliased(self) -> Bools:
        """Whether each column takes part in a dependency, so that the data cannot tell its own coefficient."""
        is_aliased = np.ones(len(self.basis) + len(self.dependent), bool)
        is_aliased[self.basis] = self.recipes.any(axis=0)
        return is_aliased

    def without_constants(self) -> Self:
        """Just the dependencies that tie columns to each other."""
        ties_columns = self.recipes.any(axis=1)
        return self._replace(dependent=self.dependent[ties_columns], recipes=self.recipes[ties_columns])

    def are_kept_by(self, X: Matrix, means: Floats) -> Bools:
        """Whether each row keeps to every dependency, as the training rows do. If not, its fit is arbitrary."""
        if not len(self.dependent):
            return np.ones(X.shape[0], bool)
        own, parts = dense(X[:, self.dependent]), X[:, self.basis]
        misses = own - means[self.dependent] - parts @ self.recipes.T + self.recipes @ means[self.basis]
        shares = np.abs(self.recipes)
        sizes = np.abs(own) + abs(parts) @ shares.T + shares @ np.abs(means[self.basis])
        is_kept: Bools = (np.abs(misses) <= _TOLERANCE * sizes).all(axis=1)
        return is_kept

    def testable(self, columns: range) -> Floats:
        """Independent combinations of these columns' coefficients that the data can tell: (any, len(columns))."""
        if not len(self.dependent):
            return np.eye(len(columns))
        is_own_basis = np.isin(self.basis, columns)
        is_own_dependent = np.isin(self.dependent, columns)
        recipes = self.recipes[:, is_own_basis]
        combinations = np.zeros((recipes.shape[1], len(columns)))
        combinations[np.arange(len(combinations)), self.basis[is_own_basis] - columns.start] = 1
        combinations[:, self.dependent[is_own_dependent] - columns.start] = recipes[is_own_dependent].T

        # What another column can stand in for is lost.
        stand_ins = recipes[~is_own_dependent & recipes.any(axis=1)]
        if not len(stand_ins):
            return combinations
        kept = linalg.null_space(stand_ins / np.abs(stand_ins).max(axis=1, keepdims=True), rcond=_TOLERANCE)
        testable: Floats = kept.T @ combinations
        return testable
