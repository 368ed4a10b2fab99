"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator

import polars as pl

from nearfit.reading.contents import Contents, Request, Row, frame_of, written
from nearfit.reading.limits import require_few_columns
from nearfit.reading.source import text_blocks

ENDINGS = (".jsonl", ".ndjson", ".json")


def _record(text: bytes, line: int) -> dict[str, object]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Line {line} is not JSON: {error}") from None
    if not isinstance(record, dict):
        raise ValueError(f"Line {line} is not a JSON object. JSON Lines has one object on each line.")
    return record


def _frames(request: Request) -> Iterator[pl.DataFrame]:
    first_line = 1
    names: dict[str, None] = {}
    for block in text_blocks(request.path, request.options.encoding or "utf-8", quoted=False):
        texts = block.split(b"\n")[:-1]
        records = {line: _record(text, line) for line, text in enumerate(texts, first_line) if text.strip()}
        first_line += len(texts)
        for record in records.values():
            names.update(dict.fromkeys(record))
        require_few_columns(len(names))
        rows = [Row(line, [written(record.get(name)) for name in names]) for line, record in records.items()]
        yield frame_of(rows, list(names))


def read(request: Request) -> Contents:
    """A row for each object, and a column for each key that any has."""
    return Contents(_frames(request), "JSON Lines", has_empty_rows=True)
