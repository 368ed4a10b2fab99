"""Rows from .npy and .npz files."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.inputs.rows import Rows, numbered, unlabelled_note
from nearfit.inputs.tables.labels import whole_number_task
from nearfit.inputs.tables.options import find_name, require_name, require_unpackable


def is_arrays(path: str) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


def open_arrays(path: str) -> Any:
    try:
        if not zipfile.is_zipfile(path):
            return {"X": np.load(path, mmap_mode="r")}
        archive = np.load(path)
        require_unpackable(sum(member.file_size for member in archive.zip.infolist()), Path(path).stat().st_size)
        return archive
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as NumPy arrays without pickle: {error}") from None


def _member(arrays: Any, name: str) -> Any:
    name = require_name(name, list(arrays), "array")
    try:
        return arrays[name]
    except ValueError as error:
        advice = " Save text as array.astype(str)." * ("pickle" in str(error))
        raise ValueError(f"The array {name!r} cannot be read: {error}.{advice}") from None


def _usual_or_only(arrays: Any, usual: str, dimensions: tuple[int, ...]) -> Any:
    """The array of the usual name, or else the only one with so many dimensions."""
    if find_name(usual, list(arrays)) is None:
        fitting = [array for name in arrays if (array := _member(arrays, name)).ndim in dimensions]
        if len(fitting) == 1:
            return fitting[0]
    return _member(arrays, usual)


def has_test_arrays(path: str) -> bool:
    names = list(open_arrays(path)) if is_arrays(path) else []
    return all(find_name(name, names) for name in ("X_train", "y_train", "X_test", "y_test"))


def array_rows(path: str, target: str | None, task: str | None, part: str, *, labelled: bool) -> Rows:
    """X and y, or X_train and y_train, or X_test and y_test. `target` may name an array or a .npy file."""
    arrays = open_arrays(path)
    suffix = f"_{part}" if find_name(f"X_{part}", list(arrays)) else ""
    X = _usual_or_only(arrays, f"X{suffix}", (2, 3))
    if X.ndim not in (2, 3) or not X.size or X.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be numbers with one row for each example, but has shape {X.shape} and type {X.dtype}."
        )
    rows = Rows(X, numbered(0, len(X)), notes=[f"Read {len(X):,} rows of {X[0].size:,} numbers."])
    if not labelled:
        return rows
    if target and is_arrays(target):
        y = _usual_or_only(open_arrays(target), "X", (1,))
    elif len(arrays) == 1:
        raise ValueError(f"{path} holds no labels. Save X and y in one .npz, or give --target labels.npy.")
    else:
        y = _member(arrays, target) if target else _usual_or_only(arrays, f"y{suffix}", (1,))
    y = np.asarray(y).astype(str) if y.dtype.kind == "S" else np.asarray(y)
    if y.size != len(X):
        raise ValueError(f"X has {len(X):,} rows, but y has shape {y.shape}.")
    y = y.ravel()
    rows = replace(rows, y=y).where(~np.isnan(y) if y.dtype.kind == "f" else np.ones(len(y), bool))
    assert rows.y is not None
    rows.notes += unlabelled_note(len(y) - len(rows.y))
    if task is None and y.dtype.kind in "iuf" and len(rows.y) and (rows.y == rows.y.round()).all():
        task, reason = whole_number_task(rows.y)
        rows.notes.append(reason)
    rows.task = task or ("regression" if y.dtype.kind == "f" else "classification")
    return rows
