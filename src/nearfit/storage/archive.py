"""The model file: a zip of `model.json` and .npy arrays, with no pickle."""

import hashlib
import json
import zipfile
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO, Any

from nearfit.estimators.base import Estimator
from nearfit.reading.limits import require_unpackable
from nearfit.runtime.files import atomic_write
from nearfit.runtime.stored import require
from nearfit.storage.builder import Builder
from nearfit.storage.fields import is_stored
from nearfit.storage.format_1.convert import read_format_1
from nearfit.storage.members import read_array, write_array
from nearfit.storage.pipelines import StoredPipeline, is_pipeline
from nearfit.storage.values import Parser, Record, Writer

FORMAT = 2
_MANIFEST = "model.json"
_CHECKSUM = "model.sha256"


class _NewerFormat(ValueError):
    pass


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file that holds no code.

    A neighbour model or an auto model *is* its training rows, so sharing the file shares them.

    Parameters
    ----------
    model : estimator or sklearn.pipeline.Pipeline
        Any fitted estimator or encoder of nearfit's, or a pipeline of those and scikit-learn's `StandardScaler`,
        `MinMaxScaler`, `MaxAbsScaler`, `RobustScaler`, `Normalizer`, `SimpleImputer` and `PCA`.
    path : str or path-like
        An earlier file here stays whole until the new one is.

    Raises
    ------
    ValueError
        If the model or a step is of any other class, or holds a Python function.

    Examples
    --------
    >>> import nearfit
    >>> nearfit.save(nearfit.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]), "line.nearfit")
    """
    if is_pipeline(model):
        model = StoredPipeline.of(model)
    elif isinstance(model, Estimator) and is_stored(type(model)):
        model._require_fitted()
    else:
        raise ValueError(f"Only nearfit's own estimators and pipelines can be saved, not a {type(model).__name__}.")
    writer = Writer()
    described = writer.write(model)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in writer.arrays.items():
            write_array(archive, name, array)
        checksums = {member.filename: member.CRC for member in archive.infolist()}
        manifest = json.dumps({"format": FORMAT, "arrays": checksums, "model": described}, allow_nan=False).encode()
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED, 1)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), hashlib.sha256(manifest).hexdigest())


def _import_classes(record: object) -> None:
    """Import a model's class, or those of a pipeline's steps. That also imports all that they can hold."""
    package = import_module("nearfit")
    if isinstance(record, Record):
        if record.kind in package.__all__:
            getattr(package, record.kind)
        for step in record.fields.get("steps", ()):
            _import_classes(step)


def _read_model(archive: zipfile.ZipFile, file_to_map: IO[bytes] | None) -> object:
    text = archive.read(_MANIFEST)
    manifest = json.loads(text)
    if manifest["format"] > FORMAT:
        raise _NewerFormat(f"has format {manifest['format']}, but this nearfit reads up to {FORMAT}. Upgrade nearfit.")
    require(hashlib.sha256(text).hexdigest().encode() == archive.read(_CHECKSUM), "its checksum does not match")

    fetch = cache(partial(read_array, archive, manifest["arrays"], file_to_map))
    if manifest["format"] == 1:
        record = read_format_1(manifest["model"], fetch)
    else:
        record = Parser(fetch).parse(manifest["model"])
    require(isinstance(record, Record), "it holds no model")
    _import_classes(record)
    if record.kind == StoredPipeline.__name__:
        return Builder().build(record, StoredPipeline, {}).restored()
    require(record.kind in import_module("nearfit").__all__, "it holds no model")
    model = Builder().build(record, Estimator, {})
    model._require_fitted()
    return model


def is_a_model_file(path: str) -> bool:
    """Whether a path holds what `save` writes, whatever its name."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, _MANIFEST).exists()


def load(path: str | PathLike[str], *, mmap: bool = False) -> Any:
    """Open a model that this or any earlier release saved. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
    mmap : bool, default=False
        Whether to map matrices of over 4 MiB, such as a neighbour model's rows, in place of reading them into memory.
        They are still checked once. While the model is in use, only `save` may write over the file.

    Returns
    -------
    estimator or Pipeline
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
                return _read_model(archive, file if mmap else None)
        except _NewerFormat as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:
            raise ValueError(f"{path} is not a nearfit model, or is damaged: {error}") from error
