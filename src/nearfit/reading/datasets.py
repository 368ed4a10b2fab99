"""What a path on the command line holds, as rows for a model: a table, arrays, or images in folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearfit.reading.arrays import ArrayFile, array_labels, array_rows, is_arrays
from nearfit.reading.contents import LINE, as_strings
from nearfit.reading.folders import image_rows, is_images, with_full_paths
from nearfit.reading.formats import libsvm
from nearfit.reading.objects import object_columns, parse_objects
from nearfit.reading.options import ReadOptions
from nearfit.reading.rows import Rows, numbered
from nearfit.reading.source import STANDARD_STREAM
from nearfit.reading.tables import FileTable, load_table, table_chunks
from nearfit.reading.target import read_target
from nearfit.runtime.arrays import Array, Sparse, spans
from nearfit.runtime.text import abridged
from nearfit.search.metrics import Metric, RowKind
from nearfit.tables.labels import REGRESSION
from nearfit.tables.notes import Note, ReadError
from nearfit.tables.origin import Origin
from nearfit.tables.spelling import category_key
from nearfit.tables.table import Text

_IMAGES_AT_ONCE = 4096
_CELLS_AT_ONCE = 1 << 24
# A libsvm file with more columns than this stays a sparse matrix.
_MOST_DENSE_COLUMNS = 1000
_MOST_COLUMNS_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class Training:
    """What the user says of the rows to train on. Each name is that of a column or an array."""

    target: str | None
    task: str | None
    group: str | None
    drop: Sequence[str]
    metric: str | None
    weight: str | None = None


@dataclass(frozen=True, kw_only=True)
class Query:
    """What a fitted model needs of new rows.

    Attributes
    ----------
    origin : Origin
    metric : str or None
    n_features : int or None
        The number of columns that the model was fitted on.
    keep : sequence of str
        Columns to carry through as written.
    task : {"classification", "regression"} or None
        If given, only labelled rows are wanted, and with their labels.
    """

    origin: Origin
    metric: str | None
    n_features: int | None
    keep: Sequence[str] = ()
    task: str | None = None


def object_metric(metric: str | None) -> str | None:
    """The metric's name, if it compares strings, series or graphs."""
    parsed = Metric.parse(metric or "euclidean")
    return parsed.name if parsed.compares_objects else None


def _table_rows(found: FileTable, path: str, metric: str | None, target: str | None, task: str | None) -> Rows:
    if metric:
        columns = object_columns(found, metric)
        rows = Rows(parse_objects(found, columns, metric), found.written, notes=found.notes, columns=columns)
    else:
        rows = Rows(with_full_paths(found.table, path), found.written, notes=found.notes, columns=found.columns)
    if target is None:
        return rows
    labels = read_target(found, target, task)
    return rows.labelled(labels.values, labels.present, labels.task, labels.notes)


def _sparse_rows(X: Sparse) -> Rows:
    n_rows, n_columns = X.shape
    return Rows(X, numbered(n_rows), notes=[Note(f"Read {n_rows:,} sparse rows of {n_columns:,} numbers (libsvm).")])


def _groups(rows: Rows, name: str) -> Array:
    cells = as_strings(rows.written[name])
    if cells.null_count():
        line = rows.written[LINE].filter(cells.is_null())[0]
        raise ValueError(f"Line {line} has no value in the group column {name!r}.")
    text = Text.from_polars(cells)
    return np.array([category_key(cell) for cell in text.distinct], object)[text.codes]


def _weights(found: FileTable, rows: Rows, name: str) -> Array:
    """The weight of each of the rows, read as a target of numbers would be."""
    try:
        read = read_target(found, name, REGRESSION)
    except ValueError as error:
        raise ValueError(str(error).replace("The target", "The weight column")) from None
    weights = np.full(len(read.present), np.nan)
    weights[read.present] = read.values
    weights = weights[np.searchsorted(found.written[LINE], rows.written[LINE])]
    is_valid = weights >= 0
    if not is_valid.all():
        line = rows.written[LINE][int(is_valid.argmin())]
        raise ValueError(f"Line {line} has a negative weight, or none, in the column {name!r}.")
    return weights


def _compares_series(metric: str | None) -> bool:
    return metric is not None and Metric.parse(metric).row_kind is RowKind.SERIES


def _implied_target(path: str, options: ReadOptions, metric: str | None) -> str:
    """The label of a series comes first in a file with no header, as in the UCR archive. Others must be named."""
    # Standard input can be read only once.
    if _compares_series(metric) and path == STANDARD_STREAM:
        return "column_1"
    found = load_table(path, options)
    if _compares_series(metric) and not found.has_header:
        return "column_1"
    names = abridged(list(found.table.columns), _MOST_COLUMNS_LISTED)
    raise ReadError.naming(f"The columns are: {names}.", "Name the one to predict with {}.", "target")


def _training_table(path: str, options: ReadOptions, training: Training) -> tuple[Rows, str]:
    metric = object_metric(training.metric)
    target = training.target or _implied_target(path, options, metric)
    found = load_table(path, options, list(filter(None, [target, training.group, training.weight])), training.drop)
    if not found.table.columns:
        raise ValueError("The table has no column to learn from besides the target.")
    rows = _table_rows(found, path, metric, target, training.task)
    if training.group:
        rows = replace(rows, groups=_groups(rows, training.group))
    if training.weight:
        rows = replace(rows, weights=_weights(found, rows, training.weight))
    return rows, target


