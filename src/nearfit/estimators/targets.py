"""Checking targets, labels and sample weights."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import is_dask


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
