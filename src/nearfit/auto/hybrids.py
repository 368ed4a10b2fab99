"""Rows that take each column from a different row, which show what the columns do to a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from nearfit.auto.intake import WHOLE, Inputs, Intake
from nearfit.encoding.roles import UNUSED_ROLES
from nearfit.runtime.arrays import Ints, Matrix
from nearfit.tables.table import Cells, Dates, Table, Text


def _joined_cells(parts: Sequence[Cells]) -> Cells:
    texts = [part for part in parts if isinstance(part, Text)]
    if texts:
        return Text.from_cells([cell for part in texts for cell in part.to_list()])
    dates = [part for part in parts if isinstance(part, Dates)]
    if dates:
        instants, clock = np.concatenate([(part.instants, part.clock) for part in dates], axis=1)
        return replace(dates[0], instants=instants, clock=clock)
    return np.concatenate([np.asarray(part) for part in parts])


def _joined_block(parts: list[Matrix]) -> Matrix:
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


@dataclass(frozen=True)
class Mixer:
    """Makes hybrid rows of a model's columns.

    Attributes
    ----------
    names : list of str
        The columns that the model uses.
    in_table : list of str
        Those that it reads from the table.
    in_vector : list of int
        The place in `names` of each column of the block of vectors.
    """

    names: list[str]
    in_table: list[str]
    in_vector: list[int]

    @classmethod
    def of(cls, intake: Intake) -> Self | None:
        """None for rows that have no columns to tell apart: strings, series, graphs and sparse matrices."""
        if intake.holds_objects or (intake.width and intake.medians is None):
            return None
        used = [name for name, role in intake.roles.items() if role not in UNUSED_ROLES]
        names = used or intake.vector_names
        place_of = {name: place for place, name in enumerate(names)}
        in_vector = [place_of[name] for name in intake.vector_names] if intake.width else []
        return cls(names, [name for name in used if intake.roles[name] != "vector"], in_vector)

    def pooled(self, *parts: Inputs) -> Inputs:
        """The used columns of several sets of rows, one set after another."""
        columns = {name: _joined_cells([part.table.columns[name] for part in parts]) for name in self.in_table}
        blocks = {name: _joined_block([part.blocks[name] for part in parts]) for name in parts[0].blocks}
        return Inputs(Table(sum(part.n_rows for part in parts), columns), blocks)

    def mixed(self, pool: Inputs, sources: Ints) -> Inputs:
        """New rows. `sources`, of shape (n_rows, n_names), says which row of the pool gives each cell."""
        of_column = dict(zip(self.names, sources.T, strict=True))
        columns = {name: pool.table.columns[name][of_column[name]] for name in self.in_table}
        blocks = {name: block[of_column[name]] for name, block in pool.blocks.items() if name != WHOLE}
        if self.in_vector:
            blocks[WHOLE] = pool.blocks[WHOLE][sources[:, self.in_vector], np.arange(len(self.in_vector))]
        return Inputs(Table(len(sources), columns), blocks)
