"""Time that is not written as a date: a year and a month, 20210131, Unix seconds, or 2021-W34."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from nearfit.auto.survey.order import runs_down_the_table, runs_within
from nearfit.encoding.numbers import numbers_in
from nearfit.runtime.arrays import Floats, Ints
from nearfit.tables.names import words_of
from nearfit.tables.table import EMPTY, Cells, Table, Text

# From the coarsest.
_UNITS = (
    {"year", "yr"},
    {"quarter", "qtr"},
    {"month", "mnth", "yearmonth", "yyyymm"},
    {"week", "period"},
    {"day", "date", "yyyymmdd"},
    {"hour", "hr"},
    {"time", "timestamp", "datetime", "epoch", "ts"},
)
# With one of these, a unit is part of a measurement: "hours per week", "reaction time".
_MEASURING = {"age", "birth", "per", "spent", "total", "delivery", "reaction", "response", "run", "survival", "wait"}
_STARTS_WITH_A_YEAR = re.compile(r"(19|20)\d\d([-/ ]?(W\d\d|[QH]\d|M?\d\d(\d\d)?))?", re.IGNORECASE)
_MOST_COLUMNS = 12
_MOST_ROWS = 20_000
_FEWEST_MOMENTS = 5
# A few small numbers that start again for each subject are the stages of a study, which the next subject repeats.
_MOST_STAGES = 30
_EARLIEST_YEAR = 1900
# Numbers that come round again, as months do, mostly rise from row to row but do not follow the rows overall.
_FOLLOWS_THE_ROWS = 0.9


def _unit_of(name: str) -> int | None:
    words = words_of(name)
    if words & _MEASURING:
        return None
    return next((place for place, unit in enumerate(_UNITS) if words & unit), None)


def _can_be_placed(cells: Cells) -> bool:
    if isinstance(cells, Text):
        return bool(cells.distinct) and all(map(_STARTS_WITH_A_YEAR.fullmatch, cells.distinct))
    return isinstance(cells, np.ndarray)


def _places(cells: Cells) -> Floats:
    """Numbers as they are, and dates as days. Text that starts with a year is in time's order when it is sorted."""
    if not isinstance(cells, Text):
        return numbers_in(cells, "days")
    ranks = np.argsort(np.argsort(cells.distinct))
    return np.where(cells.codes == EMPTY, np.nan, _EARLIEST_YEAR + ranks[cells.codes])


def _refined(coarse: Floats, fine: Floats) -> Floats:
    """Times in the order of `coarse`, and where that is equal, of `fine`."""
    coarse_ranks, fine_ranks = (np.unique(times, return_inverse=True)[1] for times in (coarse, fine))
    return np.where(np.isnan(coarse + fine), np.nan, coarse_ranks * (fine_ranks.max() + 1) + fine_ranks)


def times_of(table: Table, names: Sequence[str]) -> Floats:
    """Each row's place in time by some columns, from the coarsest. NaN where it is not known."""
    return reduce(_refined, (_places(table.columns[name]) for name in names))


def _n_moments(times: Floats) -> int:
    return len(np.unique(times[~np.isnan(times)]))


def _follows_the_rows(times: Floats) -> bool:
    ranks = np.unique(times[~np.isnan(times)], return_inverse=True)[1]
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _FOLLOWS_THE_ROWS)


def _is_an_order(table: Table, names: list[str], entities: list[Ints]) -> bool:
    times = times_of(table, names)
    if _n_moments(times) < _FEWEST_MOMENTS:
        return False
    if runs_down_the_table(times) and _follows_the_rows(times):
        return True
    starts_with_a_year = np.nanmin(times_of(table, names[:1])) >= _EARLIEST_YEAR
    are_stages = not starts_with_a_year and _n_moments(times) < _MOST_STAGES
    return not are_stages and runs_within(times, entities)


def _with_finer(table: Table, first: str, units: dict[str, int], entities: list[Ints]) -> list[str]:
    """A column, and then those of finer units that split its moments and keep them in order."""
    names = [first]
    for finer in (name for name, unit in units.items() if unit > units[first]):
        splits_moments = _n_moments(times_of(table, [*names, finer])) > _n_moments(times_of(table, names))
        if splits_moments and _is_an_order(table, [*names, finer], entities):
            names.append(finer)
    return names


def find_calendar(table: Table, entities: Iterable[Ints], first: str | None = None) -> list[str]:
    """The columns that are named as time and together order the rows, from the coarsest, or none.

    If `first` is given it is the coarsest, whether or not it runs in order.
    """
    named = [(unit, name) for name in table.columns if (unit := _unit_of(name)) is not None]
    units = {name: unit for unit, name in sorted(named)[:_MOST_COLUMNS] if _can_be_placed(table.columns[name])}
    rows = np.arange(0, table.n_rows, table.n_rows // _MOST_ROWS + 1)
    sample = Table(table.n_rows, {name: table.columns[name] for name in units}).take(rows)
    sampled_entities = [codes[rows] for codes in entities] if units else []
    if first is not None:
        return _with_finer(sample, first, units, sampled_entities) if first in units else [first]
    candidates = (_with_finer(sample, name, units, sampled_entities) for name in units)
    return next((names for names in candidates if _is_an_order(sample, names, sampled_entities)), [])