def _training_libsvm(path: str, options: ReadOptions, training: Training) -> tuple[Rows, str]:
    training = replace(training, target=training.target or libsvm.LABEL)
    names_columns = (
        training.target != libsvm.LABEL or training.drop or training.group or training.weight or options.categorical
    )
    if not names_columns:
        X, y = libsvm.read_matrix(path, options.encoding)
        if X.shape[1] > _MOST_DENSE_COLUMNS:
            return _sparse_rows(X).labelled_by_array(y, training.task), libsvm.LABEL
    return _training_table(path, options, training)


def _training_arrays(path: str, training: Training) -> tuple[Rows, str | None]:
    arrays = ArrayFile(path)
    rows = array_rows(arrays, "train", flat=not object_metric(training.metric))
    y = array_labels(arrays, "train", training.target, len(rows))

    def for_each_row(name: str | None) -> Array | None:
        if not name:
            return None
        values = arrays.read(name)
        if values.shape[:1] != y.shape:
            raise ValueError(f"X has {len(y):,} rows, but {name} has shape {values.shape}.")
        return values

    rows = replace(rows, groups=for_each_row(training.group), weights=for_each_row(training.weight))
    is_own_file = training.target is not None and is_arrays(training.target)
    return rows.labelled_by_array(y, training.task), None if is_own_file else training.target


def training_rows(path: str, options: ReadOptions, training: Training) -> tuple[Rows, str | None]:
    """Labelled rows, and the name under which later files should hold the target."""
    holds_images = is_images(path)
    if (training.drop and (holds_images or is_arrays(path))) or ((training.group or training.weight) and holds_images):
        raise ReadError.naming("This input has no columns.", "Leave out {}, {} and {}.", "drop", "group", "weight")
    if holds_images:
        return image_rows([path], labelled=True), training.target
    if is_arrays(path):
        return _training_arrays(path, training)
    if libsvm.is_libsvm(path):
        return _training_libsvm(path, options, training)
    return _training_table(path, options, training)


def _query_images(paths: Sequence[str], query: Query) -> Iterator[Rows]:
    columns = query.origin.columns
    if len(columns) != 1 or columns[0].kind != "text":
        raise ValueError("The model was not fitted on images alone, so it needs a table.")
    rows = image_rows(paths, labelled=bool(query.task), column=columns[0].name)
    yield from map(rows.take, spans(len(rows), _IMAGES_AT_ONCE))


def _query_arrays(path: str, query: Query) -> Iterator[Rows]:
    arrays = ArrayFile(path)
    rows = array_rows(arrays, "test", flat=not object_metric(query.metric))
    row_size = arrays.features_shape("test")[1]
    rows = replace(rows, written=rows.written.with_columns(**{name: arrays.read(name) for name in query.keep}))
    if query.task:
        rows = rows.labelled_by_array(array_labels(arrays, "test", query.origin.target, len(rows)), query.task)
    for some in map(rows.take, spans(len(rows), _CELLS_AT_ONCE // row_size)):
        yield replace(some, X=np.asarray(some.X))


def _query_sparse(path: str, options: ReadOptions, query: Query) -> Rows:
    X, y = libsvm.read_matrix(path, options.encoding)
    # An index that training never saw has no weight.
    X.resize((len(y), query.n_features))
    rows = _sparse_rows(X)
    return rows.labelled_by_array(y, query.task) if query.task else rows


def _query_table(path: str, options: ReadOptions, query: Query) -> Iterator[Rows]:
    metric = object_metric(query.metric)
    columns = query.origin.columns
    if not (columns or metric):
        raise ValueError("The model was fitted on arrays, so give it a .npy or .npz file.")
    target = query.origin.target if query.task else None
    if query.task and not target:
        raise ReadError.naming("The model does not know its target's name.", "Name that column with {}.", "target")
    as_written = [*query.keep, target] if target else query.keep
    if columns:
        chunks = table_chunks(path, options, columns, as_written, series=_compares_series(metric))
    else:
        # Objects that were given in Python have no column names.
        chunks = iter([load_table(path, options, as_written)])
    for found in chunks:
        yield _table_rows(found, path, metric, target, query.task)


def _query_file(path: str, options: ReadOptions, query: Query) -> Iterator[Rows]:
    if is_arrays(path):
        return _query_arrays(path, query)
    was_fitted_on_sparse_file = query.origin.target == libsvm.LABEL and not query.origin.columns
    if was_fitted_on_sparse_file and libsvm.is_libsvm(path):
        return iter([_query_sparse(path, options, query)])
    return _query_table(path, options, query)


def query_rows(paths: Sequence[str], options: ReadOptions, query: Query) -> Iterator[tuple[str, Rows]]:
    """Rows in chunks of bounded size, in order, each with its path. Images all count as of the first path."""
    if all(map(is_images, paths)):
        yield from ((paths[0], rows) for rows in _query_images(paths, query))
        return
    options = replace(options, missing=(*options.missing, *query.origin.missing))
    for path in paths:
        yield from ((path, rows) for rows in _query_file(path, options, query))
