"""Strings, series and graphs from the columns of a table."""

import json
from typing import Any

import numpy as np
import polars as pl

from nearfit.inputs.frames import ID_NAME
from nearfit.inputs.tables.columns import Column, abridged
from nearfit.inputs.tables.options import require_name
from nearfit.inputs.tables.read import Table
from nearfit.runtime.arrays import Array
from nearfit.search.objects.strings import STRING_METRICS


def object_columns(table: Table, metric: str) -> list[Column]:
    columns = [column for column in table.columns if not ID_NAME.fullmatch(column.name)]
    texts = [column for column in columns if column.kind == "text"]
    if metric in ("wl", "graph_edit"):
        return [Column(require_name(name, table.frame.columns), "text") for name in ("nodes", "edges")]
    if metric == "dtw" and not texts:
        return columns
    if len(texts) != 1:
        found = abridged([repr(column.name) for column in texts]) or "none"
        raise ValueError(
            f"--metric {metric} needs one column of text, but there are {found}. Use --drop or --categorical."
        )
    return texts


def parse_objects(frame: pl.DataFrame, lines: pl.Series, metric: str) -> Array:
    def parsed(cell: str | None, line: int) -> Any:
        try:
            return json.loads(cell or "")
        except (ValueError, RecursionError):
            raise ValueError(f"Line {line} should hold a JSON list, but holds {(cell or '')[:40]!r}.") from None

    items: Any
    if metric in STRING_METRICS:
        items = frame[:, 0].fill_null("")  # An empty cell is the empty string.
    elif metric != "dtw":
        items = (
            {"nodes": parsed(nodes, line), "edges": parsed(edges, line)}
            for (nodes, edges), line in zip(frame.rows(), lines, strict=True)
        )
    elif frame.dtypes[0] == pl.String:
        items = map(parsed, frame[:, 0], lines)
    else:  # Shorter series end in empty cells.
        items = (row[: np.flatnonzero(~np.isnan(row)).max(initial=0) + 1] for row in frame.to_numpy())
    return np.fromiter(items, object)
