"""Training rows set beside each other, for the page and the terminal."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearfit.auto.explain import shown_columns
from nearfit.auto.model import AutoModel
from nearfit.runtime.arrays import Array, Ints


class Comparison(NamedTuple):
    """One row and some like it. Each is a column, so that the table stays narrow however wide the data."""

    caption: str
    places: list[str]
    cells: list[tuple[str, list[Any]]]  # a name, and its value in each row


def labels(model: AutoModel, values: Array) -> list[Any]:
    """Class codes as their labels, and numbers as they are."""
    found: list[Any] = (model.classes_[values] if hasattr(model, "classes_") else values).tolist()
    return found


def where(model: AutoModel, number: int) -> str:
    """Where a row of the X that `fit` was given can be found: its line in the file, if there was one."""
    lines = model.origin_.lines if hasattr(model, "origin_") else None
    return f"row {number}" if lines is None else f"line {lines[number]}"


def leading_cells(frames: list[pl.DataFrame], weights: dict[str, float]) -> list[tuple[str, list[Any]]]:
    """The columns that matter most, each with its cells in all the frames. The last frame has every column."""
    return [
        (name, [cell for frame in frames for cell in (frame[name] if name in frame else [None] * frame.height)])
        for name in shown_columns(frames[-1].columns, weights)
    ]


def compare(model: AutoModel, caption: str, numbers: Ints) -> Comparison:
    """Some training rows, by their numbers in the X that `fit` was given."""
    rows = np.searchsorted(model.training_row_numbers_, numbers)
    cells = leading_cells([model.training_rows_.take(rows).to_polars()], getattr(model, "importances_", {}))
    targets = "target", labels(model, model.training_targets_[rows])
    return Comparison(caption, [where(model, number) for number in numbers.tolist()], [targets, *cells])
