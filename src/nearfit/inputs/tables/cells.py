"""A file as a stream of frames of cells, with every row's line number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from nearfit.inputs.tables.layout import Row, is_filled
from nearfit.inputs.tables.options import (
    LINE,
)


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


def frame_of(rows: Sequence[Row], names: list[str], unit: str = "Line") -> pl.DataFrame:
    width, padded = len(names), list[Sequence[str | None]]()
    for line, cells in rows:
        if len(cells) > width and any(map(is_filled, cells[width:])):
            count = max(place for place, cell in enumerate(cells) if is_filled(cell)) + 1
            raise ValueError(
                f"{unit} {line} has {count} cells but the header has {width}. "
                "A cell that holds the separator must be in quotes."
            )
        padded.append(cells if len(cells) == width else [*(cell or None for cell in cells), *[None] * width][:width])
    columns = zip(*padded, strict=True) if padded else [()] * width
    lines = pl.Series(LINE, [line for line, _ in rows], pl.Int64)
    frame = pl.DataFrame(
        [lines, *(pl.Series(name, cells, pl.String) for name, cells in zip(names, columns, strict=True))]
    )
    return frame.with_columns(pl.selectors.string().replace("", None)) if width > 1 else frame
