"""Rows from .npy and .npz files."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from nearfit.reading.limits import require_unpackable
from nearfit.reading.rows import Rows, numbered
from nearfit.runtime.arrays import Array
from nearfit.tables.names import find_name, require_name
from nearfit.tables.notes import Note, ReadError, Setting

ENDINGS = (".npy", ".npz")


def is_arrays(path: str) -> bool:
    """Whether a path names a NumPy file."""
    return Path(path).suffix.lower() in ENDINGS


def _shape_in(stream: IO[bytes]) -> tuple[int, ...]:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return read_header(stream)[0]


class ArrayFile:
    """The arrays of an .npz file, or that of an .npy file under the name X. Only their headers are read at first.

    Attributes
    ----------
    path : str
    shapes : dict
        Each array's shape, by name.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._is_archive = zipfile.is_zipfile(path)
        with self._explaining_errors():
            self.shapes = self._archive_shapes() if self._is_archive else self._single_shape()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            holds_objects = "pickle" in str(error) or "Python objects" in str(error)
            advice = " Save text as array.astype(str)." if holds_objects else ""
            raise ValueError(f"{self.path} cannot be read as NumPy arrays: {str(error).rstrip('.')}.{advice}") from None

    def _single_shape(self) -> dict[str, tuple[int, ...]]:
        with Path(self.path).open("rb") as stream:
            return {"X": _shape_in(stream)}

    def _archive_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {}
        with zipfile.ZipFile(self.path) as archive:
            require_unpackable(sum(member.file_size for member in archive.infolist()), Path(self.path).stat().st_size)
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as stream:
                        shapes[name.removesuffix(".npy")] = _shape_in(stream)
        return shapes

    def has(self, name: str) -> bool:
        """Whether there is an array of this name, in any letter case."""
        return find_name(name, self.shapes) is not None

    def read(self, name: str) -> Array:
        """One array. That of an .npy file is mapped, not read."""
        name = require_name(name, self.shapes, "array")
        with self._explaining_errors():
            if not self._is_archive:
                mapped: Array = np.load(self.path, mmap_mode="r")
                return mapped
            with np.load(self.path) as archive:
                array: Array = archive[name]
                return array

    def usual_or_only(self, usual: str, dimensions: tuple[int, ...]) -> str:
        """The usual name if an array has it, or else that of the only array with so many dimensions."""
        fitting = [name for name, shape in self.shapes.items() if len(shape) in dimensions]
        if not self.has(usual) and len(fitting) == 1:
            return fitting[0]
        return require_name(usual, self.shapes, "array")

    def name_suffix(self, part: str) -> str:
        """What follows X and y in the names of a part, "train" or "test", if the file is split into those."""
        return f"_{part}" if self.has(f"X_{part}") else ""

    def features_name(self, part: str) -> str:
        """The name of the array that holds a part's rows."""
        return self.usual_or_only("X" + self.name_suffix(part), (2, 3))

    def features_shape(self, part: str) -> tuple[int, int]:
        """The number of a part's rows, and of the numbers in each."""
        shape = self.shapes[self.features_name(part)]
        return math.prod(shape[:1]), math.prod(shape[1:])


def has_test_arrays(path: str) -> bool:
    """Whether a file holds both rows to train on and rows to test on."""
    return is_arrays(path) and all(map(ArrayFile(path).has, ("X_train", "y_train", "X_test", "y_test")))


def array_rows(arrays: ArrayFile, part: str, *, flat: bool) -> Rows:
    """The unlabelled rows of a part. If `flat`, a row with two dimensions becomes one vector."""
    X = arrays.read(arrays.features_name(part))
    if X.ndim not in (2, 3) or not X.size or X.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be numbers with one row for each example, but has shape {X.shape} and type {X.dtype}."
        )
    size = Note(f"Read {len(X):,} rows of {X[0].size:,} numbers.")
    return Rows(X.reshape(len(X), -1) if flat else X, numbered(len(X)), notes=[size])


def array_labels(arrays: ArrayFile, part: str, target: str | None, n_rows: int) -> Array:
    """The labels of a part, of shape (n_rows,). `target` may name an array, or a file of its own."""
    if target and is_arrays(target):
        own_file = ArrayFile(target)
        y = own_file.read(own_file.usual_or_only("X", (1,)))
    elif len(arrays.shapes) == 1:
        remedy = "Save X and y in one .npz, or give {}."
        raise ReadError(Note(f"{arrays.path} holds no labels.", remedy, (Setting("target", "labels.npy"),)))
    else:
        y = arrays.read(target or arrays.usual_or_only("y" + arrays.name_suffix(part), (1,)))
    if y.size != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but y has shape {y.shape}.")
    return np.asarray(y, str if y.dtype.kind == "S" else None).ravel()
