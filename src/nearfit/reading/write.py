"""Write predictions as text, Parquet or a workbook, a chunk at a time."""

import errno
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING

import polars as pl

from nearfit.reading.source import COMPRESSIONS, STANDARD_STREAM, format_ending
from nearfit.runtime.files import atomic_write, scratch_folder

if TYPE_CHECKING:
    from xlsxwriter.worksheet import Worksheet

_PARQUET_ENDINGS = (".parquet", ".pq")
_JSON_ENDINGS = (".jsonl", ".ndjson")
TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", *_PARQUET_ENDINGS, *_JSON_ENDINGS)
_STARTS_A_FORMULA = r"^[\t\r]|^\s*[-=+@]"
_SIGNED_NUMBER = r"^[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%?$|^[-+]$"
# A number that a spreadsheet shows as it was written.
_TIDY_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_DIGITS_KEPT_BY_SPREADSHEETS = 15
_OS_ERROR_IN_POLARS = re.compile(r"os error ([0-9]+)")


def _as_spreadsheet_text(cells: pl.Series) -> pl.Series:
    """An apostrophe before anything that a spreadsheet would run as a formula. Numbers are left as they are."""
    if not isinstance(cells.dtype, (pl.String, pl.Categorical, pl.Enum)):
        return cells
    cells = cells.cast(pl.String)
    is_formula = (cells.str.contains(_STARTS_A_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(is_formula, cells).alias(cells.name) if is_formula.any() else cells


def _write_text(frames: Iterable[pl.DataFrame], stream: IO[bytes], ending: str) -> None:
    separator = "\t" if ending == ".tsv" else ","
    for place, frame in enumerate(frames):
        if ending in _JSON_ENDINGS:
            text = frame.write_ndjson()
        else:
            safe = pl.DataFrame(list(map(_as_spreadsheet_text, frame)))
            safe.columns = _as_spreadsheet_text(pl.Series(frame.columns)).to_list()
            text = safe.write_csv(include_header=place == 0, separator=separator)
        stream.write(text.encode())


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    with scratch_folder() as folder:
        parts: list[Path] = []
        try:
            for frame in frames:
                parts.append(folder / f"{len(parts)}.arrow")
                frame.write_ipc(parts[-1])
            pl.scan_ipc(parts, glob=False).sink_parquet(file)
        except (OSError, pl.exceptions.PolarsError) as error:
            # polars gives the system's error only in words.
            found = _OS_ERROR_IN_POLARS.search(str(error))
            if found is None:
                raise
            code = int(found[1])
            raise OSError(code, os.strerror(code)) from None


def _write_string(sheet: "Worksheet", row: int, column: int, text: str, *_: object) -> int:
    """Never a formula or a link, and a number only if a spreadsheet would keep all its digits."""
    status: int
    if len(text) <= _DIGITS_KEPT_BY_SPREADSHEETS and _TIDY_NUMBER.fullmatch(text):
        status = sheet.write_number(row, column, float(text))
    else:
        status = sheet.write_string(row, column, text)
    return status


def _write_exact_number(sheet: "Worksheet", row: int, column: int, number: int | Decimal, *_: object) -> int | None:
    """As text if a spreadsheet would round it. None leaves the cell to the library."""
    if len(Decimal(number).as_tuple().digits) <= _DIGITS_KEPT_BY_SPREADSHEETS:
        return None
    status: int = sheet.write_string(row, column, str(number))
    return status


def _header_and_rows(frames: Iterable[pl.DataFrame]) -> Iterator[Sequence[object]]:
    for place, frame in enumerate(frames):
        if place == 0:
            yield frame.columns
        yield from frame.iter_rows()


def _write_workbook(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # The library leaves its archive open after an error, so it gets one in memory that cannot fail.
    packed = io.BytesIO()
    with scratch_folder() as folder:
        options = {
            "constant_memory": True,
            "tmpdir": str(folder),
            "nan_inf_to_errors": True,
            "remove_timezone": True,
            "default_date_format": "yyyy-mm-dd",
        }
        book = Workbook(packed, options)
        sheet = book.add_worksheet("predictions")
        sheet.add_write_handler(str, _write_string)
        sheet.add_write_handler(int, _write_exact_number)
        sheet.add_write_handler(Decimal, _write_exact_number)
        for row, cells in enumerate(_header_and_rows(frames)):
            if sheet.write_row(row, 0, cells):
                raise ValueError(
                    f"Row {row + 1:,} does not fit in a sheet, which holds 1,048,576 rows, 16,384 columns and "
                    "32,767 characters in a cell. Write .csv or .parquet."
                )
        try:
            book.close()
        except FileCreateError as error:
            (cause,) = error.args
            raise OSError(cause.errno or errno.EIO, cause.strerror) from None
    file.write(packed.getbuffer())


def write_table(frames: Iterable[pl.DataFrame], path: str | None) -> None:
    """Write the chunks of one table, to standard output if `path` is None. A file appears only once it is whole."""
    path = path or STANDARD_STREAM
    ending = format_ending(path)
    last_ending = Path(path).suffix.lower()
    compress = COMPRESSIONS.get(last_ending)
    if last_ending == ".zip" or (compress and ending in (*_PARQUET_ENDINGS, ".xlsx")):
        raise ValueError("Only text is written compressed, as .gz, .bz2 or .xz.")
    with nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else atomic_write(path) as file:
        if ending in _PARQUET_ENDINGS:
            _write_parquet(frames, file)
        elif ending == ".xlsx":
            _write_workbook(frames, file)
        else:
            with compress(file, "wb") if compress else nullcontext(file) as stream:
                _write_text(frames, stream, ending)
