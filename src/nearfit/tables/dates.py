"""Dates, times of day and durations as people write them. Day and month are told apart by evidence, never by guess.

A moment is a whole number of microseconds since 1970, as in NumPy's datetime64[us].
"""

import datetime
import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearfit.runtime.arrays import Bools
from nearfit.tables.table import Dates
from nearfit.tables.zones import EPOCH, MICROSECOND, NAT, from_clock, from_instants

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_MONTH_NAMES = ["jan", "feb", "mar mär mrz", "apr", "may mai", "jun", "jul", "aug", "sep", "oct okt", "nov", "dec dez"]
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_YEARS = range(1500, 2401)
# Two digits below this are a year of this century, as in POSIX.
_FIRST_YEAR_OF_LAST_CENTURY = 69
_SPREADSHEET_DAYS_TO_1970 = 25_569

_CLOCK = (
    r"(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})(?:[:.](?P<second>[0-9]{2}(?:[.,][0-9]+)?))?\s*(?P<half>[ap]m)?"
    r"\s*(?:(?P<utc>z|utc|gmt)|(?P<sign>[-+])(?P<offset_hour>[0-9]{2}):?(?P<offset_minute>[0-9]{2})?)?"
)
_NUMBER_OR_MONTH = r"[0-9]{1,4}|[^\W\d_]{3,9}"
_TIME = re.compile(_CLOCK)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    rf"(?P<first>{_NUMBER_OR_MONTH})(?:st|nd|rd|th)?[-/., ]+(?P<middle>{_NUMBER_OR_MONTH})(?:st|nd|rd|th)?"
    rf"(?:[-/., ]+(?P<last>[0-9]{{1,4}}))?(?:(?:t|,?\s+){_CLOCK})?"
)
_ISO = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}([T ]([01][0-9]|2[0-3]):[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?)?")
_COMPACT = re.compile(r"((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})(?:[.,]0+)?")
_DAY_NUMBER = re.compile(r"[1-7][0-9]{4}([.,][0-9]+)?")
_DURATION = re.compile(r"(-?[0-9]+) days?,? \+?([0-9]{1,2}):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)")


def _since_midnight(clock: re.Match[str]) -> int | None:
    hour = int(clock["hour"])
    minute = int(clock["minute"])
    second = float((clock["second"] or "0").replace(",", "."))
    if clock["half"] == "am":
        hour = hour % 12
    elif clock["half"] == "pm":
        hour = hour % 12 + 12
    if hour > 24 or minute >= 60:
        return None
    return hour * HOUR + minute * MINUTE + round(second * SECOND)


def _offset(clock: re.Match[str]) -> int:
    """How far the clock is ahead of UTC, or NAT if the cell does not say."""
    if clock["utc"]:
        return 0
    if not clock["sign"]:
        return NAT
    size = int(clock["offset_hour"]) * HOUR + int(clock["offset_minute"] or 0) * MINUTE
    return -size if clock["sign"] == "-" else size


def _full_year(year: str) -> str:
    if len(year) != 2:
        return year
    return ("20" if int(year) < _FIRST_YEAR_OF_LAST_CENTURY else "19") + year


def _year_month_day(first: str, middle: str, last: str | None, order: str) -> tuple[str, str, str]:
    starts_with_year = len(first) == 4 and first.isdigit()
    if last is None:
        return (first, middle, "1") if starts_with_year else (middle, first, "1")
    if starts_with_year:
        return first, middle, last
    starts_with_month = first[:3] in _MONTHS or (middle.isdigit() and order == MONTH_FIRST)
    if starts_with_month:
        return _full_year(last), first, middle
    return _full_year(last), middle, first


def _midnight(date: re.Match[str], order: str) -> int | None:
    year, month, day = _year_month_day(date["first"], date["middle"], date["last"], order)
    try:
        start = datetime.datetime(int(year), _MONTHS.get(month[:3]) or int(month), int(day))
    except ValueError:
        return None
    return (start - EPOCH) // MICROSECOND if start.year in _YEARS else None


def read_iso_date(cell: str) -> int | None:
    """The moment of a cell such as `2020-01-31 12:30`. A short cut for `read_date`, in the commonest form."""
    if not _ISO.fullmatch(cell):
        return None
    try:
        moment = datetime.datetime.fromisoformat(cell)
    except ValueError:
        return None
    return (moment - EPOCH) // MICROSECOND if moment.year in _YEARS else None


def read_date(cell: str) -> tuple[int, int, int]:
    """A stripped cell's clock reading if the day is first, and if the month is, and its offset from UTC.

    Each is NAT where the cell has none.
    """
    moment = read_iso_date(cell)
    if moment is not None:
        return moment, moment, NAT
    date = _DATE.fullmatch(cell.lower())
    if date is None:
        return NAT, NAT, NAT
    time = _since_midnight(date) if date["hour"] else 0
    if time is None:
        return NAT, NAT, NAT
    day_first = _midnight(date, DAY_FIRST)
    month_first = _midnight(date, MONTH_FIRST)
    if day_first is None and month_first is None:
        return NAT, NAT, NAT
    return (
        NAT if day_first is None else day_first + time,
        NAT if month_first is None else month_first + time,
        _offset(date),
    )


def is_date(cell: str) -> bool:
    """Whether a stripped cell is a date in either order."""
    day_first, month_first, _ = read_date(cell)
    return day_first != NAT or month_first != NAT


def read_known_date(cell: str) -> tuple[int, int, int]:
    """As `read_date`, for a column known to hold dates, where 20200131 and a spreadsheet's 43861 are dates too."""
    compact = _COMPACT.fullmatch(cell)
    if compact:
        return read_date("-".join(compact.groups()))
    if _DAY_NUMBER.fullmatch(cell):
        days = float(cell.replace(",", ".")) - _SPREADSHEET_DAYS_TO_1970
        moment = round(days * (DAY // SECOND)) * SECOND
        return moment, moment, NAT
    return read_date(cell)


def is_compact_date(cell: str) -> bool:
    """Whether a cell is a real day written as 20200131."""
    return bool(_COMPACT.fullmatch(cell)) and read_known_date(cell)[0] != NAT


def month_number(cell: str) -> int | None:
    """From 1 to 12 for the name of a month, or its first three letters."""
    return _MONTHS.get(cell[:3].lower()) if cell.isalpha() else None


def read_time(cell: str) -> float:
    """A time of day in hours since midnight, or NaN."""
    clock = _TIME.fullmatch(cell.lower())
    time = _since_midnight(clock) if clock else None
    return math.nan if time is None else time / HOUR


def read_duration(cell: str) -> float:
    """A duration as pandas writes it, `1 days 08:00:00`, in hours, or NaN."""
    duration = _DURATION.fullmatch(cell)
    if duration is None:
        return math.nan
    days, hours, minutes, seconds = map(float, duration.groups())
    return (days * DAY + hours * HOUR + minutes * MINUTE + round(seconds * SECOND)) / HOUR


@dataclass(frozen=True)
class DateReadings:
    """A column read in each order. They differ only where day and month are both numbers and the year is last.

    Attributes
    ----------
    day_first, month_first : ndarray of shape (n_rows,)
        What the clock showed, or NAT where a cell is no date in that order.
    offsets : ndarray of shape (n_rows,)
        How far each clock is ahead of UTC, or NAT.
    """

    day_first: NDArray[np.int64]
    month_first: NDArray[np.int64]
    offsets: NDArray[np.int64]

    def proven_orders(self) -> dict[str, int]:
        """Each order that some cell can only be read in, with the row of the first such cell."""
        fits_day_first = self.day_first != NAT
        fits_month_first = self.month_first != NAT
        only = {DAY_FIRST: fits_day_first & ~fits_month_first, MONTH_FIRST: fits_month_first & ~fits_day_first}
        return {order: int(rows.argmax()) for order, rows in only.items() if rows.any()}

    def ambiguous(self) -> Bools:
        """The cells such as `01/02/2020`, which are a different date in each order."""
        fits_both = (self.day_first != NAT) & (self.month_first != NAT)
        differ: Bools = fits_both & (self.day_first != self.month_first)
        return differ

    def in_order(self, order: str, zone: str | None) -> Dates:
        """The dates in a zone. Where either side has no zone, the clock's reading is kept."""
        moments = self.day_first if order == DAY_FIRST else self.month_first
        clock = moments.view("M8[us]")
        has_offset = self.offsets != NAT
        if zone is None or not has_offset.any():
            return from_clock(clock, zone)
        instants = clock - self.offsets.view("m8[us]")
        instants[~has_offset] = from_clock(clock[~has_offset], zone).instants
        return from_instants(instants, zone)
