"""Raw columns from NumPy arrays, pandas columns and lists of Python objects.

A value means the same in a list as in a frame: `timedelta(hours=5)` is 5 hours, however it arrives.
"""

import datetime
import math
from decimal import Decimal
from functools import cache
from numbers import Complex, Real

import numpy as np

from nearfit.runtime.arrays import Array, Floats, UserData
from nearfit.tables.dates import HOUR, MINUTE, SECOND, DateReadings
from nearfit.tables.numbers import NumberReadings
from nearfit.tables.raw import Quantities, RawColumn, Written
from nearfit.tables.table import Dates, Text
from nearfit.tables.zones import EPOCH, MICROSECOND, NAT, zone_name

COMPLEX = "Complex data not supported: the column {!r} holds complex numbers."
NESTED = (
    "The column {!r} holds lists or other objects. Spread them over columns, or drop it. "
    "Rows that are series or graphs need a metric, such as dtw or wl."
)
_QUANTITIES = ("number", "flag", "duration", "time")


@cache
def _sort_of_type(cell_type: type) -> str:
    # pandas' gaps are known by name, so that pandas need not be installed.
    if cell_type.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant"):
        return "gap"
    if hasattr(cell_type, "edges"):  # A graph, as networkx makes them.
        return "nested"
    # In this order, since a bool and a timedelta64 are also whole numbers.
    sorts: dict[str, tuple[type, ...]] = {
        "flag": (bool, np.bool_),
        "duration": (datetime.timedelta, np.timedelta64),
        "number": (Real, Decimal),
        "date": (datetime.date, np.datetime64),
        "time": (datetime.time,),
        "complex": (Complex,),
        "nested": (list, np.ndarray),
    }
    return next((sort for sort, types in sorts.items() if issubclass(cell_type, types)), "text")


def _sort_of(cell: object) -> str:
    """What a cell is: gap, flag, duration, number, date, time, complex, nested or text."""
    cell_type: type = type(cell)
    return _sort_of_type(cell_type)


def is_gap(cell: object) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    return _sort_of(cell) == "gap" or bool(cell != cell)


