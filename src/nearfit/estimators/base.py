"""What all estimators share: checking input, threads, Dask output, and state that is rebuilt and never stored."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards, delayed_blocks, is_dask, remote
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
            return _predict_on_dask(self, method, X) if is_dask(X) else method(self, X)

    return cast(Method, predict)


def _predict_block(model: Any, name: str, template: Array, block: Array) -> Any:
    return getattr(model, name)(block) if len(block) else template


def _predict_on_dask(model: Any, method: Callable[..., Any], X: Any) -> Any:
    import copy

    import dask
    import dask.array as da

    if isinstance(getattr(model, "_X", None), Shards):
        # The votes are counted here, from neighbour lists that the workers return.
        result = method(model, X)
        return [da.from_array(part) for part in result] if isinstance(result, list) else da.from_array(result)
    validate_data(
        model, X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1])), reset=False, skip_check_array=True
    )
    model = copy.copy(model)
    vars(model).pop("feature_names_in_", None)
    template = method(model, np.ones((1, model.n_features_in_)))
    if isinstance(template, list):
        raise ValueError("Probabilities for several outputs do not form one Dask array. Use map_blocks.")
    sent, empty, blocks = dask.delayed(model, pure=False), template[:0], []
    sizes = [np.nan] * X.npartitions if hasattr(X, "columns") else X.chunks[0]
    for block, size in zip(delayed_blocks(X), sizes, strict=True):
        predicted = remote(_predict_block, sent, method.__name__, empty, block)
        blocks.append(da.from_delayed(predicted, (size, *empty.shape[1:]), empty.dtype))
    return da.concatenate(blocks)


def gathered(values: Any) -> Any:
    return values.compute() if is_dask(values) else values


def _require_targets(estimator: Any, y: Any) -> Any:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return gathered(y)


def _require_length(values: Array, n_rows: int) -> Array:
    if len(values) != n_rows:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(values)}]")
    return values


def number_targets(estimator: Any, y: Any, n_rows: int) -> Array:
    """float64 targets of shape (n_rows,) or (n_rows, n_outputs)."""
    y = _require_targets(estimator, y)
    if not (type(y) is np.ndarray and y.dtype == np.float64 and y.ndim in (1, 2) and y.size and np.isfinite(y).all()):
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    return _require_length(y, n_rows)


def label_targets(estimator: Any, y: Any, n_rows: int, *, many_outputs: bool) -> Array:
    """Labels of any type, of shape (n_rows,) or (n_rows, n_outputs)."""
    y = _require_targets(estimator, y)
    labels = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if labels.dtype.kind == "U" and isinstance(y, list) and labels.ndim == 1 and not all(isinstance(v, str) for v in y):
        labels = np.array(y, object)  # NumPy would turn 1 into "1" beside other strings.
    if labels.ndim != 1 and not (many_outputs and labels.ndim == 2 and labels.shape[1] > 1):
        labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind in "fc":
        check_array(labels, ensure_2d=False, input_name="y")
        if (labels != labels.round()).any():
            raise ValueError("Unknown label type: continuous. Use a regressor for fractional targets.")
    return _require_length(labels, n_rows)


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """The sorted classes, and each label's place among them."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    distinct = list(dict.fromkeys(labels.tolist()))
    if any(v is None or type(v).__name__ in ("NAType", "NaTType") or v != v for v in distinct):
        raise ValueError("Input y contains NaN or None. Leave out the rows that have no label.")
    try:
        distinct.sort()
    except TypeError:
        distinct.sort(key=lambda label: (type(label).__name__, repr(label)))
    places = {label: place for place, label in enumerate(distinct)}
    return np.fromiter(distinct, object), np.fromiter(map(places.__getitem__, labels.tolist()), np.int64, len(labels))


def row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.array(gathered(sample_weight), np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}: one weight for each row.")
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("Sample weights must be finite and not negative.")
    if not weights.any():
        raise ValueError("Sample weights are all zero; at least one must be a non-zero number.")
    return weights
