"""Checking what comes with the rows: targets, labels, sample weights and groups."""

import sys

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.runtime.shards import is_dask
from nearfit.runtime.text import counted


def gathered(values: UserData) -> UserData:
    """A Dask collection computed into memory, or anything else unchanged."""
    return values.compute() if is_dask(values) else values


def _is_reordering(index: UserData, other: UserData) -> bool:
    """Whether two pandas indexes hold the same labels, each as often, in different orders."""
    if len(index) != len(other) or index.equals(other):
        return False
    codes, _ = index.to_flat_index().append(other.to_flat_index()).factorize()
    own_codes, other_codes = np.split(codes, 2)
    same_labels = np.array_equal(np.sort(own_codes), np.sort(other_codes))
    return same_labels and not np.array_equal(own_codes, other_codes)


def misaligned(X: UserData, **others: UserData) -> str | None:
    """A message if pandas arguments hold the same index labels in different orders, and otherwise None.

    Rows are matched by position, so such arguments almost surely pair each row with another row's value.
    `others` are named as the user knows them: y, sample_weight, groups. Those without an index are skipped.
    """
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return None
    arguments = {"X": X, **others}
    indexed = [name for name, value in arguments.items() if isinstance(value, (pandas.DataFrame, pandas.Series))]
    for name in indexed[1:]:
        first = indexed[0]
        if _is_reordering(arguments[first].index, arguments[name].index):
            return (
                f"{first} and {name} have the same index labels in different orders, but rows are matched by position. "
                f"Pass {name}.loc[{first}.index] to match them by label, or {name}.to_numpy() if the order is right."
            )
    return None


def _given_targets(estimator: object, y: UserData) -> UserData:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return gathered(y)


def _require_length(values: Array, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(values)}]")


def _needs_no_conversion(y: UserData) -> bool:
    """Whether y is already as `check_array` would leave it. That function costs more than a small fit."""
    is_float_array = type(y) is np.ndarray and y.dtype == np.float64
    return bool(is_float_array and y.ndim in (1, 2) and y.size and np.isfinite(y).all())


def number_targets(estimator: object, y: UserData, n_rows: int) -> Floats:
    """Finite float64 targets of shape (n_rows,) or (n_rows, n_outputs). They may share memory with y."""
    y = _given_targets(estimator, y)
    numbers: Floats = y
    if not _needs_no_conversion(y):
        numbers = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        n_gaps = int(np.isnan(numbers).sum())
        if n_gaps:
            name = f" {y.name!r}" if isinstance(getattr(y, "name", None), str) and y.name else ""
            raise ValueError(
                f"Input y contains NaN. The target{name} has {counted(n_gaps, 'gap')}; leave those rows out."
            )
    _require_length(numbers, n_rows)
    return numbers


def _as_label_array(y: UserData) -> Array:
    labels = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    became_strings = isinstance(y, list) and labels.ndim == 1 and labels.dtype.kind == "U"
    if became_strings and not all(isinstance(label, str) for label in y):
        return np.array(y, object)  # NumPy would turn 1 into "1" beside other strings.
    return labels


def label_targets(estimator: object, y: UserData, n_rows: int, *, many_outputs: bool) -> Array:
    """Labels of any type, of shape (n_rows,) or, if `many_outputs` allows it, (n_rows, n_outputs)."""
    labels = _as_label_array(_given_targets(estimator, y))
    has_many_outputs = labels.ndim == 2 and labels.shape[1] > 1
    if labels.ndim != 1 and not (many_outputs and has_many_outputs):
        labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind in "fc":
        check_array(labels, ensure_2d=False, input_name="y")
        if (labels != labels.round()).any():
            raise ValueError("Unknown label type: continuous. Use a regressor for fractional targets.")
    _require_length(labels, n_rows)
    return labels


def _is_missing(label: object) -> bool:
    return label is None or type(label).__name__ in ("NAType", "NaTType") or label != label


def encode_labels(labels: Array) -> tuple[Array, Ints]:
    """The (n_classes,) sorted classes, and each label's place among them, of shape (n_rows,)."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    classes = list(dict.fromkeys(labels.tolist()))
    if any(map(_is_missing, classes)):
        raise ValueError("Input y contains NaN or None. Leave out the rows that have no label.")
    try:
        classes.sort()
    except TypeError:  # Labels of mixed types.
        classes.sort(key=lambda label: (type(label).__name__, repr(label)))
    code_of = {label: code for code, label in enumerate(classes)}
    codes = np.fromiter(map(code_of.__getitem__, labels.tolist()), np.int64, len(labels))
    return np.fromiter(classes, object), codes


def group_codes(groups: UserData, n_rows: int) -> Ints:
    """A code for each row's group. A row with none is an error."""
    labels = column_or_1d(_as_label_array(gathered(groups)), input_name="groups")
    _require_length(labels, n_rows)
    n_gaps = sum(map(_is_missing, labels.tolist())) if labels.dtype == object else int((labels != labels).sum())
    if n_gaps:
        raise ValueError(f"groups has {counted(n_gaps, 'gap')}. Give every row a group, or leave those rows out.")
    return encode_labels(labels)[1]


def encode_outputs(labels: Array) -> tuple[bool, Array | list[Array], Ints]:
    """Whether there are several outputs, the classes of the one or of each, and the (n_rows, n_outputs) codes."""
    classes, codes = zip(*map(encode_labels, labels.reshape(len(labels), -1).T), strict=True)
    has_many = labels.ndim == 2
    return has_many, list(classes) if has_many else classes[0], np.column_stack(codes)


def row_weights(sample_weight: UserData, n_rows: int) -> Floats | None:
    """A checked float64 copy of the weights, of shape (n_rows,), or None if none were given."""
    if sample_weight is None:
        return None
    weights = np.array(gathered(sample_weight), np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}: one weight for each row.")
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("Sample weights must be finite and not negative.")
    if not weights.any():
        raise ValueError("Sample weights are all zero; at least one must be a non-zero number.")
    return weights
