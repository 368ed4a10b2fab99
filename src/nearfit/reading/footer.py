"""Where a table ends: the totals and notes under it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high, median_low

import polars as pl

from nearfit.reading.contents import LINE, Row
from nearfit.reading.shapes import cells_in, count_filled, describe_lines, figure_columns, is_figure, is_filled, is_word
from nearfit.reading.totals import chance_of_sums, is_total
from nearfit.tables.notes import Note, left_out

_MOST_FOOTER_ROWS = 60
_ROWS_THAT_SHOW_THE_SHAPE = 100
_TOTAL = re.compile(
    r"((grand|sub|column)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|mean|average|avg)\b\W*", re.I
)
_NOTE = re.compile(r"[*#†©_`]|(source|notes?|quelle|stand|generated|exported)\b.*\s", re.I)


def _rows_of(frame: pl.DataFrame) -> list[Row]:
    texts = frame.drop(LINE).cast(pl.String).rows()
    return [Row(line, [(cell or "").strip() for cell in cells]) for line, cells in zip(frame[LINE], texts, strict=True)]


def _first_filled(cells: Sequence[str]) -> int:
    return next((column for column, cell in enumerate(cells) if is_filled(cell)), 0)


@dataclass(frozen=True)
class _Shape:
    """What the rows of data look like."""

    figures: set[int]  # the columns that hold numbers or dates
    n_filled: int  # cells in a typical row
    margin: int  # the first column in use
    line_step: int  # lines from one row to the next

    @classmethod
    def of(cls, rows: list[Row]) -> "_Shape":
        cells = [row.cells for row in rows]
        steps = [lower.line - upper.line for upper, lower in pairwise(rows)]
        return cls(
            figure_columns(cells),
            median_high(map(count_filled, cells)),
            min(map(_first_filled, cells)),
            median_low(steps or [1]),
        )

    def is_nearly_full(self, row: Row) -> bool:
        n_filled = count_filled(row.cells)
        return self.n_filled == 1 or (n_filled > 1 and 3 * n_filled > 2 * self.n_filled)

    def is_surely_a_note(self, row: Row, above: Row) -> bool:
        start = _first_filled(row.cells)
        text = row.cells[start]
        stands_apart = row.line > above.line + self.line_step
        if _NOTE.match(text) and (stands_apart or start <= self.margin):
            return True
        if stands_apart and " " in text:
            return True
        # "Ann,absent," starts as a record does, and has a word for a gap.
        starts_as_a_record = start == self.margin and start not in self.figures and not stands_apart
        return any(map(is_word, cells_in(row.cells, self.figures))) and not starts_as_a_record


def _is_labelled_total(row: Row, frame: pl.DataFrame) -> bool:
    """A total's label comes first, and is no value of its column. After an ID, the same word is just some text."""
    start = _first_filled(row.cells)
    label = row.cells[start]
    if not _TOTAL.fullmatch(label):
        return False
    above = frame[:, start + 1].filter(frame[LINE] < row.line)
    return label not in above.cast(pl.String).str.strip_chars()


def trim_footer(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
    """A frame without the totals and notes under its table, and notes of what was left out."""
    n_shown = max(1, min(_ROWS_THAT_SHOW_THE_SHAPE, frame.height // 2))
    shape = _Shape.of(_rows_of(frame.head(n_shown)))
    tail = _rows_of(frame.tail(_MOST_FOOTER_ROWS))
    end = len(tail)
    totals: list[int] = []
    for place in reversed(range(1, len(tail))):
        row = tail[place]
        if any(map(is_figure, cells_in(row.cells, shape.figures))):
            if not _is_labelled_total(row, frame):
                break
            totals.append(row.line)
        elif shape.is_nearly_full(row):
            break
        # One sure sign of a footer makes notes of all the thin rows around it.
        if totals or end < len(tail) or shape.is_surely_a_note(row, tail[place - 1]):
            end = place
    footnotes = [row.line for row in tail[end:] if row.line not in totals]
    kept = frame.head(frame.height - len(tail) + end)

    notes = []
    last = tail[end - 1]
    if not totals and count_filled(last.cells) <= shape.n_filled:
        chance = chance_of_sums(kept.drop(LINE))
        if is_total(kept.drop(LINE), chance):
            totals = [last.line]
            kept = kept.head(-1)
        elif chance < 1:
            notes.append(
                Note(f"Kept line {last.line}, though it is the sum of those above. If it is a total, delete it.")
            )
    if totals:
        notes.append(left_out(f"Left out {describe_lines(totals)}: a total."))
    if footnotes:
        notes.append(left_out(f"Left out {describe_lines(footnotes)}: notes under the table."))
    return kept, notes
