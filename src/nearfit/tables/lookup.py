"""Finding rows by the IDs in one of their columns."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nearfit.runtime.arrays import UserData
from nearfit.runtime.text import abridged
from nearfit.tables.names import require_name


def column_names(X: UserData) -> list[str]:
    """The names of the columns of a frame, a dict or a list of dicts. Other rows have none."""
    if isinstance(X, Sequence) and X and isinstance(X[0], Mapping):
        X = X[0]
    names = X if isinstance(X, Mapping) else getattr(X, "column_names", getattr(X, "columns", []))
    return [name for name in names if isinstance(name, str)]


def id_text(cell: object) -> str:
    """An ID as it is compared, so that 7, 7.0 and " 7" are one."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def require_one(wanted: str, column: str, rows: Sequence[int]) -> None:
    """Refuse an ID that is in no row, or in several."""
    if not rows:
        raise ValueError(f"No row has the ID {wanted!r} in {column!r}.")
    if len(rows) > 1:
        raise ValueError(f"The ID {wanted!r} is repeated in {column!r}, in rows {abridged(list(map(str, rows)))}.")


def rows_with(X: UserData, column: str, ids: Iterable[object]) -> list[int]:
    """The one row that has each ID."""
    name = require_name(column, column_names(X))
    cells = [row.get(name) for row in X] if isinstance(X, Sequence) else X[name]
    texts = np.array(list(map(id_text, np.atleast_1d(np.asarray(cells, object)).tolist())), object)
    found = []
    for wanted in map(id_text, ids):
        rows = np.flatnonzero(texts == wanted).tolist()
        require_one(wanted, name, rows)
        found += rows
    return found
