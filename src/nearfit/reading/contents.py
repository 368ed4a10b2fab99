"""What the reader of a format is asked, and what it gives back: a stream of frames, with every row's line number."""

import datetime
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from nearfit.reading.options import ReadOptions
from nearfit.reading.shapes import extent
from nearfit.tables.notes import Note
from nearfit.tables.numbers import PLAIN

# The column that carries each row's line number. No header can spell it, since names are stripped.
LINE = " line"
# A reader that chooses the size of its frames aims at this many cells in each.
FRAME_CELLS = 1 << 21
_COULD_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass(frozen=True)
class Request:
    """A file to read.

    Attributes
    ----------
    path : str
    options : ReadOptions
    expected : sequence of str
        Names of columns that it should hold, which help to find its header.
    as_written : sequence of str
        Columns that must not be turned from text into numbers.
    """

    path: str
    options: ReadOptions
    expected: Sequence[str] = ()
    as_written: Sequence[str] = ()


@dataclass
class Contents:
    """A file's cells.

    Attributes
    ----------
    frames : iterator of DataFrame
        Each has the column `LINE` and then the table's, as text or in any type that the format gives them.
    description : str
        The format, in words.
    row_word : str
        What `LINE` counts: "Line" or "Row".
    separator : str or None
    is_handmade : bool
        Whether a person may have edited it, so that it can hold totals, notes and shifted cells.
    has_empty_rows : bool
        Whether a row with no value is just space, and not a record whose values are all missing.
    has_header : bool
    notes : list of Note
    """

    frames: Iterator[pl.DataFrame]
    description: str
    row_word: str = "Line"
    separator: str | None = None
    is_handmade: bool = False
    has_empty_rows: bool = False
    has_header: bool = True
    notes: list[Note] = field(default_factory=list)


class Row(NamedTuple):
    """The cells on one line."""

    line: int
    cells: list[str]


def frame_of(rows: Sequence[Row], names: list[str], row_word: str = "Line") -> pl.DataFrame:
    """Rows as a frame of text. Short rows end in empty cells, and a long one is refused."""
    width = len(names)
    padded = []
    for line, cells in rows:
        if len(cells) > width and extent(cells) > width:
            raise ValueError(
                f"{row_word} {line} has {extent(cells)} cells but the header has {width}. "
                "A cell that holds the separator must be in quotes."
            )
        padded.append(cells if len(cells) == width else [*cells, *[None] * width][:width])
    columns = zip(*padded, strict=True) if padded else [()] * width
    lines = pl.Series(LINE, [row.line for row in rows], pl.Int64)
    texts = [pl.Series(name, cells, pl.String) for name, cells in zip(names, columns, strict=True)]
    frame = pl.DataFrame([lines, *texts])
    # In a lone column, "" is how an empty cell differs from an empty line.
    return frame.with_columns(pl.selectors.string().replace("", None)) if width > 1 else frame


def written(value: object) -> str:
    """A typed cell as text that can be read in only one way."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if _COULD_BE_THOUSANDS.fullmatch(text) else text
    if isinstance(value, datetime.timedelta):
        return written(value.total_seconds() / 3600)
    if isinstance(value, (bool, list, dict)):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)


def as_strings(values: pl.Series) -> pl.Series:
    """Stripped text, null where empty. Whole numbers have no decimal point, however they were stored."""
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = values.cast(pl.String).str.strip_chars()
    is_empty = text == ""
    return text.set(is_empty, None) if is_empty.any() else text


def fully_matches(cells: pl.Series, pattern: re.Pattern[str]) -> pl.Series:
    """As `pattern.fullmatch` on each cell."""
    return cells.str.contains(f"^(?:{pattern.pattern})$")


def holds_plain_numbers(cells: pl.Series) -> bool:
    """Whether a column of text has cells, and all are numbers as programs write them."""
    return cells.count() > 0 and bool(fully_matches(cells, PLAIN).all())
