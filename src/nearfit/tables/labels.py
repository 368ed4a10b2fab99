"""A target's values: whether they are classes or numbers, and which class each label means."""

from numbers import Real

import numpy as np

from nearfit.runtime.arrays import Array, Ints
from nearfit.runtime.text import abridged
from nearfit.tables.notes import Note, Setting
from nearfit.tables.spelling import case_matters, category_key, with_synonyms
from nearfit.tables.table import Text

CLASSIFICATION = "classification"
REGRESSION = "regression"
UNKNOWN_CLASS = -1
MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_OF_A_CLASS = 3
# Codes are evenly used if none is this many times as common as another.
_MOST_IMBALANCE = 20
# Fewer rows than this could all belong to a class that was too rare to be seen.
_FEWEST_TO_JUDGE = 20


def _numbers_in(y: Array) -> Array | None:
    """A target's values without the gaps, or None if they are not numbers."""
    if y.dtype == object and all(isinstance(value, Real) and not isinstance(value, bool) for value in y.flat):
        y = y.astype(np.float64)
    return y[~np.isnan(y)] if y.dtype.kind in "iuf" else None


def are_whole(values: Array) -> bool:
    """Whether there are numbers, and all are whole and small enough to be held exactly."""
    if values.dtype.kind in "iu":
        return bool(len(values))
    return bool(len(values) and (values == values.round()).all() and float(np.abs(values).max()) < 2**53)


def infer_task(y: Array) -> str:
    """Whether a target holds classes or numbers.

    Text and flags are classes, and fractions are numbers. Whole numbers are classes if they have few values, or if
    they are evenly used codes that count up from 0 or 1.

    Parameters
    ----------
    y : ndarray of shape (n_rows,)
        NaN is ignored.

    Returns
    -------
    {"classification", "regression"}
    """
    values = _numbers_in(y)
    if values is None:
        return CLASSIFICATION
    if not are_whole(values):
        return REGRESSION
    distinct, counts = np.unique(values, return_counts=True)
    are_repeated = len(values) >= _FEWEST_ROWS_OF_A_CLASS * len(distinct)
    are_few = len(distinct) <= 2 or (len(distinct) <= MOST_NUMBERED_CLASSES and are_repeated)
    count_up = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    are_evenly_used = counts.min() >= max(_FEWEST_ROWS_OF_A_CLASS, counts.max() / _MOST_IMBALANCE)
    return CLASSIFICATION if are_few or (count_up and are_evenly_used) else REGRESSION


def task_notes(y: Array, task: str) -> list[Note]:
    """A note of the inferred task, if the target is whole numbers and so could have been the other."""
    values = _numbers_in(y)
    if values is None or not are_whole(values):
        return []
    other = REGRESSION if task == CLASSIFICATION else CLASSIFICATION
    fact = f"The target is whole numbers with {len(np.unique(values)):,} distinct values, so this is {task}."
    return [Note(fact, "{} overrides.", (Setting("task", other),))]


def one_spelling(cells: Text) -> Text:
    """The column with each category in its most common spelling, or of equally common ones the first in order."""
    counts = dict(zip(cells.distinct, cells.counts().tolist(), strict=True))
    used = [cell for cell, count in counts.items() if count]
    keep_case = case_matters(used)
    keys = {cell: category_key(cell, keep_case) for cell in used}
    usual: dict[str, str] = {}
    for cell in sorted(used, key=lambda cell: (-counts[cell], cell)):
        usual.setdefault(keys[cell], cell)
    if len(usual) == len(used):
        return cells
    return Text.from_codes(cells.codes, [usual[keys[cell]] if cell in keys else None for cell in cells.distinct])


def match_classes(labels: Array, classes: Array) -> Ints:
    """Each label's place among a model's classes, whatever its spelling.

    Parameters
    ----------
    labels : ndarray of shape (n_rows,)
    classes : ndarray of shape (n_classes,)

    Returns
    -------
    ndarray of shape (n_rows,)
        With `UNKNOWN_CLASS`, -1, for a label that the model never saw.
    """
    given = [str(label) for label in labels.tolist()]
    known = [str(label) for label in classes.tolist()]
    distinct = list(dict.fromkeys(given))
    # The closest match wins, since a model may keep `Yes` and `yes` as two classes.
    found = {label: place for place, label in enumerate(known)}
    for keep_case in (True, False):
        places = with_synonyms({category_key(label, keep_case): place for place, label in enumerate(known)})
        for label in distinct:
            if found.get(label, UNKNOWN_CLASS) == UNKNOWN_CLASS:
                found[label] = places.get(category_key(label, keep_case), UNKNOWN_CLASS)
    codes = np.fromiter(map(found.__getitem__, given), np.int64, len(given))
    if len(codes) >= _FEWEST_TO_JUDGE and (codes == UNKNOWN_CLASS).all():
        raise ValueError(f"None of the labels ({_listed(distinct)}) is one of the model's classes ({_listed(known)}).")
    return codes


def _listed(labels: list[str]) -> str:
    return abridged([repr(label[:30]) for label in labels])
