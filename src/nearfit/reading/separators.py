"""What lies between the cells of a text file."""

import re
from collections import Counter
from collections.abc import Sequence

from nearfit.reading.options import ALIGNED
from nearfit.tables.names import name_key
from nearfit.tables.numbers import WITH_POINT, is_missing_mark

SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_LINES_JUDGED = 100
_MOST_CHARACTERS = 200_000
_SNIFFED_CHARACTERS = 4000
_MOST_TITLE_LINES = 10
_LEAST_SHARE_OF_LINES = 0.9
_QUOTED = re.compile(r'"[^"]*"')
_RUN_OF_SPACES = re.compile(r"\S {2,}\S")


def _below_titles(lines: list[str]) -> list[str]:
    return lines[min(len(lines) // 4, _MOST_TITLE_LINES) :]


def _is_aligned(lines: list[str], wanted: set[str]) -> bool:
    """Whether runs of spaces separate the cells, and do not just lie between the words of one."""
    unquoted = _QUOTED.sub(lambda cell: re.sub(r"[\s,;|]", "_", cell[0]), "\n".join(lines))
    lines = [line for line in unquoted.split("\n") if line.strip()]
    body = _below_titles(lines)
    if not body or sum(1 for line in body if re.search("[,;|]", line)) > len(body) / 2:
        return False
    ((width, n_lines),) = Counter(len(line.split()) for line in body).most_common(1)
    body = [line for line in body if len(line.split()) == width]
    n_tabs = max(line.strip().count("\t") for line in body)
    if n_lines < _LEAST_SHARE_OF_LINES * len(_below_titles(lines)) or width <= n_tabs + 1:
        return False
    # "Body mass" over "12 kg" is one column.
    if any(" " in cell.strip() and name_key(cell) in wanted for line in lines for cell in line.split("\t")):
        return False
    first = lines[0].lstrip("#").split()
    is_padded = sum(1 for line in body if _RUN_OF_SPACES.search(line)) > len(body) / 2
    if n_tabs and not is_padded:
        return False
    columns = zip(*(line.split() for line in body[1:] or body), strict=True)
    n_numeric = sum(all(WITH_POINT.fullmatch(cell) or is_missing_mark(cell) for cell in cells) for cells in columns)
    if n_numeric >= 2 and (len(first) > 1 or is_padded):
        return True
    names_a_column = not wanted.isdisjoint(name_key(cell.strip('"')) for cell in first)
    return len(first) == width and (names_a_column or (is_padded and n_numeric > 0))


def _by_expected_name(lines: list[str], wanted: set[str], text: str) -> str | None:
    """The separator that splits some line into an expected name, unless two do."""
    for line in lines:
        fitting = [
            separator
            for separator in SEPARATOR_NAMES
            if not wanted.isdisjoint(name_key(cell.strip(' "')) for cell in line.split(separator))
        ]
        if len(fitting) == 1 and sum(fitting[0] in other for other in lines) > len(lines) / 3:
            return fitting[0]
        if len(fitting) == len(SEPARATOR_NAMES):
            # The whole line is the name of the only column, whose cells may hold anything.
            return next((unused for unused in "\t|;," if unused not in text), "\x1f")
    return None


def _sniffed(lines: list[str]) -> str | None:
    from clevercsv import Sniffer

    # Titles would mislead the sniffer, and it is slow on much text.
    body = _below_titles(lines)
    n_lines = _SNIFFED_CHARACTERS * len(body) // (sum(map(len, body)) + 1)
    sample = "\n".join(body[: max(3, n_lines)])[: 5 * _SNIFFED_CHARACTERS]
    dialect = Sniffer().sniff(sample, delimiters=list(SEPARATOR_NAMES)) if sample.strip() else None
    return dialect.delimiter if dialect else None


def find_separator(text: str, expected: Sequence[str]) -> str:
    """The separator of a file that starts with this text. `expected` are names that its header should hold."""
    lines = text[:_MOST_CHARACTERS].split("\n")[:_LINES_JUDGED]
    wanted = set(map(name_key, expected))
    if _is_aligned(lines, wanted):
        return ALIGNED
    return _by_expected_name(lines, wanted, text) or _sniffed(lines) or ","
