"""Where a table starts among the rows of a file: titles, the header and units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import polars as pl

from nearfit.inputs.tables.numbers import MISSING_MARKS
from nearfit.inputs.tables.options import LINE, MAX_COLUMNS, name_key

# A line number and the cells on it.
Row = tuple[int, list[str]]

_MOST_TITLE_ROWS = 60
_FIGURE = re.compile(r"[-+−(]?[$€£¥]?\s?\d*[\d.,][\d.,/:' \u00a0\u202fT-]*([eE][-+]?\d+)?\s?[%$€£)]?")


def is_filled(cell: str | None) -> bool:
    # A file re-saved with another separator can end its lines in a run of the old one.
    return bool(cell and cell.strip(",; \t\u00a0"))


def is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell.strip())) and any(map(str.isdigit, cell))


def is_word(cell: str) -> bool:
    return is_filled(cell) and not is_figure(cell) and cell.strip().casefold() not in MISSING_MARKS


def _extent(cells: Sequence[str]) -> int:
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if is_filled(cell)), 0)


def figure_columns(rows: Sequence[Sequence[str]]) -> set[int]:
    """The columns that mostly hold numbers or dates."""
    figures, words = Counter[int](), Counter[int]()
    for cells in rows:
        figures.update(column for column, cell in enumerate(cells) if is_figure(cell))
        words.update(column for column, cell in enumerate(cells) if is_word(cell))
    return {column for column, count in figures.items() if count > 2 * words[column]}


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether the figures are a run such as 1960, 1961, 1962, which names columns."""
    figures = [cell.strip() for cell in cells if is_figure(cell)]
    if len(figures) < 3 or not all(figure.isdecimal() for figure in figures):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(figures)}
    return len(steps) == 1 and min(steps) > 0


class Layout(NamedTuple):
    names: list[str]
    first_row: int  # where the data starts among the rows given
    has_header: bool
    notes: list[str]


def _unique_names(cells: Sequence[str]) -> list[str]:
    names, seen = [], set()
    for column, cell in enumerate(cells):
        name = stem = " ".join(cell.rstrip(",; \t").split()) or f"column_{column + 1}"
        while name in seen:
            name = f"{stem}_{column + 1}" if name == stem else name + "_"
        seen.add(name)
        names.append(name)
    return names


def _looks_like_units(cells: Sequence[str]) -> bool:
    words = [cell.strip() for cell in cells if is_filled(cell)]
    return len(set(words)) < len(words) or 2 * sum(len(word) <= 4 or word[0] in "([" for word in words) > len(words)


def _header_by_shape(rows: Sequence[Row], filled: list[int], full: list[int]) -> int:
    """The last full row before the figures begin, or the one above it if that last one holds units."""
    figures = figure_columns([rows[place][1] for place in filled[len(filled) // 3 :]])

    def has_figures(place: int) -> bool:
        return any(is_figure(cell) for column, cell in enumerate(rows[place][1]) if column in figures)

    above = list(takewhile(lambda place: not has_figures(place), full)) if figures else []
    above = [
        place
        for place in above
        if any(is_word(cell) for column, cell in enumerate(rows[place][1]) if column in figures)
    ]
    if len(above) > 1 and above[-2] == above[-1] - 1 and _looks_like_units(rows[above[-1]][1]):
        return above[-2]
    return above[-1] if above else full[0]


def find_layout(rows: Sequence[Row], expected: Sequence[str]) -> Layout:
    """Find the header among a file's first rows. `expected` are names that it should hold."""
    filled = [place for place, (_, cells) in enumerate(rows[:300]) if any(map(is_filled, cells))]
    if not filled:
        raise ValueError("The file is empty.")
    if (widest := max(_extent(rows[place][1]) for place in filled[:_MOST_TITLE_ROWS])) > MAX_COLUMNS:
        raise ValueError(f"The table has {widest:,} columns; the limit is {MAX_COLUMNS:,}.")
    filled = filled[: max(8, 20_000 // widest)]
    counts = [sum(map(is_filled, rows[place][1])) for place in filled]
    typical, wanted = sorted(counts)[len(counts) * 2 // 3], set(map(name_key, expected))
    full = [
        place
        for place, count in zip(filled[:_MOST_TITLE_ROWS], counts, strict=False)
        if count >= typical - (typical > 2)
    ]
    matches = [len(wanted.intersection(map(name_key, rows[place][1]))) for place in filled[:_MOST_TITLE_ROWS]]
    # Of rows that name the expected columns, a fuller one is the header and a shorter one a title.
    named = max(range(len(matches)), key=lambda at: (matches[at], filled[at] in full))
    header = (
        filled[named]
        if matches[named] and 2 * counts[named] > typical
        else _header_by_shape(rows, filled, full or filled)
    )
    body = [rows[place][1] for place in filled if place > header]
    figures, cells = figure_columns(body[1:] or body), rows[header][1]
    own = [cells[column] for column in figures if column < len(cells)]
    is_data = (
        not (matches[named] and header == filled[named])
        and own
        and not any(map(is_word, own))
        and not _counts_up(cells)
    )
    titles = [rows[place][0] for place in filled if place < header]
    notes = [f"Skipped {describe_lines(titles)} above the {'table' if is_data else 'header'}."] if titles else []
    if is_data:
        width = max(_extent(rows[place][1]) for place in filled if place >= header)
        return Layout(
            _unique_names([""] * width),
            header,
            False,
            [*notes, "There is no header, so the columns are column_1, column_2, …"],
        )
    names, first = (
        _unique_names(cells[: _extent(cells)]),
        next((place for place in filled if place > header), header + 1),
    )
    if len(body) > 2 and figures:
        under = [body[0][column] for column in figures if column < len(body[0])]
        repeated = list(map(name_key, body[0][: len(names)])) == list(map(name_key, cells[: len(names)]))
        like_data = any(
            is_word(cell) and [cell] in (row[at : at + 1] for row in body[1:]) for at, cell in enumerate(body[0])
        )
        if not (repeated or like_data or any(map(is_figure, under))) and any(map(is_word, under)):
            notes.append(f"Left out line {rows[first][0]}, which holds units or a second row of headings.")
            first += 1
    return Layout(names, first, True, notes)


def describe_lines(lines: Sequence[int]) -> str:
    return f"line {lines[0]}" if len(lines) == 1 else f"lines {min(lines)} to {max(lines)}"


def refuse_second_header(frame: pl.DataFrame) -> None:
    texts = [name for name, kind in frame.schema.items() if kind == pl.String][:8]
    if len(texts) < min(2, frame.width - 1):
        return
    for name in texts[:2]:
        suspects = frame.filter(frame[name].str.contains_any([name], ascii_case_insensitive=True))
        for row in suspects.filter(suspects[name].str.len_chars() < len(name) + 8).head(100).iter_rows(named=True):
            line, same = row[LINE], sum(name_key(row[own] or "") == name_key(own) for own in texts)
            if same > max(1, len(texts) / 2):
                raise ValueError(
                    f"Line {line} repeats the header, so the file holds more than one table. "
                    "Delete that line and any title above it, or split the file."
                )
