"""A table of numbers, dates and text, held in NumPy arrays.

Models work on this and not on a polars frame: polars hangs in a forked process, and building a frame takes
longer than predicting one row.
"""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearfit.runtime.arrays import Floats, Ints, RowChoice

EMPTY = -1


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


# Numbers are float64 of shape (n_rows,), finite but for NaN in the gaps.
Cells: TypeAlias = Floats | Dates | Text


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. A table with no columns still knows its number of rows."""

    n_rows: int
    columns: dict[str, Cells]

    def take(self, rows: RowChoice) -> Self:
        """The table of just these rows."""
        n_taken = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(np.arange(self.n_rows)[rows])
        return type(self)(n_taken, {name: cells[rows] for name, cells in self.columns.items()})
