"""What all estimators share: checking rows, threads, and state that is rebuilt and never stored."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, cached_property, wraps
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from nearfit.estimators.dask_output import predict_on_dask
from nearfit.estimators.targets import misaligned
from nearfit.runtime.arrays import Array, UserData
from nearfit.runtime.shards import Shards, is_dask
from nearfit.runtime.stored import MayBeAbsent
from nearfit.runtime.threads import using_threads
from nearfit.tables.origin import Origin

Method = TypeVar("Method", bound=Callable[..., Any])


def stored_state(instance: object) -> dict[str, Any]:
    """An object's attributes, less its cached properties, which can be derived from the rest."""
    kind = type(instance)
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(kind, name, None), cached_property)
    }


def _is_plain_matrix(X: UserData) -> bool:
    """Whether X is already as `validate_data` would leave it. That function costs more than a small query."""
    return type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


class Estimator(BaseEstimator):
    """The base of every estimator. `fit` sets `n_samples_fit_` last, which marks the estimator as fitted."""

    n_samples_fit_: int
    n_features_in_: Annotated[int, MayBeAbsent]
    feature_names_in_: Annotated[Array, MayBeAbsent]
    origin_: Annotated[Origin, MayBeAbsent]  # from the command line
    _sklearn_output_config: Annotated[dict[str, str], MayBeAbsent]  # from `set_output`

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn reads the constructor's signature at every call, which costs more than a small fit."""
        return list(super()._get_param_names())

    def __getstate__(self) -> dict[str, Any]:
        return stored_state(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_samples_fit_" in vars(self)

    def _forget_derived(self) -> None:
        """Drop the cached properties, so that they are built again from the stored state."""
        for name in vars(self).keys() - stored_state(self).keys():
            delattr(self, name)

    def _forget(self) -> None:
        """Drop an earlier fit, so that nothing of it outlives the next."""
        self._forget_derived()
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("__"):
                delattr(self, name)

    def _check_state(self) -> None:
        """Raise if state that was read from a file is inconsistent. Compiled kernels do not check bounds."""
        self.get_params()
        if hasattr(self, "_parameter_constraints"):
            self._validate_params()

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _check_alignment(self, X: UserData, **others: UserData) -> None:
        """Warn of pandas arguments whose rows are in different orders. Every `fit` and `score` calls this first."""
        message = misaligned(X, **others)
        if message is not None:
            warnings.warn(message, UserWarning, stacklevel=3)

    def _check_columns(self, template: UserData, *, reset: bool) -> None:
        """Record the number and names of the columns or, without `reset`, compare them with those recorded."""
        validate_data(self, template, reset=reset, skip_check_array=True)

    def _shards(self, X: UserData, *, reset: bool) -> Shards:
        """A Dask collection as rows that stay on the workers."""
        shards = X if isinstance(X, Shards) else Shards.of(X)
        if not len(shards):
            raise ValueError("Found a Dask collection with 0 rows, while a minimum of 1 is required.")
        is_frame = hasattr(X, "columns")
        self._check_columns(X._meta if is_frame else np.empty((0, shards.shape[1])), reset=reset)
        return shards

    def _matrix(self, X: UserData, *, reset: bool, accept_sparse: bool = True) -> Any:
        """(n_rows, n_features) numbers as an array, a CSR matrix or `Shards`, not copied if they already are that.

        Finiteness is checked where the numbers are read.
        """
        if _is_plain_matrix(X):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_ and "feature_names_in_" not in vars(self):
                return X
        if isinstance(X, Shards) or is_dask(X):
            return self._shards(X, reset=reset)
        formats = "csr" if accept_sparse else False
        return validate_data(self, X, reset=reset, accept_sparse=formats, dtype="numeric", ensure_all_finite=False)


def fitting(method: Method) -> Method:
    """Wraps `fit`: checks the parameters and alignment, applies `n_jobs`, and keeps the earlier fit on failure."""
    _, *argument_names = inspect.signature(method).parameters

    @wraps(method)
    def fit(self: Estimator, *arguments: UserData, **options: UserData) -> Any:
        self._validate_params()
        named = dict(zip(argument_names, arguments, strict=False)) | options
        self._check_alignment(named.pop(argument_names[0], None), **named)
        earlier = dict(vars(self))
        self._forget()
        try:
            with using_threads(getattr(self, "n_jobs", None)):
                return method(self, *arguments, **options)
        except BaseException:
            self.__dict__ = earlier
            raise

    return cast(Method, fit)


def predicting(method: Method) -> Method:
    """Wraps a method that maps rows to rows: applies `n_jobs`, and answers a Dask collection with a Dask array."""

    @wraps(method)
    def predict(self: Estimator, X: UserData) -> Any:
        self._require_fitted()
        with using_threads(getattr(self, "n_jobs", None)):
            if is_dask(X):
                return predict_on_dask(self, method, X)
            return method(self, X)

    return cast(Method, predict)
