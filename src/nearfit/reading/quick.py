"""Long columns of a file, whose cells in the commonest forms are read by polars.

Any other cell goes to the grammar in `tables`, and the tests check that the two agree.
"""

from typing import cast

import numpy as np
import polars as pl

from nearfit.reading.contents import as_strings, fully_matches
from nearfit.runtime.arrays import Bools, Floats, Ints
from nearfit.tables.dates import SECOND, DateReadings
from nearfit.tables.from_polars import raw_polars_column
from nearfit.tables.numbers import GROUPED_BY_SPACES, WITH_COMMA, WITH_POINT, NumberReadings
from nearfit.tables.raw import RawColumn, Written
from nearfit.tables.table import Text
from nearfit.tables.zones import NAT

# Below this many rows, the calls to polars cost more than they save.
_FEWEST_ROWS = 500
_SHARE_DISTINCT_WORTH_SPLITTING = 0.1
_DECORATION = r"[^0-9.,eE+-]"
_ONE_SIGN = r"^[$€£¥₹] ?| ?[$€£¥₹%]$"
_DAY_AND_CLOCK = (
    r"^(?<day>(?:[A-Za-z]{3,9},? )?[0-9A-Za-z]{1,9}[-/., ]+[0-9A-Za-z]{1,9}[-/., ]+[0-9]{2,4})"
    r"(?:T|,? )(?<minute>[0-9]{1,2}[:.][0-9]{2})"
    r"(?:[:.](?<second>[0-9]{2}(?:\.[0-9]{1,9})?))?(?<suffix>(?: ?[AP]M)?(?:Z| UTC|[-+][0-9]{2}:?[0-9]{2})?)$"
)


def _by_grammar(cells: pl.Series) -> Written:
    return Written(Text.from_polars(cells))


def _without_decoration(cells: pl.Series) -> pl.Series:
    """Without one currency or percent sign, and without spaces between thousands."""
    cells = cells.str.replace(_ONE_SIGN, "")
    is_grouped = fully_matches(cells, GROUPED_BY_SPACES)
    return cells.str.replace_all(r"[\s'’]", "").zip_with(is_grouped, cells) if is_grouped.any() else cells


def _values(cells: pl.Series, decimal_mark: str) -> Floats:
    """The cells that are bare numbers with this mark, and NaN for the others."""
    fits = fully_matches(cells, WITH_POINT if decimal_mark == "." else WITH_COMMA).fill_null(False)
    digits = cells.filter(fits).str.replace_all("," if decimal_mark == "." else ".", "", literal=True)
    if decimal_mark == ",":
        digits = digits.str.replace(",", ".", literal=True)
    values = np.full(len(cells), np.nan)
    values[fits.to_numpy()] = digits.cast(pl.Float64, strict=False).to_numpy()
    return values


class _LongColumn(Written):
    """A column of text that stays in polars."""

    def __init__(self, cells: pl.Series) -> None:
        self._cells = as_strings(cells)
        self.is_categorical = False

    def __len__(self) -> int:
        return len(self._cells)

    def text(self) -> Text:
        """The whole column as text."""
        return Text.from_polars(self._cells)

    def filled(self) -> Bools:
        """Whether each cell holds anything, of shape (n_rows,)."""
        return self._cells.is_not_null().to_numpy()

    def cells_at(self, rows: Ints) -> list[str]:
        """The cells of these rows, all of which are filled."""
        return self._cells.gather(rows).to_list()

    def numbers(self, unit: str | None) -> NumberReadings:
        """The column read as numbers, which may be followed by `unit`."""
        cells = self._cells.str.strip_suffix(unit).str.strip_chars_end() if unit else self._cells
        is_decorated = cells.str.contains(_DECORATION).any()
        bare = _without_decoration(cells) if is_decorated else cells
        with_point = _values(bare, ".")
        with_comma = _values(bare, ",")
        if is_decorated:
            is_percentage = cells.str.ends_with("%").fill_null(False).to_numpy()
            with_point[is_percentage] /= 100
            with_comma[is_percentage] /= 100
        others = np.flatnonzero(np.isnan(with_point) & np.isnan(with_comma) & self.filled())
        if len(others):
            readings = _by_grammar(self._cells.gather(others)).numbers(unit)
            with_point[others] = readings.with_point
            with_comma[others] = readings.with_comma
        return NumberReadings(with_point, with_comma)

    def dates(self) -> DateReadings:
        """The column read as dates. Moments may all differ, but their days and their minutes are few."""
        n_distinct = cast(int, self._cells.approx_n_unique())
        if n_distinct < _SHARE_DISTINCT_WORTH_SPLITTING * len(self):
            return super().dates()
        parts = self._cells.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
        days = _by_grammar(parts["day"].fill_null(self._cells)).dates()
        minutes = _by_grammar("1970-01-01 " + parts["minute"] + parts["suffix"]).dates()
        seconds = parts["second"].cast(pl.Float64).fill_null(0).to_numpy()
        is_split = parts["day"].is_not_null().to_numpy()
        is_bad_time = is_split & (minutes.day_first == NAT)
        times = np.where(is_split, minutes.day_first + (seconds * SECOND).round().astype(np.int64), 0)
        day_first, month_first = (
            np.where(is_bad_time | (midnight == NAT), NAT, midnight + times)
            for midnight in (days.day_first, days.month_first)
        )
        is_date = (day_first != NAT) | (month_first != NAT)
        offsets = np.where(is_split, minutes.offsets, days.offsets)
        return DateReadings(day_first, month_first, np.where(is_date, offsets, NAT))


def written_column(cells: pl.Series) -> Written:
    """A column of text, in the form that is quickest to read."""
    return _LongColumn(cells) if len(cells) >= _FEWEST_ROWS else Written(Text.from_cells(cells.to_list()))


def raw_file_column(cells: pl.Series, *, as_text: bool = False) -> RawColumn:
    """A column of any type. `as_text` says that it is wanted as text, with every digit kept."""
    return written_column(cells) if cells.dtype == pl.String else raw_polars_column(cells, as_text=as_text)
