"""What all estimators share: checking rows, threads, and state that is rebuilt and never stored."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from nearfit.estimators.dask_output import predict_on_dask
from nearfit.runtime.shards import Shards, is_dask
from nearfit.runtime.threads import using_threads

Method = TypeVar("Method", bound=Callable[..., Any])


def stored_state(instance: Any) -> dict[str, Any]:
    """An object's attributes, less its cached properties, which can be derived from the rest."""
    kind = type(instance)
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(kind, name, None), cached_property)
    }


def keep_arguments(estimator: Any, arguments: dict[str, Any]) -> None:
    """Store a constructor's `locals()` unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in arguments.items() if value is not estimator})


class Estimator(BaseEstimator):
    """`fit` sets `n_samples_fit_` last, which marks the estimator as fitted."""

    n_samples_fit_: int

    def __getstate__(self) -> dict[str, Any]:
        return stored_state(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_samples_fit_" in vars(self)

    def _forget(self) -> None:
        """Drop an earlier fit, so that nothing of it outlives the next."""
        stored = stored_state(self)
        for name in list(vars(self)):
            if name not in stored or (name.endswith("_") and not name.startswith("__")):
                delattr(self, name)

    def _check_state(self) -> None:
        """Raise if state that was read from a file is inconsistent. Compiled kernels do not check bounds."""
        self.get_params()
        if hasattr(self, "_parameter_constraints"):
            self._validate_params()

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _matrix(self, X: Any, *, reset: bool, accept_sparse: bool = True) -> Any:
        """Rows of numbers, not copied if they already are that. Finiteness is checked where they are read."""
        if isinstance(X, Shards):
            validate_data(self, np.empty((0, X.shape[1])), reset=reset, skip_check_array=True)
            return X
        if is_dask(X):
            shards = Shards.of(X)
            if not len(shards):
                raise ValueError("Found a Dask collection with 0 rows, while a minimum of 1 is required.")
            validate_data(
                self,
                X._meta if hasattr(X, "columns") else np.empty((0, shards.shape[1])),
                reset=reset,
                skip_check_array=True,
            )
            return shards
        plain = type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
        if plain and reset:
            self.n_features_in_ = X.shape[1]
        if plain and X.shape[1] == self.n_features_in_ and "feature_names_in_" not in vars(self):
            return X
        formats = "csr" if accept_sparse else False
        return validate_data(self, X, reset=reset, accept_sparse=formats, dtype="numeric", ensure_all_finite=False)


def fitting(method: Method) -> Method:
    """Wraps `fit`: checks the parameters, applies `n_jobs`, and keeps the earlier fit if this one fails."""

    @wraps(method)
    def fit(self: Estimator, *arguments: Any, **options: Any) -> Any:
        self._validate_params()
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
    def predict(self: Estimator, X: Any) -> Any:
        self._require_fitted()
        with using_threads(getattr(self, "n_jobs", None)):
            return predict_on_dask(self, method, X) if is_dask(X) else method(self, X)

    return cast(Method, predict)
