"""Rows that a model cannot take, which the commands skip and name: an unreadable image, or a regression's gap."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nearfit.encoding.images import ImageEncoder
from nearfit.reading.rows import Rows
from nearfit.runtime.text import abridged, counted
from nearfit.tables.table import Table, Text

UNREADABLE_IMAGE = "unreadable image"
_MOST_NAMED = 10


def unreadable_images(rows: Rows, encoders: Mapping[str, ImageEncoder]) -> dict[int, str]:
    """Each row that has one, with the file and the reason. The features of the others are left in the cache."""
    failures = {}
    for column, encoder in encoders.items():
        cells = rows.X.columns[column] if isinstance(rows.X, Table) else None
        if isinstance(cells, Text):
            paths = cells.to_list()
            _, reasons = encoder.extract_readable(paths)
            for row, reason in reasons.items():
                failures[row] = f"{Path(paths[row] or '(empty cell)').name} ({reason})"
    return dict(sorted(failures.items()))


def without_failures(rows: Rows, failures: dict[int, str], noun: str) -> tuple[Rows, list[str]]:
    """The rows that did not fail, and a note that names the others. `noun` is what it calls each."""
    if not failures:
        return rows, []
    is_readable = np.ones(len(rows), bool)
    is_readable[list(failures)] = False
    named = abridged(list(dict.fromkeys(failures.values())), _MOST_NAMED)
    return rows.take(is_readable), [f"Skipped {counted(len(failures), noun)}: {named}."]
