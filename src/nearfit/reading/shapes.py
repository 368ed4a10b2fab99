"""The rough look of a cell, by which a table is told from the titles and notes around it."""

import re
from collections.abc import Sequence
from itertools import filterfalse, zip_longest

from nearfit.tables.numbers import is_missing_mark

# A file re-saved with another separator can end its lines in a run of the old one.
PADDING = ",; \t\u00a0"
_FIGURE = re.compile(r"(?=\D*\d)[-+−(]?[$€£¥]?\s?\d*[\d.,][\d.,/:' \u00a0\u202fT-]*([eE][-+]?\d+)?\s?[%$€£)]?")


def is_filled(cell: str | None) -> bool:
    """Whether a cell holds more than padding."""
    return bool(cell and cell.strip(PADDING))


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(_FIGURE.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether a cell holds something other than a figure or a mark for missing."""
    return is_filled(cell) and not is_figure(cell) and not is_missing_mark(cell.strip())


def count_filled(cells: Sequence[str]) -> int:
    """How many of a row's cells are filled."""
    return sum(map(is_filled, cells))


def extent(cells: Sequence[str]) -> int:
    """A row's length, up to its last filled cell."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if is_filled(cell)), 0)


def figure_columns(rows: Sequence[Sequence[str]]) -> set[int]:
    """The columns that mostly hold numbers or dates."""
    found = set()
    for column, cells in enumerate(zip_longest(*rows, fillvalue="")):
        others = list(filterfalse(_FIGURE.fullmatch, map(str.strip, cells)))
        n_figures = len(cells) - len(others)
        if n_figures > 2 * sum(map(is_word, others)):
            found.add(column)
    return found


def cells_in(cells: Sequence[str], columns: set[int]) -> list[str]:
    """A row's cells in these columns."""
    return [cell for column, cell in enumerate(cells) if column in columns]


def describe_lines(lines: Sequence[int]) -> str:
    """Such as `line 3` or `lines 3 to 5`."""
    return f"line {lines[0]}" if len(lines) == 1 else f"lines {min(lines)} to {max(lines)}"
