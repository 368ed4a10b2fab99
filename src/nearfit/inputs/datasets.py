"""What a path on the command line holds, as rows for a model: a table, arrays, or images in folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearfit.inputs.arrays import array_rows, is_arrays, open_arrays
from nearfit.inputs.folders import IMAGE, image_rows, is_images, with_full_paths
from nearfit.inputs.rows import Rows, unlabelled_note
from nearfit.inputs.tables.columns import Column, abridged, as_text
from nearfit.inputs.tables.labels import category_keys, read_target
from nearfit.inputs.tables.objects import object_columns, parse_objects
from nearfit.inputs.tables.options import LINE, ReadOptions, require_name
from nearfit.inputs.tables.read import Table, load_table, table_chunks
from nearfit.runtime.arrays import Array, spans
from nearfit.search.metrics import Metric

_IMAGES_AT_ONCE = 4096
_CELLS_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Origin:
    """What a model remembers of the file that it was fitted on, to read later files the same way."""

    name: str
    target: str | None
    columns: list[Column]
    missing: list[str]
    notes: list[str]
    lines: Array | None  # each training row's line in the file


def _table_rows(table: Table, path: str, metric: str | None, target: str | None, task: str | None) -> Rows:
    rows = Rows(with_full_paths(table.frame, path), table.written, notes=list(table.notes), columns=table.columns)
    if metric:
        rows.columns = object_columns(table, metric)
        rows.X = parse_objects(table.frame[[column.name for column in rows.columns]], table.written[LINE], metric)
    if target is None:
        return rows
    found = read_target(table.written, target, table.typist, task)
    rows.notes += unlabelled_note(int((~found.present).sum())) + found.notes
    return replace(rows.where(found.present), y=found.values, task=found.task)


def _object_metric(metric: str | None) -> str | None:
    parsed = Metric.parse(metric or "euclidean")
    return parsed.name if parsed.compares_objects else None


def training_rows(
    path: str,
    options: ReadOptions,
    *,
    target: str | None,
    task: str | None,
    group: str | None,
    drop: Sequence[str],
    metric: str | None,
) -> tuple[Rows, str | None]:
    """Labelled rows, and the name of the target column."""
    metric = _object_metric(metric)
    if is_images(path) or is_arrays(path):
        if drop or (group and is_images(path)):
            raise ValueError("--drop and --group name columns, and this input has none.")
        rows = (
            image_rows([path], labelled=True)
            if is_images(path)
            else array_rows(path, target, task, "train", labelled=True)
        )
        rows.X = rows.X.reshape(len(rows.X), -1) if is_arrays(path) and not metric else rows.X
        rows.groups = (
            open_arrays(path)[require_name(group, list(open_arrays(path)), "array")][rows.written[LINE].to_numpy()]
            if group
            else None
        )
        return rows, None if target and is_arrays(target) else target
    if target is None:
        # Files of the UCR archive have no header, and the label comes first.
        target = "column_1"
        if metric != "dtw" or path != "-":  # Standard input can be read only once.
            table = load_table(path, options)
            if metric != "dtw" or table.has_header:
                names = abridged(table.frame.columns, 20)
                raise ValueError(f"Name the column to predict with --target. The columns are: {names}.")
    table = load_table(path, options, list(dict.fromkeys([target, group or target])), drop)
    if not table.frame.width:
        raise ValueError("The table has no column to learn from besides the target.")
    rows = _table_rows(table, path, metric, target, task)
    if group and (cells := as_text(rows.written[group])).null_count():
        raise ValueError(
            f"Line {rows.written[LINE].filter(cells.is_null())[0]} has no value in the group column {group!r}."
        )
    return replace(rows, groups=category_keys(rows.written[group]).to_numpy() if group else None), target


def query_rows(
    paths: Sequence[str],
    options: ReadOptions,
    origin: Origin,
    *,
    metric: str | None,
    keep: Sequence[str] = (),
    task: str | None = None,
) -> Iterator[Rows]:
    """Rows in chunks of bounded size, in order. With a `task`, only labelled rows, and with their labels."""
    metric, options = _object_metric(metric), replace(options, missing=(*options.missing, *origin.missing))
    if all(map(is_images, paths)):
        if len(origin.columns) != 1 or origin.columns[0].kind != "text":
            raise ValueError("The model was not fitted on images alone, so it needs a table.")
        rows = image_rows(paths, labelled=bool(task))
        for some in spans(rows.written.height, _IMAGES_AT_ONCE):
            yield replace(
                rows,
                X=rows.X[some].rename({IMAGE: origin.columns[0].name}),
                written=rows.written[some],
                y=None if rows.y is None else rows.y[some],
            )
        return
    for path in paths:
        if is_arrays(path):
            rows = array_rows(path, origin.target, task, "test", labelled=bool(task))
            kept = {name: open_arrays(path)[require_name(name, list(open_arrays(path)), "array")] for name in keep}
            written, X = rows.written.with_columns(**kept), rows.X if metric else rows.X.reshape(len(rows.X), -1)
            for some in spans(len(X), _CELLS_AT_ONCE // X[0].size):
                yield replace(
                    rows, X=np.asarray(X[some]), written=written[some], y=None if rows.y is None else rows.y[some]
                )
            continue
        if not (origin.columns or metric):
            raise ValueError("The model was fitted on arrays, so give it a .npy or .npz file.")
        if task and not origin.target:
            raise ValueError("Name the column that holds the truth with --target.")
        target = origin.target if task else None
        as_written = [*keep, *([target] if target else [])]
        tables = (
            table_chunks(path, options, origin.columns, as_written, series=metric == "dtw")
            if origin.columns
            else [load_table(path, options, as_written)]  # Objects that were given in Python have no column names.
        )
        for table in tables:
            yield _table_rows(table, path, metric, target, task)
