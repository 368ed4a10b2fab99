"""Write predictions as CSV or Parquet, a chunk at a time."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from nearfit.inputs.tables.cells import is_parquet
from nearfit.inputs.tables.source import UNPACKERS
from nearfit.runtime.files import atomic_write

_NUMBER = r"^[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%?$|^[-+]$"


def _as_spreadsheet_text(cells: pl.Series) -> pl.Series:
    """An apostrophe before anything that a spreadsheet would run as a formula. Numbers are left as they are."""
    formula = (cells.str.contains(r"^[\t\r]|^\s*[-=+@]") & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(formula, cells).alias(cells.name) if formula.any() else cells


def write_table(frames: Iterable[pl.DataFrame], path: str | None) -> None:
    """To standard output if `path` is None. A file appears only once it is whole."""
    with nullcontext(sys.stdout.buffer) if path in (None, "-") else atomic_write(str(path)) as file:
        if path and is_parquet(path):
            with tempfile.TemporaryDirectory() as folder:
                parts: list[Path] = []
                for frame in frames:
                    parts.append(Path(folder, f"{len(parts)}.arrow"))
                    frame.write_ipc(parts[-1])
                pl.scan_ipc(parts, glob=False).sink_parquet(file)
            return
        pack = UNPACKERS.get(Path(path or "").suffix.lower())
        separator = "\t" if ".tsv" in Path((path or "").lower()).suffixes else ","
        with pack(file, "wb") if pack else nullcontext(file) as stream:
            for place, frame in enumerate(frames):
                safe = pl.DataFrame([_as_spreadsheet_text(c) if c.dtype == pl.String else c for c in frame])
                safe.columns = _as_spreadsheet_text(pl.Series(frame.columns)).to_list()
                stream.write(safe.write_csv(include_header=not place, separator=separator).encode())
