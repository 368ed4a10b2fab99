"""Where a table ends: the totals and notes under it."""

import re

import polars as pl

from nearfit.inputs.tables.layout import describe_lines, figure_columns, is_figure, is_filled, is_word
from nearfit.inputs.tables.numbers import read_numbers
from nearfit.inputs.tables.options import LINE

_MOST_FOOTER_ROWS = 60
_MANY_TERMS, _MOST_CHECKED, _MANY_ROWS = 20, 40, 2000
_TOTAL = re.compile(
    r"((grand|sub|column)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|mean|average|avg)\b\W*", re.I
)
_NOTE = re.compile(r"[*#†©_`]|(source|notes?|quelle|stand|generated|exported)\b.*\s", re.I)


def _terms_summed(cells: pl.Series) -> int:
    """How many numbers other than 0 the last cell is the sum of, or 0 if it is not the sum of those above."""
    for values in (read_numbers(cells, mark) for mark in ".,") if cells.dtype == pl.String else [cells]:
        n_terms = int(values[:-1].fill_null(0).ne(0).sum())
        # Many cells that were saved as displayed no longer add up exactly.
        tolerance = 1e-3 if n_terms >= _MANY_TERMS else 1e-6
        # Small numbers of both signs often add up to one of themselves by chance.
        largest = values.abs().arg_max() == len(values) - 1
        if largest and abs(values[:-1].sum() - values[-1]) <= tolerance * abs(values[-1]):
            return n_terms
    return 0


def _stands_out(cells: pl.Series) -> bool:
    """Whether the last number is the largest near it, as a sum of many is. This spares reading whole columns."""
    tail = cells.tail(100)
    return (read_numbers(tail, ".") if tail.dtype == pl.String else tail).abs().arg_max() == len(tail) - 1


def _adds_up(frame: pl.DataFrame) -> bool:
    """Whether the last row holds the sums of those above, perhaps beside some averages and counts."""
    table = frame.drop(LINE)
    last = table.tail(1).cast(pl.String).row(0, named=True)
    figures = [name for name, cell in last.items() if cell and is_figure(cell) and cell.strip("0., ")]
    figures = figures[:: len(figures) // _MOST_CHECKED + 1]
    suspects = [name for name in figures if table.height <= _MANY_ROWS or _stands_out(table[name])]
    sums = [n_terms for name in suspects if (n_terms := _terms_summed(table[name])) > 3]
    convincing = len(sums) > 1 or max(sums, default=0) >= _MANY_TERMS or len(figures) == 1
    return bool(sums) and convincing and 4 * len(sums) >= len(figures)


def trim_footer(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Leave out the totals and notes under a table."""
    tail = frame.tail(2 * _MOST_FOOTER_ROWS)
    lines, rows = tail[LINE].to_list(), [[cell or "" for cell in row] for row in tail.drop(LINE).cast(pl.String).rows()]
    above = frame.head(max(1, min(100, frame.height // 2))).drop(LINE).cast(pl.String).fill_null("").rows()
    figures, typical = (
        figure_columns(above),
        sorted(sum(map(is_filled, row)) for row in above or [()])[len(above) // 2],
    )
    margin = min((column for row in above for column, cell in enumerate(row) if is_filled(cell)), default=0)
    end, totals = len(rows), []
    for at in range(len(rows) - 1, max(0, len(rows) - _MOST_FOOTER_ROWS), -1):
        cells = {column: cell.strip() for column, cell in enumerate(rows[at]) if is_filled(cell)}
        start, text = next(iter(cells.items()), (0, ""))
        among_figures = [cell for column, cell in cells.items() if column in figures]
        if any(map(is_figure, among_figures)):
            # A total's label comes first. After an ID, the same word is just some text.
            if not _TOTAL.fullmatch(text) or any(row[start].strip() == text for row in [*rows[:at], *above]):
                break
            totals.append(lines[at])
        elif typical == 1 or (len(cells) > 1 and 3 * len(cells) > 2 * typical):
            break
        # One sure sign of a note makes notes of all the thin rows around it.
        apart = lines[at] > lines[at - 1] + 1
        worded_as_note = (_NOTE.match(text) and (apart or start <= margin)) or (apart and " " in text)
        if totals or end < len(rows) or any(map(is_word, among_figures)) or worded_as_note:
            end = at
    kept, footnotes = frame.head(frame.height - len(rows) + end), [line for line in lines[end:] if line not in totals]
    if not totals and kept.height > 4 and sum(map(is_filled, rows[end - 1])) <= typical and _adds_up(kept):
        kept, totals = kept.head(-1), [lines[end - 1]]
    notes = [
        f"Left out {describe_lines(found)}: {what}."
        for found, what in ((totals, "a total"), (footnotes, "notes under the table"))
        if found
    ]
    return kept, notes
