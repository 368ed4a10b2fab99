"""Rows on their way from a file to a model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from nearfit.inputs.tables.columns import Column, abridged
from nearfit.inputs.tables.options import LINE
from nearfit.runtime.arrays import Array


@dataclass
class Rows:
    """Rows for a model. `written` has the line numbers and any columns that are carried through."""

    X: Any
    written: pl.DataFrame
    y: Array | None = None
    task: str | None = None
    notes: list[str] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    groups: Array | None = None

    def where(self, kept: Array) -> "Rows":
        if kept.all():
            return self
        X = self.X.filter(kept) if isinstance(self.X, pl.DataFrame) else self.X[kept]
        y, groups = (None if values is None else values[kept] for values in (self.y, self.groups))
        return replace(self, X=X, written=self.written.filter(kept), y=y, groups=groups)

    def without(self, failures: dict[int, str]) -> tuple["Rows", list[str]]:
        """The rows whose images can be read, and a note that names the others."""
        named = abridged(list(failures.values()), 10)
        notes = [f"Skipped {len(failures):,} unreadable {'image' if len(failures) == 1 else 'images'}: {named}."]
        return self.where(~np.isin(np.arange(self.written.height), list(failures))), notes * bool(failures)


def numbered(start: int, stop: int) -> pl.DataFrame:
    return pl.int_range(start, stop, eager=True).alias(LINE).to_frame()


def unlabelled_note(count: int) -> list[str]:
    return [f"Left out {count:,} {'row' if count == 1 else 'rows'} with no target."] if count else []
