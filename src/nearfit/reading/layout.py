"""Where a table starts among the rows of a file: titles, the header and units."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import polars as pl

from nearfit.reading.contents import LINE, Request, Row
from nearfit.reading.limits import require_few_columns
from nearfit.reading.options import NO_HEADER
from nearfit.reading.shapes import (
    cells_in,
    count_filled,
    describe_lines,
    extent,
    figure_columns,
    is_figure,
    is_filled,
    is_word,
)
from nearfit.tables.names import name_key
from nearfit.tables.notes import Note, ReadError, Setting, left_out

_MOST_TITLE_ROWS = 60
# The layout is judged from at most these many rows and cells, but from no fewer rows than the last.
_MOST_ROWS_JUDGED = 300
_MOST_CELLS_JUDGED = 20_000
_FEWEST_ROWS_JUDGED = 8
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%‰°$€£¥²³µ].*|\w{1,6}(/\w{1,6})+|(dd|mm|yy|hh)[dmyhs./: -]+|yyyy[dmyhs./: -]*"
    r"|[kmcdnu]?(m|g|l|s)[23]?|[kmgh]?(w|wh|pa|hz|j|v|n|bar|cal|b)|[km]a|t|h|d|k|c|f|db|ha|in|ft|mi|lbs?|oz|mph|rpm|psi"
    r"|pp[mb]|mmhg|m?mol|deg ?[cf]?|degrees?|sec|seconds?|min|minutes?|hrs?|hours?|days?|weeks?|months?|yrs?|years?"
    r"|(kilo|centi|milli)?(metre|meter|gram|litre|liter)s?|ton(ne)?s?|miles?|inch(es)?|feet|pounds?|celsius|kelvin"
    r"|usd|eur|gbp|chf|euros?|dollars?|percent|pct|pcs|pieces|units?|count|number|thousands?|millions?|date|time",
    re.IGNORECASE,
)
_FEWEST_HEADINGS = 3
_COLUMNS_THAT_SHOW_A_HEADER = 8


class Layout(NamedTuple):
    """The columns' names, and the rows of data among those that were judged."""

    names: list[str]
    data: Sequence[Row]
    has_header: bool
    notes: list[Note]


def find_layout(rows: Sequence[Row], request: Request) -> Layout:
    """Find the header among a file's first rows, unless the user has stated it."""
    stated = request.options.header
    if stated:
        rows = [row for row in rows if row.line >= stated]
        if not rows or rows[0].line != stated or not extent(rows[0].cells):
            raise ReadError.naming(
                f"There is no header on line {stated}.", "Correct {}, which counts from 1.", "header"
            )
    judged = _rows_to_judge(rows)
    if stated is None:
        top, has_header = _find_top(judged, request.expected)
    else:
        top, has_header = 0, stated != NO_HEADER

    first = judged[top]
    notes = []
    if top:
        titles = describe_lines([row.line for row in judged[:top]])
        fact = f"Skipped {titles} above the {'header' if has_header else 'table'}."
        notes.append(Note(fact, "To name another line, use {}.", (Setting("header"),), loses_rows=True))
    if not has_header:
        width = max(extent(row.cells) for row in judged[top:])
        notes.append(Note("There is no header, so the columns are column_1, column_2, …"))
        return Layout(_unique_names([""] * width), [row for row in rows if row.line >= first.line], False, notes)

    data = [row for row in rows if row.line > first.line]
    body = judged[top + 1 :]
    if not request.options.keep_rows and _starts_with_units(first, body):
        notes.append(left_out(f"Left out line {body[0].line}, which holds units or a second row of headings."))
        data = [row for row in data if row.line > body[0].line]
    return Layout(_unique_names(first.cells[: extent(first.cells)]), data, True, notes)


