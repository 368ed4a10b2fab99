"""Predictions for a Dask collection, as a Dask array."""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from nearfit.runtime.arrays import Array, UserData
from nearfit.runtime.shards import Shards, delayed_blocks, remote

# Dask is optional, so its class cannot be named here.
DaskArray: TypeAlias = Any
# An unbound method such as `predict`. With several outputs, `predict_proba` returns a list.
Predict: TypeAlias = Callable[[BaseEstimator, UserData], Array | list[Array]]


def predict_on_dask(model: BaseEstimator, method: Predict, X: UserData) -> DaskArray:
    """`method(model, X)` for a Dask array or data frame X of shape (n_rows, n_features)."""
    if isinstance(getattr(model, "_X", None), Shards):
        return _predict_now(model, method, X)
    return _predict_lazily(model, method, X)


def _predict_now(model: BaseEstimator, method: Predict, X: UserData) -> DaskArray:
    """The training rows are on the workers. The votes are counted here, from the neighbours that they return."""
    import dask.array as da

    result = method(model, X)
    if isinstance(result, list):
        return [da.from_array(output) for output in result]
    return da.from_array(result)


def _predict_block(model: BaseEstimator, method_name: str, no_rows: Array, block: Array) -> Array:
    return getattr(model, method_name)(block) if len(block) else no_rows


def _predict_lazily(model: BaseEstimator, method: Predict, X: UserData) -> DaskArray:
    """Send the model to each block of X."""
    import dask
    import dask.array as da

    is_frame = hasattr(X, "columns")
    blocks = delayed_blocks(X)
    sizes = [np.nan] * len(blocks) if is_frame else X.chunks[0]

    # Column names are checked once, here, because the blocks reach the model as plain arrays.
    header = X._meta if is_frame else np.empty((0, X.shape[1]))
    validate_data(model, header, reset=False, skip_check_array=True)
    model = copy.copy(model)
    vars(model).pop("feature_names_in_", None)

    example = method(model, np.ones((1, model.n_features_in_)))
    if isinstance(example, list):
        raise ValueError("Probabilities for several outputs do not form one Dask array. Use map_blocks.")
    delayed_model = dask.delayed(model, pure=False)
    predictions = []
    for block, size in zip(blocks, sizes, strict=True):
        predicted = remote(_predict_block, delayed_model, method.__name__, example[:0], block)
        predictions.append(da.from_delayed(predicted, (size, *example.shape[1:]), example.dtype))
    return da.concatenate(predictions)
