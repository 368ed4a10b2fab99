"""The one table reader: whole for training, or a chunk at a time with the types that training learned."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nearfit.reading.chunks import tidy_chunks
from nearfit.reading.codes import suspected_code
from nearfit.reading.contents import LINE, Contents, Request
from nearfit.reading.formats import open_contents
from nearfit.reading.options import ReadOptions
from nearfit.reading.quick import raw_file_column
from nearfit.reading.shifts import refuse_shifted_rows
from nearfit.runtime.text import abridged
from nearfit.tables.columns import Column
from nearfit.tables.names import find_name, name_key, require_columns, require_name
from nearfit.tables.notes import Note, Setting
from nearfit.tables.options import NO_CODES
from nearfit.tables.table import Table
from nearfit.tables.typist import RawTable, Typist


@dataclass(frozen=True)
class FileTable:
    """A file's table, or a chunk of it.

    Attributes
    ----------
    table : Table
    written : DataFrame
        The column `LINE`, and the columns that were asked for as written.
    columns : list of Column
        How each column of `table` was read.
    notes : list of Note
    typist : Typist
        It knows what the file has proved about its spelling, and so can read a written column.
    has_header : bool
    """

    table: Table
    written: pl.DataFrame
    columns: list[Column]
    notes: list[Note]
    typist: Typist
    has_header: bool


def _raw_table(frame: pl.DataFrame, new_names: dict[str, str], texts: Collection[str]) -> RawTable:
    """The columns that have a new name, in the file's order. `texts` are those wanted as text, by that name."""
    columns = {
        new_names[column.name]: raw_file_column(column, as_text=new_names[column.name] in texts)
        for column in frame
        if column.name in new_names
    }
    return RawTable(columns, frame[LINE].to_numpy())


def _as_written(frame: pl.DataFrame, wanted: Sequence[str]) -> pl.DataFrame:
    names = frame.drop(LINE).columns
    return pl.DataFrame(
        [frame[LINE], *(frame[require_name(name, names)].alias(name) for name in dict.fromkeys(wanted))]
    )


def _refuse_shifts(table: Table, names: list[str], raw: RawTable, contents: Contents, options: ReadOptions) -> None:
    if contents.is_handmade and not options.keep_rows:
        refuse_shifted_rows(table, names, raw.row_numbers, contents.row_word)


def _notes_of_codes(table: Table) -> list[Note]:
    found = []
    for name, cells in table.columns.items():
        code = suspected_code(cells) if isinstance(cells, np.ndarray) else None
        if code:
            found.append(f"{code.value:.15g} in {name} ({code.n_cells:,} times)")
    if not found:
        return []
    fact = f"Kept as numbers, though they look like codes for missing: {abridged(found)}."
    return [Note(fact, "If so, use {}.", (Setting("missing"),))]


def load_table(path: str, options: ReadOptions, as_written: Sequence[str] = (), drop: Sequence[str] = ()) -> FileTable:
    """A whole table. Columns `as_written`, such as the target, are left out of the typed one."""
    contents = open_contents(Request(path, options, [*as_written, *drop], [*as_written, *options.categorical]))
    (frame,) = tidy_chunks(contents, keep_rows=options.keep_rows, whole=True)
    names = frame.drop(LINE).columns
    written = _as_written(frame, as_written)
    options = replace(options, categorical=tuple(require_name(name, names) for name in options.categorical))
    # A margin of the sheet has neither a name nor a value.
    margins = {name for place, name in enumerate(names, 1) if name == f"column_{place}" and not frame[name].count()}
    not_features = margins.union(require_name(name, names) for name in [*as_written, *drop])

    raw = _raw_table(frame, {name: name for name in names if name not in not_features}, options.categorical)
    typist = Typist(options, separator=contents.separator, row_word=contents.row_word)
    table, columns = typist.learn(raw)
    _refuse_shifts(table, names, raw, contents, options)

    size = Note(f"Read {frame.height:,} rows and {len(names) - len(margins):,} columns ({contents.description}).")
    notes = [size, *contents.notes, *typist.notes()]
    if NO_CODES not in options.missing:
        notes += _notes_of_codes(table)
    return FileTable(table, written, columns, notes, typist, contents.has_header)


def _without_digits(name: str) -> str:
    return re.sub(r"[0-9.]", "", name_key(name))


def _series_columns(known: list[Column], names: list[str]) -> list[Column]:
    """The known columns up to the last that is present, then those after it whose names differ only in their digits."""
    present = [place for place, column in enumerate(known) if find_name(column.name, names)]
    if not present:
        return known
    last = known[present[-1]]
    taken = {name_key(column.name) for column in known}
    later = [name for name in names[names.index(require_name(last.name, names)) :] if name_key(name) not in taken]
    more = [replace(last, name=name) for name in later if _without_digits(name) == _without_digits(last.name)]
    return known[: present[-1] + 1] + more


def table_chunks(
    path: str, options: ReadOptions, columns: list[Column], as_written: Sequence[str] = (), *, series: bool = False
) -> Iterator[FileTable]:
    """A table in chunks of bounded size, matched to known columns by name. The last chunk has all the notes.

    The columns of a `series` may stop earlier, or go on for longer.
    """
    expected = [column.name for column in columns]
    texts = {column.name for column in columns if column.kind == "text"}
    dates = {column.name for column in columns if column.kind == "date"}
    contents = open_contents(Request(path, options, [*expected, *as_written], [*texts, *dates, *as_written]))
    typist = Typist(options, separator=contents.separator, row_word=contents.row_word)
    for frame in tidy_chunks(contents, keep_rows=options.keep_rows, whole=False):
        names = frame.drop(LINE).columns
        if series:
            columns = _series_columns(columns, [name for name in names if name not in as_written])
            expected = [column.name for column in columns]
        new_names = dict(zip(require_columns(expected, dict.fromkeys(names)), expected, strict=True))
        written = _as_written(frame, as_written)
        raw = _raw_table(frame, new_names, texts)
        table = typist.apply(raw, columns)
        _refuse_shifts(table, [new_names.get(name, name) for name in names], raw, contents, options)
        yield FileTable(table, written, columns, contents.notes + typist.notes(), typist, contents.has_header)
