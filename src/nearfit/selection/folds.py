"""From the `cv` argument to lists of training and held-out rows."""

from numbers import Integral
from typing import TypeAlias

import numpy as np

from nearfit.runtime.arrays import Array, Ints, UserData

# The numbers of the training rows, and of the held-out rows.
Fold: TypeAlias = tuple[Ints, Ints]


def make_folds(
    cv: UserData,
    n_rows: int,
    *,
    classes: Ints | None = None,
    groups: UserData = None,
    y: UserData = None,
    seed: int = 0,
) -> list[Fold] | None:
    """The folds that `cv` asks for, or None for leave-one-out.

    `classes` are (n_rows,) integer codes to stratify by. A splitter object is shown `y`, or else those codes.
    With (n_rows,) `groups`, a group is never split, and "loo" leaves out one group at a time.
    """
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != (n_rows,):
            raise ValueError(f"groups must hold one value for each of the {n_rows} rows, but has shape {groups.shape}.")
    if isinstance(cv, str) and cv != "loo":
        raise ValueError(f"cv must be a number of folds, 'loo', a splitter or a list of index pairs, not {cv!r}.")
    leaves_one_out = isinstance(cv, str) or type(cv).__name__ == "LeaveOneOut"
    if leaves_one_out and groups is None:
        if n_rows < 2:
            raise ValueError(f"Leave-one-out needs at least 2 rows, but n_samples={n_rows}.")
        return None
    if leaves_one_out:
        return _dealt_folds(None, n_rows, classes, groups, seed)
    if isinstance(cv, Integral):
        return _dealt_folds(int(cv), n_rows, classes, groups, seed)
    pairs = cv
    if hasattr(cv, "split"):
        pairs = cv.split(np.empty((n_rows, 0)), classes if y is None else y, groups)
    folds = [(_checked_rows(train, n_rows), _checked_rows(test, n_rows)) for train, test in pairs]
    if not folds:
        raise ValueError("cv yielded no splits. A generator can be used only once; pass a list.")
    return folds


def count_repeats(folds: list[Fold] | None) -> float:
    """How many times, on average, the folds hold out each row that they ever do."""
    if folds is None or len(folds) == 1:
        return 1.0
    held_out = np.concatenate([test for _, test in folds])
    return len(held_out) / int(np.count_nonzero(np.bincount(held_out)))


def folds_among(folds: list[Fold], rows: Ints, n_rows: int) -> list[Fold]:
    """The folds among some of the rows, renumbered. Those left with nothing on one side go."""
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    renumbered = [(places[train], places[test]) for train, test in folds]
    among = [(train[train >= 0], test[test >= 0]) for train, test in renumbered]
    return [(train, test) for train, test in among if len(train) and len(test)]


def folds_with_weight(folds: list[Fold], kept: Ints, n_rows: int) -> list[Fold]:
    """The folds among the rows that have weight. Raises if that leaves none."""
    scorable = folds_among(folds, kept, n_rows)
    if not scorable:
        raise ValueError("No held-out row has a positive weight and rows to be predicted from, so none can be scored.")
    return scorable


def sample_rows(n_rows: int, most: int, seed: int = 0) -> Ints:
    """The numbers of all the rows or, if there are more than `most`, of that many at random. They ascend."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, most, replace=False))


def _checked_rows(rows: UserData, n_rows: int) -> Ints:
    """One side of a user's split, given as row numbers or as a mask."""
    try:
        chosen: Ints = np.arange(n_rows)[np.asarray(rows)] if len(rows) else np.empty(0, np.int64)
    except IndexError as error:
        raise ValueError(f"A split in cv does not index the {n_rows} rows: {error}") from None
    if not len(chosen):
        raise ValueError("A split in cv has no training rows or no held-out rows.")
    return chosen


def _sorted_by_class(order: Ints, class_of_unit: Ints) -> Ints:
    """Classes are ranked by where they first appear in `order`, so that renaming them changes no fold."""
    _, first_places, class_numbers = np.unique(class_of_unit[order], return_index=True, return_inverse=True)
    return order[np.argsort(first_places[class_numbers], kind="stable")]


def _dealt_folds(n_folds: int | None, n_rows: int, classes: Ints | None, groups: Array | None, seed: int) -> list[Fold]:
    """Shuffled units, which are rows or groups, are sorted by class and then dealt out like cards.

    With `n_folds` None, each unit is a fold.
    """
    unit_of = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(unit_of.max(initial=-1)) + 1
    if n_folds is None:
        n_folds = max(2, n_units)
    if n_folds < 2:
        raise ValueError(f"cv needs at least 2 folds, not {n_folds}.")
    if n_folds > n_units:
        found = f"n_samples={n_units}" if groups is None else f"there are only {n_units} groups"
        raise ValueError(f"Cannot make {n_folds} folds: {found}.")

    order: Ints = np.random.default_rng(seed).permutation(n_units)
    if groups is not None:  # The largest first, which evens out the folds' sizes.
        sizes = np.bincount(unit_of)
        order = order[np.argsort(-sizes[order], kind="stable")]
    if classes is not None:
        class_of_unit = np.empty(n_units, np.int64)
        class_of_unit[unit_of] = classes
        order = _sorted_by_class(order, class_of_unit)
    fold_of_unit = np.empty(n_units, np.int64)
    fold_of_unit[order] = np.arange(n_units) % n_folds
    fold_of = fold_of_unit[unit_of]
    return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(n_folds)]
