"""CSV and its kin. The first block is read row by row, and later ones by polars if they allow."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np
import polars as pl

from nearfit.reading.contents import LINE, Contents, Request, Row, frame_of, holds_plain_numbers
from nearfit.reading.layout import find_layout
from nearfit.reading.limits import MAX_LINE_BYTES
from nearfit.reading.options import ALIGNED
from nearfit.reading.separators import SEPARATOR_NAMES, find_separator
from nearfit.reading.source import text_blocks
from nearfit.tables.names import name_key

Schema: TypeAlias = dict[str, type[pl.DataType]]

ENDINGS = (".csv", ".tsv")
_DECLARED_SEPARATOR = re.compile(rb'"?sep=([^\n"])"?[,;\t]*\n', re.IGNORECASE)


def _split_rows(block: bytes, separator: str, first_line: int) -> list[Row]:
    csv.field_size_limit(MAX_LINE_BYTES)
    lines = list(io.StringIO(block.decode()))
    if separator == ALIGNED:
        # NumPy starts a header with "# ".
        lines = [line.replace("\t", " ").removeprefix("# ").strip() + "\n" for line in lines]
        split = partial(csv.reader, delimiter=" ", skipinitialspace=True)
    else:
        split = partial(csv.reader, delimiter=separator, skipinitialspace=separator != " ")
    # One more line lets an unclosed quote on the last one show, as a record of several lines.
    lines.append("\n")
    reader = split(lines)
    rows = []
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                # A stray quote would otherwise swallow rows silently, up to the next one.
                next(split(lines[start : reader.line_num], strict=True))
            rows.append(Row(first_line + start, cells))
            start = reader.line_num
    except csv.Error as error:
        line = first_line + start
        if "limit" in str(error):
            raise ValueError(f"Line {line} has a cell of more than {MAX_LINE_BYTES:,} characters.") from None
        raise ValueError(f"Line {line} opens a quote that it does not close.") from None
    return rows[:-1]


def _frame_of_rows(rows: Sequence[Row], names: list[str], separator: str) -> pl.DataFrame:
    # A blank line is no row, though in a lone column it may have been meant as one.
    if len(names) > 1:
        rows = [row for row in rows if row.cells]
    if separator == ALIGNED:
        for line, cells in rows:
            if 0 < len(cells) < len(names):
                raise ValueError(
                    f"Line {line} has {len(cells)} cells but the table has {len(names)} columns. "
                    "Where spaces separate the cells, a missing value must be written, as NA or ?."
                )
    return frame_of(rows, names)


def _count_lines(block: bytes) -> int:
    # This is faster than bytes.count.
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _without_blank_lines(frame: pl.DataFrame, block: bytes) -> pl.DataFrame:
    """Of a frame with one row for each line of the block."""
    could_have_any = all(column.null_count() for column in frame.drop(LINE))
    if not could_have_any:
        return frame
    line_ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    return frame.filter(np.diff(line_ends, prepend=-1) > 1)


def _quick_frame(block: bytes, separator: str, schema: Schema, lines: range) -> pl.DataFrame | None:
    """A block read by polars, or None if it has anything that needs reading row by row."""
    # polars takes a quote after a space for text.
    if separator == ALIGNED or f'{separator} "'.encode() in block[: 1 << 16]:
        return None
    all_text: Schema = dict.fromkeys(schema, pl.String)
    attempts = [schema] if schema == all_text else [schema, all_text]
    for types in attempts:
        try:
            frame = pl.read_csv(block, has_header=False, separator=separator, schema=types)
        except pl.exceptions.PolarsError:
            continue
        if frame.height == len(lines):
            return frame.insert_column(0, pl.int_range(lines.start, lines.stop, eager=True).alias(LINE))
    return None


def _schema_like(first: pl.DataFrame, separator: str, request: Request) -> Schema:
    """The types in which polars may read the later blocks."""
    # Where a point could mark thousands, numbers go through the careful reader.
    points_are_decimal = separator != ";" and request.options.decimal != ","
    as_written = set(map(name_key, request.as_written))
    schema: Schema = {}
    for column in first.drop(LINE):
        may_convert = points_are_decimal and name_key(column.name) not in as_written
        schema[column.name] = pl.Float64 if may_convert and holds_plain_numbers(column) else pl.String
    return schema


def _later_frames(
    blocks: Iterator[bytes], first: pl.DataFrame, first_line: int, n_cells: int, separator: str, request: Request
) -> Iterator[pl.DataFrame]:
    """The frames after the `first`, whose last row had `n_cells`. Separators may trail after the named cells."""
    names = first.drop(LINE).columns
    spare: Schema = {f" spare {place}": pl.String for place in range(len(names), n_cells)}
    schema = None
    for block in blocks:
        schema = schema or _schema_like(first, separator, request) | spare
        lines = range(first_line, first_line + _count_lines(block))
        frame = _quick_frame(block, separator, schema, lines)
        if frame is None or any(frame[name].count() for name in spare):
            yield _frame_of_rows(_split_rows(block, separator, lines.start), names, separator)
        else:
            frame = frame.drop(*spare)
            yield _without_blank_lines(frame, block) if len(names) > 1 else frame
        first_line = lines.stop


def _describe(separator: str, n_columns: int) -> str:
    if n_columns == 1:
        return "text"
    if separator == ALIGNED:
        return "text aligned with spaces"
    return f"text separated by {SEPARATOR_NAMES.get(separator, repr(separator))}"


def read(request: Request) -> Contents:
    """The table under any titles."""
    blocks = text_blocks(request.path, request.options.encoding, quoted=True)
    head = next(blocks, b"")
    separator = request.options.separator
    declared = _DECLARED_SEPARATOR.match(head)
    if declared:
        separator = separator or declared[1].decode()
        head = b"\n" + head[declared.end() :]
    separator = separator or find_separator(head.decode(), request.expected)
    rows = _split_rows(head, separator, 1)
    layout = find_layout(rows, request)
    first = _frame_of_rows(layout.data, layout.names, separator)
    later = _later_frames(blocks, first, 1 + _count_lines(head), len(rows[-1].cells), separator, request)
    return Contents(
        chain([first], later),
        _describe(separator, len(layout.names)),
        separator=separator,
        is_handmade=True,
        has_empty_rows=True,
        has_header=layout.has_header,
        notes=layout.notes,
    )
