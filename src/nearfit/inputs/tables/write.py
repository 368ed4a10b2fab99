"""Write predictions as text, Parquet or a workbook, a chunk at a time."""

import re
import sys
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from nearfit.inputs.tables.source import UNPACKERS, format_ending
from nearfit.runtime.files import atomic_write

TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".parquet", ".pq", ".jsonl", ".ndjson")
_NUMBER = r"^[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%?$|^[-+]$"


def _as_spreadsheet_text(cells: pl.Series) -> pl.Series:
    """An apostrophe before anything that a spreadsheet would run as a formula. Numbers are left as they are."""
    formula = (cells.str.contains(r"^[\t\r]|^\s*[-=+@]") & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(formula, cells).alias(cells.name) if formula.any() else cells


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        parts: list[Path] = []
        for frame in frames:
            parts.append(Path(folder, f"{len(parts)}.arrow"))
            frame.write_ipc(parts[-1])
        pl.scan_ipc(parts, glob=False).sink_parquet(file)


def _write_cell(sheet: Any, row: int, column: int, text: str, *_: Any) -> Any:
    """Never a formula or a link, and a number only if a spreadsheet would keep all its digits."""
    if len(text) <= 15 and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?", text):
        return sheet.write_number(row, column, float(text))
    return sheet.write_string(row, column, text)


def _write_workbook(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with Workbook(file, options | {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet, line = book.add_worksheet("predictions"), 0
        sheet.add_write_handler(str, _write_cell)
        for frame in frames:
            for cells in chain([frame.columns] * (not line), frame.iter_rows()):
                if sheet.write_row(line, 0, cells):
                    raise ValueError(
                        f"Row {line + 1:,} does not fit in a sheet, which holds 1,048,576 rows, 16,384 columns and "
                        "32,767 characters in a cell. Write .csv or .parquet."
                    )
                line += 1


def _write_text(frames: Iterable[pl.DataFrame], stream: IO[bytes], ending: str) -> None:
    for place, frame in enumerate(frames):
        if ending in (".jsonl", ".ndjson"):
            stream.write(frame.write_ndjson().encode())
            continue
        safe = pl.DataFrame([_as_spreadsheet_text(c) if c.dtype == pl.String else c for c in frame])
        safe.columns = _as_spreadsheet_text(pl.Series(frame.columns)).to_list()
        stream.write(safe.write_csv(include_header=not place, separator="\t" if ending == ".tsv" else ",").encode())


def write_table(frames: Iterable[pl.DataFrame], path: str | None) -> None:
    """To standard output if `path` is None. A file appears only once it is whole."""
    path = path or "-"
    ending, last = format_ending(path), Path(path).suffix.lower()
    if last == ".zip" or (last in UNPACKERS and ending in (".parquet", ".pq", ".xlsx")):
        raise ValueError("Only text is written compressed, as .gz, .bz2 or .xz.")
    with nullcontext(sys.stdout.buffer) if path == "-" else atomic_write(path) as file:
        if ending in (".parquet", ".pq"):
            _write_parquet(frames, file)
        elif ending == ".xlsx":
            _write_workbook(frames, file)
        else:
            with UNPACKERS[last](file, "wb") if last in UNPACKERS else nullcontext(file) as stream:
                _write_text(frames, stream, ending)
