"""The one table reader: whole for training, or a chunk at a time with the types that training learned."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

import polars as pl

from nearfit.inputs.tables.cells import Cells
from nearfit.inputs.tables.columns import Column, Typist, abridged, as_text, is_plain_number
from nearfit.inputs.tables.footer import trim_footer
from nearfit.inputs.tables.formats import open_cells
from nearfit.inputs.tables.labels import one_spelling
from nearfit.inputs.tables.layout import refuse_second_header
from nearfit.inputs.tables.numbers import suspected_code
from nearfit.inputs.tables.options import LINE, ReadOptions, find_name, name_key, require_name

_CHUNK_CELLS = 1 << 21
_MOST_CATEGORIES = 1000


@dataclass
class Table:
    """`frame` is typed. `written` has the line numbers, and the columns that were asked for as written."""

    frame: pl.DataFrame
    written: pl.DataFrame
    columns: list[Column]
    notes: list[str]
    typist: Typist
    has_header: bool = True


def _without_empty_rows(frame: pl.DataFrame, cells: Cells) -> pl.DataFrame:
    if cells.description == "Parquet":
        return frame
    if frame.width == 2 and cells.separator:  # In a lone column, "" is how an empty cell differs from an empty line.
        return frame.drop_nulls()
    empty = pl.repeat(True, frame.height, eager=True)
    for c in frame.drop(LINE):
        empty &= c.str.strip_chars(",; \t\u00a0").eq("").fill_null(True) if c.dtype == pl.String else c.is_null()
        if not empty.any():
            return frame
    return frame.filter(~empty)


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Frames of one file, in which a column may have been read as numbers in some and as text in others."""
    numeric = {name for frame in frames for name, kind in frame.schema.items() if kind == pl.Float64}
    untidy = {
        c.name
        for frame in frames
        for c in frame
        if c.name in numeric and c.dtype == pl.String and c.count() and not is_plain_number(c)
    }
    return pl.concat(
        [
            frame.with_columns(
                as_text(c) if c.name in untidy else c.cast(pl.Float64) for c in frame if c.name in numeric
            )
            for frame in frames
        ],
        how="diagonal_relaxed",
    )


def _tidy_frames(cells: Cells, *, whole: bool) -> Iterator[pl.DataFrame]:
    """Frames without empty rows or the footer. One is always held back, since it may turn out to be the last."""
    held, n_empty, n_cells = list[pl.DataFrame](), 0, 0
    for read in cells.frames:
        frame = _without_empty_rows(read, cells)
        n_empty += read.height - frame.height
        if cells.handmade and cells.has_header:
            refuse_second_header(frame)
        if not whole and n_cells > _CHUNK_CELLS and frame.height > 200:
            yield _joined(held)
            held, n_cells = [], 0
        held.append(frame)
        n_cells += frame.height * frame.width
    frame = _joined(held) if held else pl.DataFrame()
    if not frame.height:
        raise ValueError("The table has no rows of data.")
    if n_empty:
        cells.notes.append(f"Skipped {n_empty:,} empty {'row' if n_empty == 1 else 'rows'}.")
    if cells.handmade:
        frame, notes = trim_footer(frame)
        cells.notes += notes
    yield frame


