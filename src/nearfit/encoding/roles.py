"""What each column of a table is good for."""

import re
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from nearfit.encoding.constants import is_constant
from nearfit.runtime.arrays import Floats
from nearfit.runtime.image_files import IMAGE_SUFFIXES
from nearfit.tables.columns import Column
from nearfit.tables.names import ID_NAME
from nearfit.tables.table import EMPTY, Cells, Dates, Table, Text, gaps_in

Role: TypeAlias = Literal[
    "number", "date", "category", "text", "image", "vector", "entity", "empty", "constant", "identifier"
]
UNUSED_ROLES = ("empty", "constant", "identifier")

_SAMPLE_ROWS = 2000
_FEWEST_FOR_IDENTIFIER = 5
_DISTINCT_IN_IDENTIFIER = 0.95
_MOST_IN_ANY_CATEGORY = 10
_DISTINCT_IN_TEXT = 0.3
_MOST_IN_WORDY_CATEGORY = 1000
_WORDS_IN_TEXT = 3
_PATHS_AMONG_IMAGES = 0.8
_PATHS_LOOKED_FOR = 50
# Chinese has no spaces, so each of its characters counts as a word.
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_WORD = re.compile(rf"[^\s{_HAN}]+|[{_HAN}]")


def _n_distinct(cells: Text) -> int:
    """The number of different cells, an empty one included."""
    return int(np.count_nonzero(np.bincount(cells.codes - EMPTY)))


def _is_one_value(cells: Cells) -> bool:
    if isinstance(cells, Text):
        return _n_distinct(cells) == 1
    return bool(cells.instants.min() == cells.instants.max()) if isinstance(cells, Dates) else is_constant(cells)


def _numbers_identify_rows(name: str, values: Floats, *, is_first: bool) -> bool:
    """Whether numbers are an ID by their name, or a saved index by their place and look."""
    named_as_id = bool(ID_NAME.fullmatch(name))
    if not (named_as_id or is_first) or len(values) < _FEWEST_FOR_IDENTIFIER or (values != values.round()).any():
        return False
    ascending = bool((np.diff(values) >= 0).all())
    counts_rows = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    has_no_name = name == "column_1"
    saved_index = (ascending or counts_rows) if has_no_name else (ascending and counts_rows)
    return bool(named_as_id or saved_index) and len(np.unique(values)) > _DISTINCT_IN_IDENTIFIER * len(values)


def _sample(cells: Text) -> list[str]:
    codes = cells.codes[cells.codes != EMPTY]
    return [cells.distinct[code] for code in codes[:: len(codes) // _SAMPLE_ROWS + 1].tolist()]


def holds_images(cells: Cells) -> bool:
    """Whether most cells are paths of images, and some of those exist."""
    if not isinstance(cells, Text):
        return False
    sample = _sample(cells)
    paths = [text for text in sample if text.lower().endswith(IMAGE_SUFFIXES)]
    mostly_paths = len(paths) > _PATHS_AMONG_IMAGES * len(sample)
    return mostly_paths and any(Path(path).is_file() for path in paths[:_PATHS_LOOKED_FOR])


def _role_of_text(cells: Text) -> Role:
    if holds_images(cells):
        return "image"
    filled = cells[cells.codes != EMPTY]
    n_distinct = _n_distinct(filled)
    if n_distinct <= _MOST_IN_ANY_CATEGORY:
        return "category"
    is_wordy = np.mean([len(_WORD.findall(text)) for text in _sample(filled)]) >= _WORDS_IN_TEXT
    if is_wordy and n_distinct > min(_DISTINCT_IN_TEXT * len(filled), _MOST_IN_WORDY_CATEGORY):
        return "text"
    return "identifier" if n_distinct > _DISTINCT_IN_IDENTIFIER * len(filled) else "category"


def _role_of(name: str, cells: Cells, *, is_first: bool, is_alone: bool) -> Role:
    gaps = gaps_in(cells)
    if gaps.all():
        return "empty"
    if not gaps.any() and _is_one_value(cells):
        return "constant"
    if isinstance(cells, Text):
        return _role_of_text(cells)
    if isinstance(cells, Dates):
        return "date"
    return "identifier" if not is_alone and _numbers_identify_rows(name, cells, is_first=is_first) else "number"


def roles_of(table: Table) -> dict[str, Role]:
    """Each column's role: number, date, category, text or image; or else empty, constant or identifier."""
    roles: dict[str, Role] = {}
    for place, (name, cells) in enumerate(table.columns.items()):
        # An array's first column, x0, is never a saved index.
        roles[name] = _role_of(name, cells, is_first=place == 0 and name != "x0", is_alone=len(table.columns) == 1)

    # A lone column of names or words is there to be learned from, by its spelling.
    usable = [name for name, role in roles.items() if role not in ("empty", "constant") and not ID_NAME.fullmatch(name)]
    if len(usable) == 1 and roles[usable[0]] in ("identifier", "category"):
        cells = table.columns[usable[0]]
        if isinstance(cells, Text):
            is_varied = _n_distinct(cells) > max(_MOST_IN_ANY_CATEGORY, _DISTINCT_IN_TEXT * table.n_rows)
            roles[usable[0]] = "text" if is_varied else "category"
    return roles


def with_codes_as_text(columns: list[Column], roles: dict[str, Role]) -> list[Column]:
    """How to read later rows. They may spell a new code or identifier with letters, though these had only digits."""
    codes = {name for name, role in roles.items() if role in ("entity", "category")}
    return [Column(own.name, "text") if own.name in codes and own.kind != "text" else own for own in columns]