def _rows_to_judge(rows: Sequence[Row]) -> list[Row]:
    filled = [row for row in rows[:_MOST_ROWS_JUDGED] if any(map(is_filled, row.cells))]
    if not filled:
        raise ValueError("The file is empty.")
    widest = max(extent(row.cells) for row in filled[:_MOST_TITLE_ROWS])
    require_few_columns(widest)
    return filled[: max(_FEWEST_ROWS_JUDGED, _MOST_CELLS_JUDGED // widest)]


def _unique_names(cells: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = " ".join(cell.rstrip(",; \t").split()) or f"column_{number}"
        if name in names:
            name = f"{name}_{number}"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _find_top(rows: list[Row], expected: Sequence[str]) -> tuple[int, bool]:
    """The place of the table's first row, and whether that row is a header."""
    counts = [count_filled(row.cells) for row in rows]
    typical = sorted(counts)[len(counts) * 2 // 3]
    # A header may leave one cell empty, above a saved index.
    fewest_cells = typical - 1 if typical > 2 else typical
    candidates = range(min(len(rows), _MOST_TITLE_ROWS))
    full = [place for place in candidates if counts[place] >= fewest_cells]

    wanted = set(map(name_key, expected))
    n_named = [len(wanted.intersection(map(name_key, rows[place].cells))) for place in candidates]
    # Of rows that name the expected columns, a fuller one is the header and a shorter one a title.
    named = max(candidates, key=lambda place: (n_named[place], place in full))
    is_mostly_filled = 2 * counts[named] > typical
    if n_named[named] and is_mostly_filled:
        return named, True

    top = _top_by_shape(rows, full or list(candidates))
    if n_named[named] and top == named:
        return top, True
    below = [row.cells for row in rows[top + 1 :]]
    figures = figure_columns(below[1:] or below)
    own = cells_in(rows[top].cells, figures)
    if not own or any(map(is_word, own)) or _counts_up(rows[top].cells):
        return top, True
    # With no header, the first rows of data may have many gaps.
    while top and _is_like_data(rows[top - 1].cells, figures) and rows[top - 1].line + 1 == rows[top].line:
        top -= 1
    return top, False


def _is_like_data(cells: Sequence[str], figures: set[int]) -> bool:
    own = cells_in(cells, figures)
    return any(map(is_figure, own)) and not any(map(is_word, own))


def _top_by_shape(rows: list[Row], full: list[int]) -> int:
    """The header among the full rows, or with none the first row of data."""
    figures = figure_columns([row.cells for row in rows[len(rows) // 3 :]])
    above_figures = takewhile(lambda place: not any(map(is_figure, cells_in(rows[place].cells, figures))), full)
    worded = [place for place in above_figures if any(map(is_word, cells_in(rows[place].cells, figures)))]
    if not worded:
        return full[0]
    # The last such row may be units, or data with words for its gaps, under the real header.
    top = worded[-1]
    while top - 1 in worded and _could_head(rows[top - 1], rows[top]):
        top -= 1
    return top


def _could_head(upper: Row, lower: Row) -> bool:
    """Whether a row is more like the header of the next than like a title or a heading over several columns."""
    names = [cell.strip() for cell in upper.cells if is_filled(cell)]
    is_adjacent = upper.line + 1 == lower.line
    spans_it = extent(upper.cells) >= extent(lower.cells) and all(map(is_filled, upper.cells[1 : extent(upper.cells)]))
    are_distinct = len(set(names)) == len(names)
    is_caption = names[0].endswith(":") or any(map(is_figure, names))
    return is_adjacent and (_holds_units(lower.cells) or (spans_it and are_distinct and not is_caption))


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether the figures are a run such as 1960, 1961, 1962, which names columns."""
    figures = [cell.strip() for cell in cells if is_figure(cell)]
    if len(figures) < 3 or not all(figure.isdecimal() for figure in figures):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(figures)}
    return len(steps) == 1 and min(steps) > 0


def _holds_units(cells: Sequence[str]) -> bool:
    """Whether most of a row's words are units."""
    words = [cell.strip() for cell in cells if is_word(cell)]
    n_units = sum(1 for word in words if _UNIT.fullmatch(word))
    return 2 * n_units > len(words)


def _starts_with_units(header: Row, body: list[Row]) -> bool:
    """Whether the row under the header holds units or more headings. A row that could be data does not."""
    if len(body) < 3:
        return False
    first, *others = (row.cells for row in body)
    figures = figure_columns(others)
    over_figures = cells_in(first, figures)
    if any(map(is_figure, over_figures)) or not any(map(is_word, over_figures)):
        return False
    width = extent(header.cells)
    repeats_header = list(map(name_key, first[:width])) == list(map(name_key, header.cells[:width]))
    words = {column: cell for column, cell in enumerate(first) if is_word(cell)}
    shares_a_word = any(words.get(column) == cell for cells in others for column, cell in enumerate(cells))
    if repeats_header or shares_a_word:
        return False
    # A record says "absent" in each of its gaps, where headings all differ.
    headings = {cell for cell in over_figures if is_word(cell)}
    return _holds_units(first) or len(headings) >= _FEWEST_HEADINGS


def refuse_second_header(frame: pl.DataFrame) -> None:
    """Refuse a frame with a row that repeats the names of its columns."""
    texts = [name for name, dtype in frame.schema.items() if dtype == pl.String][:_COLUMNS_THAT_SHOW_A_HEADER]
    if len(texts) < min(2, frame.width - 1):
        return
    for name in texts[:2]:
        suspects = frame.filter(frame[name].str.contains_any([name], ascii_case_insensitive=True))
        # The name may be padded, but is not part of a sentence.
        suspects = suspects.filter(suspects[name].str.len_chars() < len(name) + 8)
        for row in suspects.head(100).iter_rows(named=True):
            n_same = sum(name_key(row[own] or "") == name_key(own) for own in texts)
            if n_same > max(1, len(texts) / 2):
                raise ValueError(
                    f"Line {row[LINE]} repeats the header, so the file holds more than one table. "
                    "Delete that line and any title above it, or split the file."
                )
