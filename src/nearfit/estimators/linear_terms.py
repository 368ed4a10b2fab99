"""Lets `LinearRegression` read a table with categories and dates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np

from nearfit.estimators.linear_growing import GrowingLinear
from nearfit.linear.design import NotFiniteError
from nearfit.regression.terms import Category, Terms, refuse_gaps
from nearfit.runtime.arrays import Floats, UserData
from nearfit.runtime.shards import is_dask
from nearfit.runtime.stored import MayBeAbsent, require
from nearfit.tables.columns import Column
from nearfit.tables.memory import has_names, is_frame_of_numbers, learn_table


def _is_in_memory_table(X: UserData) -> bool:
    return has_names(X) and not is_dask(X)


@contextmanager
def naming_gaps(X: UserData) -> Iterator[None]:
    """A frame of numbers is read in place, so its gaps are counted only once one has shown."""
    try:
        yield
    except NotFiniteError:
        if _is_in_memory_table(X):
            refuse_gaps(learn_table(X)[0])
        raise


class TermsReader(GrowingLinear):
    """A linear regressor whose coefficients belong to terms, of which a column may have several."""

    _terms: Annotated[Terms | None, MayBeAbsent] = None  # None if X was a matrix, or a frame of numbers

    def _matrix(self, X: UserData, *, reset: bool, accept_sparse: bool = True) -> Any:
        if reset:
            self._terms = None
        if reset and _is_in_memory_table(X) and not is_frame_of_numbers(X):
            self._terms, table = Terms.learn(X, intercept=bool(self.fit_intercept))
            self.n_features_in_ = len(table.columns)
            self.feature_names_in_ = np.array(list(table.columns), object)
            return self._terms.matrix(table)
        if self._terms is None:
            return super()._matrix(X, reset=reset, accept_sparse=accept_sparse)
        return self._terms.matrix(self._terms.read(X, type(self).__name__))

    def _scores(self, X: UserData) -> Floats:
        with naming_gaps(X):
            return super()._scores(X)

    @property
    def _width(self) -> int:
        return self.n_features_in_ if self._terms is None else self._terms.width

    @property
    def _categories(self) -> dict[str, Category]:
        return {} if self._terms is None else self._terms.categories

    @property
    def _category_places(self) -> dict[str, range]:
        return {} if self._terms is None else {name: self._terms.places[name] for name in self._categories}

    @property
    def terms_(self) -> list[str]:
        """The names that go with `coef_`."""
        self._require_fitted()
        return self._feature_names() if self._terms is None else list(self._terms.names)

    @property
    def reference_levels_(self) -> dict[str, str]:
        """For each category, the level against which the others are measured."""
        self._require_fitted()
        return {name: own.labels[0] for name, own in self._categories.items() if own.has_reference}

    @property
    def columns_(self) -> list[Column]:
        """How each column of a table was read. Empty if X was a matrix, or a frame of numbers."""
        self._require_fitted()
        return [] if self._terms is None else self._terms.columns

    def unusable_rows(self, X: UserData) -> dict[int, str]:
        """Find the rows of a table that `predict` would refuse: those with a gap, or a level that `fit` never saw.

        Parameters
        ----------
        X : data frame, dict of columns or list of dicts
            In the columns that `fit` was given.

        Returns
        -------
        dict of int to str
            Each such row's number, from 0, with the reason.
        """
        self._require_fitted()
        terms = self._terms or Terms([Column(name, "number") for name in self.terms_], {}, {})
        return terms.faults(terms.read(X, type(self).__name__))

    def _check_state(self) -> None:
        super()._check_state()
        require(self._terms is None or len(self._terms.columns) == self.n_features_in_, "its terms lack a column")
