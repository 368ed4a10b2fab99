"""Whether columns that are named for units of time, but hold no dates, order the rows."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from nearfit.auto.survey.order import runs_down_the_table, runs_within
from nearfit.encoding.calendar import CLOCK, EARLIEST_YEAR, UNITS, YEAR, can_be_placed, places_in_time, unit_of
from nearfit.runtime.arrays import Floats, Ints
from nearfit.tables.names import words_of
from nearfit.tables.table import Table

_MOST_COLUMNS = 12
_MOST_ROWS = 20_000
_FEWEST_MOMENTS = 5
# So few small numbers are hours, months or the stages of a study, which later rows will repeat.
_MOST_STAGES = 31
# Numbers that come round again, as months do, mostly rise from row to row but do not follow the rows overall.
_FOLLOWS_THE_ROWS = 0.9


def _refined(coarse: Floats, fine: Floats) -> Floats:
    """Times in the order of `coarse`, and where that is equal, of `fine`."""
    coarse_ranks, fine_ranks = (np.unique(times, return_inverse=True)[1] for times in (coarse, fine))
    return np.where(np.isnan(coarse + fine), np.nan, coarse_ranks * (fine_ranks.max() + 1) + fine_ranks)


def times_of(table: Table, names: Sequence[str]) -> Floats:
    """Each row's place in time by some columns, from the coarsest. NaN where it is not known."""
    return reduce(_refined, (places_in_time(table.columns[name]) for name in names))


def _follows_the_rows(times: Floats) -> bool:
    ranks = np.unique(times[~np.isnan(times)], return_inverse=True)[1]
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _FOLLOWS_THE_ROWS)


class Calendar:
    """A sample of a table's columns that are named for units of time. A *reading* is some of them, coarsest first."""

    def __init__(self, table: Table, entities: Iterable[Ints]) -> None:
        units = {name: unit_of(name) for name in table.columns}
        coarsest_first = [name for unit in UNITS for name in units if units[name] == unit][:_MOST_COLUMNS]
        columns = {name: table.columns[name] for name in coarsest_first if can_be_placed(table.columns[name])}
        rows = np.arange(0, table.n_rows, table.n_rows // _MOST_ROWS + 1)
        self._sample = Table(table.n_rows, columns).take(rows)
        self._names = [name for name in columns if self._n_moments([name]) > 1]
        self._entities = [codes[rows] for codes in entities] if self._names else []

    def _n_moments(self, reading: list[str]) -> int:
        times = times_of(self._sample, reading)
        return len(np.unique(times[~np.isnan(times)]))

    def _is_sorted(self, reading: list[str]) -> bool:
        times = times_of(self._sample, reading)
        return runs_down_the_table(times) and _follows_the_rows(times)

    def _runs_in_order(self, reading: list[str]) -> bool:
        # With no year, one step back may be the start of the next.
        may_come_round = not self._counts_from_an_era(reading[0])
        times = times_of(self._sample, reading)
        return self._is_sorted(reading) or runs_within(times, self._entities, strictly=may_come_round)

    def _counts_from_an_era(self, name: str) -> bool:
        """Whether a column's values are years, or as large as 202101 or Unix seconds."""
        return bool(np.nanmin(times_of(self._sample, [name])) >= EARLIEST_YEAR)

    def with_finer(self, first: str) -> list[str]:
        """A column, and then those of finer units that split its moments and keep them in order."""
        reading = [first]
        later = self._names[self._names.index(first) + 1 :] if first in self._names else []
        for finer in (name for name in later if unit_of(name) != unit_of(first)):
            longer = [*reading, finer]
            if self._n_moments(longer) > self._n_moments(reading) and self._runs_in_order(longer):
                reading = longer
        return reading

    def _is_surely_the_order(self, reading: list[str]) -> bool:
        first = reading[0]
        n_moments = self._n_moments(reading)
        if n_moments < _FEWEST_MOMENTS or not self._runs_in_order(reading):
            return False
        if not self._counts_from_an_era(first):
            return n_moments > _MOST_STAGES and words_of(first) != {"time"}
        # Cars and houses are sorted by their year, though the next may be of any year.
        return not (unit_of(first) == YEAR and len(reading) == 1 and self._is_sorted(reading))

    def order(self) -> list[str]:
        """The reading that orders the rows, or an empty one."""
        return next(filter(self._is_surely_the_order, map(self.with_finer, self._names)), [])

    def possible_order(self) -> list[str]:
        """A reading along which new rows may or may not lie: a year with its month, or a time that is sorted."""
        for name in self._names:
            unit = unit_of(name)
            if unit == YEAR and self._counts_from_an_era(name) and words_of(name) <= UNITS[YEAR]:
                return [name, *[other for other in self._names if words_of(other) <= UNITS["month"]][:1]]
            if unit in (YEAR, CLOCK) and self._is_sorted([name]):
                return [name]
        return []
