"""Rows that are images: in folders, or named in a table."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from nearfit.reading.formats.parquet import is_parquet
from nearfit.reading.rows import Rows, numbered
from nearfit.runtime.image_files import IMAGE_SUFFIXES, find_images
from nearfit.runtime.text import abridged
from nearfit.tables.columns import Column
from nearfit.tables.labels import CLASSIFICATION
from nearfit.tables.notes import Note
from nearfit.tables.table import Cells, Table, Text

# Python puts these in the place of bytes that are not UTF-8.
_SURROGATE = re.compile("[\ud800-\udfff]")
_CELLS_THAT_SHOW_IMAGES = 20


def is_images(path: str) -> bool:
    """Whether a path is an image, or a folder that is not just Parquet."""
    if not Path(path).is_dir():
        return Path(path).suffix.lower() in IMAGE_SUFFIXES
    return not is_parquet(path) or bool(find_images(Path(path)))


def _with_subfolders(paths: Sequence[str]) -> list[tuple[Path, str | None]]:
    """Each image, with the subfolder of its path that it lies under, if any."""
    found: list[tuple[Path, str | None]] = []
    for path in map(Path, paths):
        for file in find_images(path) if path.is_dir() else [path]:
            folders = file.relative_to(path).parts[:-1]
            found.append((file, folders[0] if folders else None))
    return found


def image_rows(paths: Sequence[str], *, labelled: bool, column: str = "image") -> Rows:
    """A table with one `column` of paths. If `labelled`, the class of an image is the subfolder that it lies under."""
    found = _with_subfolders(paths)
    files = [file for file, subfolder in found if subfolder or not labelled]
    if not files:
        alternative = ", or none in a subfolder for each class" if labelled else ""
        raise ValueError(f"There are no images in {abridged(paths)}{alternative}.")
    full_paths = [str(file.absolute()) for file in files]
    for full_path in filter(_SURROGATE.search, full_paths):
        raise ValueError(f"The name {os.fsencode(full_path)!r} is not UTF-8. Rename the file.")

    X = Table(len(files), {column: Text.from_cells(full_paths)})
    written = numbered(len(files)).with_columns(file=pl.Series(list(map(str, files))))
    columns = [Column(column, "text")]
    if not labelled:
        return Rows(X, written, notes=[Note(f"Found {len(files):,} images.")], columns=columns)
    labels = [subfolder for _, subfolder in found if subfolder]
    notes = [Note(f"Found {len(files):,} images in {len(set(labels)):,} classes.")]
    if len(files) < len(found):
        notes.append(Note(f"Left out {len(found) - len(files):,} that are in no class's subfolder."))
    return Rows(X, written, np.array(labels, object), CLASSIFICATION, notes, columns)


def _located(cells: Cells, folder: Path) -> Cells:
    if not isinstance(cells, Text):
        return cells
    if not any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells.distinct[:_CELLS_THAT_SHOW_IMAGES]):
        return cells
    full_paths = []
    for cell in cells.distinct:
        file = next(filter(os.path.isfile, [folder / cell, Path(cell)]), None)
        full_paths.append(str(file.absolute()) if file else cell)
    return Text.from_codes(cells.codes, full_paths)


def with_full_paths(table: Table, path: str) -> Table:
    """Image paths in the table at `path` are relative to its folder, or else to the current one."""
    return Table(table.n_rows, {name: _located(cells, Path(path).parent) for name, cells in table.columns.items()})
