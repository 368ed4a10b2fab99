"""What a path on the command line holds, as rows for a model: a table, arrays, or images in folders."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearfit.inputs.frames import ID_NAME
from nearfit.inputs.images import SUFFIXES, find_images
from nearfit.inputs.tables.cells import is_parquet
from nearfit.inputs.tables.columns import Column, abridged, as_text
from nearfit.inputs.tables.labels import category_keys, read_target, whole_number_task
from nearfit.inputs.tables.options import LINE, ReadOptions, require_name, require_unpackable
from nearfit.inputs.tables.read import Table, load_table, table_chunks
from nearfit.runtime.arrays import Array, spans
from nearfit.search.metrics import Metric
from nearfit.search.objects.strings import STRING_METRICS

IMAGE = "image"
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


@dataclass
class Rows:
    """Rows for a model. `written` has the line numbers and any columns that are carried through."""

    X: Any
    written: pl.DataFrame
    y: Array | None = None
    task: str | None = None
    notes: list[str] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    groups: Array | None = None

    def where(self, kept: Array) -> "Rows":
        if kept.all():
            return self
        X = self.X.filter(kept) if isinstance(self.X, pl.DataFrame) else self.X[kept]
        y, groups = (None if values is None else values[kept] for values in (self.y, self.groups))
        return replace(self, X=X, written=self.written.filter(kept), y=y, groups=groups)

    def without(self, failures: dict[int, str]) -> tuple["Rows", list[str]]:
        """The rows whose images can be read, and a note that names the others."""
        named = abridged(list(failures.values()), 10)
        notes = [f"Skipped {len(failures):,} unreadable {'image' if len(failures) == 1 else 'images'}: {named}."]
        return self.where(~np.isin(np.arange(self.written.height), list(failures))), notes * bool(failures)


def unreadable_images(rows: Rows, encoders: Mapping[str, Any]) -> dict[int, str]:
    """Each row that has one, with the file and the reason. The features of the others are left in the cache."""
    failures = {}
    for column, encoder in encoders.items():
        for row, reason in encoder.extract_readable(rows.X[column].to_list())[1].items():
            failures[row] = f"{Path(rows.X[column][row] or '(empty cell)').name} ({reason})"
    return dict(sorted(failures.items()))


def _numbered(start: int, stop: int) -> pl.DataFrame:
    return pl.int_range(start, stop, eager=True).alias(LINE).to_frame()


def is_arrays(path: str) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


def is_images(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES or (Path(path).is_dir() and not is_parquet(path))


def _arrays(path: str) -> Any:
    try:
        if not zipfile.is_zipfile(path):
            return {"X": np.load(path, mmap_mode="r")}
        archive = np.load(path)
        require_unpackable(sum(member.file_size for member in archive.zip.infolist()), Path(path).stat().st_size)
        return archive
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as NumPy arrays without pickle: {error}") from None


def has_test_arrays(path: str) -> bool:
    return is_arrays(path) and {"X_train", "y_train", "X_test", "y_test"} <= set(_arrays(path))


def _array_rows(path: str, target: str | None, task: str | None, part: str, *, labelled: bool) -> Rows:
    """X and y, or X_train and y_train, or X_test and y_test. `target` may name an array or a .npy file."""
    arrays = _arrays(path)
    suffix = f"_{part}" if f"X_{part}" in arrays else ""
    X = arrays[require_name(f"X{suffix}", list(arrays), "array")]
    if X.ndim not in (2, 3) or not X.size or X.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be numbers with one row for each example, but has shape {X.shape} and type {X.dtype}."
        )
    rows = Rows(X, _numbered(0, len(X)), notes=[f"Read {len(X):,} rows of {X[0].size:,} numbers."])
    if not labelled:
        return rows
    if target and is_arrays(target):
        y = _arrays(target)["X"]
    elif len(arrays) == 1:
        raise ValueError(f"{path} holds no labels. Save X and y in one .npz, or give --target labels.npy.")
    else:
        y = arrays[require_name(target or f"y{suffix}", list(arrays), "array")]
    y = np.asarray(y).astype(str) if y.dtype.kind == "S" else np.asarray(y)
    if y.size != len(X):
        raise ValueError(f"X has {len(X):,} rows, but y has shape {y.shape}.")
    y = y.ravel()
    rows = replace(rows, y=y).where(~np.isnan(y) if y.dtype.kind == "f" else np.ones(len(y), bool))
    assert rows.y is not None
    rows.notes += _unlabelled_note(len(y) - len(rows.y))
    if task is None and y.dtype.kind in "iuf" and len(rows.y) and (rows.y == rows.y.round()).all():
        task, reason = whole_number_task(rows.y)
        rows.notes.append(reason)
    rows.task = task or ("regression" if y.dtype.kind == "f" else "classification")
    return rows


def _unlabelled_note(count: int) -> list[str]:
    return [f"Left out {count:,} {'row' if count == 1 else 'rows'} with no target."] if count else []


def _image_rows(paths: Sequence[str], *, labelled: bool) -> Rows:
    """With `labelled`, the class of an image is the subfolder that it lies under."""
    files, labels, loose = [], [], 0
    for path in map(Path, paths):
        for file in find_images(path) if path.is_dir() else [path]:
            inside = file.relative_to(path).parts
            if labelled and len(inside) < 2:
                loose += 1
            else:
                files.append(file)
                labels.append(inside[0] if labelled else "")
    if not files:
        raise ValueError(
            f"There are no images in {abridged(list(paths))}"
            + (", or none in a subfolder for each class." if labelled else ".")
        )
    written = _numbered(0, len(files)).with_columns(file=pl.Series(list(map(str, files))))
    notes = [f"Found {len(files):,} images" + (f" in {len(set(labels)):,} classes." if labelled else ".")]
    notes += [f"Left out {loose:,} that are in no class's subfolder."] * bool(loose)
    X = pl.DataFrame({IMAGE: [str(file.absolute()) for file in files]})
    return Rows(
        X, written, np.array(labels, object) if labelled else None, "classification", notes, [Column(IMAGE, "text")]
    )


def _with_full_paths(frame: pl.DataFrame, path: str) -> pl.DataFrame:
    """Image paths in a table are relative to the table's folder, or else to the current one."""

    def located(cell: str | None) -> str | None:
        places = [Path(path).parent / cell, Path(cell)] if cell else []
        return next((str(place.absolute()) for place in places if place.is_file()), cell)

    pictured = [
        c
        for c in frame
        if c.dtype == pl.String and any(cell.lower().endswith(SUFFIXES) for cell in c.drop_nulls().head(20))
    ]
    return frame.with_columns(pl.Series(c.name, list(map(located, c)), pl.String) for c in pictured)


