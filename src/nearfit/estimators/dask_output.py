"""Predictions for a Dask collection, as a Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards, delayed_blocks, remote


def _predict_block(model: Any, name: str, template: Array, block: Array) -> Any:
    return getattr(model, name)(block) if len(block) else template


def predict_on_dask(model: Any, method: Callable[..., Any], X: Any) -> Any:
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
