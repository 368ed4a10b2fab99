"""The cells of workbooks, JSON Lines and Parquet, and the choice of a reader by the file's name."""

import datetime
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from nearfit.inputs.tables.cells import Cells, frame_of
from nearfit.inputs.tables.columns import abridged
from nearfit.inputs.tables.delimited import delimited_cells
from nearfit.inputs.tables.layout import find_layout
from nearfit.inputs.tables.numbers import AMBIGUOUS
from nearfit.inputs.tables.options import (
    LINE,
    MAX_COLUMNS,
    ReadOptions,
    name_key,
    require_name,
    require_unpackable,
)
from nearfit.inputs.tables.source import WORKBOOK_ENDINGS, format_ending, text_blocks

_PARQUET_CELLS = 1 << 21


def _written(value: Any) -> str:
    """A typed cell as text that can be read only one way."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if re.match(AMBIGUOUS, text) else text
    if isinstance(value, datetime.timedelta):
        return _written(value.total_seconds() / 3600)
    if isinstance(value, (bool, list, dict)):
        return json.dumps(value)
    return "" if value is None else str(value)


def _workbook(path: str, options: ReadOptions, expected: Sequence[str]) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_unpackable(sum(member.file_size for member in archive.infolist()), Path(path).stat().st_size)
    try:
        book, wanted, found = CalamineWorkbook.from_path(path), set(map(name_key, expected)), []
        for name in [require_name(options.sheet, book.sheet_names, "sheet")] if options.sheet else book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            top = sheet.to_python(nrows=60)
            if top:
                matches = max(len(wanted.intersection(name_key(str(cell)) for cell in row)) for row in top)
                found.append((matches, name, sheet))
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    if not found:
        raise ValueError("The workbook is empty.")
    fitting = [(name, sheet) for matches, name, sheet in found if matches == max(entry[0] for entry in found)]
    # A summary often comes before the data that it sums up.
    name, sheet = next(one for one in fitting if 10 * one[1].height > max(other.height for _, other in fitting))
    rows = [(line, list(map(_written, cells))) for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1)]
    layout = find_layout(rows, expected)
    unread = abridged([repr(other) for _, other, _ in found if other != name])
    others = [f"The workbook also has {unread}; --sheet chooses another."] * bool(unread)
    frames = iter([frame_of(rows[layout.first_row :], layout.names, "Row")])
    return Cells(frames, f"sheet {name!r}", "Row", None, True, layout.has_header, others + layout.notes)


def _json_frames(path: str, options: ReadOptions, expected: Sequence[str]) -> Iterator[pl.DataFrame]:
    line, names = 0, dict[str, None]()
    for block in text_blocks(path, options.encoding or "utf-8", quoted=False):
        records = []
        for text in block.split(b"\n")[:-1]:
            line += 1
            try:
                record = json.loads(text) if text.strip() else {}
            except (ValueError, RecursionError) as error:
                raise ValueError(f"Line {line} is not JSON: {error}") from None
            if not isinstance(record, dict):
                raise ValueError(f"Line {line} is not a JSON object. JSON Lines has one object on each line.")
            names.update(dict.fromkeys(record))
            records.append((line, record))
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
        yield frame_of([(at, [_written(record.get(name)) for name in names]) for at, record in records], list(names))


def _parquet_frames(path: str) -> Iterator[pl.DataFrame]:
    try:
        source: Any = sorted(Path(path).rglob("*.parquet")) if Path(path).is_dir() else Path(path).absolute()
        table = pl.scan_parquet(source, glob=False).with_row_index(LINE, 1)
        size = max(1, _PARQUET_CELLS // len(table.collect_schema()))
        for start in range(0, max(1, table.select(pl.len()).collect().item()), size):
            frame = table.slice(start, size).collect()
            nested = [c for c in frame if c.dtype.is_nested()]
            yield frame.with_columns(
                pl.Series(c.name, [_written(value) for value in c.to_list()], pl.String) for c in nested
            )
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def is_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq") or (
        Path(path).is_dir() and any(Path(path).rglob("*.parquet"))
    )


def open_cells(path: str, options: ReadOptions, expected: Sequence[str], as_written: Sequence[str]) -> Cells:
    """`expected` are column names that help to find the header. Those `as_written` always stay text."""
    suffix = format_ending(path)
    if path != "-":
        Path(path).stat()
    if is_parquet(path):
        return Cells(_parquet_frames(path), "Parquet", "Row", handmade=False)
    if suffix in WORKBOOK_ENDINGS:
        return _workbook(path, options, expected)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return Cells(_json_frames(path, options, expected), "JSON Lines", handmade=False)
    return delimited_cells(path, options, expected, as_written)
