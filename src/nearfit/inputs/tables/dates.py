"""Dates and times of day as people write them. Day and month are told apart by evidence, never by guess."""

from typing import NamedTuple

import polars as pl

_MONTHS = {
    name: str(number)
    for number, names in enumerate(
        ["jan", "feb", "mar mär mrz", "apr", "may mai", "jun", "jul", "aug", "sep", "oct okt", "nov", "dec dez"], 1
    )
    for name in names.split()
}
_CLOCK = (
    r"(?<hour>[0-9]{1,2})[:.](?<minute>[0-9]{2})(?:[:.](?<second>[0-9]{2}(?:[.,][0-9]+)?))?\s*(?<half>[ap]m)?"
    r"\s*(?:(?<utc>z|utc|gmt)|(?<zone>[-+][0-9]{2}):?(?<zone_minute>[0-9]{2})?)?"
)
_SPREADSHEET_DAYS_TO_1970 = 25_569
_PART = r"[0-9]{1,4}|\p{L}{3,9}"
_DATE = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    rf"(?<a>{_PART})(?:st|nd|rd|th)?[-/., ]+(?<b>{_PART})(?:st|nd|rd|th)?"
    rf"(?:[-/., ]+(?<c>[0-9]{{1,4}}))?(?:(?:t|,?\s+){_CLOCK})?$"
)


def _whole(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def _month_name(name: str) -> pl.Expr:
    return pl.col(name).str.head(3).replace_strict(_MONTHS, default=None).cast(pl.Int64)


def _seconds() -> pl.Expr:
    hour = (
        pl.when(pl.col("half").is_null())
        .then(_whole("hour"))
        .otherwise(_whole("hour") % 12 + 12 * (pl.col("half") == "pm"))
    )
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    return pl.when((hour <= 24) & (_whole("minute") < 60)).then(60 * (60 * hour + _whole("minute")) + second)


def _offset() -> pl.Expr:
    """How far the clock is ahead of UTC, or null if the cell does not say."""
    sign = 1 - 2 * pl.col("zone").str.starts_with("-").cast(pl.Int64)
    minutes = 60 * _whole("zone") + sign * _whole("zone_minute").fill_null(0)
    return pl.duration(minutes=pl.when(pl.col("utc").is_null()).then(minutes).otherwise(0), time_unit="us")


def _moment(order: str) -> pl.Expr:
    a, b, c = map(_whole, "abc")
    year_first, short = pl.col("a").str.contains(r"^[0-9]{4}$"), pl.col("c").is_null()
    last = pl.when(short).then(pl.col("b")).otherwise(pl.col("c"))
    late_year = (
        pl.when(last.str.len_chars() == 4)
        .then(pl.coalesce(c, b))
        .when((last.str.len_chars() == 2) & ~short)
        .then(c + 1900 + 100 * (c < 69))
    )
    month_first = _month_name("a").is_not_null() | (b.is_not_null() & pl.lit(order == "month-first"))
    month_is_a, month_is_b = (pl.coalesce(_whole(part), _month_name(part)) for part in "ab")
    month = pl.when(~year_first & (month_first | short)).then(month_is_a).otherwise(month_is_b)
    day = pl.when(short).then(1).when(year_first).then(c).when(month_first).then(b).otherwise(a)
    year = pl.when(year_first).then(a).otherwise(late_year)
    text = pl.format("{}-{}-{}", pl.when(year.is_between(1500, 2400)).then(year), month, day)
    seconds = pl.when(pl.col("hour").is_null()).then(0).otherwise(_seconds())
    return text.str.to_datetime("%Y-%m-%d", strict=False, time_unit="us") + pl.duration(
        microseconds=(1e6 * seconds).round()
    )


def in_zone(moments: pl.Series, zone: str | None) -> pl.Series:
    """The same instants in a time zone. Where either side has none, the clock's reading is kept."""
    if zone and getattr(moments.dtype, "time_zone", None):
        return moments.dt.convert_time_zone(zone)
    return moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")


class Readings(NamedTuple):
    """A column read both ways. They differ only where day and month are both numbers and the year is last."""

    day_first: pl.Series
    month_first: pl.Series
    offsets: pl.Series

    def in_order(self, order: str, zone: str | None) -> pl.Series:
        clock = self.day_first if order == "day-first" else self.month_first
        if zone is None:
            return clock
        return in_zone((clock - self.offsets).dt.replace_time_zone("UTC"), zone).fill_null(in_zone(clock, zone))

    def proven_orders(self) -> dict[str, int]:
        """Each order that some cell can only be read in, with the first such cell."""
        only = {
            "day-first": self.day_first.is_not_null() & self.month_first.is_null(),
            "month-first": self.month_first.is_not_null() & self.day_first.is_null(),
        }
        return {order: cells.arg_true()[0] for order, cells in only.items() if cells.any()}

    def first_ambiguous(self) -> int | None:
        differing = (self.day_first != self.month_first).arg_true()
        return differing[0] if len(differing) else None

    def unreadable(self) -> pl.Series:
        return self.day_first.is_null() & self.month_first.is_null()


def read_dates(cells: pl.Series) -> Readings:
    distinct = cells.unique()
    parts = distinct.str.to_lowercase().str.extract_groups(_DATE).struct.unnest()
    moments = parts.select(day=_moment("day-first"), month=_moment("month-first"), offset=_offset()).with_columns(
        cell=distinct
    )
    both = cells.alias("cell").to_frame().join(moments, "cell", "left", maintain_order="left")
    return Readings(both["day"].alias(cells.name), both["month"].alias(cells.name), both["offset"])


def spelt_out(cells: pl.Series) -> pl.Series:
    """20200131 and a spreadsheet's day number 43861 as ISO dates. Only a column known to hold dates is read so."""
    cells = cells.str.replace(r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})$", "${1}-${2}-${3}")
    days = cells.str.extract(r"^([1-7][0-9]{4}(?:[.,][0-9]+)?)$").str.replace(",", ".").cast(pl.Float64)
    if not days.count():
        return cells
    seconds = ((days - _SPREADSHEET_DAYS_TO_1970) * 86_400).round().cast(pl.Int64)
    return (1000 * seconds).cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%d %H:%M:%S").fill_null(cells)


def read_durations(cells: pl.Series) -> pl.Series:
    """Durations as pandas writes them, "1 days 08:00:00", in hours."""
    pattern = r"^(-?[0-9]+) days?,? \+?([0-9]{1,2}):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)$"
    days, hours, minutes, seconds = cells.str.extract_groups(pattern).struct.unnest().cast(pl.Float64)
    return (24 * days + hours + minutes / 60 + seconds / 3600).alias(cells.name)


def read_times(cells: pl.Series) -> pl.Series:
    """Times of day as hours since midnight."""
    parts = cells.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    return parts.select((_seconds() / 3600).alias(cells.name)).to_series()
