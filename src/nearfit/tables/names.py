"""Finding a column, sheet or array by a name that may differ in letter case or spacing."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from nearfit.runtime.text import abridged

# The names that columns of identifiers go by.
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|key)|index|idx|row.?(names?|num(ber)?|no)?|no\.?|#|unnamed: ?\d+)|.*[a-z]I[dD]"
)
_MOST_LISTED = 20
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words_of(name: str) -> set[str]:
    """The words in a name such as `order_date` or `customerNo`, in lower case."""
    return {word.lower() for word in _WORDS.findall(name)}


def name_key(name: str) -> str:
    """What `Body Mass`, `body_mass` and `BODY  MASS` have in common."""
    return " ".join(name.replace("_", " ").casefold().split())


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The exact name, or else the only one that differs just in letter case or spacing."""
    if wanted in names:
        return wanted
    key = name_key(wanted)
    alike = [name for name in names if name_key(name) == key]
    return alike[0] if len(alike) == 1 else None


def require_name(wanted: str, names: Collection[str], role: str = "column") -> str:
    """As `find_name`, but an absent name is an error that suggests another."""
    found = find_name(wanted, names)
    if found is not None:
        return found
    close = get_close_matches(wanted, list(names), 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The {role}s are: {abridged(list(names), _MOST_LISTED)}."
    raise ValueError(f"There is no {role} {wanted!r}. {hint}")


def require_columns(wanted: Sequence[str], names: Collection[str]) -> list[str]:
    """The table's own name for each column that a model needs."""
    absent = [repr(name) for name in wanted if find_name(name, names) is None]
    if len(absent) > 1:
        raise ValueError(f"The model needs columns that the table lacks: {abridged(absent)}.")
    return [require_name(name, names) for name in wanted]