def quantity_of(cell: UserData) -> float:
    """A number or flag as a float, and a duration or time of day in hours. NaN for a gap."""
    sort = _sort_of(cell)
    if sort == "gap":
        return math.nan
    if sort == "time":
        time: int = cell.hour * HOUR + cell.minute * MINUTE + cell.second * SECOND + cell.microsecond
        return time / HOUR
    if isinstance(cell, datetime.timedelta):
        return float(cell // MICROSECOND) / HOUR
    if sort == "duration":
        return float(_hours(np.array([cell]))[0])
    return float(cell)


def clock_of(cell: UserData) -> int:
    """What the clock showed at a date, in microseconds since 1970. NAT for a gap."""
    if is_gap(cell):
        return NAT
    if isinstance(cell, np.datetime64):
        return int(cell.astype("M8[us]").astype(np.int64))
    if not isinstance(cell, datetime.datetime):
        cell = datetime.datetime(cell.year, cell.month, cell.day)
    elif cell.tzinfo is not None:
        cell = cell.replace(tzinfo=None)
    return int((cell - EPOCH) // MICROSECOND)


def spelling_of(cell: object) -> str | None:
    """A cell as text, as it is spelt in a column of its own type. None for a gap."""
    if is_gap(cell):
        return None
    sort = _sort_of(cell)
    if sort == "flag":
        return "true" if cell else "false"
    if sort == "duration":
        return str(quantity_of(cell)).removesuffix(".0")
    if sort == "number":
        return str(cell).removesuffix(".0")
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    if sort == "date":
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def _hours(durations: Array) -> Floats:
    hours: Floats = durations.astype("m8[us]") / np.timedelta64(1, "h")
    return hours


def _offset_of(cell: object) -> int:
    """How far a date's clock is ahead of UTC, or NAT."""
    offset = cell.utcoffset() if isinstance(cell, datetime.datetime) and not is_gap(cell) else None
    return NAT if offset is None else offset // MICROSECOND


class _Mixed(Written):
    """Cells of several sorts. Those that already have a type keep their exact values."""

    def __init__(self, cells: list[object]) -> None:
        super().__init__(Text.from_cells([spelling_of(cell) for cell in cells]))
        self._cells = cells

    def _rows_of(self, *sorts: str) -> list[int]:
        return [row for row, cell in enumerate(self._cells) if _sort_of(cell) in sorts]

    def numbers(self, unit: str | None) -> NumberReadings:
        """The column read as numbers."""
        readings = super().numbers(unit)
        rows = self._rows_of(*_QUANTITIES)
        readings.with_point[rows] = [quantity_of(self._cells[row]) for row in rows]
        readings.with_comma[rows] = readings.with_point[rows]
        return readings

    def dates(self) -> DateReadings:
        """The column read as dates."""
        readings = super().dates()
        rows = self._rows_of("date")
        readings.day_first[rows] = [clock_of(self._cells[row]) for row in rows]
        readings.month_first[rows] = readings.day_first[rows]
        readings.offsets[rows] = [_offset_of(self._cells[row]) for row in rows]
        return readings

    def times(self) -> Floats:
        """The column read as times of day."""
        hours = super().times()
        rows = self._rows_of(*_QUANTITIES)
        hours[rows] = [quantity_of(self._cells[row]) for row in rows]
        return hours


def _from_dates(cells: list[object]) -> RawColumn:
    zones = {getattr(cell, "tzinfo", None) for cell in cells if not is_gap(cell)}
    names = {None if zone is None else zone_name(zone) for zone in zones}
    if len(names) > 1:
        return _Mixed(cells)
    clock = np.array([clock_of(cell) for cell in cells], np.int64).view("M8[us]")
    zone = names.pop() if names else None
    if zone is None:
        return Dates(clock, clock, None)
    offsets = np.array([_offset_of(cell) for cell in cells], np.int64).view("m8[us]")
    return Dates(clock - offsets, clock, zone)


def _from_objects(name: str, cells: list[UserData], *, as_text: bool) -> RawColumn:
    types: set[type] = set(map(type, cells))
    if types <= {str, type(None)}:
        return Written(Text.from_cells(cells))
    if types <= {float, int, type(None)} and not as_text:
        return Quantities(np.array(cells, np.float64))
    sorts = {_sort_of_type(cell_type) for cell_type in types} - {"gap"}
    if "nested" in sorts:
        raise ValueError(NESTED.format(name))
    if "complex" in sorts:
        raise ValueError(COMPLEX.format(name))
    if len(sorts) > 1:
        # NaN is a float, but stands for a gap among cells of any sort.
        present = [cell if cell.__class__ is str or not is_gap(cell) else None for cell in cells]
        if set(map(type, present)) - {type(None)} != types - {type(None)}:
            return _from_objects(name, present, as_text=as_text)
    if as_text or len(sorts) != 1 or sorts == {"text"}:
        return _Mixed(cells)
    (sort,) = sorts
    if sort == "date":
        return _from_dates(cells)
    kinds = {"number": "number", "duration": "number", "time": "time", "flag": "text"}
    return Quantities(np.array([quantity_of(cell) for cell in cells]), kinds[sort], are_durations=sort == "duration")


def _from_array(name: str, values: Array, *, as_text: bool) -> RawColumn:
    if values.ndim != 1:
        raise ValueError(NESTED.format(name))
    kind = values.dtype.kind
    if kind in "iuf":
        return Quantities(values)
    if kind == "b":
        return Quantities(values, "text")
    if kind == "m":
        return Quantities(_hours(values), are_durations=True)
    if kind == "M":
        clock = values.astype("M8[us]")
        return Dates(clock, clock, None)
    return _from_objects(name, values.tolist(), as_text=as_text)


def _from_pandas(name: str, values: UserData, *, as_text: bool) -> RawColumn:
    """It needs no Arrow, which pandas users may not have."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return _from_array(name, np.asarray(values.values), as_text=as_text)
    if dtype.name == "category":
        levels = [spelling_of(level) for level in dtype.categories]
        return Written(Text.from_codes(np.asarray(values.cat.codes), levels), is_categorical=True)
    if dtype.type is str and hasattr(values, "factorize"):
        codes, distinct = values.array.factorize()
        return Written(Text.from_codes(codes, distinct.tolist()))
    if getattr(dtype, "tz", None) is not None:
        instants = np.asarray(values.dt.tz_convert(None)).astype("M8[us]")
        clock = np.asarray(values.dt.tz_localize(None)).astype("M8[us]")
        return Dates(instants, clock, zone_name(dtype.tz))
    if dtype.kind in "iuf" and not as_text:
        return Quantities(np.asarray(values.astype("float64")))
    return _from_objects(name, list(values.astype(object)), as_text=as_text)


def raw_column(name: str, values: UserData, *, as_text: bool = False) -> RawColumn:
    """A list, an array or a pandas column. `as_text` says that it is wanted as text, with every digit kept."""
    if isinstance(values, list):
        return _from_objects(name, values, as_text=as_text)
    if hasattr(values, "iloc"):
        return _from_pandas(name, values, as_text=as_text)
    if isinstance(values, np.ma.MaskedArray):
        return _from_objects(name, list(values), as_text=as_text)
    return _from_array(name, np.asarray(values), as_text=as_text)
