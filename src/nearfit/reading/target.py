"""A table's target column, as classes or numbers."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from nearfit.reading.codes import suspected_code
from nearfit.reading.contents import LINE, as_strings
from nearfit.reading.quick import written_column
from nearfit.reading.tables import FileTable
from nearfit.runtime.arrays import Array, Bools, Floats
from nearfit.tables.columns import Column, learn_column
from nearfit.tables.labels import (
    CLASSIFICATION,
    MOST_NUMBERED_CLASSES,
    REGRESSION,
    are_whole,
    infer_task,
    one_spelling,
    task_notes,
)
from nearfit.tables.notes import Note, ReadError, Setting
from nearfit.tables.numbers import GAP_LABELS, is_missing_mark, is_number
from nearfit.tables.options import NO_CODES
from nearfit.tables.table import EMPTY, Text
from nearfit.tables.typist import RawTable

_CODE_IN_CAPITALS = re.compile(r"(?!NO$|YES$)[A-Z]{2,5}")
_ZERO_PADDED = re.compile(r"^0[0-9]+$")
# Text with more values than both of these is not classes.
_MOST_CLASSES_OF_ANY_TABLE = 100
_MOST_CLASSES_FOR_EACH_ROW = 0.9


class Target(NamedTuple):
    """A target's values.

    Attributes
    ----------
    task : {"classification", "regression"}
    values : ndarray of shape (n_present,)
    present : ndarray of shape (n_rows,)
        Whether each row has a value.
    notes : list of Note
    """

    task: str
    values: Array
    present: Bools
    notes: list[Note]


def _holds_numbers(cells: pl.Series, column: Column, task: str | None) -> bool:
    if task == REGRESSION:
        if column.kind != "number":
            n_numbers = np.count_nonzero(~np.isnan(written_column(cells).numbers(None).with_mark(".")))
            if n_numbers <= cells.count() / 2:
                raise ValueError(f"The target {cells.name!r} does not hold numbers, so it cannot be a regression.")
        return True
    if column.kind != "number":
        return False
    # Beside a few numbers, a word is one more class and not a gap.
    distinct = cells.unique()
    has_few_values = len(distinct) <= MOST_NUMBERED_CLASSES
    return not has_few_values or all(is_number(cell) or is_missing_mark(cell) for cell in distinct.drop_nulls())


def _numbers(found: FileTable, cells: pl.Series, unit: str | None) -> Floats:
    name = cells.name
    raw = RawTable({name: written_column(cells)}, found.written[LINE].to_numpy())
    numbers = found.typist.apply(raw, [Column(name, "number", unit=unit)]).columns[name]
    assert isinstance(numbers, np.ndarray)
    if np.isnan(numbers).all():
        raise ValueError(f"The target {name!r} holds no finite number.")
    code = None if found.typist.options.missing else suspected_code(numbers)
    if code:
        raise ReadError(
            Note(
                f"The target {name!r} holds {code.value:.15g} {code.n_cells:,} times, far from its other values.",
                "If that stands for missing, use {}; if it is a real value, use {}.",
                (Setting("missing", f"{code.value:.15g}"), Setting("missing", NO_CODES)),
            )
        )
    return numbers


def _with_marks_judged(labels: Text, marks: list[str], name: str) -> tuple[Text, Note]:
    """R writes NA for a missing label. It is a class only beside others like it, such as EU or None."""
    others = [label for label in labels.distinct if label not in marks]
    listed = ", ".join(map(repr, marks))
    is_a_class = len(others) < 2 or any(map(is_missing_mark, others)) or all(map(_CODE_IN_CAPITALS.fullmatch, others))
    if is_a_class:
        remedy = "If it stands for missing, use {}."
        return labels, Note(f"Kept {listed} as a class of {name!r}.", remedy, (Setting("missing", marks[0]),))
    without = Text.from_codes(labels.codes, [None if label in marks else label for label in labels.distinct])
    remedy = "If it is a class, use {}."
    return without, Note(f"Read {listed} in {name!r} as no label.", remedy, (Setting("missing", NO_CODES),))


def read_target(found: FileTable, name: str, task: str | None) -> Target:
    """The written column of this name, for the given task or else for the one that it implies."""
    marks = found.typist.options.marks
    cells = as_strings(found.written[name])
    cells = cells.set(cells.is_in(marks).fill_null(False), None)
    if not cells.count():
        raise ValueError(f"The target {name!r} is empty.")
    is_declared_classes = isinstance(found.written[name].dtype, (pl.Categorical, pl.Enum))
    if is_declared_classes:
        task = task or CLASSIFICATION

    notes = []
    column = learn_column(name, written_column(cells), marks)
    if _holds_numbers(cells, column, task):
        numbers = _numbers(found, cells, column.unit)
        present = ~np.isnan(numbers)
        values = numbers[present]
        if task is None:
            task = infer_task(values)
            notes = task_notes(values, task)
        if task == REGRESSION:
            return Target(task, values, present, notes)
        if are_whole(values) and not cells.str.contains(_ZERO_PADDED.pattern).any():
            return Target(task, values.astype(np.int64), present, notes)

    text = Text.from_polars(cells)
    if task is None and len(text.distinct) > max(_MOST_CLASSES_OF_ANY_TABLE, _MOST_CLASSES_FOR_EACH_ROW * len(text)):
        raise ValueError(
            f"The target {name!r} is text, and nearly every row has its own value, so there are no classes to learn."
        )
    text = one_spelling(text)
    marks_found = sorted(GAP_LABELS.intersection(text.distinct))
    if marks_found and not found.typist.options.missing:
        text, note = _with_marks_judged(text, marks_found, name)
        notes = [*notes, note]
    present = text.codes != EMPTY
    return Target(CLASSIFICATION, np.array(text.distinct, object)[text.codes[present]], present, notes)
