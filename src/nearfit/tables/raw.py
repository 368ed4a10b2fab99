"""Columns as they arrive, before their kind is settled."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nearfit.runtime.arrays import Array, Bools, Floats, Ints
from nearfit.tables.dates import DateReadings, read_duration, read_known_date, read_time
from nearfit.tables.numbers import NumberReadings, read_number, without_unit
from nearfit.tables.table import EMPTY, Dates, Text


def read_quantity(cell: str, unit: str | None) -> tuple[float, float]:
    """As `read_number`, for a column known to hold numbers, where a cell may have its unit or be a duration."""
    if " day" in cell:
        hours = read_duration(cell)
        if not math.isnan(hours):
            return hours, hours
    return read_number(without_unit(cell, unit))


def _read_each(text: Text, read: Callable[[str], object], dtype: DTypeLike) -> Array:
    """Every row's reading, of shape (n_rows,) or (n_rows, n_readings). Each distinct cell is read once."""
    # An EMPTY code picks the last entry, which is the reading of an empty cell.
    readings = np.array([*map(read, text.distinct), read("")], dtype)
    return readings[text.codes]


class Written:
    """A column of cells as someone wrote them. A subclass may read some of them a quicker way.

    Parameters
    ----------
    text : Text
    is_categorical : bool
        Whether its owner marked it as categories, so that it is text whatever it looks like.
    """

    def __init__(self, text: Text, *, is_categorical: bool = False) -> None:
        self._text = text
        self.is_categorical = is_categorical

    def __len__(self) -> int:
        return len(self._text)

    def text(self) -> Text:
        """The whole column as text."""
        return self._text

    def filled(self) -> Bools:
        """Whether each cell holds anything, of shape (n_rows,)."""
        return np.not_equal(self._text.codes, EMPTY)

    def cells_at(self, rows: Ints) -> list[str]:
        """The cells of these rows, all of which are filled."""
        return [self._text.distinct[code] for code in self._text.codes[rows].tolist()]

    def numbers(self, unit: str | None) -> NumberReadings:
        """The column read as numbers, which may be followed by `unit`."""
        with_point, with_comma = _read_each(self.text(), lambda cell: read_quantity(cell, unit), np.float64).T
        return NumberReadings(with_point, with_comma)

    def dates(self) -> DateReadings:
        """The column read as dates."""
        day_first, month_first, offsets = _read_each(self.text(), read_known_date, np.int64).T.copy()
        return DateReadings(day_first, month_first, offsets)

    def times(self) -> Floats:
        """The column read as times of day, in hours, of shape (n_rows,)."""
        return _read_each(self.text(), read_time, np.float64)


@dataclass(frozen=True)
class Quantities:
    """A column that arrived as numbers, flags, durations or times of day.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        Of any real type, with NaN in the gaps. Durations and times are in hours.
    kind : {"number", "time", "text"}
        What the column is if nothing else is known. Flags are "text", since true and false are categories.
    is_shared : bool
        Whether `values` may be the user's own array, which must be neither changed nor kept.
    """

    values: Array
    kind: str = "number"
    is_shared: bool = True
    are_durations: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def text(self) -> Text:
        """The values as text. Whole numbers have no decimal point, however they were stored."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        return Text.from_codes(codes, [self._spelling(value) for value in distinct])

    def _spelling(self, value: np.generic) -> str | None:
        if value != value:
            return None
        if self.kind == "text":
            return "true" if value else "false"
        return str(value).removesuffix(".0")


RawColumn: TypeAlias = Written | Quantities | Dates


def as_text(raw: RawColumn) -> Text:
    """Any column as text."""
    if not isinstance(raw, Dates):
        return raw.text()
    distinct, codes = np.unique(raw.clock, return_inverse=True)
    spellings = [None if moment is None else str(moment).removesuffix(" 00:00:00") for moment in distinct.tolist()]
    return Text.from_codes(codes, spellings)
