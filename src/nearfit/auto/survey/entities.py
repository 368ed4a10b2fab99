"""A column that says whose each row is, such as a patient's ID.

Its cells look like those of an ordinary category. The difference is whether later rows will be of new ones, which the
table cannot show, so this goes mostly by the column's name.
"""

import re

import numpy as np

from nearfit.encoding.roles import Role
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.tables.names import ID_NAME, words_of
from nearfit.tables.table import Cells, Table, Text, gaps_in

_INDIVIDUALS = frozenset([
    "account", "animal", "author", "borrower", "client", "cust", "customer", "device", "donor", "driver", "email",
    "emp", "employee", "household", "individual", "member", "mrn", "participant", "pat", "patient", "person", "pid",
    "player", "ptid", "respondent", "session", "speaker", "student", "subj", "subject", "uid", "user", "username",
    "usubj", "worker", "bird", "chick", "cow", "dog", "mouse", "pig", "rat",
])  # fmt: skip
_NAMING = frozenset(["code", "id", "identifier", "key", "name", "nbr", "no", "nr", "num", "number", "ref"])
# These stay the same few, whatever they are called by.
_STANDING_KINDS = frozenset([
    "area", "brand", "category", "city", "class", "country", "county", "day", "district", "language", "month",
    "postcode", "province", "region", "state", "status", "town", "type", "zip", "zipcode", "zone",
])  # fmt: skip
_OPAQUE_CODE = re.compile(r"(?i)(?=.*\d)[0-9a-f-]{12,}")
_FEWEST_ENTITIES = 10
_FEWEST_ROWS_EACH = 1.2
# With this many groups, whole numbers do not match them one to one by chance.
_MANY_GROUPS = 30
_KNOWN_IN_A_FIXED_SET = 0.95


def codes_of(cells: Cells) -> Ints | None:
    """A code for each distinct text or whole number, or None for other cells. Each empty cell gets its own."""
    gaps = gaps_in(cells)
    values: Array
    if isinstance(cells, Text):
        values = cells.codes
    elif isinstance(cells, np.ndarray) and (cells[~gaps] == cells[~gaps].round()).all():
        values = cells
    else:
        return None
    return np.unique(np.where(gaps, np.nan, values), return_inverse=True, equal_nan=False)[1]


def as_text(cells: Cells) -> Text:
    """IDs as text, whether or not they were written as numbers."""
    if isinstance(cells, Text):
        return cells
    numbers, codes = np.unique(np.asarray(cells), return_inverse=True)
    return Text.from_codes(codes, [None if np.isnan(number) else f"{number:.0f}" for number in numbers.tolist()])


def _names_an_individual(word: str) -> bool:
    return word in _INDIVIDUALS or word.removesuffix("id") in _INDIVIDUALS


def _is_a_fixed_set(name: str, codes: Ints, moments: Ints) -> bool:
    """Whether a column, such as a store's ID, is not named for people, and later rows brought hardly any new value."""
    is_later = moments > np.median(moments)
    if any(map(_names_an_individual, words_of(name))) or not is_later.any():
        return False
    return bool(np.isin(codes[is_later], codes[~is_later]).mean() >= _KNOWN_IN_A_FIXED_SET)


def _looks_like_an_identifier(name: str, cells: Cells) -> bool:
    words = words_of(name)
    if words & _STANDING_KINDS:
        return False
    others = words - _NAMING
    names_an_individual = all(map(_names_an_individual, others)) if others else "name" in words
    # "number of students" is a count.
    counts = not isinstance(cells, Text) and words & {"num", "number"} and not name.lower().endswith(("num", "number"))
    has_opaque_codes = isinstance(cells, Text) and all(map(_OPAQUE_CODE.fullmatch, cells.distinct[:100]))
    return bool(ID_NAME.fullmatch(name) or (names_an_individual and not counts) or has_opaque_codes)


def holds_repeated_ids(name: str, cells: Cells) -> bool:
    """Whether a column is named as an ID, and has whole numbers that repeat."""
    codes = codes_of(cells) if "id" in words_of(name) else None
    return codes is not None and len(codes) >= _FEWEST_ROWS_EACH * (codes.max() + 1)


def _n_pairs(codes: Ints, groups: Ints) -> int:
    return len(np.unique(codes.astype(np.int64) * (groups.max() + 1) + groups))


def _could_be_entities(name: str, cells: Cells, codes: Ints, groups: Ints | None) -> bool:
    n_entities = int(codes.max()) + 1
    if n_entities < _FEWEST_ENTITIES or len(codes) < _FEWEST_ROWS_EACH * n_entities:
        return False
    if groups is None:
        return _looks_like_an_identifier(name, cells)
    if _n_pairs(codes, groups) > n_entities:  # It cuts across the groups, which the user says are what will be new.
        return False
    names_the_groups = n_entities == groups.max() + 1 and (isinstance(cells, Text) or n_entities >= _MANY_GROUPS)
    return names_the_groups or _looks_like_an_identifier(name, cells)


def _share_between(codes: Ints, values: Floats) -> float:
    """How much of the variance of standardised values lies between the codes, beyond what chance gives."""
    counts = np.bincount(codes)
    within = np.square(values - (np.bincount(codes, values) / counts)[codes]).sum() / (len(codes) - len(counts))
    return float(1 - within)


def find_entities(
    table: Table, roles: dict[str, Role], values: Floats, groups: Ints | None, moments: Ints | None
) -> tuple[str, Ints] | None:
    """The name and codes of the repeated identifier that says most about (n_rows,) standardised targets, if any."""
    found = {}
    for name, cells in table.columns.items():
        is_candidate = roles[name] in ("number", "category") and (
            groups is not None or _looks_like_an_identifier(name, cells)
        )
        codes = codes_of(cells) if is_candidate else None
        if codes is None or not _could_be_entities(name, cells, codes, groups):
            continue
        if groups is not None or moments is None or not _is_a_fixed_set(name, codes, moments):
            found[name] = codes
    return max(found.items(), key=lambda item: _share_between(item[1], values), default=None)
