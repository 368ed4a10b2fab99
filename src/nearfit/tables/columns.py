"""What kind of values a column holds, learned from a sample of its cells."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from nearfit.tables.dates import is_compact_date, is_date, read_date, read_duration, read_time
from nearfit.tables.names import words_of
from nearfit.tables.numbers import CODE, DIGIT, MISSING_MARKS, PLAIN, is_number, unit_of, without_unit
from nearfit.tables.raw import Quantities, RawColumn, Written
from nearfit.tables.table import Dates
from nearfit.tables.zones import NAT

HOURS = "hours"
_SAMPLE_SIZE = 2000
_CELLS_THAT_SHOW_A_UNIT = 200
# A column with at most this share of cells that do not fit is still of its kind.
_SHARE_OF_MISFITS = 0.05
_FEWEST_CELLS_FOR_A_MISFIT = 8
_LEAST_SHARE_WITH_DIGITS = 0.2
_FEW_LEVELS = 12
_DATE_WORDS = {"date", "datum", "day", "dt", "yyyymmdd"}


@dataclass(frozen=True)
class Column:
    """How one column was read in training, so that later rows are read in the same way.

    Attributes
    ----------
    name : str
    kind : {"number", "date", "time", "text"}
    style : str or None
        The decimal mark or the order of day and month, if the data showed one.
    unit : str or None
        What followed each number, such as "kg".
    zone : str or None
        For dates that came with a time zone or an offset, the zone to which later ones are converted.
    missing_words : tuple of str
        The words, other than the usual marks, that stood for a gap in a column that is not text. In lower case.
    """

    name: str
    kind: str
    style: str | None = None
    unit: str | None = None
    zone: str | None = None
    missing_words: tuple[str, ...] = ()

    @property
    def is_in_hours(self) -> bool:
        """Whether it held durations or times of day."""
        return self.kind == "time" or self.unit == HOURS


def _count(cells: Counter[str], test: Callable[[str], object]) -> int:
    return sum(count for cell, count in cells.items() if test(cell))


def _holds_numbers(cells: Counter[str], most_misfits: float) -> bool:
    misfits = Counter({cell: count for cell, count in cells.items() if not is_number(cell)})
    has_few_levels = len(cells) <= _FEW_LEVELS
    misfits_have_digits = any(map(DIGIT.search, misfits))
    # "3+" beside 0, 1 and 2 is a category.
    if has_few_levels and misfits_have_digits and misfits.total() > 1:
        return False
    # One or two words beside many numbers stand for missing, however often they come.
    if len(misfits) <= 2 and not misfits_have_digits and not has_few_levels:
        return True
    return misfits.total() <= most_misfits


def _nearly_all(cells: Counter[str], fits: Callable[[str], bool], most_misfits: float) -> bool:
    n_misfits = 0
    for cell, count in cells.items():
        if not fits(cell):
            n_misfits += count
            if n_misfits > most_misfits:
                return False
    return True


def _kind_of(sample: list[str], missing: Collection[str]) -> str:
    if sample and not missing and all(map(PLAIN.fullmatch, sample)):
        return "number"
    marks = MISSING_MARKS.union(mark.casefold() for mark in missing)
    cells = Counter(cell for cell in sample if cell.casefold() not in marks)
    if not cells:
        return "text"
    if all(map(PLAIN.fullmatch, cells)) or not any(math.isnan(read_duration(cell)) for cell in cells):
        return "number"
    if any(map(CODE.fullmatch, cells)) or _count(cells, DIGIT.search) < _LEAST_SHARE_WITH_DIGITS * cells.total():
        return "text"
    most_misfits = _SHARE_OF_MISFITS * cells.total()
    if cells.total() >= _FEWEST_CELLS_FOR_A_MISFIT:
        most_misfits = max(most_misfits, 1)
    if _holds_numbers(cells, most_misfits):
        return "number"
    if _nearly_all(cells, is_date, most_misfits):
        return "date"
    if _nearly_all(cells, lambda cell: not math.isnan(read_time(cell)), most_misfits):
        return "time"
    return "text"


def _holds_compact_dates(name: str, raw: Quantities | Written) -> bool:
    """Whether a column is named as a date, and all its numbers are days such as 20200131."""
    if not words_of(name) & _DATE_WORDS:
        return False
    values = raw.values if isinstance(raw, Quantities) else raw.numbers(None).with_point
    distinct = np.unique(values[~np.isnan(values)]).tolist()
    return bool(distinct) and all(is_compact_date(f"{value:.15g}") for value in distinct)


def learn_column(name: str, raw: RawColumn, missing: Collection[str] = ()) -> Column:
    """The kind of a column, with its unit or zone. `missing` are further marks for a gap."""
    if isinstance(raw, Dates):
        return Column(name, "date", zone=raw.zone)
    if isinstance(raw, Quantities) and _holds_compact_dates(name, raw):
        return Column(name, "date")
    if isinstance(raw, Quantities):
        return Column(name, raw.kind, unit=HOURS if raw.are_durations else None)
    if raw.is_categorical:
        return Column(name, "text")
    filled_rows = np.flatnonzero(raw.filled())
    sample = raw.cells_at(filled_rows[:: len(filled_rows) // _SAMPLE_SIZE + 1])
    kind = _kind_of(sample, missing)
    if kind == "number" and _holds_compact_dates(name, raw):
        return Column(name, "date")
    if kind == "date":
        has_offsets = any(read_date(cell)[2] != NAT for cell in set(raw.cells_at(filled_rows[:_SAMPLE_SIZE])))
        return Column(name, kind, zone="UTC" if has_offsets else None)
    if kind == "number" and not math.isnan(read_duration(sample[0])):
        return Column(name, kind, unit=HOURS)
    if kind == "text":
        unit = unit_of(raw.cells_at(filled_rows[:_CELLS_THAT_SHOW_A_UNIT]))
        if unit and _kind_of([without_unit(cell, unit) for cell in sample], missing) == "number":
            return Column(name, "number", unit=unit)
    return Column(name, kind)
