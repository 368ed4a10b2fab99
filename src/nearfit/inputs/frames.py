"""What each column of a typed polars frame is good for."""

import re
from pathlib import Path

import polars as pl

from nearfit.runtime.image_files import IMAGE_SUFFIXES
from nearfit.tables.names import ID_NAME
from nearfit.tables.table import Cells, Text

FEATURE_ROLES = ("number", "date", "category")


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


def holds_images(cells: Cells) -> bool:
    """Whether a column holds paths of images."""
    return isinstance(cells, Text) and _holds_images(cells.to_polars(""))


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
