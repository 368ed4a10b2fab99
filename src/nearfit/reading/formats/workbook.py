"""Excel and OpenDocument workbooks."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from nearfit.reading.contents import Contents, Request, Row, frame_of, written
from nearfit.reading.layout import find_layout
from nearfit.reading.limits import require_unpackable
from nearfit.runtime.text import abridged
from nearfit.tables.names import name_key, require_name
from nearfit.tables.notes import Note, Setting

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

ENDINGS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_ROWS_SEARCHED_FOR_NAMES = 60
# A sheet this many times shorter than another is taken for a summary of it.
_SUMMARY_RATIO = 10


def _filled_sheets(request: Request) -> list["CalamineSheet"]:
    from python_calamine import CalamineError, CalamineWorkbook

    path = request.path
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_unpackable(sum(member.file_size for member in archive.infolist()), Path(path).stat().st_size)
    try:
        book = CalamineWorkbook.from_path(path)
        chosen = request.options.sheet
        names = [require_name(chosen, book.sheet_names, "sheet")] if chosen else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    return [sheet for sheet in sheets if sheet.to_python(nrows=1)]


def _count_expected(sheet: "CalamineSheet", wanted: set[str]) -> int:
    rows = sheet.to_python(nrows=_ROWS_SEARCHED_FOR_NAMES)
    return max(len(wanted.intersection(name_key(str(cell)) for cell in row)) for row in rows)


def _choose(sheets: list["CalamineSheet"], request: Request) -> "CalamineSheet":
    """The first sheet with the expected columns, unless it is a summary that comes before its data."""
    wanted = set(map(name_key, request.expected))
    counts = [_count_expected(sheet, wanted) for sheet in sheets]
    fitting = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
    longest = max(sheet.height for sheet in fitting)
    return next(sheet for sheet in fitting if _SUMMARY_RATIO * sheet.height > longest)


def read(request: Request) -> Contents:
    """One sheet of a workbook."""
    sheets = _filled_sheets(request)
    if not sheets:
        raise ValueError("The workbook is empty.")
    sheet = _choose(sheets, request)
    values = sheet.to_python(skip_empty_area=False)
    layout = find_layout([Row(line, list(map(written, cells))) for line, cells in enumerate(values, 1)], request)
    notes = []
    others = [repr(other.name) for other in sheets if other is not sheet]
    if others:
        notes.append(Note(f"The workbook also has {abridged(others)}.", "{} chooses another.", (Setting("sheet"),)))
    return Contents(
        iter([frame_of(layout.data, layout.names, "Row")]),
        f"sheet {sheet.name!r}",
        row_word="Row",
        is_handmade=True,
        has_empty_rows=True,
        has_header=layout.has_header,
        notes=notes + layout.notes,
    )
