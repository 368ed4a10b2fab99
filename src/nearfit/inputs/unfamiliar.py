"""Cells that are unlike any a model was fitted on, which often mean that a column has changed its units or wording."""

from dataclasses import dataclass, field

import polars as pl

from nearfit.inputs.treatments import Categories, Treatment
from nearfit.runtime.text import abridged


class UnfamiliarValuesWarning(UserWarning):
    """Most of a column is unlike the rows that the model was fitted on."""


def _odd_cells(treatment: Treatment, cells: pl.Series) -> dict[str, pl.Series]:
    if isinstance(treatment, Categories):
        unseen = cells.filter(treatment.codes(cells) == len(treatment.levels))
        return {"empty": unseen.filter(unseen.is_null()), "of a new category": unseen.drop_nulls()}
    if treatment.part:
        return {}
    odd = {} if treatment.has_gaps and cells.count() else {"empty": cells.filter(cells.is_null())}
    low, high = treatment.knots[[0, -1]]
    if treatment.part is None and low < high:
        odd[f"far outside {low:g} to {high:g}"] = cells.filter(~cells.is_between(2 * low - high, 2 * high - low))
    return odd


@dataclass
class Unfamiliar:
    """Counts them over the chunks of a table."""

    treatments: list[Treatment]
    n_rows: int = 0
    counts: dict[tuple[str, str], int] = field(default_factory=dict)
    examples: dict[tuple[str, str], object] = field(default_factory=dict)

    def add(self, frame: pl.DataFrame) -> "Unfamiliar":
        self.n_rows += frame.height
        for treatment in self.treatments:
            for how, cells in _odd_cells(treatment, frame[treatment.column]).items():
                if len(cells):
                    key = treatment.column, how
                    self.counts[key] = self.counts.get(key, 0) + len(cells)
                    self.examples.setdefault(key, cells[0])
        return self

    def notes(self, above_share: float = 0.0) -> list[str]:
        items = []
        for (column, how), count in sorted(self.counts.items(), key=lambda item: -item[1]):
            example = self.examples[column, how]
            shown = "" if example is None else f", such as {repr(example)[:40]}"
            items += [f"{column} ({count:,} of {self.n_rows:,} {how}{shown})"] * (count > above_share * self.n_rows)
        return [f"Unlike the training rows, so less reliably predicted: {abridged(items)}."] if items else []
