"""A file's frames gathered into chunks, without the empty rows and the footer."""

from collections.abc import Iterator

import polars as pl

from nearfit.reading.contents import LINE, Contents, as_strings, holds_plain_numbers
from nearfit.reading.footer import trim_footer
from nearfit.reading.layout import refuse_second_header
from nearfit.reading.shapes import PADDING
from nearfit.runtime.text import counted
from nearfit.tables.notes import left_out

_CHUNK_CELLS = 1 << 21
# The last chunk must be long enough to hold the footer and show what the data looks like.
_FEWEST_ROWS_OF_LAST_CHUNK = 200


def _without_empty_rows(frame: pl.DataFrame, contents: Contents) -> pl.DataFrame:
    columns = frame.drop(LINE)
    if columns.width == 1 and contents.separator:
        # In a lone column, "" is how an empty cell differs from an empty line.
        return frame.drop_nulls()
    is_empty = pl.repeat(True, frame.height, eager=True)
    for column in columns:
        if column.dtype == pl.String:
            is_empty &= column.str.strip_chars(PADDING).eq("").fill_null(True)
        else:
            is_empty &= column.is_null()
        if not is_empty.any():
            return frame
    return frame.filter(~is_empty)


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Frames of one file, in which a column may have been read as numbers in some and as text in others."""
    numeric = {name for frame in frames for name, dtype in frame.schema.items() if dtype == pl.Float64}
    as_text = [column for frame in frames for column in frame if column.name in numeric and column.dtype == pl.String]
    untidy = {column.name for column in as_text if column.count() and not holds_plain_numbers(column)}

    def agreeing(column: pl.Series) -> pl.Series:
        return as_strings(column) if column.name in untidy else column.cast(pl.Float64)

    alike = [frame.with_columns(agreeing(column) for column in frame if column.name in numeric) for frame in frames]
    return pl.concat(alike, how="diagonal_relaxed")


def tidy_chunks(contents: Contents, *, keep_rows: bool, whole: bool) -> Iterator[pl.DataFrame]:
    """Chunks of bounded size, or if `whole` just one. What is left out is added to the notes of `contents`."""
    held: list[pl.DataFrame] = []
    n_cells_held = 0
    n_empty = 0
    for frame in contents.frames:
        if contents.has_empty_rows and not keep_rows:
            n_read = frame.height
            frame = _without_empty_rows(frame, contents)
            n_empty += n_read - frame.height
        if contents.is_handmade and contents.has_header:
            refuse_second_header(frame)
        # A frame is always held back, since it may turn out to be the last.
        if not whole and n_cells_held > _CHUNK_CELLS and frame.height > _FEWEST_ROWS_OF_LAST_CHUNK:
            yield _joined(held)
            held = []
            n_cells_held = 0
        held.append(frame)
        n_cells_held += frame.height * frame.width
    last = _joined(held) if held else pl.DataFrame()
    if not last.height:
        raise ValueError("The table has no rows of data.")
    if n_empty:
        contents.notes.append(left_out(f"Skipped {counted(n_empty, 'empty row')}."))
    if contents.is_handmade and not keep_rows:
        last, notes = trim_footer(last)
        contents.notes += notes
    yield last
