"""Checks, before any work, that an output can be written and will replace nothing by a slip."""

import os
from collections.abc import Sequence
from pathlib import Path

from nearfit.reading import arrays
from nearfit.reading.formats import FORMATS
from nearfit.reading.source import STANDARD_STREAM, format_ending

MODEL_ENDINGS = (".nearfit",)
PAGE_ENDINGS = (".html", ".htm")
_TABLE_ENDINGS = [ending for known in FORMATS for ending in known.endings]
_KNOWN_ENDINGS = {*_TABLE_ENDINGS, *arrays.ENDINGS, *MODEL_ENDINGS, *PAGE_ENDINGS, ".pdf"}
# No folder of images or Parquet is read from files with these endings.
_NEVER_DATA_IN_A_FOLDER = (".nearfit", ".html", ".csv")


def check_ending(path: str | None, option: str, endings: Sequence[str]) -> None:
    """Refuse a name that promises another kind of file."""
    ending = format_ending(path or "")
    if ending in _KNOWN_ENDINGS and ending not in endings:
        raise ValueError(f"{option} does not write {ending} files. End the name with {' or '.join(endings)}.")


def _would_replace(output: Path, other: Path) -> bool:
    if output.resolve() == other.resolve():
        return True
    if not (output.exists() and other.exists()):
        return False
    is_inside = other.is_dir() and output.resolve().is_relative_to(other.resolve())
    return output.samefile(other) or (is_inside and output.suffix.lower() not in _NEVER_DATA_IN_A_FOLDER)


def _files(paths: Sequence[str | None]) -> list[Path]:
    return [Path(path) for path in paths if path and path != STANDARD_STREAM]


def check_paths(inputs: Sequence[str | None], outputs: Sequence[str | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    written = _files(outputs)
    for place, path in enumerate(written):
        if any(_would_replace(path, other) for other in _files(inputs)):
            raise ValueError(f"{path} is also an input. Choose another name.")
        if any(_would_replace(path, other) for other in written[:place]):
            raise ValueError(f"{path} is also another output. Choose another name.")
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file to write.")
        if not path.exists() and not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist or is read-only.")
