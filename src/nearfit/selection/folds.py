"""From the `cv` argument to lists of training and held-out rows."""

from numbers import Integral
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array

Fold = tuple[Array, Array]


def make_folds(
    cv: Any, n_rows: int, *, classes: Array | None = None, groups: Any = None, y: Any = None, seed: int = 0
) -> list[Fold] | None:
    """The (training rows, held-out rows) of each fold, or None for leave-one-out.

    `classes` are integer codes to stratify by. A splitter object is shown `y`, or else those codes.
    With `groups`, a group is never split, and "loo" leaves out one group at a time.
    """
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != (n_rows,):
            raise ValueError(f"groups must hold one value for each of the {n_rows} rows, but has shape {groups.shape}.")
    if isinstance(cv, str) and cv != "loo":
        raise ValueError(f"cv must be a number of folds, 'loo', a splitter or a list of index pairs, not {cv!r}.")
    if type(cv).__name__ == "LeaveOneOut":
        cv = "loo"
    if isinstance(cv, str) and groups is None:
        if n_rows < 2:
            raise ValueError(f"Leave-one-out needs at least 2 rows, but n_samples={n_rows}.")
        return None
    if isinstance(cv, (str, Integral)):
        fold_of = _assign(None if isinstance(cv, str) else int(cv), n_rows, classes, groups, seed)
        return [(np.flatnonzero(fold_of != f), np.flatnonzero(fold_of == f)) for f in range(fold_of.max() + 1)]
    pairs = cv.split(np.empty((n_rows, 0)), classes if y is None else y, groups) if hasattr(cv, "split") else cv
    folds = [(_checked_rows(train, n_rows), _checked_rows(test, n_rows)) for train, test in pairs]
    if not folds:
        raise ValueError("cv yielded no splits. A generator can be used only once; pass a list.")
    return folds


def sample_rows(n_rows: int, most: int, seed: int = 0) -> Array:
    """All the rows or, if there are more than `most`, that many at random, in order."""
    return (
        np.arange(n_rows)
        if n_rows <= most
        else np.sort(np.random.default_rng(seed).choice(n_rows, most, replace=False))
    )


def _checked_rows(rows: Any, n_rows: int) -> Array:
    try:
        chosen: Array = np.arange(n_rows)[np.asarray(rows)] if len(rows) else np.empty(0, np.int64)
    except IndexError as error:
        raise ValueError(f"A split in cv does not index the {n_rows} rows: {error}") from None
    if not len(chosen):
        raise ValueError("A split in cv has no training rows or no held-out rows.")
    return chosen


def _assign(n_folds: int | None, n_rows: int, classes: Array | None, groups: Array | None, seed: int) -> Array:
    """Each row's fold: shuffled rows or groups are sorted by class, then dealt out like cards."""
    unit_of = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(unit_of.max(initial=-1)) + 1
    n_folds = max(2, n_units) if n_folds is None else n_folds
    if n_folds < 2:
        raise ValueError(f"cv needs at least 2 folds, not {n_folds}.")
    if n_folds > n_units:
        found = f"n_samples={n_units}" if groups is None else f"there are only {n_units} groups"
        raise ValueError(f"Cannot make {n_folds} folds: {found}.")
    order = np.random.default_rng(seed).permutation(n_units)
    if groups is not None:
        order = order[np.argsort(-np.bincount(unit_of)[order], kind="stable")]
    if classes is not None:
        class_of_unit = np.empty(n_units, np.int64)
        class_of_unit[unit_of] = classes
        # Classes are ranked by where they first appear, so that renaming them changes no fold.
        _, first, dense = np.unique(class_of_unit[order], return_index=True, return_inverse=True)
        order = order[np.argsort(first[dense], kind="stable")]
    fold_of_unit = np.empty(n_units, np.int64)
    fold_of_unit[order] = np.arange(n_units) % n_folds
    return fold_of_unit[unit_of]
