"""Numbers as people write them: decimal commas, thousands marks, currencies, percentages, and marks for missing."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearfit.runtime.arrays import Bools, Floats

MISSING_MARKS = frozenset([
    "", "-", "--", "---", "–", "—", ".", "..", "...", "?", "??", "na", "n/a", "n.a.", "n.a", "nan", "nat", "null",
    "none", "nil", "missing", "unknown", "<na>", "\\n", "inf", "-inf", "+inf", "infinity", "-infinity",
    "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!",
])  # fmt: skip
# How programs write a gap in a column of text. Such a cell may also be a real level, as NA is for North America.
GAP_LABELS = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"])

# polars compiles these four as well, so they keep to the syntax that it shares with Python.
WITH_POINT = re.compile(
    r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"  # 1234.5 and 1.2e3
    r"|[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?"  # 1,234,567.8
    r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]*)?)"  # 12,34,567.8, as in India
)
WITH_COMMA = re.compile(
    r"[-+]?(?:(?:[0-9]+(?:,[0-9]+)?|,[0-9]+)(?:[eE][-+]?[0-9]+)?"  # 1234,5 and 1,2e3
    r"|[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]+)?)"  # 1.234.567,8
)
GROUPED_BY_SPACES = re.compile(r"[-+]?[0-9]{1,3}([\s'’][0-9]{3})+([.,][0-9]*)?")
# A number as programs write it.
PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,14}|[0-9]+\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")

# Leading zeros mark a code, except in two digits, which is how days and months are written.
CODE = re.compile(r"0[0-9]{2,}")
DIGIT = re.compile(r"[0-9]")
_DECORATION = re.compile(r"[^0-9.,eE+-]")
_WIDE_DIGIT = re.compile(r"[０-９]")
_CURRENCY_OR_PERCENT = re.compile(r"\s*[$€£¥₹]\s*|\s*%$|^(USD|EUR|GBP|CHF)\s*|\s*(USD|EUR|GBP|CHF)$")
_TRAILING_MINUS = re.compile(r"[0-9.,]+-")
_GROUPING_SPACE = re.compile(r"[\s'’]")
# The number must end in a digit, or a file named 7.png would be seven of something.
_WITH_UNIT = re.compile(r"[-+]?(?:[0-9][0-9.,]*)?[0-9]\s*((?:[^\W\d_]|°)(?:[^\W\d_]|[°/²³]){0,9})")


def _bare(cell: str) -> str:
    """Without currencies, percent signs and grouping spaces, and with a plain minus sign."""
    if _WIDE_DIGIT.search(cell):
        cell = unicodedata.normalize("NFKC", cell)
    cell = _CURRENCY_OR_PERCENT.sub("", cell)
    if cell.startswith(("−", "–")):
        cell = "-" + cell[1:]
    elif cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    elif _TRAILING_MINUS.fullmatch(cell):
        cell = "-" + cell[:-1]
    if GROUPED_BY_SPACES.fullmatch(cell):
        cell = _GROUPING_SPACE.sub("", cell)
    return cell


def read_number(cell: str) -> tuple[float, float]:
    """A stripped cell's value if the decimal mark is a point, and if it is a comma. NaN where it is then no number."""
    is_percentage = "%" in cell
    if _DECORATION.search(cell) or cell.endswith("-"):
        cell = _bare(cell)
    with_point = math.nan
    with_comma = math.nan
    if WITH_POINT.fullmatch(cell):
        with_point = float(cell.replace(",", ""))
    if WITH_COMMA.fullmatch(cell):
        with_comma = float(cell.replace(".", "").replace(",", "."))
    if is_percentage:
        return with_point / 100, with_comma / 100
    return with_point, with_comma


def is_number(cell: str) -> bool:
    """Whether a stripped cell is a number with either decimal mark."""
    return not all(map(math.isnan, read_number(cell)))


def is_missing_mark(cell: str) -> bool:
    """Whether a stripped cell is one of the usual ways to write that a value is missing."""
    return cell.casefold() in MISSING_MARKS


def unit_of(cells: Sequence[str]) -> str | None:
    """The unit, such as "mm", if most of these cells are numbers with a unit and it is always the same."""
    units = [match[1] for match in map(_WITH_UNIT.fullmatch, cells) if match]
    most_have_one = 2 * len(units) > len(cells)
    return units[0] if most_have_one and len(set(units)) == 1 else None


def without_unit(cell: str, unit: str | None) -> str:
    """`12 kg` as `12`."""
    return cell.removesuffix(unit).rstrip() if unit else cell


@dataclass(frozen=True)
class NumberReadings:
    """A column read with each decimal mark.

    Attributes
    ----------
    with_point, with_comma : ndarray of shape (n_rows,)
        NaN where a cell is no number with that mark.
    """

    with_point: Floats
    with_comma: Floats

    def proven_marks(self) -> set[str]:
        """The marks that some cell can only be read with."""
        fits_point = ~np.isnan(self.with_point)
        fits_comma = ~np.isnan(self.with_comma)
        only = {".": fits_point & ~fits_comma, ",": fits_comma & ~fits_point}
        return {mark for mark, rows in only.items() if rows.any()}

    def ambiguous(self) -> Bools:
        """The cells such as `1,200`, which are a thousand times larger with one mark than with the other."""
        return (self.with_point < self.with_comma) | (self.with_point > self.with_comma)

    def with_mark(self, mark: str) -> Floats:
        """Each cell's value, where `mark` decides the ambiguous ones."""
        if mark == ".":
            return np.where(np.isnan(self.with_point), self.with_comma, self.with_point)
        return np.where(np.isnan(self.with_comma), self.with_point, self.with_comma)
