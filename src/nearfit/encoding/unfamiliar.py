"""Cells that are unlike any a model was fitted on, which often mean that a column has changed its units or wording."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nearfit.encoding.categories import CategoryColumn
from nearfit.encoding.columns import TableColumns
from nearfit.encoding.numbers import NumberColumn, numbers_in
from nearfit.runtime.arrays import Bools
from nearfit.runtime.text import abridged
from nearfit.tables.table import Cells, Table, Text, gaps_in

_EMPTY = "empty"
_LONGEST_EXAMPLE = 40


class UnfamiliarValuesWarning(UserWarning):
    """Some cells are unlike those of the rows that the model was fitted on.

    It is raised for any gap in a column that had none, and when most of a column of 20 rows or more is of new
    categories or far outside its training range.

    Examples
    --------
    >>> import warnings, nearfit
    >>> warnings.simplefilter("default", nearfit.UnfamiliarValuesWarning)
    """


def _odd_cells(column: NumberColumn | CategoryColumn, cells: Cells) -> dict[str, Bools]:
    """For each way of being odd, other than being a new gap, which cells are."""
    gaps = gaps_in(cells)
    if isinstance(column, CategoryColumn):
        return {"of a new category": (column.codes(cells) == len(column.levels)) & ~gaps}
    # A column that is wholly empty has probably gone astray, even if some gaps are usual.
    if len(gaps) > 1 and gaps.all():
        return {_EMPTY: gaps}
    low, high = column.knots[[0, -1]]
    if column.part not in (None, "days") or low == high:
        return {}
    values = numbers_in(cells, column.part)
    ends = [np.datetime64(math.floor(end), "D") if column.part else f"{end:g}" for end in (low, high)]
    width = high - low
    return {f"far outside {ends[0]} to {ends[1]}": (values < low - width) | (values > high + width)}


def _example(cell: Cells) -> object:
    """The value of a column of one cell, or None if it is empty."""
    if isinstance(cell, Text):
        return cell.to_list()[0]
    return cell.item() if isinstance(cell, np.ndarray) and not np.isnan(cell[0]) else None


@dataclass
class Unfamiliar:
    """Counts of odd cells, by column and by how they are odd. Those of several chunks of a table can be added."""

    n_rows: int = 0
    counts: dict[tuple[str, str], int] = field(default_factory=dict)
    examples: dict[tuple[str, str], object] = field(default_factory=dict)

    @classmethod
    def of_gaps(cls, columns: TableColumns, table: Table, vector_gaps: dict[str, int]) -> Self:
        """Count only the gaps in columns that had none, which is quick enough for every prediction."""
        counts = {name: np.count_nonzero(gaps_in(table.columns[name])) for name in columns.names_without_gaps}
        return cls(table.n_rows, {(name, _EMPTY): int(n) for name, n in (counts | vector_gaps).items() if n})

    @classmethod
    def of(cls, columns: TableColumns, table: Table, vector_gaps: dict[str, int]) -> Self:
        """Count all the odd cells of a table, and the gaps that were filled in its vectors."""
        found = cls.of_gaps(columns, table, vector_gaps)
        for column in columns.columns:
            cells = table.columns[column.name]
            for how, is_odd in _odd_cells(column, cells).items():
                if is_odd.any():
                    found.counts[column.name, how] = int(is_odd.sum())
                    found.examples[column.name, how] = _example(cells[np.flatnonzero(is_odd)[:1]])
        return found

    def __add__(self, later: "Unfamiliar") -> "Unfamiliar":
        counts = {key: self.counts.get(key, 0) + later.counts.get(key, 0) for key in self.counts | later.counts}
        return Unfamiliar(self.n_rows + later.n_rows, counts, later.examples | self.examples)

    def notes(self, above_share: float = 0.0) -> list[str]:
        """One sentence, or none. It names all new gaps, and other oddities that pass a share of the rows."""
        items = []
        for (name, how), count in sorted(self.counts.items(), key=lambda item: -item[1]):
            if how == _EMPTY or count > above_share * self.n_rows:
                example = self.examples.get((name, how))
                such_as = "" if example is None else f", such as {repr(example)[:_LONGEST_EXAMPLE]}"
                items.append(f"{name} ({count:,} of {self.n_rows:,} {how}{such_as})")
        return [f"Unlike the training rows, so less reliably predicted: {abridged(items)}."] if items else []
