"""Plain-text lists and tables, in which users' text cannot act on the terminal."""

import unicodedata
from collections.abc import Sequence

_LONGEST_CELL = 70
# Control characters, invisible formatting characters and halves of surrogate pairs.
_UNPRINTABLE_CATEGORIES = ("Cc", "Cf", "Cs")
# Whole numbers below this are shown with every digit.
_LARGEST_IN_FULL = 1e15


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


def text_table(rows: Sequence[Sequence[object]]) -> str:
    """Rows of values in aligned columns."""
    cells = [[cell_text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
