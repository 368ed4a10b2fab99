"""Plain-text lists and tables, in which users' text cannot act on the terminal."""

import math
import shutil
import textwrap
import unicodedata
from collections.abc import Sequence

_LONGEST_CELL = 70
# Control characters, invisible formatting characters and halves of surrogate pairs.
_UNPRINTABLE_CATEGORIES = ("Cc", "Cf", "Cs")
# Whole numbers below this are shown with every digit.
_LARGEST_IN_FULL = 1e15
_SMALLEST_IN_FULL = 1e-6
_GAP = "  "
_NARROWEST_WRAPPED = 24


def _spelt_out(character: str) -> str:
    if character != "\n" and unicodedata.category(character) in _UNPRINTABLE_CATEGORIES:
        return ascii(character).strip("'")
    return character


def printable(text: str) -> str:
    """With control characters spelt out, except for line ends."""
    return "".join(map(_spelt_out, text))


def abridged(items: Sequence[str], most: int = 6) -> str:
    """The first few items with commas between them, and the number of the others."""
    listed = ", ".join(items[:most])
    return f"{listed} and {len(items) - most:,} more" if len(items) > most else listed


def counted(count: int, noun: str) -> str:
    """Such as `1 row` or `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def cell_text(value: object, longest: int = _LONGEST_CELL) -> str:
    """A value on one line, with its middle cut out if it is long."""
    if value is None:
        return ""
    if isinstance(value, float):
        in_full = value.is_integer() and abs(value) < _LARGEST_IN_FULL
        return f"{value:.0f}" if in_full else f"{value:.6g}"
    words = str(value).removesuffix(" 00:00:00").split()
    text = printable(" ".join(words))
    if len(text) <= longest:
        return text
    return text[: longest // 2] + "…" + text[-longest // 2 + 1 :]


def rounded(value: float, digits: int = 3) -> str:
    """A number as a person would write it, such as `27,800` or `0.0412`."""
    if not _SMALLEST_IN_FULL <= abs(value) < _LARGEST_IN_FULL:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    text = f"{round(value, decimals):,.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if decimals > 0 else text


def _aligned(cells: Sequence[Sequence[str]], widths: Sequence[int]) -> str:
    return "\n".join(_GAP.join(map(str.ljust, row, widths)).rstrip() for row in cells)


def text_table(rows: Sequence[Sequence[object]]) -> str:
    """Rows of values in aligned columns that fit the terminal, if there is one.

    The second of two columns wraps. More columns go on in further tables, each led by the first column.
    """
    room = shutil.get_terminal_size((0, 0)).columns or math.inf
    has_two_columns = len(rows[0]) == 2
    longest = int(min(_LONGEST_CELL, max(room // 2 - len(_GAP), 2)))
    cells = [[cell_text(value, longest) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if has_two_columns:
        rest = int(max(min(room - widths[0] - len(_GAP), 2 * _LONGEST_CELL), _NARROWEST_WRAPPED))
        lines = [
            [own[0] if number == 0 else "", line]
            for own, (_, value) in zip(cells, rows, strict=True)
            for number, line in enumerate(textwrap.wrap(cell_text(value, 4 * _LONGEST_CELL), rest) or [""])
        ]
        return _aligned(lines, widths)
    tables = [[0]]
    for column in range(1, len(widths)):
        width = sum(widths[own] + len(_GAP) for own in tables[-1]) + widths[column]
        if width > room and len(tables[-1]) > 1:
            tables.append([0])
        tables[-1].append(column)
    return "\n\n".join(
        _aligned([[row[column] for column in table] for row in cells], [widths[column] for column in table])
        for table in tables
    )
