"""Reading a file from Python."""

import warnings
from collections.abc import Iterable
from os import PathLike, fspath

import polars as pl

from nearfit.reading.options import ReadOptions
from nearfit.reading.tables import load_table
from nearfit.tables.labels import one_spelling
from nearfit.tables.notes import ReadError, Setting
from nearfit.tables.table import Cells, Table, Text

_MOST_CATEGORIES = 1000
_ROWS_THAT_SHOW_CATEGORIES = 10_000


class RowsLeftOutWarning(UserWarning):
    """`read_table` left out lines that it took for titles, units, empty rows, totals or notes.

    Examples
    --------
    >>> import warnings, nearfit
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", nearfit.RowsLeftOutWarning)  # refuse such files
    """


def _as_argument(setting: Setting) -> str:
    if setting.name == "keep_rows":
        return "keep_rows=True"
    if setting.value is None:
        return f"the argument `{setting.name}`"
    if setting.name in ("missing", "categorical"):
        return f"{setting.name}={[setting.value]!r}"
    return f"{setting.name}={setting.value!r}"


def _strings(values: str | float | Iterable[str | float]) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (str(values),)
    return tuple(map(str, values))


def _tidily_spelt(cells: Cells) -> Cells:
    if not isinstance(cells, Text):
        return cells
    holds_categories = len(set(cells.codes[:_ROWS_THAT_SHOW_CATEGORIES].tolist())) <= _MOST_CATEGORIES
    return one_spelling(cells) if holds_categories else cells


def read_table(
    path: str | PathLike[str],
    *,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    keep_rows: bool = False,
    missing: str | float | Iterable[str | float] = (),
    categorical: str | Iterable[str] = (),
) -> pl.DataFrame:
    """Read a table as the command line does, into a polars frame of numbers, dates and text.

    What the file leaves in doubt, such as the date 01/02/2020, is an error that names the argument to settle it.

    Parameters
    ----------
    path : str or path
        Delimited or aligned text, a workbook, Parquet, JSON Lines, ARFF or libsvm. Text may be compressed.
    separator : str, default=None
        The character between cells, or "spaces" for any run of spaces and tabs. Found from the file by default.
    encoding : str, default=None
        Needed only for text that is not UTF-8, UTF-16 or Windows-1252.
    decimal : {".", ","}, default=None
        The decimal mark.
    dates : {"day-first", "month-first"}, default=None
        The order of day and month.
    sheet : str, default=None
        The workbook's sheet. By default the first, unless a later one is ten times as long.
    header : int, default=None
        The line of text, or row of a sheet, that names the columns. The first is 1, and 0 says that none does.
    keep_rows : bool, default=False
        Keep every row under the header, even if it is empty or looks like units, a total, a note or shifted cells.
    missing : list of str or float, default=()
        Values that stand for a gap, beside the usual ones such as "n/a".
    categorical : list of str, default=()
        Columns to keep as text, whatever they look like.

    Returns
    -------
    polars.DataFrame
        With Float64, Datetime and String columns. Times of day and durations are hours, and each category has its
        most common spelling.

    Warns
    -----
    RowsLeftOutWarning
        For any line that is left out, other than a blank one or one above a stated `header`.

    Examples
    --------
    >>> import pathlib, tempfile, nearfit
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "prices.csv")
    ...     _ = path.write_text("fruit;price\\npear;1,50\\nplum;n/a\\nfig;2,25\\n")
    ...     nearfit.read_table(path).rows()
    [('pear', 1.5), ('plum', None), ('fig', 2.25)]
    """
    try:
        options = ReadOptions(
            separator=separator,
            encoding=encoding,
            decimal=decimal,
            dates=dates,
            sheet=sheet,
            header=header,
            keep_rows=keep_rows,
            missing=_strings(missing),
            categorical=_strings(categorical),
        )
        found = load_table(fspath(path), options)
    except ReadError as error:
        raise ValueError(error.note.worded(_as_argument)) from None
    for note in found.notes:
        if note.loses_rows:
            warnings.warn(note.worded(_as_argument), RowsLeftOutWarning, stacklevel=2)
    columns = {name: _tidily_spelt(cells) for name, cells in found.table.columns.items()}
    return Table(found.table.n_rows, columns).to_polars()
