"""Rows that are images: in folders, or named in a table."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearfit.inputs.rows import Rows, numbered
from nearfit.inputs.tables.columns import Column, abridged
from nearfit.inputs.tables.formats import is_parquet
from nearfit.runtime.image_files import IMAGE_SUFFIXES, find_images

IMAGE = "image"


def unreadable_images(rows: Rows, encoders: Mapping[str, Any]) -> dict[int, str]:
    """Each row that has one, with the file and the reason. The features of the others are left in the cache."""
    failures = {}
    for column, encoder in encoders.items():
        for row, reason in encoder.extract_readable(rows.X[column].to_list())[1].items():
            failures[row] = f"{Path(rows.X[column][row] or '(empty cell)').name} ({reason})"
    return dict(sorted(failures.items()))


def is_images(path: str) -> bool:
    if not Path(path).is_dir():
        return Path(path).suffix.lower() in IMAGE_SUFFIXES
    return not is_parquet(path) or bool(find_images(Path(path)))


def image_rows(paths: Sequence[str], *, labelled: bool) -> Rows:
    """With `labelled`, the class of an image is the subfolder that it lies under."""
    files, labels, loose = [], [], 0
    for path in map(Path, paths):
        for file in find_images(path) if path.is_dir() else [path]:
            inside = file.relative_to(path).parts
            if labelled and len(inside) < 2:
                loose += 1
            else:
                files.append(file)
                labels.append(inside[0] if labelled else "")
    if not files:
        raise ValueError(
            f"There are no images in {abridged(list(paths))}"
            + (", or none in a subfolder for each class." if labelled else ".")
        )
    if misnamed := [file for file in files if re.search("[\ud800-\udfff]", str(file.absolute()))]:
        raise ValueError(f"The name {os.fsencode(misnamed[0].absolute())!r} is not UTF-8. Rename the file.")
    written = numbered(0, len(files)).with_columns(file=pl.Series(list(map(str, files))))
    notes = [f"Found {len(files):,} images" + (f" in {len(set(labels)):,} classes." if labelled else ".")]
    notes += [f"Left out {loose:,} that are in no class's subfolder."] * bool(loose)
    X = pl.DataFrame({IMAGE: [str(file.absolute()) for file in files]})
    return Rows(
        X, written, np.array(labels, object) if labelled else None, "classification", notes, [Column(IMAGE, "text")]
    )


def with_full_paths(frame: pl.DataFrame, path: str) -> pl.DataFrame:
    """Image paths in a table are relative to the table's folder, or else to the current one."""

    def located(cell: str | None) -> str | None:
        places = [Path(path).parent / cell, Path(cell)] if cell else []
        return next((str(place.absolute()) for place in places if place.is_file()), cell)

    pictured = [
        c
        for c in frame
        if c.dtype == pl.String and any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in c.drop_nulls().head(20))
    ]
    return frame.with_columns(pl.Series(c.name, list(map(located, c)), pl.String) for c in pictured)
