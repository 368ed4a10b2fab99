"""From whatever holds a table in Python to a typed `Table`, by the same rules as for files."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from nearfit.runtime.arrays import Array, UserData
from nearfit.tables.columns import Column
from nearfit.tables.from_polars import raw_polars_column
from nearfit.tables.names import require_columns
from nearfit.tables.objects import raw_column, spelling_of
from nearfit.tables.one_row import read_one_row
from nearfit.tables.options import TypingOptions
from nearfit.tables.raw import RawColumn, Written
from nearfit.tables.table import Cells, Dates, Table, Text
from nearfit.tables.typist import RawTable, Typist

_NO_OPTIONS = TypingOptions()


@dataclass(frozen=True)
class _Given:
    """The user's columns by name, each still in its own library's type."""

    n_rows: int
    columns: Mapping[str, UserData]
    is_flat: bool = False  # whether it came as a one-dimensional array or list


def _is_records(X: UserData) -> bool:
    return isinstance(X, list) and bool(X) and all(isinstance(row, dict) for row in X)


def _is_structured(X: UserData) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.names is not None


def _is_polars(X: UserData) -> bool:
    return any(kind.__module__.startswith("polars.") for kind in type(X).__mro__)


def has_names(X: UserData) -> bool:
    """Whether X names its columns, as a frame, a dict or a list of dicts does and an array does not."""
    return isinstance(X, (dict, Table)) or hasattr(X, "columns") or _is_records(X) or _is_structured(X)


def is_frame_of_numbers(X: UserData) -> bool:
    """Whether X is a data frame whose columns all have a type of number or flag."""
    if hasattr(X, "iloc"):
        return all(dtype.kind in "biuf" for dtype in X.dtypes)

    import narwhals

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, narwhals.DataFrame)
    return is_frame and all(dtype.is_numeric() or dtype == narwhals.Boolean for dtype in frame.schema.values())


def _column_of(cells: UserData) -> UserData:
    """A value of a dict as a column. A single cell is a column of one row."""
    if isinstance(cells, (list, tuple, range)):
        return list(cells)
    if isinstance(cells, np.ndarray) and not cells.ndim:
        return cells.reshape(1)
    is_array = hasattr(cells, "__len__") and hasattr(cells, "__array__") and not isinstance(cells, np.generic)
    return cells if is_array else [cells]


def _from_pairs(pairs: list[tuple[object, UserData]], n_rows: int) -> _Given:
    columns = {str(name): cells for name, cells in pairs}
    if len(columns) < len(pairs):
        raise ValueError("The table has two columns with the same name.")
    return _Given(n_rows, columns)


def _from_dict(X: Mapping[object, UserData]) -> _Given:
    pairs = [(name, _column_of(cells)) for name, cells in X.items()]
    lengths = {len(cells) for _, cells in pairs}
    if len(lengths) > 1:
        raise ValueError("The columns of the table differ in length.")
    return _from_pairs(pairs, max(lengths, default=0))


def _from_array(X: UserData) -> _Given:
    array: Array
    if isinstance(X, np.ma.MaskedArray):
        array = X
    elif hasattr(X, "__array__"):
        array = np.asarray(X)
    else:
        array = np.array(X, object)
    if array.ndim == 1:
        return _Given(len(array), {"x0": array}, is_flat=True)
    if array.ndim != 2:
        raise ValueError(f"Expected a table. Found array with dim {array.ndim}, while dim <= 2 is required.")
    return _Given(len(array), {f"x{place}": cells for place, cells in enumerate(array.T)})


def _split(X: UserData) -> _Given:
    if isinstance(X, Table):
        return _Given(X.n_rows, X.columns)
    if hasattr(X, "toarray"):
        raise ValueError("Sparse data was passed, but a table of columns is required. Use X.toarray().")
    if isinstance(X, dict):
        return _from_dict(X)
    if _is_records(X):
        names = dict.fromkeys(chain.from_iterable(X))
        return _from_pairs([(name, [record.get(name) for record in X]) for name in names], len(X))
    if _is_structured(X):
        return _from_dict({name: X[name] for name in X.dtype.names})
    if isinstance(X, (np.ndarray, list, tuple)):
        return _from_array(X)
    if hasattr(X, "iloc"):
        return _from_pairs([(X.name or "x0", X)] if X.ndim == 1 else list(X.items()), len(X))
    if _is_polars(X) and hasattr(X, "to_frame"):
        return _Given(len(X), {X.name: X})

    import narwhals

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, narwhals.DataFrame):
        return _Given(len(frame), frame.to_polars().to_dict())
    return _from_array(X)


def _require_cells(given: _Given) -> None:
    shape = given.n_rows, len(given.columns)
    if not all(shape):
        lacking = "feature(s)" if given.n_rows else "sample(s)"
        raise ValueError(f"The table is empty: it has 0 {lacking} (shape={shape}) while a minimum of 1 is required.")


def _raw(name: str, cells: UserData, *, as_text: bool = False) -> RawColumn:
    if isinstance(cells, Dates):
        return cells
    if isinstance(cells, Text):
        return Written(cells, is_categorical=True)
    if not isinstance(cells, (list, np.ndarray)) and _is_polars(cells):
        return raw_polars_column(cells.alias(name), as_text=as_text)
    return raw_column(name, cells, as_text=as_text)


def _column_like(name: str, cells: Cells) -> Column:
    if isinstance(cells, Dates):
        return Column(name, "date", zone=cells.zone)
    return Column(name, "text" if isinstance(cells, Text) else "number")


def learn_table(X: UserData) -> tuple[Table, list[Column]]:
    """Type a table for training.

    Parameters
    ----------
    X : frame, dict, list of dicts, array or Table
        A pandas, polars or Arrow frame; a dict of columns or of one row; or rows in an array or list, whose columns
        are named x0, x1 and so on. A `Table` is taken as it is.

    Returns
    -------
    table : Table
        It shares no numbers with X, unless X is a `Table`.
    columns : list of Column
        How each column was read, for `read_known`.
    """
    given = _split(X)
    _require_cells(given)
    if isinstance(X, Table):
        return X, [_column_like(name, cells) for name, cells in X.columns.items()]
    raw = {name: _raw(name, cells) for name, cells in given.columns.items()}
    return Typist(_NO_OPTIONS).learn(RawTable(raw, np.arange(given.n_rows)))


def declared_levels(X: UserData) -> dict[str, list[str]]:
    """The levels, in their own order, of each column that is a pandas categorical or a polars `Enum`."""
    declared = {}
    for name, cells in _split(X).columns.items():
        dtype = getattr(cells, "dtype", None)
        if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
            levels = [spelling_of(level) for level in getattr(dtype, "categories", ())]
            declared[name] = Text.from_cells(levels).distinct
    return declared


def _lone_row(X: UserData) -> dict[str, object] | None:
    """The cells by name, if X may be one row: a dict, a list of one dict, or a pandas frame of one row."""
    if isinstance(X, list) and len(X) == 1:
        X = X[0]
    elif hasattr(X, "iloc") and X.ndim == 2 and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))
    return X if isinstance(X, dict) else None


def read_known(X: UserData, columns: list[Column], by_name: bool, *, owner: str = "the model") -> Table:
    """Type a table as training did. A word among numbers or dates is an error, unless it is known to mean a gap.

    Parameters
    ----------
    X : frame, dict, list of dicts, array or Table
    columns : list of Column
    by_name : bool
        Whether to find the columns by name, ignoring any others. If not, X must have just these, in this order.
    owner : str, default="the model"
        What the message about a wrong number of columns calls the model. scikit-learn's checks expect its class.

    Returns
    -------
    Table
        With the names and order of `columns`.
    """
    if by_name:
        row = _lone_row(X)
        table = read_one_row(row, columns) if row and columns else None
        if table is not None:
            return table
    given = _split(X)
    _require_cells(given)
    if by_name:
        names = require_columns([column.name for column in columns], given.columns)
    else:
        _require_width(given, len(columns), owner)
        names = list(given.columns)
    raw = {
        column.name: _raw(column.name, given.columns[name], as_text=column.kind == "text")
        for column, name in zip(columns, names, strict=True)
    }
    typist = Typist(_NO_OPTIONS, refuses_new_words=True)
    return typist.apply(RawTable(raw, np.arange(given.n_rows)), columns)


def _require_width(given: _Given, width: int, owner: str) -> None:
    if len(given.columns) == width:
        return
    message = f"X has {len(given.columns)} features, but {owner} is expecting {width} features as input."
    if given.is_flat:
        message += " Reshape your data with array.reshape(1, -1) if it is one row."
    raise ValueError(message)