def _object_columns(table: Table, metric: str) -> list[Column]:
    columns = [column for column in table.columns if not ID_NAME.fullmatch(column.name)]
    texts = [column for column in columns if column.kind == "text"]
    if metric in ("wl", "graph_edit"):
        return [Column(require_name(name, table.frame.columns), "text") for name in ("nodes", "edges")]
    if metric == "dtw" and not texts:
        return columns
    if len(texts) != 1:
        found = abridged([repr(column.name) for column in texts]) or "none"
        raise ValueError(
            f"--metric {metric} needs one column of text, but there are {found}. Use --drop or --categorical."
        )
    return texts


def _objects(frame: pl.DataFrame, lines: pl.Series, metric: str) -> Array:
    def parsed(cell: str | None, line: int) -> Any:
        try:
            return json.loads(cell or "")
        except (ValueError, RecursionError):
            raise ValueError(f"Line {line} should hold a JSON list, but holds {(cell or '')[:40]!r}.") from None

    items: Any
    if metric in STRING_METRICS:
        items = frame[:, 0].fill_null("")  # An empty cell is the empty string.
    elif metric != "dtw":
        items = (
            {"nodes": parsed(nodes, line), "edges": parsed(edges, line)}
            for (nodes, edges), line in zip(frame.rows(), lines, strict=True)
        )
    elif frame.dtypes[0] == pl.String:
        items = map(parsed, frame[:, 0], lines)
    else:  # Shorter series end in empty cells.
        items = (row[: np.flatnonzero(~np.isnan(row)).max(initial=0) + 1] for row in frame.to_numpy())
    return np.fromiter(items, object)


def _table_rows(table: Table, path: str, metric: str | None, target: str | None, task: str | None) -> Rows:
    rows = Rows(_with_full_paths(table.frame, path), table.written, notes=list(table.notes), columns=table.columns)
    if metric:
        rows.columns = _object_columns(table, metric)
        rows.X = _objects(table.frame[[column.name for column in rows.columns]], table.written[LINE], metric)
    if target is None:
        return rows
    found = read_target(table.written, target, table.typist, task)
    rows.notes += _unlabelled_note(int((~found.present).sum())) + found.notes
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
            _image_rows([path], labelled=True)
            if is_images(path)
            else _array_rows(path, target, task, "train", labelled=True)
        )
        rows.X = rows.X.reshape(len(rows.X), -1) if is_arrays(path) and not metric else rows.X
        rows.groups = (
            _arrays(path)[require_name(group, list(_arrays(path)), "array")][rows.written[LINE].to_numpy()]
            if group
            else None
        )
        return rows, None if target and is_arrays(target) else target
    if target is None:
        # Files of the UCR archive have no header, and the label comes first.
        table = load_table(path, options)
        if metric != "dtw" or table.has_header:
            raise ValueError(
                f"Name the column to predict with --target. The columns are: {abridged(table.frame.columns, 20)}."
            )
        target = "column_1"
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
        rows = _image_rows(paths, labelled=bool(task))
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
            rows = _array_rows(path, origin.target, task, "test", labelled=bool(task))
            kept = {name: _arrays(path)[require_name(name, list(_arrays(path)), "array")] for name in keep}
            written, X = rows.written.with_columns(**kept), rows.X if metric else rows.X.reshape(len(rows.X), -1)
            for some in spans(len(X), _CELLS_AT_ONCE // X[0].size):
                yield replace(
                    rows, X=np.asarray(X[some]), written=written[some], y=None if rows.y is None else rows.y[some]
                )
            continue
        if not origin.columns:
            raise ValueError("The model was fitted on arrays, so give it a .npy or .npz file.")
        if task and not origin.target:
            raise ValueError("Name the column that holds the truth with --target.")
        target = origin.target if task else None
        for table in table_chunks(path, options, origin.columns, [*keep, *[target] * bool(target)]):  # type: ignore[list-item]
            yield _table_rows(table, path, metric, target, task)
