"""Checks and conversions of the options that several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nearfit.inputs.tables.options import ReadOptions
from nearfit.inputs.tables.source import WORKBOOK_ENDINGS, format_ending
from nearfit.inputs.tables.write import TABLE_ENDINGS

MODEL_ENDINGS, PAGE_ENDINGS = (".nearfit",), (".html", ".htm")
_KNOWN_ENDINGS = {*TABLE_ENDINGS, *WORKBOOK_ENDINGS, *MODEL_ENDINGS, *PAGE_ENDINGS, ".json", ".npy", ".npz", ".pdf"}


def read_options(given: Any) -> ReadOptions:
    separator = "\t" if given.separator in ("tab", r"\t") else given.separator
    missing = tuple("none" if mark.lower() == "none" else mark for mark in given.missing or ())
    categorical = tuple(getattr(given, "categorical", None) or ())
    return ReadOptions(separator, given.encoding, given.decimal, given.dates, given.sheet, missing, categorical)


def check_ending(path: str | None, option: str, endings: Sequence[str]) -> None:
    """Refuse a name that promises another kind of file, which the output could also replace by a slip."""
    if path and (ending := format_ending(path)) in _KNOWN_ENDINGS and ending not in endings:
        raise ValueError(f"{option} does not write {ending} files. End the name with {' or '.join(endings)}.")


def check_paths(inputs: Sequence[str | None], outputs: Sequence[str | None]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    read = [Path(path) for path in inputs if path and path != "-"]
    written = [Path(path) for path in outputs if path and path != "-"]
    for place, path in enumerate(written):
        for other in [*read, *written[:place]]:
            inside = other.is_dir() and path.exists() and path.resolve().is_relative_to(other.resolve())
            is_data = inside and path.suffix.lower() not in (".nearfit", ".html", ".csv")
            if (
                is_data
                or path.resolve() == other.resolve()
                or (path.exists() and other.exists() and path.samefile(other))
            ):
                raise ValueError(
                    f"{path} is also {'an input' if other in read else 'another output'}. Choose another name."
                )
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file to write.")
        if not path.exists() and not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist or is read-only.")
