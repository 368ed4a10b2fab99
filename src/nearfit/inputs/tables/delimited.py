"""The cells of CSV and its kin: the first block row by row, and later ones through a columnar reader if they allow."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from nearfit.inputs.tables.cells import Cells, frame_of
from nearfit.inputs.tables.columns import is_plain_number
from nearfit.inputs.tables.layout import Row, find_layout
from nearfit.inputs.tables.options import (
    LINE,
    MAX_LINE_BYTES,
    ReadOptions,
    name_key,
)
from nearfit.inputs.tables.source import text_blocks

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SNIFFED_CHARACTERS = 4000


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


def delimited_cells(path: str, options: ReadOptions, expected: Sequence[str], as_written: Sequence[str]) -> Cells:
    blocks = text_blocks(path, options.encoding, quoted=True)
    head, separator = next(blocks, b""), options.separator
    if declared := re.match(rb'"?sep=([^\n"])"?[,;\t]*\n', head, re.I):
        separator, head = separator or declared[1].decode(), b"\n" + head[declared.end() :]
    separator = separator or _sniff(head.decode(), expected)
    rows = _rows(head, separator, 1)
    layout = find_layout(rows, expected)
    first = frame_of(rows[layout.first_row :], layout.names)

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
            n_lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # faster than bytes.count
            # The columnar reader takes a quote after a space for text.
            spaced = f'{separator} "'.encode() in block[: 1 << 16]
            frame = None if spaced else _quick_frame(block, separator, schema, line, n_lines)
            if frame is None or any(frame[f" {spare}"].count() for spare in range(n_spare)):
                frame = frame_of(_rows(block, separator, line), layout.names)
            yield frame.select(pl.nth(range(1 + len(layout.names))))
            line += n_lines

    description = (
        f"text separated by {_SEPARATORS.get(separator, repr(separator))}" if len(layout.names) > 1 else "text"
    )
    return Cells(chain([first], later_frames()), description, "Line", separator, True, layout.has_header, layout.notes)
