"""Rows whose cells have slipped into the next columns, where those columns hold categories and so accept anything."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Ints
from nearfit.runtime.text import abridged
from nearfit.tables.notes import Note, ReadError, Setting
from nearfit.tables.numbers import is_missing_mark, is_number
from nearfit.tables.table import Cells, Table, Text

# Shares of a column's filled cells.
_LEAST_SHARE_IF_USUAL = 0.05
_LEAST_SHARE_OF_USUAL_WORDS = 0.9
_FEWEST_IF_USUAL = 4
_MOST_LEVELS = 100
_MOST_LISTED = 12


class _Vocabulary(NamedTuple):
    """The words of a column of a few categories."""

    usual: set[str]
    rare: dict[str, int]  # each one's code


class _Stray(NamedTuple):
    """A cell that is foreign to its column, and at home in the next."""

    cell: str
    column: str
    home: str


def _vocabulary(cells: Cells) -> _Vocabulary | None:
    if not isinstance(cells, Text) or len(cells.distinct) > _MOST_LEVELS:
        return None
    counts = cells.counts()
    n_filled = int(counts.sum())
    is_usual = counts >= max(_FEWEST_IF_USUAL, _LEAST_SHARE_IF_USUAL * n_filled)
    if counts[is_usual].sum() < _LEAST_SHARE_OF_USUAL_WORDS * n_filled:
        return None
    # Single letters and marks such as "unknown" mean something else in each column.
    words = {
        code: cell
        for code, cell in enumerate(cells.distinct)
        if (len(cell) > 1 or cell.isdigit()) and not is_missing_mark(cell)
    }
    return _Vocabulary(
        {cell for code, cell in words.items() if is_usual[code]},
        {cell: code for code, cell in words.items() if not is_usual[code]},
    )


def _strays(table: Table, vocabularies: dict[str, _Vocabulary], home: str, name: str) -> Iterator[tuple[int, _Stray]]:
    """The cells of the column `name` that belong in the column `home`, each with its row."""
    own = vocabularies.get(name)
    cells = table.columns.get(name)
    if own is None or not own.usual or not isinstance(cells, Text):
        return
    if home in vocabularies and own.usual.isdisjoint(vocabularies[home].usual):
        foreign = [cell for cell in own.rare if cell in vocabularies[home].usual]
    elif isinstance(table.columns.get(home), np.ndarray) and not any(map(is_number, own.usual)):
        foreign = [cell for cell in own.rare if is_number(cell)]
    else:
        return
    for cell in foreign:
        for row in np.flatnonzero(cells.codes == own.rare[cell]).tolist():
            yield row, _Stray(cell, name, home)


def refuse_shifted_rows(table: Table, names: Sequence[str], lines: Ints, row_word: str) -> None:
    """Refuse the first row with two different cells that each belong one column further to the same side.

    `names` are the file's columns in order, and `lines` has each row's line, of shape (n_rows,).
    """
    found = {name: _vocabulary(cells) for name, cells in table.columns.items()}
    vocabularies = {name: words for name, words in found.items() if words}
    shifted: dict[int, list[_Stray]] = {}
    for order in (names, names[::-1]):
        by_row: dict[int, list[_Stray]] = {}
        for home, name in pairwise(order):
            for row, stray in _strays(table, vocabularies, home, name):
                by_row.setdefault(row, []).append(stray)
        for row, strays in by_row.items():
            cells = {stray.cell for stray in strays}
            if len(cells) > 1 and not all(map(is_number, cells)):
                shifted[row] = strays
    if not shifted:
        return
    first = min(shifted)
    causes = " and ".join(f"{cell!r} in {column!r} belongs in {home!r}" for cell, column, home in shifted[first][:2])
    fact = f"{row_word} {lines[first]} has cells that have shifted: {causes}."
    if len(shifted) > 1:
        others = [f"{row_word.lower()} {lines[row]}" for row in sorted(shifted) if row != first]
        fact += f" See also {abridged(others, _MOST_LISTED)}."
    raise ReadError(Note(fact, "Correct the file, or use {} to read it as it is.", (Setting("keep_rows"),)))
