"""Between instants in UTC and what the clock showed in a time zone."""

import datetime
from collections.abc import Callable
from typing import TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from nearfit.tables.table import Dates

Moments: TypeAlias = NDArray[np.datetime64]

EPOCH = datetime.datetime(1970, 1, 1)
MICROSECOND = datetime.timedelta(microseconds=1)
# The whole number that NumPy reads as NaT.
NAT = int(np.iinfo(np.int64).min)
# Python's dates, less a margin for the offsets.
_EARLIEST = np.datetime64("0001-01-03", "us")
_LATEST = np.datetime64("9999-12-29", "us")


def _rules(zone: str) -> ZoneInfo:
    try:
        return ZoneInfo(zone)
    except ZoneInfoNotFoundError:
        raise ValueError(f"This computer does not know the time zone {zone!r}. Install tzdata.") from None


def _offsets(
    moments: Moments, offset_at: Callable[[datetime.datetime], datetime.timedelta | None]
) -> NDArray[np.timedelta64]:
    """Each moment's offset from UTC. It is asked for once a day, but for the days on which it changes."""

    def each(some: Moments) -> NDArray[np.timedelta64]:
        return np.array([offset_at(moment) for moment in some.astype("M8[us]").tolist()], "m8[us]")

    moments = np.clip(np.where(np.isnat(moments), _LATEST, moments), _EARLIEST, _LATEST)
    if len(moments) == 1:
        return each(moments)
    days, day_of_row = np.unique(moments.astype("M8[D]"), return_inverse=True)
    at_start = each(days)
    changes = (at_start != each(days + 1))[day_of_row]
    offsets = at_start[day_of_row]
    offsets[changes] = each(moments[changes])
    return offsets


def from_instants(instants: Moments, zone: str) -> Dates:
    """The dates in a zone at these instants in UTC, of shape (n_rows,)."""
    if zone == "UTC":
        return Dates(instants, instants, zone)
    rules = _rules(zone)
    offsets = _offsets(instants, lambda instant: instant.replace(tzinfo=datetime.UTC).astimezone(rules).utcoffset())
    return Dates(instants, instants + offsets, zone)


def from_clock(clock: Moments, zone: str | None) -> Dates:
    """The dates in a zone with these clock readings, of shape (n_rows,).

    A reading that came twice, as the clocks went back, is the earlier instant. One that they skipped is a gap.
    """
    if zone is None or zone == "UTC":
        return Dates(clock, clock, zone)
    instants = clock - _offsets(clock, _rules(zone).utcoffset)
    existed = from_instants(instants, zone).clock == clock
    gap = np.datetime64("NaT", "us")
    return Dates(np.where(existed, instants, gap), np.where(existed, clock, gap), zone)


def in_zone(dates: Dates, zone: str | None) -> Dates:
    """The same instants in another zone. Where either side has none, the clock's reading is kept."""
    if dates.zone is None or zone is None:
        return from_clock(dates.clock, zone)
    # Dates with a fixed offset are labelled UTC, though their clock is not.
    if dates.zone == zone and zone != "UTC":
        return dates
    return from_instants(dates.instants, zone)


def zone_name(zone: object) -> str:
    """The name of a zoneinfo or pytz time zone, or UTC for any other, such as a fixed offset."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"
