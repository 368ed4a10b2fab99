"""A short cut for one row of everyday values, which is how a web server asks for a prediction."""

import datetime
import math
from collections.abc import Mapping

import numpy as np

from nearfit.tables.columns import Column
from nearfit.tables.dates import read_iso_date
from nearfit.tables.objects import clock_of, spelling_of
from nearfit.tables.raw import read_quantity
from nearfit.tables.table import EMPTY, SPACES, Cells, Dates, Table, Text
from nearfit.tables.zones import NAT, from_clock

_PLAIN_NUMBERS = (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_)


def _number(cell: object, column: Column) -> Cells | None:
    if cell is None:
        return np.array([math.nan])
    if isinstance(cell, _PLAIN_NUMBERS):
        value = float(cell)
        return None if math.isinf(value) else np.array([value])
    if isinstance(cell, str) and column.kind == "number":
        with_point, with_comma = read_quantity(cell, column.unit)
        has_one_reading = math.isnan(with_comma) or with_comma == with_point
        if has_one_reading and math.isfinite(with_point):
            return np.array([with_point])
    return None


def _text(cell: object) -> Text | None:
    if isinstance(cell, str):
        text = str(cell).strip(SPACES)
    elif isinstance(cell, float) and cell % 1 > 0:  # Its spelling depends on the precision of its column.
        return None
    elif cell is None or isinstance(cell, _PLAIN_NUMBERS):
        text = spelling_of(cell) or ""
    else:
        return None
    return Text(np.array([0]), [text]) if text else Text(np.array([EMPTY]), [])


def _date(cell: object, column: Column) -> Dates | None:
    moment = None
    if cell is None:
        moment = NAT
    elif isinstance(cell, str):
        moment = read_iso_date(cell)
    elif isinstance(cell, datetime.date) and getattr(cell, "tzinfo", None) is None:
        moment = clock_of(cell)
    if moment is None:
        return None
    return from_clock(np.array([moment], "M8[us]"), column.zone)


def read_one_row(row: Mapping[str, object], columns: list[Column]) -> Table | None:
    """The table that the general reader would give, or None if any name or cell needs that reader."""
    typed = {}
    for column in columns:
        if column.name not in row:
            return None
        cell = row[column.name]
        cells: Cells | None
        if column.kind == "text":
            cells = _text(cell)
        elif column.kind == "date":
            cells = _date(cell, column)
        else:
            cells = _number(cell, column)
        if cells is None:
            return None
        typed[column.name] = cells
    return Table(1, typed)
