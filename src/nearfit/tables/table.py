"""A table of numbers, dates and text, held in NumPy arrays.

Models work on this and not on a polars frame: polars hangs in a forked process, and building a frame takes
longer than predicting one row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearfit.runtime.arrays import Bools, Floats, Ints, RowChoice

if TYPE_CHECKING:
    import polars as pl

EMPTY = -1
# What is stripped from a cell: Unicode's white space. Python's own `strip` also takes four control characters.
SPACES = (
    " \t\n\v\f\r\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text, in which each distinct cell is held once.

    Attributes
    ----------
    codes : ndarray of shape (n_rows,)
        Each cell's place in `distinct`, or `EMPTY`.
    distinct : list of str
        Stripped and not empty. Once rows have been picked out, some may be unused.
    """

    codes: Ints
    distinct: list[str]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: RowChoice) -> Self:
        return type(self)(self.codes[rows], self.distinct)

    def to_list(self) -> list[str | None]:
        """Each row's text, or None where it is empty."""
        return [None if code == EMPTY else self.distinct[code] for code in self.codes.tolist()]

    def counts(self) -> Ints:
        """How many rows hold each distinct cell, of shape (n_distinct,)."""
        return np.bincount(self.codes - EMPTY, minlength=len(self.distinct) + 1)[1:]

    @classmethod
    def from_cells(cls, cells: Sequence[str | None]) -> Self:
        """The column of these cells, stripped. `distinct` is in order of first appearance."""
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))
        return cls.from_codes(codes, list(places))

    @classmethod
    def from_codes(cls, codes: Ints, spellings: Sequence[str | None]) -> Self:
        """The column of `spellings[code]` for each code but `EMPTY`. The spellings may repeat, or need stripping."""
        places: dict[str, int] = {}
        new_codes = []
        for spelling in spellings:
            cell = spelling.strip(SPACES) if spelling else ""
            new_codes.append(places.setdefault(cell, len(places)) if cell else EMPTY)
        # An EMPTY code picks the last entry.
        return cls(np.array([*new_codes, EMPTY])[codes], list(places))

    @classmethod
    def from_polars(cls, cells: "pl.Series") -> Self:
        """A polars column as text, stripped. `distinct` is in order of first appearance."""
        import polars as pl

        cells = cells.cast(pl.String)
        distinct = cells.unique(maintain_order=True).drop_nulls()
        codes = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(EMPTY).to_numpy()
        is_tidy = distinct.str.strip_chars().equals(distinct) and "" not in distinct
        return cls(codes, distinct.to_list()) if is_tidy else cls.from_codes(codes, distinct.to_list())

    def to_polars(self, name: str) -> "pl.Series":
        """A polars column of strings, with null where a cell is empty."""
        import polars as pl

        # An EMPTY code picks the last entry.
        return pl.Series(name, [*self.distinct, None], pl.String).gather(self.codes)


@dataclass(frozen=True, eq=False)
class Dates:
    """A column of moments in time, in microseconds, with NaT for a gap.

    Attributes
    ----------
    instants : ndarray of shape (n_rows,)
        In UTC if there is a zone, and otherwise the same as `clock`.
    clock : ndarray of shape (n_rows,)
        What the clock on the wall showed.
    zone : str or None
    """

    instants: NDArray[np.datetime64]
    clock: NDArray[np.datetime64]
    zone: str | None

    def __len__(self) -> int:
        return len(self.instants)

    def __getitem__(self, rows: RowChoice) -> Self:
        return type(self)(self.instants[rows], self.clock[rows], self.zone)

    @classmethod
    def from_polars(cls, cells: "pl.Series") -> Self:
        """A polars column of dates or datetimes."""
        import polars as pl

        zone = getattr(cells.dtype, "time_zone", None)
        cells = cells.cast(pl.Datetime("us", zone))
        instants = cells.to_numpy()
        clock = cells.dt.replace_time_zone(None).to_numpy() if zone else instants
        return cls(instants, clock, zone)

    def to_polars(self, name: str) -> "pl.Series":
        """A polars column of datetimes in the same zone."""
        import polars as pl

        instants = pl.Series(name, self.instants)
        return instants.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone) if self.zone else instants


# Numbers are float64 of shape (n_rows,), finite but for NaN in the gaps.
Cells: TypeAlias = Floats | Dates | Text


def gaps_in(cells: Cells) -> Bools:
    """Whether each cell is empty."""
    if isinstance(cells, Text):
        return np.equal(cells.codes, EMPTY)
    return np.isnat(cells.instants) if isinstance(cells, Dates) else np.isnan(cells)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. A table with no columns still knows its number of rows."""

    n_rows: int
    columns: dict[str, Cells]

    def take(self, rows: RowChoice) -> Self:
        """The table of just these rows."""
        n_taken = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(np.arange(self.n_rows)[rows])
        return type(self)(n_taken, {name: cells[rows] for name, cells in self.columns.items()})

    @classmethod
    def from_polars(cls, frame: "pl.DataFrame") -> Self:
        """A frame that is already typed: its strings stay text, whatever they look like."""
        import polars as pl

        columns: dict[str, Cells] = {}
        for cells in frame:
            if cells.dtype in (pl.Date, pl.Datetime):
                columns[cells.name] = Dates.from_polars(cells)
            elif cells.dtype.is_numeric():
                columns[cells.name] = cells.cast(pl.Float64).to_numpy()
            else:
                columns[cells.name] = Text.from_polars(cells)
        return cls(frame.height, columns)

    def to_polars(self) -> "pl.DataFrame":
        """A frame of Float64, Datetime and String columns, with null in the gaps."""
        import polars as pl

        return pl.DataFrame(
            [
                pl.Series(name, cells, nan_to_null=True) if isinstance(cells, np.ndarray) else cells.to_polars(name)
                for name, cells in self.columns.items()
            ]
        )
