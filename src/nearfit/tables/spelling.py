"""The spellings that mean the same category."""

import re
import unicodedata
from itertools import permutations

from nearfit.tables.table import SPACES

_RUN_OF_SPACES = re.compile(f"[{SPACES}]+")
_WHOLE_WITH_DECIMAL = re.compile(r"-?[0-9]+[.,]0")
# The apostrophe is what keeps a label such as =1+1 text in a spreadsheet.
_ESCAPED_FORMULAS = ("'-", "'=", "'+", "'@")
_YES = ("yes", "y", "true", "t", "1")
_NO = ("no", "n", "false", "f", "0")
_MOST_LETTERED_LEVELS = 12


def category_key(text: str, keep_case: bool = False) -> str:
    """What spellings of one category have in common: `Yes`, `yes.` and `YES ` share a key, as do `1` and `1.0`.

    Saved models hold these keys, so the rules must not change.
    """
    key = unicodedata.normalize("NFKC", text.strip(SPACES))
    key = _RUN_OF_SPACES.sub(" ", key)
    if key.endswith(".") and key[-2:-1].isalpha():
        key = key[:-1]
    if key.endswith("0") and _WHOLE_WITH_DECIMAL.fullmatch(key):
        key = key[:-2]
    if key.startswith(_ESCAPED_FORMULAS):
        key = key[1:]
    return key if keep_case else key.lower()


def case_matters(distinct: list[str]) -> bool:
    """Whether these are many single letters: an alphabet, in which a and A differ."""
    return len(distinct) > _MOST_LETTERED_LEVELS and max(map(len, distinct)) == 1


def with_synonyms(places: dict[str, int]) -> dict[str, int]:
    """The places of category keys and, if those are just a yes and a no, of the other ways to write them."""
    keys = [key for key in places if key]
    if len(keys) != 2:
        return places
    for yes, no in permutations(keys):
        if yes in _YES and no in _NO:
            return dict.fromkeys(_YES, places[yes]) | dict.fromkeys(_NO, places[no]) | places
    return places
