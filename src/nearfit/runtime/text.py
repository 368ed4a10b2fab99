"""Plain-text tables, in which users' text cannot act on the terminal."""

import unicodedata
from collections.abc import Sequence
from typing import Any

_LONGEST_CELL = 70


def printable(text: str) -> str:
    """With control characters spelt out, except for line ends."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") and c != "\n" else c for c in text)


def cell_text(value: Any, longest: int = _LONGEST_CELL) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    text = "" if value is None else printable(" ".join(str(value).removesuffix(" 00:00:00").split()))
    return text if len(text) <= longest else text[: longest // 2] + "…" + text[-longest // 2 + 1 :]


def text_table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[cell_text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
