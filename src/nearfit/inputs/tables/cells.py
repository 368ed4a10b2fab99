"""Each file format as a stream of frames of cells, with every row's line number."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from nearfit.inputs.tables.columns import is_plain_number
from nearfit.inputs.tables.layout import Row, find_layout, is_filled
from nearfit.inputs.tables.numbers import AMBIGUOUS
from nearfit.inputs.tables.options import (
    LINE,
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    ReadOptions,
    name_key,
    require_name,
    require_unpackable,
)
from nearfit.inputs.tables.source import UNPACKERS, text_blocks

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SNIFFED_CHARACTERS = 4000
_PARQUET_CELLS = 1 << 21


@dataclass
class Cells:
    """`frames` have a LINE column and then the table's, which are text unless the format or their look says not."""

    frames: Iterator[pl.DataFrame]
    description: str
    unit: str = "Line"
    separator: str | None = None
    handmade: bool = True  # may hold titles, totals and notes
    has_header: bool = True
    notes: list[str] = field(default_factory=list)


def _frame(rows: Sequence[Row], names: list[str], unit: str = "Line") -> pl.DataFrame:
    width, padded = len(names), []
    for line, cells in rows:
        if len(cells) > width and any(map(is_filled, cells[width:])):
            count = max(place for place, cell in enumerate(cells) if is_filled(cell)) + 1
            raise ValueError(
                f"{unit} {line} has {count} cells but the header has {width}. "
                "A cell that holds the separator must be in quotes."
            )
        padded.append(cells if len(cells) == width else (cells + [""] * width)[:width])
    columns = zip(*padded, strict=True) if padded else [()] * width
    lines = pl.Series(LINE, [line for line, _ in rows], pl.Int64)
    frame = pl.DataFrame(
        [lines, *(pl.Series(name, cells, pl.String) for name, cells in zip(names, columns, strict=True))]
    )
    return frame.with_columns(pl.selectors.string().replace("", None))


def _rows(block: bytes, separator: str, first_line: int) -> list[Row]:
    csv.field_size_limit(MAX_LINE_BYTES)
    read = partial(csv.reader, delimiter=separator, skipinitialspace=separator != " ")
    # The last line lets an unclosed quote on the one before it show, as a record of several lines.
    lines = [*io.StringIO(block.decode()), "\n"]
    reader, rows, start = read(lines), [], 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                # A stray quote would otherwise swallow rows silently, up to the next one.
                next(read(lines[start : reader.line_num], strict=True))
            rows.append((first_line + start, cells))
            start = reader.line_num
    except csv.Error as error:
        cause = (
            f"has a cell of more than {MAX_LINE_BYTES:,} characters"
            if "limit" in str(error)
            else "opens a quote that it does not close"
        )
        raise ValueError(f"Line {first_line + start} {cause}.") from None
    return rows[:-1]


