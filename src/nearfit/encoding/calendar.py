"""Time that is not written as a date: a year and a month, Unix seconds, or 2021-W34."""

import re
from collections.abc import Sequence

import numpy as np

from nearfit.encoding.numbers import numbers_in
from nearfit.runtime.arrays import Floats
from nearfit.tables.dates import month_number
from nearfit.tables.names import words_of
from nearfit.tables.table import Cells, Table, Text

YEAR = "year"
CLOCK = "clock"
EARLIEST_YEAR = 1900
# The words that name each unit, from the coarsest.
UNITS = {
    YEAR: {"year", "yr"},
    "quarter": {"quarter", "qtr"},
    "month": {"month", "mnth", "yearmonth", "yyyymm"},
    "week": {"week", "period"},
    "day": {"day", "date", "yyyymmdd"},
    "hour": {"hour", "hr"},
    CLOCK: {"time", "timestamp", "datetime", "epoch", "ts"},
}
_MOST_IN_A_YEAR = {"quarter": 4, "month": 12, "week": 53, "day": 372, "hour": 372 * 24}
# With one of these, a unit is part of a measurement: "hours per week", "reaction time".
_MEASURING = {"age", "birth", "per", "spent", "total", "delivery", "reaction", "response", "run", "survival", "wait"}
_STARTS_WITH_A_YEAR = re.compile(r"(19|20)\d\d([-/ ]?(W\d\d|[QH]\d|M?\d\d(\d\d)?))?", re.IGNORECASE)


def unit_of(name: str) -> str | None:
    """The unit of time that a column is named for, if any."""
    words = words_of(name)
    if words & _MEASURING:
        return None
    return next((unit for unit, own_words in UNITS.items() if words & own_words), None)


def _start_with_years(cells: Text) -> bool:
    return all(map(_STARTS_WITH_A_YEAR.fullmatch, cells.distinct))


def can_be_placed(cells: Cells) -> bool:
    """Whether cells are numbers, names of months, or text that starts with a year."""
    if isinstance(cells, Text):
        return bool(cells.distinct) and (_start_with_years(cells) or all(map(month_number, cells.distinct)))
    return isinstance(cells, np.ndarray)


def _counts_in(cells: Cells) -> Floats:
    """Numbers as they are, dates as days, and names of months as 1 to 12. NaN for anything else."""
    if not isinstance(cells, Text):
        return numbers_in(cells, "days")
    # The last serves the empty cells, whose code is -1.
    months: Floats = np.array([month_number(cell) or np.nan for cell in cells.distinct] + [np.nan])
    return months[cells.codes]


def places_in_time(cells: Cells) -> Floats:
    """Numbers in the order of the cells' times. Text that starts with a year is in that order when it is sorted."""
    if not (isinstance(cells, Text) and _start_with_years(cells)):
        return _counts_in(cells)
    ranks: Floats = np.append(EARLIEST_YEAR + np.argsort(np.argsort(cells.distinct)), np.nan)
    return ranks[cells.codes]


def calendar_among(table: Table, times: Sequence[str]) -> list[str]:
    """Of the columns that order a table, a year and those that make fractions of it, if there are both."""
    starts_with_years = bool(times) and unit_of(times[0]) == YEAR and isinstance(table.columns[times[0]], np.ndarray)
    most = {name: _MOST_IN_A_YEAR.get(unit_of(name) or "", 0) for name in times[1:]}
    finer = [name for name in most if (_counts_in(table.columns[name]) <= most[name]).any()]
    return [times[0], *finer] if starts_with_years and finer else []


def with_fractions_of_years(table: Table, calendar: Sequence[str]) -> Table:
    """The table with the finer columns of a calendar added to its years. An unknown month counts as the first."""
    if not calendar:
        return table
    years = _counts_in(table.columns[calendar[0]])
    for name in calendar[1:]:
        n_past = np.nan_to_num(_counts_in(table.columns[name]) - 1)
        years = years + n_past / _MOST_IN_A_YEAR.get(unit_of(name) or "", np.inf)
    return Table(table.n_rows, table.columns | {calendar[0]: years})
