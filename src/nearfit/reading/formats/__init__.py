"""The formats of tables. Each is one module with its `ENDINGS` and a function `read`, and one line of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nearfit.reading.contents import Contents, Request
from nearfit.reading.formats import arff, delimited, json_lines, libsvm, parquet, workbook
from nearfit.reading.source import STANDARD_STREAM, format_ending


@dataclass(frozen=True)
class Format:
    """How to know a format, and how to read it.

    Attributes
    ----------
    endings : tuple of str
    read : callable
    recognises : callable or None
        Whether a path whose ending says nothing is in this format.
    """

    endings: tuple[str, ...]
    read: Callable[[Request], Contents]
    recognises: Callable[[str], bool] | None = None


FORMATS = [
    Format(parquet.ENDINGS, parquet.read, parquet.is_parquet),
    Format(workbook.ENDINGS, workbook.read),
    Format(json_lines.ENDINGS, json_lines.read),
    Format(arff.ENDINGS, arff.read),
    Format(libsvm.ENDINGS, libsvm.read, libsvm.is_libsvm),
    Format(delimited.ENDINGS, delimited.read),
]


def open_contents(request: Request) -> Contents:
    """Start to read a file: by its ending, or else by its look, or else as delimited text."""
    path = request.path
    if path != STANDARD_STREAM:
        Path(path).stat()  # Each library has its own words for a file that is not there.
    by_ending = (known for known in FORMATS if format_ending(path) in known.endings)
    by_look = (known for known in FORMATS if known.recognises and known.recognises(path))
    found = next(by_ending, None) or next(by_look, None)
    return found.read(request) if found else delimited.read(request)