def _sniff(text: str, expected: Sequence[str]) -> str:
    """The separator of the lines from the header on. Titles above it would mislead the sniffer."""
    lines = text[: 50 * _SNIFFED_CHARACTERS].split("\n")[:100]
    wanted = set(map(name_key, expected))
    for line in lines:
        # A line that a separator splits into an expected name settles it, unless two do.
        fitting = [s for s in _SEPARATORS if wanted.intersection(name_key(cell.strip(' "')) for cell in line.split(s))]
        if len(fitting) == 1 and sum(fitting[0] in other for other in lines) > len(lines) / 3:
            return fitting[0]
        if len(fitting) == len(_SEPARATORS):
            return next((s for s in "\t|;," if s not in text), "\x1f")  # One column, whose cells may hold anything.
    from clevercsv import Sniffer

    body = lines[min(len(lines) // 4, 10) :]
    sample = "\n".join(body[: max(3, _SNIFFED_CHARACTERS * len(body) // (sum(map(len, body)) + 1))])
    dialect = (
        Sniffer().sniff(sample[: 5 * _SNIFFED_CHARACTERS], delimiters=list(_SEPARATORS)) if sample.strip() else None
    )
    return (dialect and dialect.delimiter) or ","


def _quick_frame(
    block: bytes, separator: str, schema: dict[str, Any], first_line: int, n_lines: int
) -> pl.DataFrame | None:
    """A block through the columnar reader, or None if it has anything that needs reading row by row."""
    text = dict.fromkeys(schema, pl.String)
    for types in (schema, text) if schema != text else (text,):
        try:
            frame = pl.read_csv(block, has_header=False, separator=separator, schema=types)
        except pl.exceptions.PolarsError:
            continue
        if frame.height == n_lines:
            return frame.insert_column(0, pl.int_range(first_line, first_line + n_lines, eager=True).alias(LINE))
    return None


def _delimited(path: str, options: ReadOptions, expected: Sequence[str], as_written: Sequence[str]) -> Cells:
    blocks = text_blocks(path, options.encoding, quoted=True)
    head, separator = next(blocks, b""), options.separator
    if declared := re.match(rb'"?sep=([^\n"])"?[,;\t]*\n', head, re.I):
        separator, head = separator or declared[1].decode(), b"\n" + head[declared.end() :]
    separator = separator or _sniff(head.decode(), expected)
    rows = _rows(head, separator, 1)
    layout = find_layout(rows, expected)
    first = _frame(rows[layout.first_row :], layout.names)

    def later_frames() -> Iterator[pl.DataFrame]:
        line, kept, schema = 1 + head.count(b"\n"), set(map(name_key, as_written)), None
        n_spare = max(0, len(rows[-1][1]) - len(layout.names))
        for block in blocks:
            if schema is None:
                # Where a point could mark thousands, numbers go through the careful reader.
                trusted = separator != ";" and options.decimal != ","
                plain = {
                    c.name for c in first.drop(LINE) if trusted and name_key(c.name) not in kept and is_plain_number(c)
                }
                schema = {name: pl.Float64 if name in plain else pl.String for name in layout.names}
                schema |= {f" {spare}": pl.String for spare in range(n_spare)}
            n_lines = block.count(b"\n")
            # The columnar reader takes a quote after a space for text.
            spaced = f'{separator} "'.encode() in block[: 1 << 16]
            frame = None if spaced else _quick_frame(block, separator, schema, line, n_lines)
            if frame is None or any(frame[f" {spare}"].count() for spare in range(n_spare)):
                frame = _frame(_rows(block, separator, line), layout.names)
            yield frame.select(pl.nth(range(1 + len(layout.names))))
            line += n_lines

    description = (
        f"text separated by {_SEPARATORS.get(separator, repr(separator))}" if len(layout.names) > 1 else "text"
    )
    return Cells(chain([first], later_frames()), description, "Line", separator, True, layout.has_header, layout.notes)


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
            sheet = book.get_sheet_by_name(name)
            top = sheet.to_python(nrows=60)
            if top:
                found.append(
                    (not any(wanted.intersection(name_key(str(cell)) for cell in row) for row in top), name, sheet)
                )
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    if not found:
        raise ValueError("The workbook is empty.")
    _, name, sheet = min(found, key=lambda entry: entry[0])
    rows = [(line, list(map(_written, cells))) for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1)]
    layout = find_layout(rows, expected)
    others = [f"The workbook has {len(found)} sheets with data; --sheet chooses another."] * (len(found) > 1)
    frames = iter([_frame(rows[layout.first_row :], layout.names, "Row")])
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
        yield _frame([(at, [_written(record.get(name)) for name in names]) for at, record in records], list(names))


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
    suffix = next((s for s in reversed(Path(path.lower()).suffixes) if s not in (*UNPACKERS, ".zip")), "")
    if path != "-":
        Path(path).stat()
    if is_parquet(path):
        return Cells(_parquet_frames(path), "Parquet", "Row", handmade=False)
    if suffix in (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"):
        return _workbook(path, options, expected)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return Cells(_json_frames(path, options, expected), "JSON Lines", handmade=False)
    return _delimited(path, options, expected, as_written)
