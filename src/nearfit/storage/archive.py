"""The model file: a zip of `model.json` and .npy arrays, with no pickle."""

import hashlib
import json
import zipfile
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.estimators.base import Estimator
from nearfit.reading.limits import require_unpackable
from nearfit.runtime.arrays import Array
from nearfit.runtime.files import atomic_write
from nearfit.runtime.stored import require
from nearfit.storage.builder import Builder
from nearfit.storage.fields import is_stored
from nearfit.storage.format_1.convert import read_format_1
from nearfit.storage.values import Parser, Record, Writer

FORMAT = 2
_MANIFEST = "model.json"
_CHECKSUM = "model.sha256"


class _NewerFormat(ValueError):
    pass


def save(model: Estimator, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file that holds no code.

    A neighbour model or an auto model *is* its training rows, so sharing the file shares them.

    Parameters
    ----------
    model : estimator
        Any fitted estimator or encoder of nearfit's.
    path : str or path-like
        An earlier file here stays whole until the new one is.

    Raises
    ------
    ValueError
        If the model is not nearfit's, or holds a Python function.

    Examples
    --------
    >>> import nearfit
    >>> nearfit.save(nearfit.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]), "line.nearfit")
    """
    if not (isinstance(model, Estimator) and is_stored(type(model))):
        raise ValueError(f"Only nearfit's own estimators can be saved, not a {type(model).__name__}.")
    model._require_fitted()
    writer = Writer()
    described = writer.write(model)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in writer.arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        checksums = {member.filename: member.CRC for member in archive.infolist()}
        manifest = json.dumps({"format": FORMAT, "arrays": checksums, "model": described}, allow_nan=False).encode()
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED, 1)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), hashlib.sha256(manifest).hexdigest())


def _read_array(archive: zipfile.ZipFile, checksums: dict[str, int], name: str) -> Array:
    require(archive.getinfo(name).CRC == checksums[name], f"{name} has been changed")
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # Reading to the end is also what checks the CRC.
        require(not member.read(1), f"{name} is longer than its header says")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_model(archive: zipfile.ZipFile) -> object:
    text = archive.read(_MANIFEST)
    manifest = json.loads(text)
    if manifest["format"] > FORMAT:
        raise _NewerFormat(f"has format {manifest['format']}, but this nearfit reads up to {FORMAT}. Upgrade nearfit.")
    require(hashlib.sha256(text).hexdigest().encode() == archive.read(_CHECKSUM), "its checksum does not match")

    fetch = cache(partial(_read_array, archive, manifest["arrays"]))
    if manifest["format"] == 1:
        record = read_format_1(manifest["model"], fetch)
    else:
        record = Parser(fetch).parse(manifest["model"])
    package = import_module("nearfit")
    require(isinstance(record, Record) and record.kind in package.__all__, "it holds no model")
    getattr(package, record.kind)  # Importing a class also imports all that it can hold.
    model = Builder().build(record, Estimator, {})
    model._require_fitted()
    return model


def is_a_model_file(path: str) -> bool:
    """Whether a path holds what `save` writes, whatever its name."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, _MANIFEST).exists()


def load(path: str | PathLike[str]) -> Any:
    """Open a model that this or any earlier release saved. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        The fitted model, which predicts as it did when it was saved.

    Raises
    ------
    ValueError
        If the file is damaged, or is from a later release.

    Examples
    --------
    >>> import nearfit
    >>> nearfit.save(nearfit.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]), "line.nearfit")
    >>> nearfit.load("line.nearfit").predict([[3]])
    array([7.])
    """
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                require_unpackable(sum(member.file_size for member in archive.infolist()), Path(path).stat().st_size)
                return _read_model(archive)
        except _NewerFormat as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:
            raise ValueError(f"{path} is not a nearfit model, or is damaged: {error}") from error
