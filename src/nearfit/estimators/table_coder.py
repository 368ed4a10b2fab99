"""A frame of numbers, dates and categories as a plain matrix, for Gower's distance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearfit.runtime.arrays import Floats, UserData
from nearfit.runtime.stored import require
from nearfit.tables.columns import Column
from nearfit.tables.levels import Levels
from nearfit.tables.memory import has_names, learn_table, read_known
from nearfit.tables.names import require_name
from nearfit.tables.spelling import case_matters
from nearfit.tables.table import Cells, Dates, Table, Text


def _named_columns(categorical: UserData, names: list[str]) -> set[str]:
    """From the user's names, places or mask."""
    given = np.atleast_1d(categorical)
    if given.dtype.kind in "UO":
        return {require_name(str(name), names) for name in given}
    try:
        return set(np.array(names)[given if given.size else []].tolist())
    except IndexError:
        raise ValueError(
            f"metric_params['categorical'] must pick among {len(names)} columns, not {categorical!r}."
        ) from None


@dataclass(frozen=True, eq=False)
class TableCoder:
    """How each column is read, and the levels of those that hold categories."""

    columns: list[Column]
    levels: dict[str, Levels]

    @classmethod
    def learn(cls, X: UserData, categorical: UserData) -> tuple[Self, Table]:
        """The coder of some training rows, and their table. `categorical` picks the columns of codes."""
        table, columns = learn_table(X)
        declared = _named_columns(categorical, list(table.columns))
        if any(column.name in declared and column.kind != "text" for column in columns):
            columns = [Column(column.name, "text") if column.name in declared else column for column in columns]
            table = read_known(X, columns, has_names(X))
        levels = {
            name: Levels([], case_matters(cells.distinct))
            for name, cells in table.columns.items()
            if isinstance(cells, Text)
        }
        return cls(columns, levels).with_levels_of(table), table

    def _check_state(self) -> None:
        names = [column.name for column in self.columns if column.kind == "text"]
        require(names == list(self.levels), "its categories do not match its columns")

    def with_levels_of(self, table: Table) -> Self:
        """The coder that knows a table's levels too."""
        texts = {name: cells for name, cells in table.columns.items() if isinstance(cells, Text)}
        return replace(self, levels={name: levels.with_those_of(texts[name]) for name, levels in self.levels.items()})

    @property
    def category_places(self) -> list[int]:
        """The numbers of the columns that hold codes."""
        return [place for place, column in enumerate(self.columns) if column.name in self.levels]

    def _numbers(self, name: str, cells: Cells) -> Floats:
        if isinstance(cells, Text):
            return self.levels[name].codes(cells)
        if isinstance(cells, Dates):
            return np.where(np.isnat(cells.instants), np.nan, cells.instants.view(np.int64))
        return cells

    def encode(self, table: Table) -> Floats:
        """The (n_rows, n_columns) matrix, with NaN in the gaps. A level that was never seen differs from all others."""
        return np.column_stack([self._numbers(name, cells) for name, cells in table.columns.items()])
