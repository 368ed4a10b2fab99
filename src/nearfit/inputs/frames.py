"""From whatever holds a table in Python to a typed polars frame, and what each of its columns is good for."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from nearfit.inputs.tables.columns import Column, Typist, abridged
from nearfit.inputs.tables.options import LINE, ReadOptions, find_name, require_name
from nearfit.runtime.image_files import IMAGE_SUFFIXES

ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|key)|index|idx|row.?(names?|num(ber)?|no)?|no\.?|#|unnamed: ?\d+)|.*[a-z]I[dD]"
)
_LISTS = "The column {!r} holds lists or other objects. Spread them over columns, or drop it."
FEATURE_ROLES = ("number", "date", "category")


def _series(name: str, values: Any) -> pl.Series:
    """One pandas or NumPy column. It needs no Arrow, which pandas users may not have."""
    if zone := getattr(values.dtype, "tz", None):
        instants = _series(name, values.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        return instants.dt.convert_time_zone(getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC")
    array = np.asarray(values)
    if array.dtype.kind in "biufmM" and str(values.dtype) != "category":
        if array.dtype.kind in "mM":
            array = array.astype(f"{array.dtype.kind}8[us]")
        return pl.Series(name, array.astype(np.float32) if array.dtype == np.float16 else array)
    if any(isinstance(cell, (list, np.ndarray)) for cell in array[:100]):
        raise ValueError(_LISTS.format(name))
    absent = ("NoneType", "NAType", "NaTType")
    cells = [None if type(cell).__name__ in absent or cell != cell else str(cell) for cell in array.tolist()]
    return pl.Series(name, cells, pl.Categorical if str(values.dtype) == "category" else pl.String)


def _is_records(X: Any) -> bool:
    return isinstance(X, list) and bool(X) and all(isinstance(row, dict) for row in X)


def has_names(X: Any) -> bool:
    return hasattr(X, "columns") or isinstance(X, dict) or _is_records(X)


def as_frame(X: Any) -> pl.DataFrame:
    """From pandas, polars, Arrow, a dict of columns or of one row, an array or a list of rows."""
    if isinstance(X, (pl.DataFrame, pl.Series)):
        return pl.DataFrame(X)
    if hasattr(X, "toarray"):
        raise ValueError("A sparse matrix is not a table of columns.")
    if isinstance(X, dict):
        columns = {
            name: cells if np.ndim(cells) and hasattr(cells, "dtype") else np.array(cells, object, ndmin=1)
            for name, cells in X.items()
        }
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError("The columns of the table differ in length.")
        return pl.DataFrame([_series(str(name), cells) for name, cells in columns.items()])
    if _is_records(X):
        return as_frame({name: [record.get(name) for record in X] for name in dict.fromkeys(chain.from_iterable(X))})
    if hasattr(X, "iloc"):
        X = X.to_frame(X.name or "x0") if X.ndim == 1 else X
        if len(set(names := list(map(str, X.columns)))) < len(names):
            raise ValueError("The table has two columns with the same name.")
        return pl.DataFrame([_series(name, X.iloc[:, place]) for place, name in enumerate(names)])
    if isinstance(other := nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame):
        return other.to_polars()
    array = X if isinstance(X, np.ndarray) else np.array(X, object)
    if array.ndim not in (1, 2):
        raise ValueError(f"Expected a table, but got an array with {array.ndim} dimensions.")
    return pl.DataFrame([_series(f"x{place}", cells) for place, cells in enumerate(np.atleast_2d(array.T))])


def typed(frame: pl.DataFrame, columns: list[Column] | None = None) -> tuple[pl.DataFrame, list[Column]]:
    """Numbers, dates and text, by the rules for files. Given columns are matched by name and keep their kinds."""
    if not frame.height or not frame.width:
        raise ValueError(f"The table is empty: it has {frame.height} rows and {frame.width} columns.")
    if columns is not None:
        names = frame.columns
        if len(absent := [column.name for column in columns if find_name(column.name, names) is None]) > 1:
            raise ValueError(f"The model needs columns that the table lacks: {abridged(list(map(repr, absent)))}.")
        frame = pl.DataFrame([frame[require_name(column.name, names)].alias(column.name) for column in columns])
    if nested := [name for name, kind in frame.schema.items() if kind.is_nested() or kind in (pl.Object, pl.Binary)]:
        raise ValueError(_LISTS.format(nested[0]))
    typist, frame = Typist(ReadOptions(), unit="Row"), frame.with_row_index(LINE)
    columns = typist.learn(frame) if columns is None else columns
    return typist.apply(frame, columns).drop(LINE), list(map(typist.styled, columns))


def _is_identifier(values: pl.Series, *, first: bool) -> bool:
    named = bool(ID_NAME.fullmatch(values.name))
    if not (named or first) or len(values) < 5 or values.null_count() or (values != values.round()).any():
        return False
    counts_rows = values.min() in (0, 1) and values.max() - values.min() == len(values) - 1  # type: ignore[operator]
    saved_index = values.name == "column_1" and (values.is_sorted() or counts_rows)
    return (named or saved_index or (counts_rows and values.is_sorted())) and values.n_unique() > 0.95 * len(values)


def _holds_images(cells: pl.Series) -> bool:
    sample = cells.drop_nulls().gather_every(cells.count() // 2000 + 1)
    pictured = sample.filter(sample.str.to_lowercase().str.contains(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$"))
    return len(pictured) > 0.8 * len(sample) and any(Path(path).is_file() for path in pictured.head(50))


def image_columns(X: Any) -> list[str]:
    return [c.name for c in X if c.dtype == pl.String and _holds_images(c)] if isinstance(X, pl.DataFrame) else []


def _text_role(values: pl.Series) -> str:
    cells = values.drop_nulls()
    sample = cells.gather_every(len(cells) // 2000 + 1)
    if _holds_images(cells):
        return "image"
    distinct, words = cells.n_unique(), sample.str.count_matches(r"[^\s\p{Han}]+|\p{Han}").mean()
    if words >= 3 and distinct > max(10, min(0.3 * len(cells), 1000)):  # type: ignore[operator]
        return "text"
    return "identifier" if distinct > max(10, 0.95 * len(cells)) else "category"


def roles_of(frame: pl.DataFrame) -> dict[str, str]:
    """Each column's role: number, date, category, text or image; or else empty, constant or identifier."""
    roles = {}
    for place, values in enumerate(frame):
        if not values.count() or (not values.null_count() and values.min() == values.max()):
            roles[values.name] = "constant" if values.count() else "empty"
        elif values.dtype == pl.Float64:
            is_identifier = frame.width > 1 and _is_identifier(values, first=place == 0 and values.name != "x0")
            roles[values.name] = "identifier" if is_identifier else "number"
        else:
            roles[values.name] = _text_role(values) if values.dtype == pl.String else "date"
    # A lone column of names or words is there to be learned from, by its spelling.
    usable = [name for name, role in roles.items() if role not in ("empty", "constant") and not ID_NAME.fullmatch(name)]
    if len(usable) == 1 and roles[usable[0]] in ("identifier", "category") and frame[usable[0]].dtype == pl.String:
        roles[usable[0]] = "text" if frame[usable[0]].n_unique() > max(10, 0.3 * frame.height) else "category"
    return roles
