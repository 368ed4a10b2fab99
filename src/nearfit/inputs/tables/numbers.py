"""Numbers as people write them: decimal commas, thousands marks, currencies, percentages, and codes for missing."""

import re
from itertools import permutations
from typing import NamedTuple

import polars as pl

MISSING_MARKS = frozenset([
    "", "-", "--", "---", "–", "—", ".", "..", "...", "?", "??", "na", "n/a", "n.a.", "n.a", "nan", "nat", "null",
    "none", "nil", "missing", "unknown", "<na>", "\\n", "inf", "-inf", "+inf", "infinity", "-infinity",
    "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!",
])  # fmt: skip
_SPELLINGS = {
    ".": r"^[-+]?(([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3})"
    r"(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$",
    ",": r"^[-+]?(([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?|,[0-9]+)([eE][-+]?[0-9]+)?$",
}
# Could be a thousand times larger, depending on which mark is the decimal one.
AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
# Leading zeros mark a code, except in two digits, which is how days and months are written.
CODE = r"^0[0-9]{2,}$"


def _bare(cells: pl.Series) -> pl.Series:
    """Without currencies, percent signs and grouping spaces, and with a plain minus sign."""
    if not cells.str.contains(r"[^0-9.,eE+-]").any():
        return cells
    cells = cells.str.normalize("NFKC").zip_with(cells.str.contains("[０-９]"), cells)
    cells = cells.str.replace_all(r"\s*[$€£¥₹]\s*|\s*%$|^(USD|EUR|GBP|CHF)\s*|\s*(USD|EUR|GBP|CHF)$", "")
    cells = cells.str.replace(r"^[−–]", "-").str.replace(r"^\((.+)\)$", "-${1}").str.replace(r"^([0-9.,]+)-$", "-${1}")
    grouped = cells.str.contains(r"^[-+]?[0-9]{1,3}([\s'’][0-9]{3})+([.,][0-9]*)?$")
    return cells.str.replace_all(r"[\s'’]", "").zip_with(grouped, cells)


def unit_of(cells: pl.Series) -> str | None:
    """The unit, such as "mm", that most of a column's numbers are written with."""
    units = cells.drop_nulls().head(200).str.extract(r"^[-+]?[0-9][0-9.,]*\s*([\p{L}°][\p{L}°/²³]{0,9})$")
    found = units.drop_nulls()
    return found[0] if 2 * len(found) > len(units) and found.n_unique() == 1 else None


def _spelt_with(bare: pl.Series, mark: str) -> pl.Series:
    plain = bare.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".", literal=True)
    return plain.set(~bare.str.contains(_SPELLINGS[mark]).fill_null(False), None).cast(pl.Float64, strict=False)


def read_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is no number. `mark` is the decimal mark of cells that could have either."""
    bare = _bare(cells.str.strip_chars())
    values = _spelt_with(bare, mark)
    if values.null_count() > bare.null_count():
        values = values.fill_null(_spelt_with(bare, "," if mark == "." else "."))
    percent = cells.str.contains("%", literal=True)
    return (values / 100).zip_with(percent, values) if percent.any() else values


class Spelling(NamedTuple):
    marks: frozenset[str]  # the decimal marks that some cell proves
    ambiguous: int | None  # the first cell that needs one


def spelling_of(cells: pl.Series) -> Spelling:
    bare = _bare(cells)
    valid = {mark: bare.str.contains(pattern) for mark, pattern in _SPELLINGS.items()}
    marks = frozenset(mark for mark, other in permutations(".,") if (valid[mark] & ~valid[other]).any())
    ambiguous = bare.str.contains(AMBIGUOUS).arg_true()
    return Spelling(marks, ambiguous[0] if len(ambiguous) else None)


def suspected_code(values: pl.Series) -> tuple[float, int] | None:
    """A frequent extreme such as -999 that lies far from all other values, and its count."""
    for extreme in (values.min(), values.max()):
        if not isinstance(extreme, float) or not re.fullmatch(r"-9+|99+|-[1-9]00+|-(7777*|8888*)", f"{extreme:.17g}"):
            continue
        others = values.filter(values != extreme)
        count = values.count() - len(others)
        if count < 3 or others.head(10_000).n_unique() < 4:
            continue
        low, high = others.min(), others.max()
        gap = max(low - extreme, extreme - high)  # type: ignore[operator]
        if gap > high - low or (extreme < 0 and gap > -0.75 * extreme):  # type: ignore[operator]
            return extreme, count
    return None