def load_table(path: str, options: ReadOptions, as_written: Sequence[str] = (), drop: Sequence[str] = ()) -> Table:
    """A whole table. Columns `as_written`, such as the target, are left out of the typed frame."""
    cells = open_cells(path, options, [*as_written, *drop], [*as_written, *options.categorical])
    (frame,) = _tidy_frames(cells, whole=True)
    names, (n_rows, n_columns) = frame.columns[1:], frame.shape
    written = {wanted: require_name(wanted, names) for wanted in as_written}
    options = replace(options, categorical=tuple(require_name(name, names) for name in options.categorical))
    unnamed = [c.name for place, c in enumerate(frame) if c.name == f"column_{place}" and not c.count()]
    left_out = {*written.values(), *(require_name(name, names) for name in drop), *unnamed}
    features, typist = (
        frame.select(pl.nth([at for at, name in enumerate(frame.columns) if name not in left_out])),
        Typist(options, cells.separator, cells.unit),
    )
    columns = typist.learn(features)
    typed = typist.apply(features, columns).drop(LINE)
    notes = [
        f"Read {n_rows:,} rows and {n_columns - 1 - len(unnamed):,} columns ({cells.description}).",
        *cells.notes,
        *typist.notes(),
    ]
    if "none" not in options.missing:
        codes = [(c.name, suspected_code(c)) for c in typed if c.dtype == pl.Float64]
        if named := [f"{found[0]:g} in {name} ({found[1]:,} times)" for name, found in codes if found]:
            notes.append(
                f"Kept as numbers, though they look like codes for missing: {abridged(named)}. If so, use --missing."
            )
    kept = pl.DataFrame([frame[LINE], *(frame[found].alias(wanted) for wanted, found in written.items())])
    return Table(typed, kept, list(map(typist.styled, columns)), notes, typist, cells.has_header)


def _series_columns(known: list[Column], names: list[str]) -> list[Column]:
    """The known columns up to the last that is present, then those after it whose names differ only in their digits."""
    present = [place for place, column in enumerate(known) if find_name(column.name, names)]
    if not present:
        return known
    last = known[present[-1]]
    stem, taken = re.sub(r"[0-9.]", "", name_key(last.name)), {name_key(column.name) for column in known}
    later = [name for name in names[names.index(require_name(last.name, names)) :] if name_key(name) not in taken]
    more = [replace(last, name=name) for name in later if re.sub(r"[0-9.]", "", name_key(name)) == stem]
    return known[: present[-1] + 1] + more


def table_chunks(
    path: str, options: ReadOptions, columns: list[Column], as_written: Sequence[str] = (), *, series: bool = False
) -> Iterator[Table]:
    """A table in pieces of bounded size, matched to known columns by name. The last piece has all the notes.

    The columns of a `series` may stop earlier, or go on for longer.
    """
    texts = [column.name for column in columns if column.kind in ("text", "date")]
    cells = open_cells(path, options, [*(column.name for column in columns), *as_written], [*texts, *as_written])
    typist = Typist(options, cells.separator, cells.unit)
    for frame in _tidy_frames(cells, whole=False):
        names = frame.columns[1:]
        columns = _series_columns(columns, [name for name in names if name not in as_written]) if series else columns
        if len(absent := [column.name for column in columns if find_name(column.name, names) is None]) > 1:
            raise ValueError(f"The model needs columns that the table lacks: {abridged(list(map(repr, absent)))}.")
        found = {require_name(column.name, names): column.name for column in columns}
        features = pl.DataFrame([frame[LINE], *(frame[name].alias(found[name]) for name in names if name in found)])
        kept = pl.DataFrame(
            [frame[LINE], *(frame[require_name(name, names)].alias(name) for name in dict.fromkeys(as_written))]
        )
        typed = typist.apply(features, columns).drop(LINE)
        yield Table(typed, kept, columns, cells.notes + typist.notes(), typist, cells.has_header)


def read_table(path: str | PathLike[str], **options: Any) -> pl.DataFrame:
    """Read a table as the command line does, into a polars frame of numbers, dates and text.

    Each category gets its most common spelling. The options are `separator`, `encoding`, `decimal`, `dates`,
    `sheet`, and the lists `missing` and `categorical`.
    """
    for name in options.keys() & {"missing", "categorical"}:
        options[name] = tuple(map(str, [options[name]] if isinstance(options[name], str) else options[name]))
    frame = load_table(fspath(path), ReadOptions(**options)).frame
    categories = [c for c in frame if c.dtype == pl.String and c.head(10_000).n_unique() <= _MOST_CATEGORIES]
    return frame.with_columns(map(one_spelling, categories))
