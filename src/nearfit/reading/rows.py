"""Rows on their way from a file to a model."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from nearfit.reading.contents import LINE
from nearfit.runtime.arrays import Array, Bools, Matrix
from nearfit.runtime.text import counted
from nearfit.tables.columns import Column
from nearfit.tables.labels import infer_task, task_notes
from nearfit.tables.notes import Note
from nearfit.tables.table import Table


@dataclass(frozen=True)
class Rows:
    """Rows for a model.

    Attributes
    ----------
    X : Table, matrix of shape (n_rows, n_features), or ndarray of n_rows objects
    written : DataFrame
        The column `LINE`, and any columns that are carried through.
    y, groups, weights : ndarray of shape (n_rows,), or None
    task : {"classification", "regression"} or None
    notes : list of Note
    columns : list of Column
        How the file's columns were read, if it has any.
    """

    X: Table | Matrix
    written: pl.DataFrame
    y: Array | None = None
    task: str | None = None
    notes: list[Note] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    groups: Array | None = None
    weights: Array | None = None

    def __len__(self) -> int:
        return self.written.height

    def take(self, rows: Bools | slice) -> Self:
        """Just these rows."""
        if not isinstance(rows, slice) and rows.all():
            return self
        return replace(
            self,
            X=self.X.take(rows) if isinstance(self.X, Table) else self.X[rows],
            written=self.written[rows] if isinstance(rows, slice) else self.written.filter(rows),
            y=None if self.y is None else self.y[rows],
            groups=None if self.groups is None else self.groups[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def labelled(self, values: Array, present: Bools, task: str, notes: list[Note]) -> Self:
        """The rows that are `present`, (n_rows,), with `values` as their targets, (n_present,)."""
        n_absent = len(self) - len(values)
        absent = [Note(f"Left out {counted(n_absent, 'row')} with no target.")] if n_absent else []
        return replace(self.take(present), y=values, task=task, notes=self.notes + absent + notes)

    def labelled_by_array(self, y: Array, task: str | None) -> Self:
        """The rows for which y, of shape (n_rows,), is not NaN. With no task, y implies one."""
        present = ~np.isnan(y) if y.dtype.kind == "f" else np.ones(len(y), bool)
        values = y[present]
        if task:
            return self.labelled(values, present, task, [])
        inferred = infer_task(values)
        return self.labelled(values, present, inferred, task_notes(values, inferred))


def numbered(n_rows: int) -> pl.DataFrame:
    """`Rows.written` for rows that have no lines, and are counted from 0."""
    return pl.int_range(n_rows, eager=True).alias(LINE).to_frame()
