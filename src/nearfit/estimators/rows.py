"""A neighbour model's training rows: reading objects, and keeping the rows safe from changes made after `fit`.

Small arrays are copied. Large ones are read in place, and a sample of them is compared before each use.
"""

import copy

import numpy as np

from nearfit.runtime.arrays import Array, Ints, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.search.metrics import Metric, RowKind
from nearfit.selection.folds import sample_rows

_MOST_COPIED_BYTES = 4 << 20
# A sample must cost little beside the search for one row, so it has fewer rows when they are long.
_SAMPLE_BYTES = 16 << 10
_FEWEST_SAMPLED = 16
_MOST_SAMPLED = 128


def is_numeric_table(X: UserData) -> bool:
    """Whether X is (n_rows, n_features) numbers, and not a list of other objects."""
    if hasattr(X, "toarray"):
        return True
    try:
        array = np.asarray(X)
    except ValueError:  # Rows of unequal length.
        return False
    return array.ndim == 2 and array.dtype.kind in "biuf"


def objects_in(X: UserData, metric: Metric) -> Array:
    """The (n_rows,) checked objects of a list, an array or a frame. A table of one column stands for that column."""
    is_one_object = isinstance(X, (str, bytes, dict)) or hasattr(X, "is_multigraph") or not np.iterable(X)
    if is_one_object:
        raise ValueError(f"Expected a list or a column of rows, but got one {type(X).__name__}. Put it in a list.")
    if hasattr(X, "columns"):
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,):
        holds_series_of_one_number = metric.row_kind is RowKind.SERIES and X.dtype != object
        if not holds_series_of_one_number:
            X = X[:, 0]
    objects = metric.objects(X)
    if not len(objects):
        raise ValueError("Found 0 rows, while a minimum of 1 is required.")
    return objects


def copy_values(item: UserData) -> UserData:
    """A copy of the arrays, sets and other mutable values in `item`.

    Hashable objects are shared: they cannot change, or else a user's metric may know them by identity.
    """
    kind = type(item)
    if kind in (list, tuple):
        return kind(map(copy_values, item))
    if kind is dict:
        return {key: copy_values(value) for key, value in item.items()}
    return copy.copy(item) if kind.__hash__ is None else item


def _arrays_of(X: Matrix | Shards) -> list[Array]:
    """The arrays that hold a matrix's numbers. Objects and rows on Dask's workers have none."""
    if isinstance(X, np.ndarray):
        return [] if X.dtype == object else [np.asarray(X)]
    return [] if isinstance(X, Shards) else [X.data, X.indices]


def _is_small(arrays: list[Array]) -> bool:
    return sum(array.nbytes for array in arrays) <= _MOST_COPIED_BYTES


def rows_to_keep(X: Matrix | Shards, metric: Metric) -> Matrix | Shards:
    """A copy of checked rows, unless they are a large matrix. X and its flags are never changed."""
    if isinstance(X, Shards):
        return X
    if not isinstance(X, np.ndarray):
        # A shallow copy, since SciPy's methods replace a matrix's arrays. It can also be asked its format harmlessly.
        shared = copy.copy(X)
        # Many of those methods sort an unsorted matrix in place, which would look like a change.
        return shared.copy() if _is_small(_arrays_of(X)) or not shared.has_canonical_format else shared
    if X.dtype == object:
        # Checked strings and graphs are immutable.
        can_change = metric.is_callable or metric.row_kind is RowKind.SERIES
        return np.fromiter(map(copy_values, X), object, len(X)) if can_change else X
    return np.array(X, order="C") if X.nbytes <= _MOST_COPIED_BYTES else X.view()


def _sampled_rows(array: Array) -> Ints:
    """The first row, the last, and some at random, which no regular pattern of changes can miss."""
    count = min(max(_SAMPLE_BYTES // array[:1].nbytes, _FEWEST_SAMPLED), _MOST_SAMPLED)
    return np.union1d(sample_rows(len(array), count), [0, len(array) - 1])


class RowSample:
    """The bytes of a fixed sample of a large matrix's rows or, if it is sparse, of its entries."""

    def __init__(self, X: Matrix | Shards) -> None:
        self._samples: list[tuple[Array, Ints, bytes]] = []
        arrays = _arrays_of(X)
        if not _is_small(arrays):
            for array in arrays:
                rows = _sampled_rows(array)
                self._samples.append((array, rows, array[rows].tobytes()))

    def require_unchanged(self) -> None:
        """Raise if the sample is not as it was."""
        for array, rows, original in self._samples:
            if array[rows].tobytes() != original:
                raise ValueError(
                    "The training array X was changed in place after fit. An array this large is not copied, "
                    "so the model has lost its rows. Fit again, on X.copy() if X must go on changing."
                )
