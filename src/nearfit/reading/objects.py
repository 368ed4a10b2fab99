"""Strings, series and graphs from the columns of a table."""

import json
from collections.abc import Iterator

import numpy as np

from nearfit.reading.contents import LINE
from nearfit.reading.tables import FileTable
from nearfit.runtime.arrays import Array
from nearfit.runtime.text import abridged
from nearfit.search.registry import METRICS, RowKind
from nearfit.tables.columns import Column
from nearfit.tables.names import ID_NAME, require_name
from nearfit.tables.notes import ReadError
from nearfit.tables.table import Cells, Text


def object_columns(found: FileTable, metric: str) -> list[Column]:
    """The columns that make up the objects that a metric compares."""
    if METRICS[metric].row_kind is RowKind.GRAPH:
        return [Column(require_name(name, found.table.columns), "text") for name in ("nodes", "edges")]
    columns = [column for column in found.columns if not ID_NAME.fullmatch(column.name)]
    texts = [column for column in columns if column.kind == "text"]
    if METRICS[metric].row_kind is RowKind.SERIES and not texts:
        return columns
    if len(texts) != 1:
        listed = abridged([repr(column.name) for column in texts]) or "none"
        fact = f"The metric {metric} needs one column of text, but there are {listed}."
        raise ReadError.naming(fact, "Use {} or {}.", "drop", "categorical")
    return texts


def _strings(cells: Cells) -> list[str]:
    """An empty cell is the empty string."""
    if not isinstance(cells, Text):
        raise ValueError("Strings and graphs must be in columns of text.")
    return [cell or "" for cell in cells.to_list()]


def _json_lists(cells: Cells, lines: list[int]) -> Iterator[object]:
    for cell, line in zip(_strings(cells), lines, strict=True):
        try:
            yield json.loads(cell)
        except (ValueError, RecursionError):
            raise ValueError(f"Line {line} should hold a JSON list, but holds {cell[:40]!r}.") from None


def _series(columns: list[Cells]) -> Iterator[Array]:
    """Each row's numbers. Shorter series end in empty cells."""
    numbers = [cells for cells in columns if isinstance(cells, np.ndarray)]
    if len(numbers) < len(columns):
        raise ValueError("A series must be in columns of numbers, but one holds dates. Leave it out.")
    for row in np.column_stack(numbers):
        last = np.flatnonzero(~np.isnan(row)).max(initial=0)
        yield row[: last + 1]


def parse_objects(found: FileTable, columns: list[Column], metric: str) -> Array:
    """An object for each row, of shape (n_rows,), from the `object_columns`."""
    cells = [found.table.columns[column.name] for column in columns]
    lines = found.written[LINE].to_list()
    if METRICS[metric].row_kind is RowKind.STRING:
        return np.fromiter(_strings(cells[0]), object)
    if METRICS[metric].row_kind is RowKind.GRAPH:
        graphs = zip(_json_lists(cells[0], lines), _json_lists(cells[1], lines), strict=True)
        return np.fromiter(({"nodes": nodes, "edges": edges} for nodes, edges in graphs), object)
    if isinstance(cells[0], Text):
        return np.fromiter(_json_lists(cells[0], lines), object)
    return np.fromiter(_series(cells), object)
